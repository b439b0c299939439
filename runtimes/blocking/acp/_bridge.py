"""`Bridge` and `capture`, for threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from sansio import acp

from ...common._binding import options_of
from ...common.acp import _bridge as common
from ...common.acp import _capture
from .._face import opens
from .._runtime import Threads
from ._agent import Serves


class Bridge(Serves, of=common.Bridge):
    @options_of(common.Bridge)
    def __init__(
        self,
        adapter: Callable[[acp.AgentSession], acp.Adapter],
        /,
        **options: Unpack[common.BridgeOptions],
    ) -> None:
        self._wrap(common.Bridge(Threads(), adapter, **options), owned=False)


capture = opens(_capture.capture)
