"""All I/O: `aio` for asyncio and trio, `blocking` for sockets and threads."""

__all__: list[str] = []
