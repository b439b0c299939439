"""A2A clients and servers, on asyncio and trio."""
