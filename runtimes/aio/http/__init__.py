"""The HTTP client and server, on asyncio and trio."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ._asgi import ASGIApp
    from ._client import Client, ClientStream
    from ._server import Server, serve
    from ._server_stream import ResponseStream
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._client": ["Client", "ClientStream"],
            "._server": ["Server", "serve"],
            "._server_stream": ["ResponseStream"],
            "._asgi": ["ASGIApp"],
        },
    )

__all__ = ["ASGIApp", "Client", "ClientStream", "ResponseStream", "Server", "serve"]
