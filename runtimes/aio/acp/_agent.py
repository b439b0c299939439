"""ACP agents, on asyncio and trio."""

from __future__ import annotations

from typing import Unpack

from ...common._binding import options_of
from ...common.acp import _agent as common
from ...common.acp._options import AgentOptions, PromptHandler
from .._runtime import EventLoop


class Agent(common.Agent):
    __doc__ = common.Agent.__doc__

    @options_of(common.Agent)
    def __init__(self, prompt: PromptHandler, /, **options: Unpack[AgentOptions]) -> None:
        super().__init__(EventLoop(), prompt, **options)
