"""An application as ASGI, for uvicorn, hypercorn, or a mount in Starlette or FastAPI."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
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

from ...common._runtime import Runtime
from ...common.http._hosted import Hosted
from ...common.http._lookout import Lookout
from ...common.http._response_stream import ResponseStream
from ...common.http._server import Application
from ...common.http._service import (
    DISCONNECTED,
    SHUTTING_DOWN,
    SLICE,
    UNREAD,
    UNSENT,
    Exchange,
    Service,
    Upgrade,
    Watcher,
    logger,
    peer_name,
)
from .._runtime import AnyLoop, EventLoop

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
        self._service, self._on_shutdown = Service(app, limits, log), on_shutdown
        self._hosted = Hosted(AnyLoop(), self._service)
        self._lookout = Lookout(lambda: self._hosted.active, self._alarm)
        self._alarmed = False

    async def end_streams(self) -> None:
        """Cut off the streams that are open, and wait for their producers to clean up."""
        await self._hosted.end_streams()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            while (await receive())["type"] == "lifespan.startup":
                self._alarmed = False
                await send({"type": "lifespan.startup.complete"})
            await self._shut_down()
            await send({"type": "lifespan.shutdown.complete"})
        elif scope["type"] in ("http", "websocket"):
            await self._count(self._exchange, scope, receive, send)
        else:
            raise LocalProtocolError(f"ASGIApp serves HTTP, not {scope['type']!r}")

    async def _count(self, work: Callable[..., Awaitable[None]], *args: Any) -> None:
        """Do the work of one request, which is in progress for so long."""
        rt = EventLoop()
        self._hosted.count(1)
        try:
            self._lookout.find_server()
            self._lookout.post(rt)
            await work(rt, *args)
        finally:
            self._hosted.count(-1)

    async def _alarm(self) -> None:
        again, self._alarmed = self._alarmed, True
        # Handlers that were still running may have opened streams since.
        await (self.end_streams() if again else self._shut_down())
        self._lookout.drop_stalled()

    async def _shut_down(self) -> None:
        try:
            if self._on_shutdown:
                await self._on_shutdown()
        except Exception:
            logger.exception("on_shutdown failed")
        await self.end_streams()

    async def _exchange(self, rt: EventLoop, scope: Message, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        read = partial(_read, rt, receive, self._service.limits) if is_http else _nothing
        departure = partial(_departure, receive) if is_http else _nothing
        exchange, request, response = await self._hosted.answer(
            rt, partial(_head, scope), read, departure
        )
        reason = UNSENT
        try:
            if is_http:
                plain = _NO_UPGRADE if isinstance(response, Upgrade) else response
                reason = await self._reply(exchange, plain, scope, receive, send)
                return
            exchange.replying(response)
            reason = ""
            if isinstance(response, Upgrade) and request:
                await response._on_asgi(rt, request, receive, send)
            else:
                await send({"type": "websocket.close"})  # The client gets a 403.
        except OSError:
            pass  # The client left, or stopped reading.
        finally:
            exchange.close(reason)

    async def _reply(
        self,
        exchange: Exchange,
        response: ServerResponse | StreamResponse,
        scope: Message,
        receive: Receive,
        send: Send,
    ) -> str:
        """Return why the reply was cut, or "" if it is whole."""

        async def write(data: bytes, more: bool) -> None:
            for start in range(0, len(data) or 1, SLICE):
                end = start + SLICE
                with anyio.fail_after(self._service.limits.send_timeout):
                    await send(_body(data[start:end], more or end < len(data)))

        async def watch() -> bool:
            await _departure(receive)
            stream._lose(DISCONNECTED)
            return False

        exchange.replying(response)
        fields = [(k.lower().encode(), v.encode("latin-1")) for k, v in fields_of(response)]
        await send({"type": "http.response.start", "status": response.status, "headers": fields})
        if isinstance(response, StreamResponse) and not exchange.head_only:
            await write(b"", True)  # A host may hold the head back until the first body message.
            stream = ResponseStream(exchange, response, lambda data: send(_body(data, True)))
            stream._wake_writer()  # It sends the keep-alives too.
            (watcher := Watcher(exchange.rt, watch)).start()
            try:
                if reason := await self._hosted.produce(stream):
                    if reason in (SHUTTING_DOWN, UNREAD):
                        self._lookout.abandon(scope)
                    if reason == UNREAD:
                        self._lookout.drop_stalled()
                    return reason  # A host closes the connection of an unfinished response.
            finally:
                watcher.close()
        whole = isinstance(response, ServerResponse) and not exchange.head_only
        await write(response.body if whole else b"", False)  # type: ignore[union-attr]
        return ""


async def _read(
    rt: Runtime, receive: Receive, limits: Limits, upload: Upload, _: int | None
) -> None:
    with anyio.move_on_after(limits.request_timeout) as patience:
        while (message := await receive())["type"] == "http.request":
            upload.add(message.get("body", b""), now := rt.now())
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
