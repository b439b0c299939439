"""The HTTP client and server, on asyncio and trio."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ...common.http import (
        Application,
        ClientStream,
        Guard,
        Post,
        ResponseStream,
        Server,
        Upgrade,
    )
    from ._asgi import ASGIApp
    from ._client import Client
    from ._rpc import PostTransport, RPCApp
    from ._server import serve
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._rpc": ["PostTransport", "RPCApp"],
            "...common.http": [
                "Guard",
                "Post",
                "Upgrade",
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
    "Client",
    "ClientStream",
    "Guard",
    "Post",
    "PostTransport",
    "RPCApp",
    "ResponseStream",
    "Server",
    "Upgrade",
    "serve",
]
