"""The part of a JSON-RPC peer that never waits, and so serves both runtimes.

A runtime adds a reader, a writer and a way to run handlers. The blocking one calls everything
here under its lock.
"""

from __future__ import annotations

import errno
import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from sansio import ConnectionClosed, RemoteProtocolError
from sansio._framing import MAX_SIZE
from sansio._json import MAX_DEPTH
from sansio.jsonrpc import (
    CallFailed,
    CallSucceeded,
    Connection,
    Dispatcher,
    HandlerFailed,
    Job,
    JobCancelled,
    Notification,
    Request,
)
from sansio.jsonrpc._dialects import CancellationChoice, FramingChoice, check_limits
from sansio.jsonrpc._dispatch import Handler, Handlers, Problem, cancelled_error

from ._peer_options import LOGGER, PeerOptions, ProblemLog

if TYPE_CHECKING:
    from ._os.traffic import TrafficLog

# A write goes out at once unless it follows another within this many seconds, with no input
# between them. The writer gathers such a burst.
BURST = 0.001
_BURST_BYTES = 64 * 1024
# After a failed write, what the peer had already sent is still read, within these bounds.
LAST_WORDS_SECONDS = 1.0
_LAST_WORDS_BYTES = 8 * 1024 * 1024
_LONGEST_WAIT = 4e6  # Seconds. A thread on Windows can wait little longer.

P = TypeVar("P")
Callback = Callable[[Any, Exception | None], object]
BatchItem = Request[Any] | Notification | tuple[str, Any]


class Inline(functools.partial[Any]):
    """A handler that never waits. It runs in wire order, under the lock, and may return `Later`."""


class Later(functools.partial[Any]):
    """The rest of an `Inline` handler's work, for a task or thread."""


class Signal(Protocol):
    def notify_all(self) -> None: ...


class BaseContext(Generic[P]):
    """A handler's second argument."""

    __slots__ = ("_interrupt", "_job", "_work", "peer")

    def __init__(self, peer: P, job: Job) -> None:
        self.peer = peer
        self._job = job
        self._work: Any = None
        self._interrupt: Callable[[], object] | None = None

    @property
    def method(self) -> str:
        return self._job.method

    @property
    def is_request(self) -> bool:
        """False for a notification, whose result goes nowhere."""
        return self._job.request is not None

    @property
    def id(self) -> int | float | str | None:
        """The request's id. None for a notification."""
        return self._job.request.id if self._job.request else None

    @property
    def cancelled(self) -> bool:
        """Whether the peer has cancelled the request, or the connection is closing."""
        return self._job.cancelled

    def _cancel(self) -> None:
        self._job.cancelled = True
        if self._interrupt:
            self._interrupt()


CURRENT: ContextVar[BaseContext[Any] | None] = ContextVar("sansio.jsonrpc.handler", default=None)


class BasePeer:
    _changed: Signal  # Something that the reader, a sender or the closer may be waiting for.
    _writable: Signal  # The writer has work.
    _context_class: type[BaseContext[Any]]
    _inline_handlers: type  # The handlers that are called in `_advance`.

    def __init__(
        self,
        transport: Any,
        *,
        framing: FramingChoice = "ndjson",
        handlers: Handlers | None = None,
        fallback: Handler | None = None,
        cancellation: CancellationChoice | None = None,
        lenient: bool = False,
        batches: bool = True,
        on_problem: Callable[[Problem], object] | None = None,
        log: TrafficLog | None = None,
        max_size: int = MAX_SIZE,
        max_depth: int = MAX_DEPTH,
        max_requests: int = 1024,
        max_queued_bytes: int = 1024 * 1024,
        max_unsent_bytes: int = 1024 * 1024,
        grace_period: float = 5,
        close_timeout: float = 5,
    ) -> None:
        check_limits(
            0,
            max_unsent_bytes=max_unsent_bytes,
            grace_period=grace_period,
            close_timeout=close_timeout,
        )
        if framing is None:
            raise ValueError("a byte stream needs a framing")
        self._connection = Connection(
            framing,
            cancellation=cancellation,
            lenient=lenient,
            batches=batches,
            max_size=max_size,
            max_depth=max_depth,
        )
        self._dispatcher = Dispatcher(
            self._connection,
            handlers,
            fallback=fallback,
            max_requests=max_requests,
            max_queued_bytes=max_queued_bytes,
        )
        self._transport = transport
        self._on_problem = on_problem or ProblemLog()
        name = framing if isinstance(framing, str) else "custom"
        self._tap = log.stream(transport._peer_name, name) if log else None
        self._max_unsent = max_unsent_bytes
        self._grace_period = min(grace_period, _LONGEST_WAIT)
        self._close_timeout = min(close_timeout, _LONGEST_WAIT)

        self._callbacks: dict[int, Callback] = {}
        self._active: dict[Job, BaseContext[Any]] = {}
        self._backlog = b""  # What a direct write left for the writer.
        self._writing = 0  # The size of the writer's current write.
        self._burst_ends = 0.0
        self._last_words = _LAST_WORDS_BYTES
        self._broken = False  # Nothing more can be written.
        self._ended = False  # Nothing more is read.
        self._stopped = False  # Nothing more is handled.
        self._fault: RemoteProtocolError | None = None
        self._failure: BaseException | None = None

        # For the protocols on top: reading pauses while `_hold()`, until `_resume()`.
        self._hold: Callable[[], bool] = bool

    @property
    def closed(self) -> bool:
        """Whether the connection has ended, so that no call can succeed."""
        return self._ended

    def _begin_closing(self) -> None:
        """Set off, once, the task or thread that ends the connection."""
        raise NotImplementedError

    def _work_for(self, result: Any) -> Any:
        """What is left to do after an inline handler returned `result`, or None."""
        raise NotImplementedError

    # Sending

    def _has_room(self, calling: bool = False) -> bool:
        if self._stopped or (self._ended and (calling or self._broken)):
            raise self._connection._closed_error()
        return self._connection._unsent + self._writing <= self._max_unsent and not self._broken

    def _start(self, request: Any, params: Any, expect: Callable[[int], Callback]) -> int:
        """Send a call. `expect(id)` gives the callback that gets its result and error."""
        call_id = self._connection.send_request(request, params)
        self._callbacks[call_id] = expect(call_id)
        self._flush()
        return call_id

    def _start_batch(self, items: Iterable[BatchItem], expect: Callable[[int], Callback]) -> None:
        call_ids = []
        with self._connection.batch():
            for item in items:
                if isinstance(item, Notification):
                    self._connection.send_notification(item)
                else:
                    what, params = item if isinstance(item, tuple) else (item, None)
                    call_ids.append(self._connection.send_request(what, params))
        self._callbacks.update({call_id: expect(call_id) for call_id in call_ids})
        self._flush()

    def _abandon(self, call_id: int) -> bool:
        """Give up on a call, whose callback will not run. False if it had already run."""
        self._connection.cancel(call_id)
        self._flush()
        return self._callbacks.pop(call_id, None) is not None

    def _post(self, notification: Any, params: Any = None) -> None:
        """Send a notification, with no regard for room."""
        self._connection.send_notification(notification, params)
        self._flush()

    def _flush(self) -> None:
        unsent = self._connection._unsent
        if not unsent:
            return
        if self._broken:
            self._connection.messages_to_send()
            return
        if self._writing:
            return
        now = monotonic()
        if now > self._burst_ends or unsent > _BURST_BYTES:
            self._burst_ends = now + BURST
            try:
                data = self._take()
                sent = self._transport._try_send(data)  # An error is left for the writer.
                self._backlog, self._writing = data[sent:], len(data) - sent
            except BaseException as error:  # As Ctrl-C. There is no telling how much went out.
                self._break_output()
                self._stop_because("a write was interrupted", error)
                raise
            if not self._writing:
                self._changed.notify_all()
                return
        self._writable.notify_all()

    def _take(self) -> bytes:
        data = self._connection.data_to_send()
        if self._tap and data:
            self._tap.sent(data)
        return data

    def _next_write(self) -> bytes:
        """For the writer, whose last write is complete."""
        data, self._backlog = self._backlog or self._take(), b""
        self._writing = len(data)
        self._changed.notify_all()
        return data

    def _write_failed(self, error: OSError) -> None:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # The peer has not left.
            self._failure = self._failure or error
        self._break_output()

    def _break_output(self) -> None:
        self._broken, self._writing, self._backlog = True, 0, b""
        self._connection.messages_to_send()
        self._changed.notify_all()
        self._writable.notify_all()

    # Receiving

    def _wants_input(self) -> bool:
        if self._broken or self._ended:
            return self._last_words > 0 or self._stopped
        return self._dispatcher.wants_input and not self._hold()

    def _resume(self) -> None:
        self._changed.notify_all()

    def _feed(self, data: bytes) -> None:
        if self._broken or self._ended:
            self._last_words -= len(data)
            if self._ended:
                return
        if self._tap:
            self._tap.received(data)
        self._burst_ends = 0.0
        try:
            self._dispatcher.receive_data(data)
        except RemoteProtocolError as error:
            self._fault = error
            self._end_input(None)

    def _end_input(self, cause: ConnectionClosed | None, error: Exception | None = None) -> None:
        if self._ended:
            return
        if error and not cause:
            cause = ConnectionClosed(f"the connection was lost: {str(error) or repr(error)}")
            cause.__cause__ = error
        try:
            (self._dispatcher.close if error else self._dispatcher.receive_eof)(cause)
        except RemoteProtocolError as fault:
            self._fault = fault
        self._ended = True
        if cause and cause.returncode is not None:
            self._break_output()  # A grandchild may hold the pipe open, and never read it.
        self._changed.notify_all()
        self._begin_closing()

    # Dispatching

    def _advance(self) -> Any:
        """Do what needs no waiting. Return the context of a job that needs a task or thread."""
        dispatcher, context = self._dispatcher, None
        while context is None and not self._stopped and (action := dispatcher.next_action()):
            if isinstance(action, Job):
                context = self._begin(action)
            elif isinstance(action, CallSucceeded):
                if callback := self._callbacks.pop(action.id, None):
                    callback(action.result, None)
            elif isinstance(action, CallFailed):
                if callback := self._callbacks.pop(action.id, None):
                    callback(None, action.error)
            elif isinstance(action, JobCancelled):
                if action.job in self._active:
                    self._active[action.job]._cancel()
            else:
                self._report(action)
        self._flush()
        self._changed.notify_all()
        return context

    def _begin(self, job: Job) -> BaseContext[Any] | None:
        context = self._context_class(self, job)
        if isinstance(job.handler, self._inline_handlers):
            try:
                result = job.handler(job.params, context)
                context._work = None if result is None else self._work_for(result)
            except BaseException as error:
                self._fail(context, error)
                return None
            if context._work is None:
                self._dispatcher.finish(job, result)
                return None
        self._active[job] = context
        return context

    def _finish(self, context: BaseContext[Any], result: Any) -> None:
        del self._active[context._job]
        self._dispatcher.finish(context._job, result)

    def _fail(self, context: BaseContext[Any], error: BaseException) -> None:
        self._active.pop(context._job, None)
        if not isinstance(error, Exception):  # As from sys.exit(), which is the owner's to raise.
            self._failure = error
            self._stop()
            context._job.cancelled, error = True, cancelled_error()
        self._dispatcher.fail(context._job, error)

    def _report(self, problem: Problem) -> None:
        try:
            self._on_problem(problem)
        except Exception:
            LOGGER.exception("on_problem raised")

    def _own_job(self) -> Job | None:
        """The job of this peer's that the caller is part of."""
        context = CURRENT.get()
        return context._job if context and context._job in self._active else None

    def _step_aside(self) -> bool:
        """Let later messages pass the calling notification handler. True if it held them up."""
        job = self._dispatcher._head
        if job is None or job is not self._own_job():
            return False
        self._dispatcher.release(job)
        return True

    # Closing

    def _flushed(self) -> bool:
        return not (self._writing or self._connection._unsent)

    def _wound_down(self) -> bool:
        return self._stopped or (self._dispatcher.idle and self._flushed())

    def _give_up(self) -> None:
        LOGGER.warning(
            "the connection has ended, and nothing moved for %s s (grace_period): "
            "cancelling %s, and dropping %d received messages",
            self._grace_period,
            self._active_methods(),
            len(self._dispatcher._queue),
        )
        self._stop()

    def _stop(self) -> None:
        """Fail the calls and cancel the handlers, but for one that is itself closing the peer."""
        if self._stopped:
            return
        self._ended = self._stopped = True
        self._connection.close()
        while self._callbacks:
            self._callbacks.popitem()[1](None, self._connection._closed_error())
        own = self._own_job()
        for context in list(self._active.values()):
            if context._job is not own:
                context._cancel()
        self._changed.notify_all()
        self._begin_closing()

    def _stop_because(self, reason: str, error: BaseException | None = None) -> None:
        cause = ConnectionClosed(reason)
        cause.__cause__ = error
        self._connection.close(cause)
        self._stop()

    def _crash(self, error: BaseException) -> None:
        """A user's framing or transport has a fault of its own, which the owner is to see."""
        self._failure = self._failure or error
        self._break_output()
        self._stop_because(f"the connection failed: {error!r}", error)

    def _close_overdue(self) -> TimeoutError:
        return TimeoutError(f"{self._transport._peer_name} did not close in time (close_timeout)")

    def _drop_output(self) -> None:
        if not self._flushed():
            unsent = self._writing + self._connection._unsent
            LOGGER.warning("closing with up to %d bytes that the peer has not taken", unsent)
        self._break_output()

    def _conclude(self, error: Exception | None) -> None:
        """Note how the clean-up went."""
        for action in self._dispatcher._urgent:
            if isinstance(action, HandlerFailed):
                self._report(action)
        if self._active and not error:
            error = TimeoutError(
                f"{self._active_methods()} did not stop within {self._close_timeout} s "
                "(close_timeout)"
            )
        self._failure = self._failure or error
        if self._tap:
            self._tap.close(str(self._fault or error or ""))

    def _raise_failure(self, other: BaseException | None = None) -> None:
        """Report a failed clean-up once, without hiding an exception that is on its way."""
        failure, self._failure = self._failure, None
        if failure and other:
            LOGGER.error("the clean-up failed: %r", failure)
        elif failure:
            raise failure

    def _log_ending(self) -> None:
        """For a server, which has no caller to raise to."""
        if error := self._failure or self._fault:
            LOGGER.warning("the connection with %s failed: %s", self._transport._peer_name, error)

    def _active_methods(self) -> str:
        return "the handlers of " + ", ".join(sorted({f"{j.method!r:.80}" for j in self._active}))


def check_options(max_connections: int, options: PeerOptions) -> None:
    """Raise now what would otherwise be raised at the first connection."""
    check_limits(1, max_connections=max_connections)
    without_log: PeerOptions = {**options, "log": None}
    BasePeer(None, **without_log)


def timeout_error(request: Any, timeout: float | None) -> TimeoutError:
    what = "a batch" if request is None else repr(getattr(request, "METHOD", request))
    return TimeoutError(f"the peer did not answer {what} within {timeout} s")
