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
        Producer,
        ResponseStream,
        Server,
    )
    from ._asgi import ASGIApp
    from ._client import Client
    from ._server import serve
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "...common.http": [
                "BodyOptions",
                "CallOptions",
                "ClientOptions",
                "Dial",
                "EventOptions",
                "NotifyOptions",
                "ClientStream",
                "Application",
                "Producer",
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
    "NotifyOptions",
    "Producer",
    "ResponseStream",
    "Server",
    "serve",
]
