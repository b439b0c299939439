"""The HTTP client and server, for any runtime."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ._client import Client
    from ._client_stream import ClientStream
    from ._dialling import Dial
    from ._guard import Guard
    from ._options import BodyOptions, CallOptions, EventOptions, NotifyOptions
    from ._post_transport import PostOptions, PostTransport
    from ._response_stream import ResponseStream
    from ._rpc_app import Post, RPCApp
    from ._server import Application, Server, serve
    from ._service import Upgrade
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._guard": ["Guard"],
            "._rpc_app": ["Post", "RPCApp"],
            "._post_transport": ["PostOptions", "PostTransport"],
            "._client": ["Client"],
            "._client_stream": ["ClientStream"],
            "._dialling": ["Dial"],
            "._options": ["BodyOptions", "CallOptions", "EventOptions", "NotifyOptions"],
            "._response_stream": ["ResponseStream"],
            "._server": ["Application", "Server", "serve"],
            "._service": ["Upgrade"],
        },
    )

__all__ = [
    "Application",
    "BodyOptions",
    "CallOptions",
    "Client",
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
