"""`Bridge` and `capture`, for threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from sansio import acp

from ...common._binding import options_of
from ...common.acp import _bridge as common
from ...common.acp import _capture
from .._face import opens, runtime_for
from .._runtime import Threads

if TYPE_CHECKING:
    from .._transport import Transport


class Bridge:
    __doc__ = common.Bridge.__doc__

    @options_of(common.Bridge)
    def __init__(
        self,
        adapter: Callable[[acp.AgentSession], acp.Adapter],
        /,
        **options: Unpack[common.BridgeOptions],
    ) -> None:
        self._inner = common.Bridge(Threads(), adapter, **options)

    def serve(self, transport: Transport | None = None) -> None:
        rt = runtime_for(transport)
        rt.run(self._inner._serve(rt, transport))

    serve.__doc__ = common.Bridge.serve.__doc__


capture = opens(_capture.capture)
