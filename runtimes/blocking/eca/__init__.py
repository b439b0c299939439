"""The client of ECA (Editor Code Assistant), for threads."""

from sansio._public import publish

from ...common.eca import ClientOptions, TurnOptions
from ._client import Client, PromptStream

__all__ = ["Client", "ClientOptions", "PromptStream", "TurnOptions"]

publish(globals())
