"""The client of ECA (Editor Code Assistant), on asyncio and trio."""

from ._client import Client, Turn

__all__ = ["Client", "Turn"]
