"""Runs a `Dispatcher` over a transport. `Peer` has a driver, and so has each agent protocol."""

from __future__ import annotations

import errno
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from sansio import ConnectionClosed, RemoteProtocolError, content_length
from sansio.jsonrpc import CallFailed, CallSucceeded, Dispatcher, Job, JobCancelled, Problem
from sansio.jsonrpc._dialects import check_limits
from sansio.jsonrpc._jobs import cancelled_error

from ..._os.forks import WATCHED
from .. import _telemetry as telemetry
from .._runtime import Runtime, Scope, Work
from .._waits import check_callback, sleep, time_left, until
from ..transports._stream import Stream
from ._closing import Closing
from ._crew import Crew, Handling, Settle
from ._outbox import BURST, BURST_BYTES, Outbox
from ._problems import LOGGER, ProblemLog

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

# After a failed write, what the peer had already sent is still read, within these bounds.
_LAST_WORDS_SECONDS = 1.0
_LAST_WORDS_BYTES = 16 * 1024 * 1024

Callback = Callable[[Any, Exception | None], object]
Review = Callable[[Any, Exception | None], tuple[Any, Exception | None]]


class Driver:
    """Reads, writes, runs handlers and closes, for the connection of `dispatcher`.

    It starts at once, on the transport's runtime. `begin(job)` gets each job in wire order. It
    ends the job in the dispatcher and returns None, or returns what `crew.employ`, `crew.run` or
    `crew.keep_open` does. `settle` and `cancel_error` are `Crew`'s, `framing` is for the log, and
    the other options are `Peer`'s. Plain methods need the lock.
    """

    def __init__(
        self,
        transport: Stream,
        dispatcher: Dispatcher,
        begin: Callable[[Job], Handling | None],
        *,
        settle: Settle | None = None,
        cancel_error: Callable[[], Exception] = cancelled_error,
        framing: str = "ndjson",
        on_problem: Callable[[Problem], object] | None = None,
        log: TrafficLog | None = None,
        max_unsent_bytes: int = 1024 * 1024,
        grace_period: float | None = None,
        close_timeout: float = 5,
    ) -> None:
        rt = self.rt = transport._rt
        check_options(rt, on_problem, max_unsent_bytes, grace_period, close_timeout)
        self.transport, self.dispatcher = transport, dispatcher
        self.connection = dispatcher.connection
        dispatcher.pace_requests()
        self.tap = None
        if log:
            framing = "content-length" if transport._messages else framing
            self.tap = log.stream(transport._peer_name, framing)
        self.changed = rt.signal()  # Follows every dispatch, write and step of the closing.
        self.outbox = Outbox(transport, self.connection, max_unsent_bytes, self.tap, self._written)
        self.crew = Crew(self, settle, cancel_error)
        self.ended = False  # Nothing more is read.
        self.stopped = False  # Nothing more is handled.
        self.fault: RemoteProtocolError | None = None
        self.failure: BaseException | None = None
        self.loops: dict[Work, Scope] = {}
        self.received = 0  # The bytes that have come since `TurnDriver.charge`, or a response.
        self.expecting = 0  # How many callers are waiting for something that the peer has to send.
        self.held = False  # Reading has paused, and may go on once somebody is expecting.
        self.feed = dispatcher.receive_message if transport._messages else dispatcher.receive_data
        self._begin = begin
        self._on_problem = on_problem or ProblemLog()
        self._callbacks: dict[int, Callback] = {}
        self._last_words = _LAST_WORDS_BYTES
        self._at_end = False
        self.calm_until = -math.inf  # Until then, a sender need not look for cancels or the end.
        self.closing = Closing(self, grace_period, close_timeout)
        if telemetry.tracer():
            from ._spans import Spans

            Spans(self)
        WATCHED.add(self)
        try:
            self._start_loop(self._write)
            self._start_loop(self._read)
        except RuntimeError:  # No more threads.
            self.stop()
            transport._abort()
            raise

    # Sending

    def has_room(self, calling: bool = False, slack: int = 1) -> bool:
        """Whether a message may be queued now. Raise `ConnectionClosed` if it never may."""
        outbox = self.outbox
        if self.ended and (calling or self.stopped or outbox.broken):
            raise self.connection._closed_error()
        unsent = self.connection._unsent + outbox.writing
        return unsent <= slack * outbox.limit and not outbox.broken

    async def make_room(self, timeout: float | None = None, *, calling: bool = False) -> bool:
        """Wait until a message may be queued. Return False if the time ran out.

        It raises a cancel that is due. A handler's last words, after that, do not wait.
        """
        if calling:
            self.step_aside()
        if await self.rt.check_cancelled() and self.has_room(calling, slack=4):
            return True
        if self.has_room(calling) and not self.outbox.line:
            return True
        return await self.outbox.wait_for_room(partial(self.has_room, calling), timeout)

    def ready(self) -> bool:
        """Whether a notification can be posted with no `make_room` before or `pause` after."""
        outbox = self.outbox
        unsent = self.connection._unsent + outbox.writing
        return self.rt.now() < self.calm_until and unsent <= outbox.limit and not outbox.line

    def offer(self, notification: Any, params: Any) -> bool:
        """`post` if `ready`, and say whether it did. A burst is worth sparing the two calls."""
        outbox, connection = self.outbox, self.connection
        if connection._unsent + outbox.writing > outbox.limit or outbox.line:
            return False
        if self.rt.now() >= self.calm_until:
            return False
        connection.send_notification(notification, params)
        if not outbox.gathering or connection._unsent > BURST_BYTES:
            self.flush()
        return True

    def post(self, notification: Any, params: Any = None) -> None:
        """Send a notification, with no regard for room."""
        self.connection.send_notification(notification, params)
        if not self.outbox.gathering or self.connection._unsent > BURST_BYTES:
            self.flush()

    async def pause(self) -> None:
        """Let others run. Doing so for each message would cost more than the message."""
        if self.rt.now() >= self.calm_until:
            await self.rt.give_way(bool(self.outbox.writing or self.outbox.gathering))
            if not (self.ended or self.outbox.broken or self.crew.cancelled):
                self.calm_until = self.rt.now() + BURST

    async def notify(self, notification: Any, params: Any = None) -> None:
        """Send a notification, for when `ready` says no."""
        await self.make_room()
        self.post(notification, params)
        await self.pause()  # Only now, or a later task's message would overtake this one.

    def start(self, request: Any, params: Any, callback: Callback) -> int:
        """Send a call, and return its id. `callback(result, error)` comes in wire order."""
        call_id = self.connection.send_request(request, params)
        self.expect(call_id, callback)
        self.flush()
        return call_id

    def expect(self, call_id: int, callback: Callback) -> None:
        """Take the outcome of a call that was queued on the connection. Flush afterwards."""
        self._callbacks[call_id] = callback
        if self.crew.active and (job := self.crew.own_job()):
            self.dispatcher.waits_for(job, call_id)

    def abandon(self, call_id: int) -> bool:
        """Give up on a call, whose callback will not run. False if it had already run."""
        self.dispatcher.cancel(call_id)
        self.transport._gave_up(call_id)
        self.flush()
        return self._callbacks.pop(call_id, None) is not None

    def step_aside(self) -> None:
        """Let later messages pass the calling notification handler, which is about to wait."""
        if (job := self.dispatcher._head) is not None and job is self.crew.own_job():
            self.dispatcher.release(job)
            self.crew.start(None)

    def may_call(self) -> bool:
        """Whether `start` may be called with no `make_room` before it."""
        busy = self.dispatcher._head or self.outbox.line or self.crew.cancelled
        return not busy and self.has_room(True)

    async def call(
        self,
        request: Any,
        params: Any = None,
        timeout: float | None = None,
        review: Review | None = None,
    ) -> Any:
        """Make a call and wait for it, as `Peer.call` does.

        `review(result, error)` gets the outcome exactly once, in wire order, and may change it.
        """
        rt, call_id, ended = self.rt, None, self.rt.signal()
        outcome: list[Any] = []
        deadline = None if timeout is None else rt.now() + timeout

        def end(result: Any, error: Exception | None) -> None:
            self.received = 0
            outcome.extend(review(result, error) if review else (result, error))
            ended.notify_all()

        self.expecting += 1
        if self.held:
            self.changed.notify_all()
        try:
            if self.may_call() or await self.make_room(timeout, calling=True):
                call_id = self.start(request, params, end)
                if not outcome:
                    await rt.wait_for_reply(ended, timeout and time_left(rt, deadline))
                while not outcome and await ended.wait(time_left(rt, deadline)):
                    pass
        finally:
            self.expecting -= 1
            if not outcome:
                if call_id is not None:
                    self.abandon(call_id)
                end(None, timeout_error(request, timeout))
        if outcome[1]:
            raise outcome.pop()
        return outcome[0]

    def flush(self) -> bool:
        """Write what is queued, or leave it to the writer. Return whether it was taken."""
        try:
            return self.outbox.flush()
        except BaseException as error:  # As Ctrl-C. There is no telling how much went out.
            self.outbox.shut()
            self.stop("a write was interrupted", error)
            raise

    def push(self) -> None:
        """After a job has ended out of turn: dispatch, and write without waiting for more."""
        self.outbox.burst_ends = 0.0
        self.dispatch()

    def _written(self) -> None:
        self.dispatch() if self.dispatcher._backlog.size else self.changed.notify_all()

    async def _write(self) -> None:
        while not self.outbox.broken:
            try:
                await self.outbox.write()
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # The peer is there.
                    self.failure = self.failure or error
                self.outbox.shut()
                self.calm_until = -math.inf
                self.changed.notify_all()
                await until(self.rt, self.changed, lambda: self.ended, _LAST_WORDS_SECONDS)
                await self._lose(error)
            except self.rt.cancelled:  # asyncio has no shield against Task.cancel().
                if self.outbox.broken:
                    raise
                self.closing.runtime_ended()

    # Receiving

    def wants_input(self) -> bool:
        if self.outbox.broken or self.ended:
            return self._last_words > 0 or self.stopped
        return self.dispatcher.wants_input

    async def _read(self) -> None:
        while not self._at_end:
            if not self.wants_input():
                self._watch_for_stalls()
                await until(self.rt, self.changed, self.wants_input)
            try:
                await self.transport._pump(self._take)
            except OSError as error:
                await self._lose(error)
                return
        await self._lose(None)

    def _take(self, data: bytes) -> bool:
        """Deal with a read where it lands. Return True to stop reading."""
        if not data or self.closing.ending.done:
            self._at_end = True
            return True
        if self.outbox.broken or self.ended:
            self._last_words -= len(data)
        if not self.ended:
            self.outbox.burst_ends = 0.0
            if self.tap:
                self.tap.received(content_length.encode(data) if self.transport._messages else data)
            self.received += len(data)
            try:
                self.feed(data)
            except RemoteProtocolError as error:
                self.fault = error
                self._end_input(None, None)
            if (handling := self.advance()) and not self.crew.start(handling):
                self.dispatch()
        return not self.wants_input()

    async def _lose(self, error: OSError | None) -> None:
        if not self.ended:
            self._end_input(await self.transport._cause(), error)
            self.dispatch()

    def _end_input(self, cause: ConnectionClosed | None, error: Exception | None) -> None:
        if self.ended:
            return
        if error and not cause:
            cause = ConnectionClosed(f"the connection was lost: {str(error) or repr(error)}")
            cause.__cause__ = error
        try:
            (self.dispatcher.close if error else self.dispatcher.receive_eof)(cause)
        except RemoteProtocolError as fault:
            self.fault = fault
        if cause and cause.returncode is not None:
            self.outbox.shut()  # A grandchild may hold the pipe open, and never read it.
        self.closing.lost = bool(error or self.fault)
        self._end()

    def _end(self) -> None:
        self.ended, self.calm_until = True, -math.inf
        for sender in self.outbox.line:
            sender.notify_all()
        self.changed.notify_all()
        self.closing.ending.begin()

    def _watch_for_stalls(self) -> None:
        if self._mind_stalls not in self.loops and self.dispatcher.congested and not self.stopped:
            try:
                self._start_loop(self._mind_stalls)
            except RuntimeError:  # No more threads. The next message tries again.
                pass

    async def _mind_stalls(self) -> None:
        while self.dispatcher.congested and not self.stopped:
            self.dispatcher.handle_stall()
            self.dispatch()
            await sleep(self.rt, 1)

    # Dispatching

    def dispatch(self) -> None:
        """Do what the dispatcher has to be done, and start the handler whose turn it is."""
        while (handling := self.advance()) and not self.crew.start(handling):
            pass

    def advance(self) -> Handling | None:
        """Do what needs no waiting. Return the next job that needs a task."""
        dispatcher, handling = self.dispatcher, None
        while dispatcher._queue or dispatcher._urgent or dispatcher._backlog.size:
            if self.stopped:
                break
            action: Any = dispatcher.next_action()
            if type(action) is Job:
                if handling := self._begin(action):
                    break
            elif action is not None:
                self.deliver(action)
            elif not (dispatcher._backlog.size and self.flush()):  # A write may free a place.
                break
        if self.connection._unsent:
            self.flush()
        if dispatcher._backlog.size:
            self._watch_for_stalls()
        self.changed.notify_all()
        return handling

    def deliver(self, action: Any) -> None:
        if type(action) is CallSucceeded:
            if callback := self._callbacks.pop(action.id, None):
                callback(action.result, None)
        elif type(action) is CallFailed:
            if callback := self._callbacks.pop(action.id, None):
                callback(None, self.transport._failure_of(action.id) or action.error)
        elif type(action) is JobCancelled:
            self.crew.cancel(action.job)
        else:
            self.report(action)

    def report(self, problem: Problem) -> None:
        try:
            self._on_problem(problem)
        except Exception:
            LOGGER.exception("on_problem raised")

    # Ending

    def _start_loop(self, loop: Work) -> None:
        self.rt.start(self._run_loop, loop)
        self.loops[loop] = self.rt.scope(shield=True)

    async def _run_loop(self, loop: Work) -> None:
        try:
            with self.loops[loop]:
                await loop()
        except self.rt.cancelled:
            self.closing.runtime_ended()
        except GeneratorExit:
            raise
        except BaseException as error:
            self.crash(error)
        finally:
            del self.loops[loop]
            self.changed.notify_all()

    def stop(self, reason: str = "", error: BaseException | None = None) -> None:
        """Fail the calls, cancel the handlers but for the caller's own, and begin to close."""
        if self.stopped:
            return
        self.ended = self.stopped = True
        cause = ConnectionClosed(reason) if reason else None
        if cause:
            cause.__cause__ = error
        self.connection.close(cause)
        for call_id in list(self._callbacks):
            self.deliver(CallFailed(call_id, self.connection._closed_error()))
        own = self.crew.own_job()
        for job in list(self.crew.active):
            if job is not own:
                self.crew.cancel(job)
        self._end()

    def fail(self, error: BaseException) -> None:
        """Stop, and have `error` raised to the connection's owner."""
        self.failure = error
        self.stop()

    def crash(self, error: BaseException) -> None:
        """A user's framing or transport has a fault of its own, which the owner is to see."""
        self.failure = self.failure or error
        self.outbox.shut()
        self.stop(f"the connection failed: {error!r}", error)

    def _forked(self) -> None:
        # Sharing the transport would give one process the replies to the other's calls.
        self.connection.close(ConnectionClosed("the connection belongs to the parent process"))
        self.calm_until = -math.inf
        self.ended = self.stopped = self.outbox.broken = self.closing.ending.done = True


def check_options(
    rt: Runtime, on_problem: object, max_unsent_bytes: int, grace_period: Any, close_timeout: float
) -> None:
    check_callback(rt, "on_problem", on_problem, awaited=False)
    check_limits(0, max_unsent_bytes=max_unsent_bytes, close_timeout=close_timeout)
    check_limits(0, grace_period=0 if grace_period is None else grace_period)


def timeout_error(request: Any, timeout: float | None) -> TimeoutError:
    name = getattr(request, "METHOD", None) or getattr(request, "name", request)
    what = "a batch" if request is None else repr(name)
    return TimeoutError(f"the peer did not answer {what} within {timeout} s")
