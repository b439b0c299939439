"""The client of ECA (Editor Code Assistant), on asyncio and trio."""

from sansio._public import publish

from ...common.eca import ClientOptions, PromptStream, TurnOptions
from ._client import Client

__all__ = ["Client", "ClientOptions", "PromptStream", "TurnOptions"]

publish(globals())
