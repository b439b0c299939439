"""An agent as an HTTP application, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...common.acp import _endpoint as common
from .._runtime import EventLoop

if TYPE_CHECKING:
    from ..._os.command import Text
    from ...common.http import Guard
    from ._agent import Agent
    from ._bridge import Bridge


class AgentEndpoint(common.AgentEndpoint):
    __doc__ = common.AgentEndpoint.__doc__

    def __init__(
        self,
        agent: Agent | Bridge | Sequence[Text],
        *,
        guard: Guard | None,
        path: str = "/acp",
        max_connections: int = 256,
    ) -> None:
        super().__init__(
            EventLoop(), agent, guard=guard, path=path, max_connections=max_connections
        )
