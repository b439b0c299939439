"""The client of ECA (Editor Code Assistant), on asyncio and trio."""

from ._client import Client, PromptStream

__all__ = ["Client", "PromptStream"]
