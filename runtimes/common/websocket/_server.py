"""The server's side of the handshake, as a response of an HTTP application."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

import attrs

from sansio import ConnectionClosed
from sansio._framing import MAX_SIZE
from sansio.http import Headers
from sansio.http._headers import HeadersLike
from sansio.http.server import RequestRejected, ServerRequest

from .._waits import check_callback
from ..http._service import SHUTTING_DOWN, Exchange, Upgrade, logger
from ..transports._stream import Stream
from ._hosted import HostedWebSocket
from ._socket import GOING_AWAY, INTERNAL_ERROR, NORMAL, Settings, WebSocket, require_wsproto

_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455 §1.3
_KEY = re.compile(r"[A-Za-z0-9+/]{22}==")
_NO_NAME = re.compile(r"(localhost|[0-9.]+|\[[0-9a-f:.]+\])(:[0-9]+)?")
_UPGRADE = {"Upgrade": "websocket", "Connection": "Upgrade"}
_HEAD_TIMEOUT = 30


def requested(request: ServerRequest) -> bool:
    """Return whether a request asks for a WebSocket, so that one path can serve both that and plain
    HTTP. If it does, return `accept(request, handler)`.
    """
    # Over HTTP/2 there is no Upgrade header (RFC 8441).
    upgrade = request.headers.get("upgrade", "").lower()
    return upgrade == "websocket" or "sec-websocket-version" in request.headers


def accept(
    request: ServerRequest,
    handler: Callable[[WebSocket], Awaitable[object]],
    *,
    origins: Collection[str] = (),
    subprotocols: Sequence[str] = (),
    headers: HeadersLike = (),
    max_size: int = MAX_SIZE,
    ping_interval: float | None = 20,
    close_timeout: float = 5,
) -> Upgrade:
    """Return the response that opens a WebSocket, for an HTTP application to return.

    Args:
        request: The request to answer.
        handler: Is called with the `WebSocket`, which closes when it returns: with code 1011
            if it raises, and 1001 if the server shuts down.
        origins: The other sites whose pages may connect, such as "https://app.example", or "*"
            for all. Clients that are no browser always may. So may the server's own pages, if they
            came by https, from localhost or from an IP address.
        subprotocols: Those that are spoken here. The first that the client offers too is chosen.
        headers: More headers for the reply.
        max_size: The most bytes in a message. A larger one closes the connection with code 1009.
        ping_interval: After this many seconds of silence a ping is sent, and after as many more
            the connection fails. None sends no pings. An ASGI host has its own setting.
        close_timeout: The seconds that the closing handshake may take.

    Raises:
        RequestRejected: The request is no WebSocket handshake (426 or 400), or it comes from a
            page of another site (403). Let this out of the application, and it is the reply.
    """
    if isinstance(origins, str) or isinstance(subprotocols, str):
        raise TypeError("origins and subprotocols are lists of strings")
    settings, fields = Settings(max_size, ping_interval, close_timeout), request.headers
    if not requested(request) or fields.get("sec-websocket-version", "13") != "13":
        wanted = _UPGRADE | {"Sec-WebSocket-Version": "13"}
        raise RequestRejected(426, "this path speaks WebSocket, version 13", headers=wanted)
    key = fields.get("sec-websocket-key", "")
    if "upgrade" in fields and (request.method != "GET" or not _KEY.fullmatch(key)):
        raise RequestRejected(400, "a WebSocket begins with a GET that has a Sec-WebSocket-Key")
    _check_origin(fields, origins)
    offered = [each.strip() for each in fields.get("sec-websocket-protocol", "").split(",")]
    chosen = next((each for each in subprotocols if each in offered), None)
    return _Acceptance(request, handler, chosen, Headers(headers), settings)


def _check_origin(fields: Headers, allowed: Collection[str]) -> None:
    """A browser lets any page open a WebSocket, with the user's cookies (RFC 6455 §10.2)."""
    origin = fields.get("origin", "").lower()
    if "origin" not in fields or {origin, "*"} & {each.lower().rstrip("/") for each in allowed}:
        return
    # The server's own pages may. But a page can point its own name at any address, so a name counts
    # only under TLS, where the browser has checked it. A proxy in front may have ended the TLS.
    scheme, _, authority = origin.partition("://")
    proven = scheme == "https" or (scheme == "http" and _NO_NAME.fullmatch(authority))
    if not proven or authority != fields.get("host", "").lower():
        raise RequestRejected(403, "pages of that origin may not connect; the server sets origins=")


@attrs.frozen(repr=False)
class _Acceptance(Upgrade):
    _request: ServerRequest
    _handler: Callable[[WebSocket], object]
    _subprotocol: str | None
    _headers: Headers
    _settings: Settings

    async def _on_stream(self, exchange: Exchange, transport: Stream, rest: bytes) -> None:
        require_wsproto()
        from wsproto.connection import SERVER, Connection

        from ._framed import FramedWebSocket

        key = self._request.headers.get("sec-websocket-key", "").encode()
        proof = base64.b64encode(hashlib.sha1(key + _GUID, usedforsecurity=False).digest())
        fields = self._headers | _UPGRADE | {"Sec-WebSocket-Accept": proof.decode()}
        if self._subprotocol:
            fields |= {"Sec-WebSocket-Protocol": self._subprotocol}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
        head = f"HTTP/1.1 101 Switching Protocols\r\n{lines}\r\n".encode("latin-1")
        await transport.send(head, timeout=_HEAD_TIMEOUT)
        frames, theirs = Connection(SERVER, trailing_data=rest), self._request.headers
        socket = FramedWebSocket(transport, frames, theirs, self._subprotocol, self._settings)
        await self._serve(exchange, socket)

    async def _on_asgi(self, exchange: Exchange, receive: Any, send: Any) -> None:
        if (await receive())["type"] != "websocket.connect":
            return
        fields = [(name.lower(), value) for name, value in self._headers.to_bytes()]
        request, chosen = self._request, self._subprotocol
        await send({"type": "websocket.accept", "subprotocol": chosen, "headers": fields})
        socket = HostedWebSocket(
            exchange.rt, request.peer, request.headers, chosen, self._settings, receive, send
        )
        await self._serve(exchange, socket)

    async def _serve(self, exchange: Exchange, socket: WebSocket) -> None:
        def shut_down() -> None:
            with rt.lock:
                socket._go_away()
                scope.cancel()

        rt, code, socket._tap = socket._rt, GOING_AWAY, exchange.tap
        scope = rt.scope(error=lambda: ConnectionClosed(SHUTTING_DOWN))
        try:
            with exchange.service.streaming(shut_down), scope:
                check_callback(rt, "the handler", self._handler)
                await rt.handle(self._handler, socket)
                code = NORMAL
        except Exception as error:
            if not (scope.cancel_called or await rt.check_cancelled()):
                code = INTERNAL_ERROR
                if not (isinstance(error, ConnectionClosed) and socket.close_code):
                    logger.exception("a WebSocket's handler failed")
        finally:
            await socket.aclose(code)
