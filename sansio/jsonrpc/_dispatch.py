"""Which handler runs when, and what its outcome puts on the wire.

Events wait in one queue, in arrival order. A job that is handed out holds the head of that
queue until it is released: a request as soon as its handler has started, a notification when
its handler ends or calls the peer. So a response follows the notifications before it, and a
request is known to the messages after it. Cancels and reports do not queue.

A message that finds no place for its handler moves to the backlog, and so does every later
one, but for those that running handlers may be waiting for. Reading then pauses, which slows
the sender. If nothing moves for a while, `handle_stall` relaxes the rules step by step.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from .._errors import ConnectionClosed, RemoteProtocolError
from ._backlog import Backlog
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
)
from ._jobs import (
    Action,
    HandlerFailed,
    Job,
    JobCancelled,
    Problem,
    Route,
    cancelled_error,
    no_such_method,
    route,
)
from ._method import Declared, Method, NotificationMethod
from ._model import Notification, message_reader
from ._sending import TooLarge

# Multiples of `max_queued_bytes`: the most unsent responses, and the most bytes in the backlog.
_REPLY_ROOM, _BACKLOG_ROOM = 8, 64
# More than the kernel's buffers hold, so that the end of a dead peer's stream is reached.
_PROBE_BYTES = 16 * 1024 * 1024
# Seconds without movement, for the steps of `handle_stall`.
_DEADLOCK, _LAST_RESORT = 2, 5

Outcome = CallSucceeded | CallFailed | Problem


class Dispatcher:
    """Takes a connection's input, and says what to do next.

    After any input, and after `release`, `finish` or `fail`, call `next_action` until it returns
    None, and then send. If no handler ever waits, call `run_jobs` instead.

    Args:
        connection: The connection, which you go on using to send.
        handlers: The handler for each method name. A key may also be a `Method`, or a `Request`
            or `Notification` class, whose handler gets typed params.
        fallback: The handler of every other method.
        urgent: Names of notifications that pass messages which wait for a place, as a
            protocol's own kind of cancel must.
        max_requests: The most requests that are handled at once. Further ones wait their turn.
            It also bounds the notification handlers that wait for the peer.
        max_queued_bytes: How much may wait before `wants_input` turns false.
    """

    def __init__(
        self,
        connection: Connection,
        handlers: Mapping[Any, Callable[..., Any]] | None = None,
        *,
        fallback: Callable[..., Any] | None = None,
        urgent: Collection[str] = (),
        max_requests: int = 1024,
        max_queued_bytes: int = 1024 * 1024,
    ) -> None:
        check_limits(1, max_requests=max_requests)
        check_limits(0, max_queued_bytes=max_queued_bytes)
        if fallback is not None and not callable(fallback):
            raise TypeError(f"fallback must be a function, not {type(fallback).__name__}")
        self.connection = connection
        self._routes = dict(route(key, handler) for key, handler in (handlers or {}).items())
        self._fallback = Route(fallback) if fallback else None
        self._urgent_methods = urgent
        self._max_requests = max_requests
        self._max_queued = max_queued_bytes
        self._queue: deque[Event] = deque()
        self._queued_bytes = 0  # Received since the queue was last empty.
        self._urgent: deque[Action] = deque()
        self._backlog = Backlog(connection._max_depth)
        self._head: Job | None = None
        self._running: dict[int, Job] = {}  # By the identity of the request.
        self._aside: set[Job] = set()  # Notifications whose handlers have called the peer.
        self._asked: dict[int, Job] = {}  # By id, the calls that handlers have made.
        self._cancelled_early: set[int] = set()
        self._moves = 0  # Counts the jobs that have ended, and the answers that handlers got.
        self._stall = (-1, 0)  # The count at the last `handle_stall`, and for how long it has held.
        self._reply_room = float("inf")  # The unsent responses past which no request starts.

    # Input

    def receive_data(self, data: bytes) -> None:
        """Take bytes from the peer. Call `next_action` or `run_jobs` afterwards.

        A fault in the framing raises `RemoteProtocolError`. The messages before it are kept, and
        are handed out as usual.
        """
        self._receive(self.connection.receive_data, data, len(data))

    def receive_message(self, message: bytes | str) -> None:
        """Take one whole message, in place of `receive_data` on a connection with no framing."""
        self._receive(self.connection.receive_message, message, len(message))

    def receive_eof(self, cause: ConnectionClosed | None = None) -> None:
        """Take the end of the peer's stream. Call `next_action` or `run_jobs` afterwards.

        The messages that have arrived are handed out first, and then each pending call fails,
        with `cause` if you give one. An end inside a frame raises `RemoteProtocolError`.
        """
        self._receive(self.connection.receive_eof, cause, 0)

    def close(self, cause: ConnectionClosed | None = None) -> None:
        """Stop receiving, as after a read error. Otherwise this is like `receive_eof`."""
        self._receive(self.connection.close, cause, 0)

    def handle_timeout(self, now: float) -> None:
        """Fail the calls whose deadline is at or before `now`. See `Connection.next_deadline`.

        `next_action` returns those failures ahead of any message that is waiting.
        """
        self._urgent += self.connection.handle_timeout(now)  # type: ignore[arg-type]

    def _receive(self, receive: Callable[[Any], list[Event]], argument: Any, size: int) -> None:
        self._queued_bytes = size + (self._queued_bytes if self._queue else 0)
        try:
            events = receive(argument)
        except RemoteProtocolError as error:
            events, error.completed = error.completed, []
            self._add(events)
            raise
        self._add(events) if self.connection._cancellation else self._queue.extend(events)

    def _add(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is not CancelReceived:
                self._queue.append(event)
            elif job := self._running.get(id(event.request)):
                job.cancelled = True
                self._urgent.append(JobCancelled(job))
            elif id(event.request) in self._backlog.requests:
                self.connection.send_error(self._backlog.remove(event.request), cancelled_error())
            else:
                self._cancelled_early.add(id(event.request))

    # Back-pressure

    @property
    def wants_input(self) -> bool:
        """Whether you should read from the peer now.

        It is False while received messages or unsent responses are over their limits. Not reading
        then slows the peer down. Look again after a job has ended, and after a write.
        """
        connection, limit = self.connection, self._max_queued
        if not (self._queue or self._backlog.size or connection._unsent_responses):
            return True
        owed, stalled = bool(connection._calls or connection._abandoned), self._stalled()
        if self._queue and self._queued_bytes > limit + (_PROBE_BYTES if owed and stalled else 0):
            return False
        # Responses pile up when the peer calls and does not read. If this side is owed an
        # answer too, it reads on for much longer, or two such peers would block each other.
        unread = connection._unsent_responses - _REPLY_ROOM * limit
        if unread > (4 * connection._max_size if owed else 0):
            return False
        # What would free a place may be further on in the stream: an answer, or a cancel.
        room = _BACKLOG_ROOM if self._asked or unread > 0 else 1 + 8 * stalled
        return self._backlog.size <= min(room, _BACKLOG_ROOM) * limit

    @property
    def congested(self) -> bool:
        """Whether messages are held up by a limit. While so, call `handle_stall` every second."""
        return bool(self._backlog.size or (self._queue and self._queued_bytes > self._max_queued))

    @property
    def idle(self) -> bool:
        """Whether every received message has been handed out, and every job has ended."""
        waiting = self._queue or self._urgent or self._backlog.size
        return not (waiting or self._head or self._running or self._aside)

    def pace_requests(self) -> None:
        """From now on, start no request while the peer leaves its responses unread.

        That bounds memory against a peer that never reads. In return, call `next_action` after
        each write too.
        """
        self._reply_room = _REPLY_ROOM * self._max_queued

    def handle_stall(self) -> None:
        """Call this once a second while `congested`, and then `next_action`.

        While no job ends, the dispatcher first reads further, to find cancels and the end of the
        stream. After 2 s it refuses requests, with `TOO_MANY_REQUESTS`, if the two sides are
        waiting for each other. After 5 s notifications pass the requests that wait, and a full
        backlog sheds its newest requests.
        """
        seconds = self._stall[1] + 1 if self._stall[0] == self._moves else 0
        self._stall, backlog = (self._moves, seconds), self._backlog
        holders = self._aside if len(self._aside) >= self._max_requests else self._running.values()
        stuck = len(holders) >= self._max_requests and set(self._asked.values()) >= set(holders)
        if stuck and seconds >= _DEADLOCK:
            first = min(self._asked)  # The peer cannot need what it sent before it was asked.
            for entry in [each for each in backlog.requests.values() if each.last_call >= first]:
                self._refuse(entry.event, "they all wait for the caller")
        if seconds >= _LAST_RESORT:
            backlog.overtaking, most = True, _BACKLOG_ROOM * self._max_queued
            if backlog.size > most:
                while backlog.requests and backlog.size > most // 2:
                    self._refuse(next(reversed(backlog.requests.values())).event, "many more wait")
            if backlog.size > most and stuck:  # Their answers are behind notifications.
                self._fail_handlers_calls()

    def _stalled(self) -> int:
        return self._stall[1] if self._stall[0] == self._moves else 0

    def _refuse(self, request: RequestReceived, why: str) -> None:
        reason = f"{self._max_requests} handlers are running, which is the limit (max_requests)"
        error = RPCError(ErrorCode.TOO_MANY_REQUESTS, f"{reason}, and {why}")
        self.connection.send_error(self._backlog.remove(request), error)

    def _fail_handlers_calls(self) -> None:
        for call_id in list(self._asked):
            if self.cancel(call_id):
                reason = "too many notifications came ahead of the answer (max_queued_bytes)"
                self._urgent.append(CallFailed(call_id, RemoteProtocolError(reason)))

    def take_waiting(self, wanted: Callable[[RequestReceived], object]) -> list[RequestReceived]:
        """Withdraw the `wanted` requests that wait for a place. You must answer each of them."""
        waiting = [entry.event for entry in self._backlog.requests.values()]
        return [self._backlog.remove(request) for request in waiting if wanted(request)]

    def take_outcomes(self) -> list[CallSucceeded | CallFailed]:
        """Withdraw the outcomes of calls from the queue, as when a handler before them is stuck."""
        events = [*self._queue, *self._backlog.outcomes()]
        self._queue = deque(e for e in self._queue if not isinstance(e, CallSucceeded | CallFailed))
        return [event for event in events if isinstance(event, CallSucceeded | CallFailed)]

    # Actions

    def next_action(self) -> Action | None:
        """Return the next thing to do, or None while there is none.

        Run a `Job`, and end it with `finish` or `fail`. Nothing that came after it is handed out
        until it ends or you `release` it. For a `JobCancelled`, stop that job. `CallSucceeded` and
        `CallFailed` end your own calls, and the other actions are for your log.
        """
        while not self._urgent:
            if self._head:
                return None
            event: Any
            if not (self._queue or self._backlog.size):
                return None
            crowded = self._backlog.size or self._aside
            if not crowded and (type(self._queue[0]) is not RequestReceived or self._fits()):
                event = self._queue.popleft()
            elif (event := self._next_in_turn()) is None:
                return None
            if type(event) is NotificationReceived:
                self._head = self._prepare(event.method, event.params, None)
            elif type(event) is RequestReceived:
                self._head = self._prepare(event.method, event.params, event)
            else:
                if self._asked and getattr(event, "id", None) in self._asked:
                    del self._asked[event.id]
                    self._moves += 1
                return event  # type: ignore[no-any-return]
            if self._head:
                return self._head
        return self._urgent.popleft()

    def follow(self, job: Job) -> Iterator[Job]:
        """Go on through the plain notifications behind this one: the short way through a burst.

        Each step does what `finish` and `next_action` would. The last job is left to be ended.
        """
        routes = self._routes
        while self._queue and self._head is job:
            event = self._queue[0]
            if type(event) is not NotificationReceived or self._urgent or self._aside:
                return
            found = routes.get(event.method, self._fallback)
            if found is None or found[1] is not None or self._backlog.size:
                return
            self._queue.popleft()
            self._moves += 1
            self._head = job = Job(found[0], event.method, event.params, None)
            yield job

    def _fits(self) -> bool:
        """Whether a request has a place."""
        unsent = self.connection._unsent_responses
        return len(self._running) < self._max_requests and unsent <= self._reply_room

    def _next_in_turn(self) -> Any:
        """Return the next event that may go, and move those that may not to the backlog."""
        backlog = self._backlog
        while not (event := backlog.next(self._fits(), len(self._aside) < self._max_requests)):
            if not self._queue:
                return None
            event = self._queue.popleft()
            if type(event) is NotificationReceived:
                free = not backlog.size and len(self._aside) < self._max_requests
                passes = free or event.method in self._urgent_methods
            elif type(event) is RequestReceived:
                passes = (not backlog.size and self._fits()) or id(event) in self._cancelled_early
            else:  # An outcome stays behind notifications, unless a handler waits for it.
                passes = (
                    not isinstance(event, CallSucceeded | CallFailed) or event.id in self._asked
                )
            if passes:
                break
            backlog.add(event, self.connection._last_id)
        return event

    def push(self, action: Action) -> None:
        """Have `next_action` return an action of yours, ahead of what is queued."""
        self._urgent.append(action)

    def run_jobs(self) -> Iterable[Outcome]:
        """Call the handler of each job in turn, as `handler(params)`, and give the other actions.

        This takes the place of `next_action` where handlers are plain functions that never wait.
        If you make calls, iterate over the result to its end: the jobs that came after a call's
        outcome run only once you have seen it.
        """
        others: list[Outcome] = []
        for action in (rest := self._running_jobs()):
            others.append(action)
            if self._queue and isinstance(action, CallSucceeded | CallFailed):
                return chain(others, rest)
        return others

    def _running_jobs(self) -> Iterator[Outcome]:
        while action := self.next_action():
            if isinstance(action, Job):
                try:
                    self.finish(action, action.handler(action.params))
                except Exception as error:
                    self.fail(action, error)
            elif not isinstance(action, JobCancelled):
                yield action

    # Jobs

    def hold(self, job: Job) -> None:
        """Make every message wait for a job of your own, as if it were the first notification."""
        self._head = job

    def release(self, job: Job) -> None:
        """Let later messages pass: a request has started, or a notification calls the peer."""
        if self._head is job:
            if job.request is None:
                self._aside.add(job)
            self._head = None

    def waits_for(self, job: Job, call_id: int) -> None:
        """Note that a job's handler has made a call, so that its answer is never held up."""
        self._asked[call_id] = job
        self.release(job)

    def cancel(self, call_id: int) -> bool:
        """Give up on a call, as `Connection.cancel` does, and forget who waited for it."""
        self._asked.pop(call_id, None)
        return self.connection.cancel(call_id)

    def finish(self, job: Job, result: Any = None) -> None:
        """End a job with its handler's result, and queue the response if it was a request.

        A result that cannot be sent is treated as by `fail`. Call `next_action` afterwards.
        """
        if job.request is not None:
            try:
                if type(job._typed) is Method:
                    result = job._typed._codecs[1].write(result)
                self.connection._answer(job.request, "result", result, bool(job._typed))
            except Exception as error:
                self.fail(job, error)
                return
        self._forget(job)

    def fail(self, job: Job, error: BaseException) -> None:
        """End a job with its handler's exception. Call `next_action` afterwards.

        An `RPCError` is sent to the peer as it is. For any other exception the peer sees only
        "internal error", and `next_action` returns a `HandlerFailed`.
        """
        self._forget(job)
        if job.request is not None and isinstance(error, RPCError):
            try:
                self.connection.send_error(job.request, error)
                return
            except Exception as unsendable:
                error = unsendable
        # A handler that stops on a cancel, or on the end of the connection, is not at fault.
        stopped = job.cancelled and isinstance(error, RPCError)
        if not (stopped or (self.connection._closed and isinstance(error, ConnectionClosed))):
            self._urgent.append(HandlerFailed(job.method, error))
        if job.request is not None:
            reason = "the result is too large (max_size)" if type(error) is TooLarge else None
            internal = RPCError(ErrorCode.INTERNAL_ERROR, reason or "internal error")
            self.connection.send_error(job.request, internal)

    def _forget(self, job: Job) -> None:
        self._moves += 1
        if self._head is job:
            self._head = None
        if job.request is not None:
            self._running.pop(id(job.request), None)
        elif self._aside:
            self._aside.discard(job)

    def _prepare(self, method: str, params: Any, request: RequestReceived | None) -> Job | None:
        """Make a job, or refuse the message."""
        found = self._routes.get(method, self._fallback)
        if request is not None and (found is None or id(request) in self._cancelled_early):
            refusal = no_such_method(method) if found is None else cancelled_error()
            self._cancelled_early.discard(id(request))
            self.connection.send_error(request, refusal)
            return None
        if found is None:
            return None
        job = Job(found[0], method, params, request)
        if request is not None:
            self._running[id(request)] = job
        return job if found[1] is None or self.read(job, found[1]) else None

    def read(self, job: Job, model: Any) -> bool:
        """Make a job's params a `model`, which is a class or a declared method.

        If they do not fit, or a request names a notification, end the job and return False.
        """
        declared = isinstance(model, Declared)
        try:
            if job.request is not None and (
                type(model) is NotificationMethod if declared else issubclass(model, Notification)
            ):
                raise no_such_method(job.method)
            job.params = (model._codecs[0].read if declared else message_reader(model))(job.params)
        except ValidationError as error:
            if job.request is None:
                self._urgent.append(InvalidMessage(f"invalid params of {job.method!r}: {error}"))
                self._forget(job)
            else:
                reason, data = f"invalid params: {error}", {"path": error.path}
                self.fail(job, RPCError(ErrorCode.INVALID_PARAMS, reason, data))
        except Exception as error:  # The model's own code may have raised.
            self.fail(job, error)
        else:
            job._typed = model
            return True
        return False
