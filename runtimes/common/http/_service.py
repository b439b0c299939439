"""What every server does around an application, be it the built-in one, ASGI or WSGI."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from sansio.http.server import (
    Limits,
    RequestRejected,
    ServerRequest,
    ServerResponse,
    StreamResponse,
)
from sansio.http.server._connection import fields_of
from sansio.http.server._secrets import Secrets
from sansio.http.server._upload import Budget

from .._runtime import Runtime, Scope, Signal
from .._waits import check_callback, outlast, until

if TYPE_CHECKING:
    from ..._os.traffic import Tap, TrafficLog
    from ..transports import Stream

logger = logging.getLogger("sansio.http.server")
access_log = logging.getLogger("sansio.http.access")

SLICE = 256 * 1024  # The send timeout starts afresh for each, so a slow client can finish.
GRACE = 1.0  # Seconds for what has been cancelled to end.
_AUTHENTICATION = 1.0  # Seconds for which the traffic log waits to hear what is secret.

DISCONNECTED = "the client disconnected"
SHUTTING_DOWN = "the server is shutting down"
UNSENT = "the reply was not sent"
UNREAD = "the client read nothing within send_timeout"

_INTERNAL_ERROR = ServerResponse.text("internal server error\n", status=500)


class Upgrade:
    """A response that takes its connection over for another protocol, as a WebSocket does.

    Nothing has been sent when a method is called. The connection closes when it returns, and it
    is cancelled when the server shuts down. Under WSGI the client gets a 501 in its place.
    """

    async def _on_stream(self, request: ServerRequest, transport: Stream, rest: bytes) -> None:
        """Speak on the built-in server's transport. `rest` came behind the request."""
        raise NotImplementedError

    async def _on_asgi(self, rt: Runtime, request: ServerRequest, receive: Any, send: Any) -> None:
        """Speak in an ASGI scope of the type "websocket", of which nothing has been received."""
        raise NotImplementedError


AnyResponse = ServerResponse | StreamResponse | Upgrade


def peer_name(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def tell(rt: Runtime, callbacks: list[Callable[[], object]]) -> None:
    """Call each of the user's callbacks once, whatever the others do."""
    while callbacks:
        try:
            await rt.handle(callbacks.pop(0))
        except Exception:
            logger.exception("a callback failed")


class Service:
    """An application, and what its requests share.

    `show` gives a producer the runtime's own kind of stream.
    """

    def __init__(
        self,
        app: Callable[[ServerRequest], Any],
        limits: Limits | None,
        log: TrafficLog | None,
        show: Callable[[Any], Any] = lambda stream: stream,
    ) -> None:
        self.app, self.log, self.show = app, log, show
        self.limits = limits or Limits()
        self.budget = Budget(self.limits, threading.Lock())


class Exchange:
    """One request, from when it has been read until its reply has gone: `answer`, then `close`.

    `request` is None if not even its head could be read.
    """

    _secrets: Secrets | None = None
    _unrecorded: Callable[[bool], Tap] | None = None

    def __init__(self, rt: Runtime, service: Service, request: ServerRequest | None) -> None:
        self.rt, self.service = rt, service
        self.head_only = request is not None and request.method == "HEAD"
        self.tap: Tap | None = None
        self._status = 0
        self._line = ""
        if service.log is None and not access_log.isEnabledFor(logging.INFO):
            return
        head = request or ServerRequest("?", "")
        path = quote(head.prefix + head.path, safe="/:@!$&'()*+,;=", errors="replace")
        path = path or "(unreadable request)"
        self._line, self._began = f'{head.peer or "-"} "{head.method} {path}"', rt.now()
        if log := service.log:
            self._secrets = secrets = Secrets(self._record)
            secrets.expected = True  # Unless the application gets to see it.
            target, when = path + (head.query and f"?{head.query}"), time.monotonic()
            self._unrecorded = lambda settled: log._served(
                when, head, target, secrets.find(head.headers, head.query, settled)
            )

    def _record(self, settled: bool = True) -> None:
        """Record the request, which waits until it is known what in it is a credential."""
        if log := self.service.log:
            with log._lock:
                record, self._unrecorded = self._unrecorded, None
                self.tap = record(settled) if record else self.tap

    async def _record_late(self, answered: Signal) -> None:
        await until(self.rt, answered, lambda: self._unrecorded is None, _AUTHENTICATION)
        self._record(settled=False)

    async def answer(
        self, request: ServerRequest, departure: Callable[[], Awaitable[bool]]
    ) -> AnyResponse:
        """Call the application. The client learns nothing of a bug in it.

        `departure` waits for the client to leave, and returns False if it cannot tell any more.
        """
        rt, watcher = self.rt, Watcher(self.rt, departure)
        object.__setattr__(request, "_watch", watcher.add)  # Nobody has seen the value yet.
        try:
            if self._secrets:
                self._secrets.expected = False
                object.__setattr__(request, "_secrets", self._secrets)
                rt.start(self._record_late, answered := rt.signal())
            pending = rt.call(self.service.app, request)
            if isinstance(pending, AnyResponse):
                raise TypeError("on an event loop, an application is an `async def`")
            if isinstance(response := await pending, AnyResponse):
                return response
            kind = type(response).__name__
            raise TypeError(
                f"an application returns a ServerResponse or StreamResponse, not {kind}"
            )
        except RequestRejected as rejection:
            return rejection.response
        except Exception:
            if await rt.check_cancelled():
                raise
            logger.exception("the application failed on %r", request)
            return _INTERNAL_ERROR
        finally:
            if self._secrets:
                self._record()
                answered.notify_all()
            if watcher.close():
                await watcher.join()

    def replying(self, response: AnyResponse) -> None:
        self._record()
        self._status = 101 if isinstance(response, Upgrade) else response.status
        if self.tap:
            self.tap.response(
                self._status, () if isinstance(response, Upgrade) else fields_of(response)
            )
            if isinstance(response, ServerResponse) and not self.head_only:
                self.tap.sent(response.body)

    def close(self, reason: str) -> None:
        """`reason` says why the reply was not whole."""
        if self.tap:
            self.tap.close(reason)
        if self._line:  # With no query and no header, which is where credentials are.
            took, note = self.rt.now() - self._began, reason and f" ({reason})"
            access_log.info("%s %s %.3f s%s", self._line, self._status or "-", took, note)


class Watcher:
    """Waits in the background for a client to leave, once somebody has asked to hear of that."""

    _scope: Scope | None = None
    _closed = _left = False

    def __init__(self, rt: Runtime, departure: Callable[[], Awaitable[bool]]) -> None:
        self._rt, self._departure = rt, departure
        self._callbacks: list[Callable[[], object]] = []

    def start(self) -> None:
        if self._scope is None:
            scope, self._ended = self._rt.scope(), self._rt.signal()
            self._rt.start(self._run, scope)
            self._scope, self._running = scope, True

    def add(self, callback: Callable[[], object]) -> None:
        rt = self._rt
        check_callback(rt, "the callback", callback, awaited=False)
        with rt.lock:
            if not (self._closed or self._left):
                self._callbacks.append(callback)
                self.start()
                return
        if self._left:
            callback()

    async def _run(self, scope: Scope) -> None:
        try:
            with scope:
                self._left = await self._departure()
        finally:
            self._running = False
            self._ended.notify_all()
        if self._left:
            await tell(self._rt, self._callbacks)

    def close(self) -> bool:
        """Stop watching. If this returns True, `join` before anything else reads."""
        self._closed = True
        if self._scope is None:
            return False
        self._scope.cancel()
        return True

    async def join(self) -> None:
        await outlast(self._rt, self._ended, lambda: not self._running, GRACE)
