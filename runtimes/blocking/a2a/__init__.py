"""A2A clients and servers, on blocking sockets."""
