"""The client of ECA (Editor Code Assistant), with threads."""

from ._client import Client, Turn

__all__ = ["Client", "Turn"]
