"""The client of ECA (Editor Code Assistant), on any runtime."""

from sansio._public import publish

from ._client import Client, ClientOptions, TurnOptions
from ._driver import PromptStream

__all__ = ["Client", "ClientOptions", "PromptStream", "TurnOptions"]

publish(globals())
