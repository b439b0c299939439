"""What the HTTP clients of both runtimes share: all of the driver but its waits."""

from __future__ import annotations

import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from math import inf
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar

from sansio import ConnectionClosed, LocalProtocolError
from sansio._framing import checked_limit
from sansio.http import Backoff, Headers, Reconnect, Request, Response
from sansio.http._body import MAX_HEAD
from sansio.http._effects import Emit, Flow, Now, Random
from sansio.http._headers import HeadersLike
from sansio.http._messages import RequestOptions, checked_timeout
from sansio.http._session import Session, Shared
from sansio.http._steps import Clock, Disconnect, Probe, Wait
from sansio.http._url import proxies_from

if TYPE_CHECKING:
    import ssl

    from ._os.traffic import TrafficLog

Item = TypeVar("Item")
Result = TypeVar("Result")

_INSTANT: dict[type, Callable[[Any], object]] = {
    Clock: lambda _: time.monotonic(),
    Now: lambda _: time.time(),
    Random: lambda _: random.random(),
    Probe: lambda step: step.transport._readable(),
    Disconnect: lambda step: step.transport._abort(),
}


class BodyOptions(RequestOptions, total=False):
    max_size: int


class RPCOptions(TypedDict, total=False):
    headers: HeadersLike
    idle_timeout: float | None
    total_timeout: float | None


class CallOptions(RPCOptions, total=False):
    max_size: int


class EventOptions(BodyOptions, total=False):
    last_event_id: str
    reconnect: Backoff | None
    resend: bool
    wait_for_server: bool
    on_reconnect: Callable[[Reconnect], object] | None


def bind(
    function: Callable[..., Flow[Result]], url: str | Request, given: Mapping[str, Any], *args: Any
) -> tuple[Flow[Result], float | None]:
    """Share the options out between a request and its flow. Give the flow and its time limit."""
    rest = dict(given)
    options: Any = {name: rest.pop(name) for name in RequestOptions.__annotations__ if name in rest}
    if isinstance(url, Request):
        request = url.replace(**options) if options else url
    else:
        request = Request(url, **options)
    return function(request, *args, **rest), request.total_timeout


class BaseClient:
    def __init__(
        self,
        *,
        tls: ssl.SSLContext | None = None,
        proxies: Mapping[str, str] | None = None,
        connect_timeout: float | None = 30,
        idle_timeout: float | None = None,
        total_timeout: float | None = None,
        max_header_size: int = MAX_HEAD,
        log: TrafficLog | None = None,
    ) -> None:
        if proxies is not None and not proxies.keys() <= {"http", "https", "no"}:
            raise ValueError('the keys of proxies are "http", "https" and "no"')
        self._tls = tls
        self._total_timeout = checked_timeout("total_timeout", total_timeout) or inf
        self._shared = Shared(
            proxies=proxies_from(os.environ) if proxies is None else dict(proxies),
            connect_timeout=checked_timeout("connect_timeout", connect_timeout) or inf,
            idle_timeout=checked_timeout("idle_timeout", idle_timeout) or inf,
            tap=log.http if log else None,
            pool={},
            max_header_size=checked_limit("max_header_size", max_header_size),
        )
        self._lock = threading.Lock()
        self._streams: weakref.WeakSet[BaseStream[Any]] = weakref.WeakSet()
        self._closed = False

    def _context(self) -> ssl.SSLContext:
        if self._tls is None:
            import ssl  # Loading it and the system's certificates is slow, so it waits for https.

            self._tls = ssl.create_default_context()
        return self._tls

    def _adopt(self, stream: BaseStream[Any]) -> None:
        with self._lock:
            if self._closed:
                raise ConnectionClosed("the HTTP client is closed")
            self._streams.add(stream)

    def _close(self) -> None:
        with self._lock:
            self._closed = True
            streams = list(self._streams)
        for stream in streams:
            stream._finish(ConnectionClosed("the HTTP client was closed"))
        for transport in list(self._shared.pool):
            if self._shared.pool.pop(transport, None):
                transport._abort()


class BaseStream(Generic[Item]):
    """One run of a flow. A subclass waits for each step that `_advance` gives it."""

    _ended = True  # Until __init__ has got far enough for __del__ to have work.

    def __init__(self, client: BaseClient, flow: Flow[Any], total_timeout: float | None) -> None:
        self.result: Any = None
        """What the flow returned, once the stream has ended."""
        total_timeout = checked_timeout("total_timeout", total_timeout) or client._total_timeout
        self._client = client
        self._session = Session(client._shared)
        self._steps = self._session.run(flow, total_timeout)
        self._items: Iterator[Item] = iter(())
        self._error: BaseException | None = None
        self._started = self._busy = False
        self._lock = threading.RLock()  # Never held during a wait.
        self._ended = False
        client._adopt(self)

    @property
    def response(self) -> Response:
        """The head of the latest reply."""
        if self._session.response is None:
            raise LocalProtocolError("there is no reply yet; enter the stream's `with` block first")
        return self._session.response

    @property
    def status(self) -> int:
        return self.response.status

    @property
    def headers(self) -> Headers:
        return self.response.headers

    def _claim(self) -> bool:
        """Become the one reader. Return False at a clean end, and raise at any other."""
        with self._lock:
            if self._error is not None:
                raise self._error
            if self._ended:
                return False
            if self._busy:
                raise LocalProtocolError("another task or thread is reading this stream")
            self._started = self._busy = True
            return True

    def _advance(self, outcome: Any = None, error: Exception | None = None) -> Wait | None:
        """Pass on how the last wait went. Return the next, or None at new items or the end."""
        with self._lock:
            steps = self._steps
            try:
                while not self._ended:
                    step: Any = steps.send(outcome) if error is None else steps.throw(error)
                    if self._ended:  # One of the flow's callbacks has closed the stream.
                        break
                    if type(step) is Emit:
                        self._items = iter(step.items)
                        return None
                    if (act := _INSTANT.get(type(step))) is None:
                        return step  # type: ignore[no-any-return]
                    outcome, error = act(step), None
            except StopIteration as end:
                self.result = end.value
            except BaseException as failure:
                self._finish(failure)
                raise
            self._finish(None)
            if self._error is not None:
                raise self._error
            return None

    def _keep(self, transport: Any) -> Any:
        with self._lock:
            self._session.transports.add(transport)
        return transport

    def _finish(self, error: BaseException | None) -> None:
        """End the run, unless it has ended, and let go of all that it holds."""
        with self._lock:
            if not self._ended:
                if error is not None and not isinstance(error, Exception):
                    error = ConnectionClosed(f"the stream was ended by {type(error).__name__}")
                self._ended, self._error = True, error
                self._wake()
            if not self._steps.gi_running:  # type: ignore[attr-defined]
                self._session.abandon(str(self._error or ""))
                while self._session.transports:
                    self._session.transports.pop()._abort()
                self._steps.close()

    def _wake(self) -> None:
        """Cut short a wait that closing the transports would not end."""
        raise NotImplementedError

    def _close(self) -> None:
        with self._lock:
            self._items = iter(())
            self._finish(None)

    def __del__(self) -> None:
        # A `for` with no `with` was left early.
        if not self._ended:
            self._finish(None)
