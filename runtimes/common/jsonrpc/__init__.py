"""JSON-RPC on a transport: the driver that every protocol uses, `Peer` and `Server`."""
