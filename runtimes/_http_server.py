"""What every HTTP server here shares, sync or async: the clock, the logs and a stream's state."""

from __future__ import annotations

import inspect
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote

from sansio import ConnectionClosed, LocalProtocolError
from sansio.http.server import RequestRejected, ServerRequest, ServerResponse, StreamResponse
from sansio.http.server._connection import fields_of
from sansio.http.server._stream import StreamBody

if TYPE_CHECKING:
    from ._os.traffic import Tap, TrafficLog

AnyResponse = ServerResponse | StreamResponse

logger = logging.getLogger("sansio.http.server")

MAX_REFUSED = 128  # Connections over the limit that are told so at one time; more are just closed.
SLICE = 256 * 1024  # The send timeout starts afresh for each, so a slow client can finish.

DISCONNECTED = "the client disconnected"
SHUTTING_DOWN = "the server is shutting down"
UNSENT = "the reply was not sent"
UNREAD = "the client read nothing within send_timeout"

_INTERNAL_ERROR = ServerResponse.text("internal server error\n", status=500)


def peer_name(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def server_url(address: tuple[str, int], *, tls: bool) -> str:
    return f"{'https' if tls else 'http'}://{peer_name(*address[:2])}"


def checked(response: object) -> AnyResponse:
    """Return what an application returned, if that is a response."""
    if isinstance(response, AnyResponse):
        return response
    refuse_coroutine(response)
    raise TypeError(
        f"an application returns a ServerResponse or StreamResponse, not {type(response).__name__}"
    )


def refuse_coroutine(result: object) -> None:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"{result.__qualname__} is async, and nothing awaits it")


def failure_response(request: ServerRequest, error: BaseException) -> ServerResponse:
    """The reply when the application raised `error`. The client learns nothing of a bug."""
    if isinstance(error, RequestRejected):
        return error.response
    logger.error("the application failed on %r", request, exc_info=error)
    return _INTERNAL_ERROR


def log_request(log: TrafficLog | None, request: ServerRequest | None) -> Tap | None:
    """Start the record of an exchange. `request` is None if not even its head could be read."""
    if log is None:
        return None
    if request is None:
        return log.http("?", "(unreadable request)", (), served=True)
    target = quote(request.prefix + request.path, safe="/:@!$&'()*+,;=", errors="replace")
    query = request.query and f"?{request.query}"
    tap = log.http(request.method, target + query, request.headers, served=True)
    tap.received(request.body)
    return tap


def log_response(tap: Tap | None, response: AnyResponse, *, head_only: bool) -> None:
    if tap:
        tap.response(response.status, fields_of(response))
        if isinstance(response, ServerResponse) and not head_only:
            tap.sent(response.body)


def is_head(request: ServerRequest | None) -> bool:
    return request is not None and request.method == "HEAD"


class BaseStream:
    """The part of a `ResponseStream` that never waits."""

    def __init__(self, response: StreamResponse, tap: Tap | None) -> None:
        self._producer = response.producer
        self._body = StreamBody(response, time.monotonic())
        self._tap = tap
        self._reason: str | None = None  # Why it ended, which is "" for a clean end.
        self._callbacks: list[Callable[[], object]] = []

    @property
    def closed(self) -> bool:
        """Whether the stream has ended, so that nothing more can be sent."""
        return self._reason is not None

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call a plain function once the stream ends for any reason, or now if it has ended.

        It must not block. Use it to wake a producer that waits for something of its own.
        """
        self._callbacks.append(callback)
        if self.closed:
            self._run_callbacks()

    def abort(self) -> None:
        """Cut the stream off after what was sent, so that the client sees an error."""
        self._end("the producer aborted the stream")

    def _end(self, reason: str) -> None:
        raise NotImplementedError

    def _run_callbacks(self) -> None:
        while True:
            try:
                callback = self._callbacks.pop(0)  # Atomic, so each is called by one thread.
            except IndexError:
                return
            try:
                refuse_coroutine(callback())
            except Exception:
                logger.exception("a stream's on_close callback failed")

    def _closed_error(self) -> ConnectionClosed:
        return ConnectionClosed(self._reason or "the stream has ended")

    def _admit(self, data: bytes) -> None:
        if self._reason is not None:
            raise self._closed_error()
        if not isinstance(data, bytes):
            raise LocalProtocolError(
                f"send takes bytes, not {type(data).__name__}; use send_event or send_json"
            )
        self._body.sent(data, time.monotonic())
        if self._tap:
            self._tap.sent(data)

    def _failed(self, error: BaseException) -> None:
        """The producer raised `error`, which is no fault if it only says that the stream ended."""
        rest: BaseException | None = error
        if self.closed:
            _, rest = BaseExceptionGroup("", [error]).split(ConnectionClosed)
        if rest is not None:
            logger.error("a stream's producer failed", exc_info=error)
        self._end("the producer failed")
