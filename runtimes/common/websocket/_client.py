"""The client's side of the handshake."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sansio import LocalProtocolError, RemoteProtocolError
from sansio._framing import MAX_SIZE
from sansio.http import Headers, HeadersLike, HTTPError, Request, Response
from sansio.http._url import parse_url
from sansio.http.server._connection import PHRASES

from .._runtime import Runtime
from .._waits import deadline_after, time_left
from ..transports._sockets import connect_tcp
from ..transports._stream import Stream
from ._socket import Settings, WebSocket, require_wsproto

if TYPE_CHECKING:
    from ssl import SSLContext

_MAX_REFUSAL = 4096  # How much of a refusal's body is kept.


async def connect(
    rt: Runtime,
    url: str,
    *,
    headers: HeadersLike = (),
    subprotocols: Sequence[str] = (),
    tls: SSLContext | None = None,
    max_size: int = MAX_SIZE,
    ping_interval: float | None = 20,
    timeout: float | None = 30,
    close_timeout: float = 5,
) -> WebSocket:
    """Open a WebSocket, straight to its host. Close it, or hand it to a `Peer`, which will.

    Args:
        url: It starts with ws:// or wss://. A user and password in it are sent as Basic
            authentication.
        headers: More headers for the request, such as Authorization or Origin.
        subprotocols: Those to offer, the best first.
        tls: For wss://, in place of the system's authorities.
        max_size: The most bytes in a message. A larger one closes the connection with code 1009.
        ping_interval: After this many seconds of silence a ping is sent, and after as many more
            the connection fails. None sends no pings.
        timeout: The seconds for connecting and for the handshake together.
        close_timeout: The seconds that the closing handshake may take.

    Raises:
        OSError: No connection was made, or it broke during the handshake.
        HTTPError: The server answered with an ordinary HTTP response, such as a 401.
        RemoteProtocolError: Its answer was no valid handshake.
    """
    require_wsproto()
    settings = Settings(max_size, ping_interval, close_timeout)
    if isinstance(subprotocols, str):
        raise TypeError("subprotocols is a list of strings")
    if not (url := url.strip()).lower().startswith(("ws://", "wss://")):
        raise LocalProtocolError("the URL must start with ws:// or wss://")
    request = Request("http" + url[2:], headers=headers)
    where, deadline = parse_url(request.url), deadline_after(rt, timeout)
    if tls and where.scheme != "https":
        raise LocalProtocolError("tls is given, but a ws:// URL is not encrypted; use wss://")
    secure = where.scheme == "https" and (tls or True)
    wire = await connect_tcp(rt, where.host, where.port, tls=secure, timeout=timeout)
    try:
        return await _shake_hands(wire, request, subprotocols, settings, deadline)
    except BaseException:
        wire._abort()
        raise


async def _shake_hands(
    wire: Stream,
    request: Request,
    subprotocols: Sequence[str],
    settings: Settings,
    deadline: float | None,
) -> WebSocket:
    from wsproto import events, handshake, utilities

    from ._framed import FramedWebSocket

    rt, opening = wire._rt, handshake.H11Handshake(handshake.ConnectionType.CLIENT)  # type: ignore[attr-defined]
    where, extra = parse_url(request.url), request.headers.without("host").to_bytes()
    host = request.headers.get("host", where.authority)
    hello = events.Request(host, where.target, [], extra, list(subprotocols))
    await wire.send(opening.send(hello), timeout=time_left(rt, deadline))
    refusal, body, more = None, b"", True
    while more and len(body) < _MAX_REFUSAL:
        if not (data := await wire.receive(timeout=time_left(rt, deadline))):
            break
        try:
            opening.receive_data(data)
        except (utilities.RemoteProtocolError, UnicodeError) as error:
            raise RemoteProtocolError(f"{request} got no WebSocket handshake: {error}") from None
        for event in opening.events():
            if isinstance(event, events.AcceptConnection) and opening.connection:
                headers = Headers.from_bytes(event.extra_headers)
                frames = opening.connection
                return FramedWebSocket(wire, frames, headers, event.subprotocol, settings)
            if isinstance(event, events.RejectConnection):
                refusal, more = event, event.has_body
            elif isinstance(event, events.RejectData):
                body, more = body + event.data, not event.body_finished
    if refusal is None:
        raise ConnectionResetError(f"{wire._peer_name} left during the WebSocket handshake")
    status, headers = refusal.status_code, Headers.from_bytes(refusal.headers)
    raise HTTPError(Response(request, status, headers, PHRASES.get(status, ""), body))
