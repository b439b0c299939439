"""WebSocket (RFC 6455), client and server, on any runtime. It needs the `ws` extra."""

from sansio._public import publish

from ._client import connect
from ._server import accept, requested
from ._socket import WebSocket

__all__ = ["WebSocket", "accept", "connect", "requested"]

publish(globals())
