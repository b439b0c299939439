"""An application as ASGI, for uvicorn, hypercorn, or a mount in Starlette or FastAPI."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import attrs

from sansio import LocalProtocolError
from sansio.http import Headers
from sansio.http.server import Limits, ServerRequest, ServerResponse, StreamResponse
from sansio.http.server._connection import fields_of
from sansio.http.server._limits import cut_short, too_slow
from sansio.http.server._upload import Upload

from ...common.http._background import Background
from ...common.http._hosted import Hosted
from ...common.http._response_stream import ResponseStream
from ...common.http._server import Application
from ...common.http._service import (
    SHUTTING_DOWN,
    SLICE,
    UNREAD,
    UNSENT,
    Exchange,
    Upgrade,
    logger,
    peer_name,
)
from .._runtime import AnyLoop, EventLoop
from ._lookout import Lookout

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_NO_UPGRADE = ServerResponse.text("the server did not upgrade this connection\n", status=426)


class ASGIApp:
    """Serves an async application under an ASGI host, which keeps the connections.

    When uvicorn is told to stop, or any host sends its shutdown event, open streams are cut off.

    Args:
        app: The same application that `serve` takes.
        limits: Here `max_connections` counts the requests in progress.
        log: Records the traffic.
        on_shutdown: Awaited before the streams are cut off, so that their work can finish.
    """

    def __init__(
        self,
        app: Application,
        *,
        limits: Limits | None = None,
        log: TrafficLog | None = None,
        on_shutdown: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._hosted, self._on_shutdown = Hosted(AnyLoop(), app, limits, log), on_shutdown
        self._stopping: Background | None = None

    async def end_streams(self) -> None:
        """Cut off the open streams and WebSockets, and wait for their clean-up.

        The wait ends after `Limits.close_timeout`. New requests are still served afterwards.
        """
        await self._hosted.end_streams()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Serve one ASGI scope, of the type "http", "websocket" or "lifespan"."""
        if scope["type"] == "lifespan":
            while (await receive())["type"] == "lifespan.startup":
                self._stopping = None
                await send({"type": "lifespan.startup.complete"})
            await self._shut_down()
            await send({"type": "lifespan.shutdown.complete"})
        elif scope["type"] in ("http", "websocket"):
            self._hosted.count(1)
            try:
                with Lookout.of(scope).watching(self._alarm):
                    await self._exchange(scope, receive, send)
            finally:
                self._hosted.count(-1)
        else:
            raise LocalProtocolError(f"ASGIApp serves HTTP, not {scope['type']!r}")

    def _alarm(self) -> None:
        self._stopping = self._stopping or Background(EventLoop(), self._shut_down)
        if not self._stopping.running:  # Handlers may have opened more streams since.
            self._hosted.cut_streams()

    async def _shut_down(self) -> None:
        try:
            if self._on_shutdown:
                await self._on_shutdown()
        except Exception:
            logger.exception("on_shutdown failed")
        await self.end_streams()

    async def _exchange(self, scope: Message, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        exchange, response = await self._hosted.answer(
            EventLoop(),
            partial(_head, scope),
            partial(_read, receive, self._hosted.limits) if is_http else _nothing,
            partial(_departure, receive) if is_http else _nothing,
        )
        reason = UNSENT
        try:
            with suppress(OSError):  # The client left, or stopped reading.
                if is_http:
                    plain = _NO_UPGRADE if isinstance(response, Upgrade) else response
                    reason = await reply(exchange, plain, scope, receive, send)
                    return
                exchange.replying(response)
                reason = ""
                if isinstance(response, Upgrade):
                    await response._on_asgi(exchange, receive, send)
                else:
                    await send({"type": "websocket.close"})  # The client gets a 403.
        finally:
            exchange.close(reason)


async def reply(
    exchange: Exchange,
    response: ServerResponse | StreamResponse,
    scope: Message,
    receive: Receive,
    send: Send,
) -> str:
    """Send a response. Return why it was cut, or "" if it is whole."""

    async def write(data: bytes, more: bool) -> None:
        for start in range(0, len(data) or 1, SLICE):
            end = start + SLICE
            with anyio.fail_after(exchange.service.limits.send_timeout):
                await send(_body(data[start:end], more or end < len(data)))

    exchange.replying(response)
    fields = [(k.lower().encode(), v.encode("latin-1")) for k, v in fields_of(response)]
    await send({"type": "http.response.start", "status": response.status, "headers": fields})
    body = b""
    if isinstance(response, ServerResponse):
        body = b"" if exchange.head_only else response.body
    elif not exchange.head_only:
        await write(b"", True)  # A host may hold the head back until the first body message.
        lookout = Lookout.of(scope)
        stream = ResponseStream(exchange, response, lambda data: send(_body(data, True)))
        stream._wake_writer()  # It sends the keep-alives too.
        if reason := await stream._produce(partial(_departure, receive)):
            if reason in (SHUTTING_DOWN, UNREAD):
                lookout.abandon(scope)
            return reason  # A host closes the connection of an unfinished response.
    await write(body, False)
    return ""


async def _read(receive: Receive, limits: Limits, upload: Upload) -> None:
    with anyio.move_on_after(limits.request_timeout) as patience:
        while (message := await receive())["type"] == "http.request":
            upload.add(message.get("body", b""), now := time.monotonic())
            if not message.get("more_body"):
                return
            patience.deadline = anyio.current_time() + upload.deadline - now
        raise cut_short()
    raise too_slow(limits)


async def _departure(receive: Receive) -> bool:
    while (await receive())["type"] != "http.disconnect":
        pass
    return True


async def _nothing(*_: object) -> Any:
    return False


def _body(data: bytes, more: bool) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": more}


def _head(scope: Message) -> ServerRequest:
    client, headers = scope.get("client"), Headers.from_bytes(scope["headers"])
    if scope["type"] == "websocket":  # A host may have taken the handshake's headers out.
        offered = ", ".join(scope.get("subprotocols") or ())
        headers = headers.without("upgrade") | {"Sec-WebSocket-Version": "13"}
        headers |= {"Sec-WebSocket-Protocol": offered} if offered else {}
    request = ServerRequest(
        scope.get("method", "GET"),
        scope["path"] or "/",
        query=scope.get("query_string", b"").decode("latin-1"),
        headers=headers,
        scheme=scope.get("scheme", "http").replace("ws", "http"),
        peer=peer_name(*client) if client else "",
    )
    if root := scope.get("root_path", "").strip("/"):
        # Hosts differ on whether the path includes the mount point.
        return request.under(f"/{root}") or attrs.evolve(request, prefix=f"/{root}")
    return request
