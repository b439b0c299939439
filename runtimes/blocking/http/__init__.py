"""The HTTP client and server, on blocking sockets and threads."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ...common.http import (
        BodyOptions,
        CallOptions,
        ClientOptions,
        Dial,
        EventOptions,
        NotifyOptions,
        Post,
        PostOptions,
        Upgrade,
    )
    from ...common.http._guard import Guard
    from ._client import Client, ClientStream
    from ._rpc import PostTransport, RPCApp
    from ._server import Application, ResponseStream, Server, serve
    from ._wsgi import WSGIApp
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "...common.http._guard": ["Guard"],
            "._rpc": ["PostTransport", "RPCApp"],
            "...common.http": [
                "Post",
                "PostOptions",
                "Upgrade",
                "BodyOptions",
                "CallOptions",
                "ClientOptions",
                "Dial",
                "EventOptions",
                "NotifyOptions",
            ],
            "._client": ["Client", "ClientStream"],
            "._server": ["Application", "ResponseStream", "Server", "serve"],
            "._wsgi": ["WSGIApp"],
        },
    )

__all__ = [
    "Application",
    "BodyOptions",
    "CallOptions",
    "Client",
    "ClientOptions",
    "ClientStream",
    "Dial",
    "EventOptions",
    "Guard",
    "NotifyOptions",
    "Post",
    "PostOptions",
    "PostTransport",
    "RPCApp",
    "ResponseStream",
    "Server",
    "Upgrade",
    "WSGIApp",
    "serve",
]
