"""The server side of HTTP/1.1 without I/O: what an application takes and gives, and the machine.

An application is a function from a `ServerRequest` to a `ServerResponse` or `StreamResponse`.
A runtime's `serve`, `ASGIApp` or `WSGIApp` runs it.
"""

from sansio._public import publish

from ._connection import ServerConnection
from ._limits import Limits
from ._messages import RequestRejected, ServerRequest, ServerResponse, StreamResponse

__all__ = [
    "Limits",
    "RequestRejected",
    "ServerConnection",
    "ServerRequest",
    "ServerResponse",
    "StreamResponse",
]

publish(globals())
