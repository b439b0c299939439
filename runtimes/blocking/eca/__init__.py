"""The client of ECA (Editor Code Assistant), for threads."""

from sansio._public import publish

from ...common.eca import TurnOptions
from ._client import Client, PromptStream

__all__ = ["Client", "PromptStream", "TurnOptions"]

publish(globals())
