"""The HTTP client and server, on blocking sockets and threads."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ._client import Client, ClientStream
    from ._server import Server, serve
    from ._server_stream import ResponseStream
    from ._wsgi import WSGIApp
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._client": ["Client", "ClientStream"],
            "._server": ["Server", "serve"],
            "._server_stream": ["ResponseStream"],
            "._wsgi": ["WSGIApp"],
        },
    )

__all__ = ["Client", "ClientStream", "ResponseStream", "Server", "WSGIApp", "serve"]
