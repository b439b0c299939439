"""ACP agents, on asyncio and trio."""

from typing import Any

from ...common._binding import parameters_of
from ...common.acp import _agent as common
from ...common.acp._context import AgentContext, Turn
from .._runtime import EventLoop


class Agent(common.Agent):
    __doc__ = common.Agent.__doc__

    @parameters_of(common.Agent[AgentContext, Turn])
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)
