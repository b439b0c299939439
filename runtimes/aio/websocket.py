"""WebSocket, client and server, on asyncio and trio. It needs the `ws` extra."""

from sansio._public import publish

from ..common import websocket
from ..common._binding import bind
from ..common.websocket import WebSocket, accept, requested
from ._runtime import EventLoop

__all__ = ["WebSocket", "accept", "connect", "requested"]

connect = bind(websocket.connect, EventLoop)

publish(globals())
