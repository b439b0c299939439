"""An agent as an HTTP application, on asyncio and trio."""

from typing import Any

from ...common._binding import parameters_of
from ...common.acp import _endpoint as common
from .._runtime import EventLoop


class AgentEndpoint(common.AgentEndpoint):
    __doc__ = common.AgentEndpoint.__doc__

    @parameters_of(common.AgentEndpoint)
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)
