"""The program's own standard input and output, on asyncio and trio."""

from ..common._binding import bind
from ..common.transports import _stdio
from ._runtime import EventLoop

stdio = bind(_stdio.stdio, EventLoop)
