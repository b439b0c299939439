"""Which handler runs when, and what its outcome puts on the wire.

Events wait in one queue, in arrival order. A job that is handed out holds the head of that
queue until it is released: a request as soon as its handler has started, a notification when
its handler ends or calls the peer. So a response follows the notifications before it, and a
request is known to the messages after it. Cancels and reports do not queue.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from .._framing import Noise
from ._connection import Connection
from ._dialects import check_limits
from ._errors import ErrorCode, RPCError, ValidationError
from ._events import (
    CallFailed,
    CallSucceeded,
    CancelReceived,
    Event,
    InvalidMessage,
    NotificationReceived,
    RequestReceived,
    StrayResponse,
)
from ._model import Notification, Request, message_reader

Handler: TypeAlias = Callable[..., Any]
Handlers: TypeAlias = Mapping[Any, Handler]


class Job:
    """A handler to run with `params`. `request` is None for a notification."""

    __slots__ = ("_typed", "cancelled", "handler", "method", "params", "request")

    def __init__(
        self,
        handler: Handler,
        method: str,
        params: Any,
        request: RequestReceived | None,
        typed: bool = False,
    ) -> None:
        self.handler = handler
        self.method = method
        self.params = params
        self.request = request
        self.cancelled = False
        self._typed = typed


@attrs.frozen
class JobCancelled:
    """Stop this job if you can. It must still end by `finish` or `fail`."""

    job: Job


@attrs.frozen
class HandlerFailed:
    """For the log: the peer is told only that there was an internal error."""

    method: str
    error: BaseException


Problem: TypeAlias = HandlerFailed | InvalidMessage | StrayResponse | Noise
Action: TypeAlias = Job | JobCancelled | CallSucceeded | CallFailed | Problem


class _Route(NamedTuple):
    handler: Handler
    model: Any = None


class Dispatcher:
    """Takes a connection's input, and says what to do next.

    The keys of `handlers` are method names, or `Request` and `Notification` classes, whose
    handlers get typed params. `fallback` handles every other method. After any input, and after
    `release`, `finish` or `fail`, call `next_action` until it returns None, then send.
    """

    def __init__(
        self,
        connection: Connection,
        handlers: Handlers | None = None,
        *,
        fallback: Handler | None = None,
        max_requests: int = 1024,
        max_queued_bytes: int = 1024 * 1024,
    ) -> None:
        check_limits(1, max_requests=max_requests)
        check_limits(0, max_queued_bytes=max_queued_bytes)
        if fallback is not None and not callable(fallback):
            raise TypeError(f"fallback must be a function, not {type(fallback).__name__}")
        self._connection = connection
        self._routes = dict(_route(key, handler) for key, handler in (handlers or {}).items())
        self._fallback = _Route(fallback) if fallback else None
        self._max_requests = max_requests
        self._max_queued = max_queued_bytes
        self._queue: deque[Event] = deque()
        self._urgent: deque[Action] = deque()
        self._queued_bytes = 0  # Received since the queue was last empty.
        self._head: Job | None = None
        self._running: dict[int, Job] = {}  # By the identity of the request.
        self._cancelled_early: set[int] = set()
        self._aside: set[Job] = set()

    def receive_data(self, data: bytes) -> None:
        """Take bytes. On a framing fault, what came before is queued, and then it raises."""
        self._receive(self._connection.receive_data, data, len(data))

    def receive_message(self, message: bytes | str) -> None:
        """Take one whole message."""
        self._receive(self._connection.receive_message, message, len(message))

    def receive_eof(self, cause: ConnectionClosed | None = None) -> None:
        """Take the end of the stream. Pending calls fail behind what is queued."""
        self._receive(self._connection.receive_eof, cause, 0)

    def close(self, cause: ConnectionClosed | None = None) -> None:
        """Stop receiving. Pending calls fail behind what is queued."""
        self._receive(self._connection.close, cause, 0)

    def handle_timeout(self, now: float) -> None:
        """Fail the calls whose deadline has come, ahead of what is queued."""
        self._urgent += self._connection.handle_timeout(now)  # type: ignore[arg-type]

    @property
    def wants_input(self) -> bool:
        """Whether to read. It is False while messages or responses are piling up."""
        if self._queue and self._queued_bytes > self._max_queued:
            return False
        # Responses pile up when the peer calls and does not read. If this side is owed an
        # answer too, it reads on for much longer, or two such peers would block each other.
        connection = self._connection
        owed = connection._calls or connection._abandoned
        room = 8 * self._max_queued + (4 * connection._max_size if owed else 0)
        return connection._unsent_responses <= room

    @property
    def idle(self) -> bool:
        """Whether everything received has been dealt with."""
        return not (self._queue or self._urgent or self._head or self._running or self._aside)

    def next_action(self) -> Action | None:
        """Return the next thing to do, or None while there is none."""
        while not self._urgent:
            if self._head or not self._queue:
                return None
            event: Any = self._queue.popleft()
            if type(event) is NotificationReceived:
                self._head = self._prepare(event.method, event.params, None)
            elif type(event) is RequestReceived:
                self._head = self._prepare(event.method, event.params, event)
            else:
                return event  # type: ignore[no-any-return]
            if self._head:
                return self._head
        return self._urgent.popleft()

    def run_jobs(self) -> list[CallSucceeded | CallFailed | Problem]:
        """Call the handler of each job in turn, as `handler(params)`, and return the other actions.

        This takes the place of `next_action` where handlers are plain functions that never wait.
        """
        others: list[CallSucceeded | CallFailed | Problem] = []
        while action := self.next_action():
            if isinstance(action, Job):
                try:
                    self.finish(action, action.handler(action.params))
                except Exception as error:
                    self.fail(action, error)
            elif not isinstance(action, JobCancelled):
                others.append(action)
        return others

    def release(self, job: Job) -> None:
        """Let later messages pass: a request has started, or a notification calls the peer."""
        if self._head is job:
            if job.request is None:
                if len(self._aside) >= self._max_requests:
                    raise LocalProtocolError(
                        f"{self._max_requests} notification handlers are waiting for the peer, "
                        "which is the limit (max_requests)"
                    )
                self._aside.add(job)
            self._head = None

    def finish(self, job: Job, result: Any = None) -> None:
        """End a job with its handler's result."""
        if job.request is not None:
            try:
                self._connection._answer(job.request, "result", result, job._typed)
            except Exception as error:
                self.fail(job, error)
                return
        self._forget(job)

    def fail(self, job: Job, error: BaseException) -> None:
        """End a job with its handler's exception. Only an `RPCError` is shown to the peer."""
        self._forget(job)
        if job.request is not None and isinstance(error, RPCError):
            try:
                self._connection.send_error(job.request, error)
                return
            except Exception as unsendable:
                error = unsendable
        # A handler that stops on a cancel, or on the end of the connection, is not at fault.
        stopped = job.cancelled and isinstance(error, RPCError)
        if not (stopped or (self._connection._closed and isinstance(error, ConnectionClosed))):
            self._urgent.append(HandlerFailed(job.method, error))
        if job.request is not None:
            internal = RPCError(ErrorCode.INTERNAL_ERROR, "internal error")
            self._connection.send_error(job.request, internal)

    def _forget(self, job: Job) -> None:
        if self._head is job:
            self._head = None
        if job.request is not None:
            self._running.pop(id(job.request), None)
        elif self._aside:
            self._aside.discard(job)

    def _receive(self, receive: Callable[[Any], list[Event]], argument: Any, size: int) -> None:
        self._queued_bytes = size + (self._queued_bytes if self._queue else 0)
        try:
            self._add(receive(argument))
        except RemoteProtocolError as error:
            events, error.completed = error.completed, []
            self._add(events)
            raise

    def _add(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is not CancelReceived:
                self._queue.append(event)
            elif job := self._running.get(id(event.request)):
                job.cancelled = True
                self._urgent.append(JobCancelled(job))
            else:
                self._cancelled_early.add(id(event.request))

    def _prepare(self, method: str, params: Any, request: RequestReceived | None) -> Job | None:
        """Make a job, or refuse the message."""
        route = self._routes.get(method, self._fallback)
        if request is not None:
            refusal = self._refusal(request, route)
            if refusal:
                self._connection.send_error(request, refusal)
                return None
        if route is None:
            return None
        handler, model = route
        if model is not None:
            try:
                params = message_reader(model)(params)
            except ValidationError as error:
                if request is None:
                    self._urgent.append(InvalidMessage(f"invalid params of {method!r}: {error}"))
                else:
                    reason, data = f"invalid params: {error}", {"path": error.path}
                    refusal = RPCError(ErrorCode.INVALID_PARAMS, reason, data)
                    self._connection.send_error(request, refusal)
                return None
            except Exception as error:  # The model's own code has raised.
                self.fail(Job(handler, method, params, request), error)
                return None
        job = Job(handler, method, params, request, model is not None)
        if request is not None:
            self._running[id(request)] = job
        return job

    def _refusal(self, request: RequestReceived, route: _Route | None) -> RPCError | None:
        if id(request) in self._cancelled_early:
            self._cancelled_early.remove(id(request))
            return cancelled_error()
        if route is None or (route.model and issubclass(route.model, Notification)):
            return RPCError(ErrorCode.METHOD_NOT_FOUND, f"method not found: {request.method[:200]}")
        if len(self._running) >= self._max_requests:
            return RPCError(
                ErrorCode.TOO_MANY_REQUESTS,
                f"{self._max_requests} requests are being handled, which is the limit "
                "(max_requests); try again when one has been answered",
            )
        return None


def cancelled_error() -> RPCError:
    return RPCError(ErrorCode.REQUEST_CANCELLED, "request cancelled")


def _route(key: Any, handler: Handler) -> tuple[str, _Route]:
    if not callable(handler):
        raise TypeError(f"the handler of {key!r} must be a function, not {type(handler).__name__}")
    if isinstance(key, str):
        return key, _Route(handler)
    if isinstance(key, type) and issubclass(key, (Request, Notification)):
        return key.METHOD, _Route(handler, key)
    raise TypeError(f"expected a method name, or a Request or Notification class, not {key!r}")
