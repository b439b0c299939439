"""An application as ASGI, for uvicorn, hypercorn, or a mount in Starlette or FastAPI."""

from __future__ import annotations

import signal
import time
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel
import attrs

from sansio import LocalProtocolError
from sansio.http import Headers
from sansio.http.server import Limits, RequestRejected, ServerRequest, StreamResponse
from sansio.http.server._connection import fields_of
from sansio.http.server._limits import body_too_large, check_hosted, cut_short, too_slow

from ... import _http_server as shared
from ..._http_server import AnyResponse
from ._server import Application, call_application
from ._server_stream import ResponseStream

if TYPE_CHECKING:
    from ..._os.traffic import Tap, TrafficLog

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_sentry: anyio.lowlevel.RunVar[anyio.Lock | None] = anyio.lowlevel.RunVar("sansio.asgi.sentry")


class ASGIApp:
    """Serves `app` under an ASGI host, which keeps the connections.

    `limits.max_connections` counts the requests in progress.
    """

    def __init__(
        self, app: Application, *, limits: Limits | None = None, log: TrafficLog | None = None
    ) -> None:
        self._app, self._limits, self._log = app, limits or Limits(), log
        self._active = 0
        self._streams: dict[ResponseStream, anyio.Event] = {}

    async def end_streams(self) -> None:
        """Cut off the streams that are open, and wait for their producers to clean up."""
        streams = dict(self._streams)
        for stream in streams:
            stream._end(shared.SHUTTING_DOWN)
        with anyio.move_on_after(self._limits.close_timeout):
            for finished in streams.values():
                await finished.wait()

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "http":
            self._active += 1
            try:
                await self._exchange(scope, receive, send)
            finally:
                self._active -= 1
        elif scope["type"] == "lifespan":
            while (await receive())["type"] == "lifespan.startup":
                await send({"type": "lifespan.startup.complete"})
            await self.end_streams()
            await send({"type": "lifespan.shutdown.complete"})
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            raise LocalProtocolError(f"ASGIApp serves HTTP, not {scope['type']!r}")

    async def _exchange(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        request = None
        response: AnyResponse | None = None
        try:
            request = _head(scope)
            check_hosted(request, self._limits, self._active)
            request = attrs.evolve(request, body=await self._read(receive))
        except RequestRejected as rejection:
            response = rejection.response
        tap = shared.log_request(self._log, request)
        reason = shared.UNSENT
        try:
            if response is None:
                assert request is not None
                response = await call_application(self._app, request)
            head_only = shared.is_head(request)
            del request
            shared.log_response(tap, response, head_only=head_only)
            reason = await self._reply(response, head_only, receive, send, tap)
        except OSError:
            pass  # The client left, or stopped reading.
        finally:
            if tap:
                tap.close(reason)

    async def _read(self, receive: _Receive) -> bytes:
        body = bytearray()
        with anyio.move_on_after(self._limits.request_timeout):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > self._limits.max_body_size:
                    raise body_too_large(self._limits)
                if not message.get("more_body"):
                    return bytes(body)
            raise cut_short()
        raise too_slow(self._limits)

    async def _reply(
        self,
        response: AnyResponse,
        head_only: bool,
        receive: _Receive,
        send: _Send,
        tap: Tap | None,
    ) -> str:
        async def write(data: bytes, more: bool) -> None:
            for start in range(0, len(data) or 1, shared.SLICE):
                end = start + shared.SLICE
                with anyio.fail_after(self._limits.send_timeout):
                    await send(_body(data[start:end], more or end < len(data)))

        fields = [(k.lower().encode(), v.encode("latin-1")) for k, v in fields_of(response)]
        await send({"type": "http.response.start", "status": response.status, "headers": fields})
        if head_only:
            await write(b"", False)
        elif isinstance(response, StreamResponse):
            await write(b"", True)  # A host may hold the head back until the first body message.
            if reason := await self._produce(response, receive, send, tap):
                return reason  # A host closes the connection of an unfinished response.
            await write(b"", False)
        else:
            await write(response.body, False)
        return ""

    async def _produce(
        self, response: StreamResponse, receive: _Receive, send: _Send, tap: Tap | None
    ) -> str:
        async def watch(_: ResponseStream) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            stream._end(shared.DISCONNECTED)

        async def pump() -> None:
            try:
                await outbox.run(send)
            except OSError:
                stream._end(shared.DISCONNECTED)

        outbox = _Outbox(self._limits.send_timeout)
        stream = ResponseStream(response, outbox.write, tap)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pump)
            self._streams[stream] = anyio.Event()
            try:
                reason = await stream._run(watch, _watch_uvicorn)
            finally:
                self._streams.pop(stream).set()
            if reason not in (shared.DISCONNECTED, shared.SHUTTING_DOWN, shared.UNREAD):
                try:
                    await outbox.drain()
                except OSError:
                    reason = reason or shared.UNREAD
            tasks.cancel_scope.cancel()
        return reason


class _Outbox:
    """Stands between a producer and the host, whose `send` is called by a task of its own.

    A host may shield `send` from cancellation, as hypercorn does on trio. A client that stopped
    reading would then keep a producer that called it from ending.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._unsent = bytearray()
        self._sending = self._broken = False
        self._last_write = 0.0
        self._filled, self._moved = anyio.Event(), anyio.Event()

    async def write(self, data: bytes) -> None:
        self._unsent += data
        self._filled.set()
        last, self._last_write = self._last_write, time.monotonic()
        if self._last_write - last > 0.001:  # A lone write goes now, and a burst goes together.
            await anyio.lowlevel.cancel_shielded_checkpoint()
        while len(self._unsent) > shared.SLICE:
            await self._progress()

    async def drain(self) -> None:
        while self._unsent or self._sending:
            await self._progress()

    async def _progress(self) -> None:
        if self._broken:
            raise BrokenPipeError
        self._moved = anyio.Event()
        with anyio.fail_after(self._timeout):
            await self._moved.wait()

    async def run(self, send: _Send) -> None:
        try:
            while True:
                await self._filled.wait()
                while self._unsent:
                    data, self._sending = bytes(self._unsent[: shared.SLICE]), True
                    del self._unsent[: shared.SLICE]
                    await send(_body(data, True))
                    self._sending = False
                    self._moved.set()
                self._filled = anyio.Event()
        finally:
            self._broken = True
            self._moved.set()


def _body(data: bytes, more: bool) -> _Message:
    return {"type": "http.response.body", "body": data, "more_body": more}


def _head(scope: _Message) -> ServerRequest:
    try:
        headers = Headers.from_bytes(scope["headers"])
    except LocalProtocolError as error:
        raise RequestRejected(400, f"bad request: {error}") from error
    client = scope.get("client")
    request = ServerRequest(
        scope["method"],
        scope["path"] or "/",
        query=scope.get("query_string", b"").decode("latin-1"),
        headers=headers,
        scheme=scope.get("scheme", "http"),
        peer=shared.peer_name(*client) if client else "",
    )
    if root := scope.get("root_path", "").strip("/"):
        # Hosts differ on whether the path includes the mount point.
        return request.under(f"/{root}") or attrs.evolve(request, prefix=f"/{root}")
    return request


async def _watch_uvicorn(stream: ResponseStream) -> None:
    """End the stream when uvicorn is told to stop.

    It waits for open responses before it tells an application anything, so for a stream it would
    wait forever. Its server object can be found as the owner of its signal handler.
    """
    server: Any = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if not hasattr(server, "should_exit"):
        return
    if (sentry := _sentry.get(None)) is None:
        _sentry.set(sentry := anyio.Lock())
    async with sentry:  # One stream polls for them all.
        while not server.should_exit:
            await anyio.sleep(0.2)
    stream._end(shared.SHUTTING_DOWN)
