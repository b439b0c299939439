"""An agent as an HTTP application, for threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...common.acp import _endpoint as common
from .._face import Closes, blocks, unwrap
from .._runtime import Threads

if TYPE_CHECKING:
    from ..._os.command import Text
    from ...common.http import Guard
    from ._agent import Agent
    from ._bridge import Bridge


class AgentEndpoint(Closes, of=common.AgentEndpoint):
    def __init__(
        self,
        agent: Agent | Bridge | Sequence[Text],
        *,
        guard: Guard | None,
        path: str = "/acp",
        max_connections: int = 256,
    ) -> None:
        inner = common.AgentEndpoint(
            Threads(), unwrap(agent), guard=guard, path=path, max_connections=max_connections
        )
        self._wrap(inner, owned=False)

    __call__ = blocks(common.AgentEndpoint.__call__)
    close = blocks(common.AgentEndpoint.aclose)
