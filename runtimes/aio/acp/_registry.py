"""The registry of agents, on asyncio and trio."""

from ...common._binding import bind
from ...common.acp import _registry as common
from .._runtime import EventLoop

load_registry = bind(common.load_registry, EventLoop)
