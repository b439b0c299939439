"""An agent as an HTTP application, for threads."""

from typing import Any

from ...common._binding import parameters_of
from ...common.acp import _endpoint as common
from .._face import Closes, blocks, unwrap
from .._runtime import Threads


class AgentEndpoint(Closes, of=common.AgentEndpoint):
    @parameters_of(common.AgentEndpoint)
    def __init__(self, agent: Any, **options: Any) -> None:
        self._wrap(common.AgentEndpoint(Threads(), unwrap(agent), **options), owned=False)

    __call__ = blocks(common.AgentEndpoint.__call__)
    close = blocks(common.AgentEndpoint.aclose)
