"""Child processes on asyncio and trio."""

from ..common._binding import bind
from ..common.transports import _process
from ._runtime import EventLoop

spawn = bind(_process.spawn, EventLoop)
