"""TCP and Unix sockets on asyncio and trio."""

from ..common._binding import bind
from ..common.transports import _sockets
from ..common.transports._sockets import Listener as Listener
from ._runtime import EventLoop

connect_tcp = bind(_sockets.connect_tcp, EventLoop)
connect_unix = bind(_sockets.connect_unix, EventLoop)
listen_tcp = bind(_sockets.listen_tcp, EventLoop)
listen_unix = bind(_sockets.listen_unix, EventLoop)
