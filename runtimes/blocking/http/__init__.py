"""The HTTP client and server, on blocking sockets and threads."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ...common.http import Guard, Post, Upgrade
    from ._client import Client, ClientStream
    from ._rpc import PostTransport, RPCApp
    from ._server import Application, ResponseStream, Server, serve
    from ._wsgi import WSGIApp
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._rpc": ["PostTransport", "RPCApp"],
            "...common.http": ["Guard", "Post", "Upgrade"],
            "._client": ["Client", "ClientStream"],
            "._server": ["Application", "ResponseStream", "Server", "serve"],
            "._wsgi": ["WSGIApp"],
        },
    )

__all__ = [
    "Application",
    "Client",
    "ClientStream",
    "Guard",
    "Post",
    "PostTransport",
    "RPCApp",
    "ResponseStream",
    "Server",
    "Upgrade",
    "WSGIApp",
    "serve",
]
