"""The client of ECA (Editor Code Assistant), on any runtime."""

from sansio._public import publish

from ._client import Client, TurnOptions
from ._driver import PromptStream

__all__ = ["Client", "PromptStream", "TurnOptions"]

publish(globals())
