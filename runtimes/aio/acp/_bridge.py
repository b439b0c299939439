"""`Bridge` and `capture`, bound to asyncio and trio."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from sansio import acp

from ...common._binding import bind, options_of
from ...common.acp import _bridge as common
from ...common.acp import _capture
from .._runtime import EventLoop


class Bridge(common.Bridge):
    __doc__ = common.Bridge.__doc__

    @options_of(common.Bridge)
    def __init__(
        self,
        adapter: Callable[[acp.AgentSession], acp.Adapter],
        /,
        **options: Unpack[common.BridgeOptions],
    ) -> None:
        super().__init__(EventLoop(), adapter, **options)


capture = bind(_capture.capture, EventLoop)
