"""What every server does around an application, be it the built-in one, ASGI or WSGI."""

from __future__ import annotations

import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sansio.http.server import (
    Limits,
    RequestRejected,
    ServerRequest,
    ServerResponse,
    StreamResponse,
)
from sansio.http.server._connection import fields_of
from sansio.http.server._upload import Budget

from .._runtime import Runtime
from .._waits import check_callback, until
from ._background import Background
from ._journal import Journal, access_log

if TYPE_CHECKING:
    from ..._os.traffic import Tap, TrafficLog
    from ..transports import Stream

logger = logging.getLogger("sansio.http.server")

SLICE = 256 * 1024  # The send timeout starts afresh for each, so a slow client can finish.

# The reasons why a reply is not whole.
DISCONNECTED = "the client disconnected"
SHUTTING_DOWN = "the server is shutting down"
UNSENT = "the reply was not sent"
UNREAD = "the client read nothing within send_timeout"

_INTERNAL_ERROR = ServerResponse.text("internal server error\n", status=500)
_DEFAULT_LIMITS = Limits()


class Upgrade:
    """A response that takes its connection over for another protocol.

    `websocket.accept` makes one, and an application returns it like any other response. You need
    this class only for type annotations. Under WSGI, the client gets a 501 in its place.
    """

    async def _on_stream(self, exchange: Exchange, transport: Stream, rest: bytes) -> None:
        """Speak on the built-in server's transport. `rest` came behind the request."""
        raise NotImplementedError

    async def _on_asgi(self, exchange: Exchange, receive: Any, send: Any) -> None:
        """Speak in an ASGI scope of the type "websocket", of which nothing has been received."""
        raise NotImplementedError


AnyResponse = ServerResponse | StreamResponse | Upgrade
Departure = Callable[[], Awaitable[bool]]
"""Waits for the client to leave. It returns False if there is no way to tell any more."""


def peer_name(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def overran(count: int, budget: float) -> TimeoutError:
    return TimeoutError(
        f"{count} handlers or producers still run after {budget:g} s (close_timeout); "
        "a producer must wait with stream.sleep, or be woken by stream.on_close"
    )


async def tell(rt: Runtime, callbacks: list[Callable[[], object]]) -> None:
    """Call each of the user's callbacks once, whatever the others do."""
    with rt.scope(shield=True):
        while callbacks:
            try:
                await rt.handle(callbacks.pop(0))
            except Exception:
                logger.exception("a callback failed")


class Service:
    """An application, and what its requests share.

    `show` turns a `ResponseStream` into the kind that the runtime's producers expect.
    """

    def __init__(
        self,
        rt: Runtime,
        app: Any,
        limits: Limits | None = None,
        log: TrafficLog | None = None,
        show: Callable[[Any], Any] = lambda stream: stream,
    ) -> None:
        self._rt, self.app, self.log, self.show = rt, app, log, show
        self.limits = limits or _DEFAULT_LIMITS
        self.budget = Budget(self.limits, threading.Lock())
        self.stopping = False  # If true, a stream is cut off as soon as it opens.
        self._cuts: set[Callable[[], None]] = set()
        self._ended = rt.signal()

    @contextmanager
    def streaming(self, cut: Callable[[], None]) -> Iterator[None]:
        """Count a stream or a WebSocket as open. Any thread may call `cut` to end it."""
        self._cuts.add(cut)
        try:
            if self.stopping:
                cut()
            yield
        finally:
            with self._rt.lock:
                self._cuts.discard(cut)
                self._ended.notify_all()

    def cut_streams(self) -> None:
        """Cut off all that is open. Each takes its own lock, so the caller must hold none."""
        for cut in self._cuts.copy():
            cut()

    async def end_streams(self) -> int:
        """Cut off all that is open, and wait. Return how many outlast `close_timeout`."""
        cuts, budget = self._cuts.copy(), self.limits.close_timeout
        await self._rt.handle(self.cut_streams)
        await until(self._rt, self._ended, lambda: cuts.isdisjoint(self._cuts), budget)
        return len(cuts & self._cuts)


class Exchange:
    """One request, from when it has been read until its reply has gone.

    Call `answer`, unless the request was rejected, then `replying`, and in any case `close`.
    `request` is None if not even its head could be read.
    """

    tap: Tap | None = None
    _journal: Journal | None = None
    _status = 0
    _departure: Departure | None = None  # It is set while the application runs.
    _watcher: Background | None = None
    _left = False

    def __init__(self, rt: Runtime, service: Service, request: ServerRequest | None) -> None:
        self.rt, self.service = rt, service
        self.head_only = request is not None and request.method == "HEAD"
        self._callbacks: list[Callable[[], object]] = []
        if service.log or access_log.isEnabledFor(logging.INFO):
            self._journal = Journal(rt, service.log, request)

    async def answer(self, request: ServerRequest, departure: Departure) -> AnyResponse:
        """Call the application. If that has a bug, the client gets a 500 with no details."""
        self._departure = departure
        object.__setattr__(request, "_watch", self._on_disconnect)  # Nobody has seen it yet.
        try:
            if self._journal:
                self._journal.watch(request)
            pending = self.rt.call(self.service.app, request)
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
            if await self.rt.check_cancelled():
                raise
            logger.exception("the application failed on %r", request)
            return _INTERNAL_ERROR
        finally:
            self._departure = None
            if self._watcher:  # It must have stopped reading before anything else does.
                self._watcher.scope.cancel()
                await self._watcher.join()

    def _on_disconnect(self, callback: Callable[[], object]) -> None:
        check_callback(self.rt, "the callback", callback, awaited=False)
        with self.rt.lock:
            if self._departure and not self._left:
                self._callbacks.append(callback)
                self._watcher = self._watcher or Background(self.rt, self._watch)
                return
        if self._left:
            callback()

    async def _watch(self) -> None:
        if self._departure and await self._departure():
            self._left = True
            await tell(self.rt, self._callbacks)

    def replying(self, response: AnyResponse) -> None:
        """Log the response that is about to be sent."""
        if not self._journal:
            return
        self._journal.record()
        self.tap = self._journal.tap
        self._status, fields = (
            (101, []) if isinstance(response, Upgrade) else (response.status, fields_of(response))
        )
        if self.tap:
            self.tap.response(self._status, fields)
            if isinstance(response, ServerResponse) and not self.head_only:
                self.tap.sent(response.body)

    def close(self, reason: str) -> None:
        """Log the end. `reason` says why the reply was not whole, and is "" if it was."""
        if self._journal:
            self._journal.record()
            self._journal.close(self._status, reason)
