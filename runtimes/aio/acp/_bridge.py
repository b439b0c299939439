"""`Bridge` and `capture`, on asyncio and trio."""

from typing import Any

from ...common._binding import bind, parameters_of
from ...common.acp import _bridge as common
from ...common.acp import _capture
from .._runtime import EventLoop


class Bridge(common.Bridge):
    __doc__ = common.Bridge.__doc__

    @parameters_of(common.Bridge)
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)


capture = bind(_capture.capture, EventLoop)
