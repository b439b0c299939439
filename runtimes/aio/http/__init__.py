"""The HTTP client and server, on asyncio and trio."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ...common.http import (
        Application,
        BodyOptions,
        CallOptions,
        ClientOptions,
        ClientStream,
        Dial,
        EventOptions,
        NotifyOptions,
        Post,
        PostOptions,
        ResponseStream,
        Server,
        Upgrade,
    )
    from ...common.http._guard import Guard
    from ._asgi import ASGIApp
    from ._client import Client
    from ._rpc import PostTransport, RPCApp
    from ._server import serve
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
                "ClientStream",
                "Application",
                "ResponseStream",
                "Server",
            ],
            "._client": ["Client"],
            "._server": ["serve"],
            "._asgi": ["ASGIApp"],
        },
    )

__all__ = [
    "ASGIApp",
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
    "serve",
]
