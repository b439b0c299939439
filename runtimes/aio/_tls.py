"""For the classes that do not take a `Runtime` yet."""

from ..common._binding import bind
from ..common.transports import _tls
from ._runtime import EventLoop

start_tls = bind(_tls.start_tls, EventLoop)
