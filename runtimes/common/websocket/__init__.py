"""WebSocket (RFC 6455), client and server, on any runtime. It needs the `ws` extra."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ._client import connect
    from ._server import accept, requested
    from ._socket import WebSocket
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {"._client": ["connect"], "._server": ["accept", "requested"], "._socket": ["WebSocket"]},
    )

__all__ = ["WebSocket", "accept", "connect", "requested"]
