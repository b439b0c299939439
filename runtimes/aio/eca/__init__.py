"""The client of ECA (Editor Code Assistant), on asyncio and trio."""

from typing import Any

from sansio._public import publish

from ...common import eca as common
from ...common._binding import parameters_of
from ...common.eca import PromptStream, TurnOptions
from .._jsonrpc import Context
from .._runtime import EventLoop

__all__ = ["Client", "PromptStream", "TurnOptions"]


class Client(common.Client[Context]):
    __doc__ = common.Client.__doc__
    _context = Context

    @parameters_of(common.Client[Context])
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)


publish(globals())
