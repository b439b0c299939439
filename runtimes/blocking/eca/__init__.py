"""The client of ECA (Editor Code Assistant), with threads."""

from ._client import Client, PromptStream

__all__ = ["Client", "PromptStream"]
