"""A JSON-RPC connection on a transport, with threads."""

from __future__ import annotations

import atexit
import inspect
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import partial
from time import monotonic, sleep
from typing import Any, Self, TypeVar, Unpack, overload

from sansio.jsonrpc import Notification, Request
from sansio.jsonrpc._dispatch import cancelled_error

from .._outcomes import Outcomes
from .._peer import (
    BURST,
    CURRENT,
    LAST_WORDS_SECONDS,
    BaseContext,
    BasePeer,
    BatchItem,
    Inline,
    Later,
    timeout_error,
)
from .._peer_options import PeerOptions
from ._tasks import Tasks
from ._transport import Stream, Transport, adapt

R = TypeVar("R")

_OPEN: set[Peer] = set()


class Context(BaseContext["Peer"]):
    """A handler's second argument: the `peer`, the `method`, and whether it is `cancelled`."""

    __slots__ = ("_woken",)

    def sleep(self, seconds: float) -> None:
        """Wait. A cancel ends the wait, by raising the `RPCError` that reports it."""
        with self.peer._lock:
            if not hasattr(self, "_woken"):
                self._woken = threading.Event()
                self._interrupt = self._woken.set
        if self.cancelled or self._woken.wait(min(seconds, threading.TIMEOUT_MAX)):
            raise cancelled_error()


class _Condition(threading.Condition):
    """Notifying is on the path of every message, and there is seldom anyone to wake."""

    _sleepers = 0

    def wait(self, timeout: float | None = None) -> bool:
        self._sleepers += 1
        try:
            return super().wait(timeout)
        finally:
            self._sleepers -= 1

    def notify_all(self) -> None:
        if self._sleepers:
            self.notify(self._sleepers)


class Peer(BasePeer):
    """Calls and serves JSON-RPC over `transport`, which it owns. It starts reading at once.

    Any thread may use it. A handler is `def handler(params, context)`, and runs on a thread of
    the peer's, or on `executor` if one is given.
    """

    _changed: _Condition
    _writable: _Condition
    _context_class = Context
    _next_pause = 0.0
    _inline_handlers = Inline

    def __init__(
        self,
        transport: Transport,
        *,
        executor: Executor | None = None,
        **options: Unpack[PeerOptions],
    ) -> None:
        refuse_async_handlers(options)
        super().__init__(adapt(transport), **options)
        self._shipped = isinstance(transport, Stream)
        self._executor = executor
        self._unstarted: set[Context] = set()  # In the executor's queue.
        self._lock = threading.RLock()
        self._changed, self._writable = _Condition(self._lock), _Condition(self._lock)
        self._finished = threading.Event()
        self._closing = False
        self._closer_missing = False
        self._tasks = Tasks()
        _OPEN.add(self)
        try:
            self._tasks.start(self._run_loop, self._write)
            self._tasks.start(self._run_loop, self._read)
        except RuntimeError:  # No more threads.
            self.close()
            raise

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        """Return the result, or raise `RPCError`, `ConnectionClosed` or `TimeoutError`.

        A call that is interrupted or times out is cancelled at the peer too, if the connection
        has a `cancellation`.
        """
        outcomes = self._exchange(timeout, self._start, request, params)
        if outcomes is None:
            raise timeout_error(request, timeout)
        return outcomes.single()

    def call_batch(
        self, items: Iterable[BatchItem], /, *, timeout: float | None = None
    ) -> list[Any]:
        """Send typed messages and `(method, params)` calls as one batch.

        Return, for each call in order, its result or its error.
        """
        outcomes = self._exchange(timeout, self._start_batch, list(items))
        if outcomes is None:
            raise timeout_error(None, timeout)
        return outcomes.several()

    @overload
    def submit(self, request: Request[R], /) -> Future[R]: ...
    @overload
    def submit(self, method: str, /, params: Any = None) -> Future[Any]: ...
    def submit(self, request: Any, /, params: Any = None) -> Future[Any]:
        """Start a call. Cancelling the future cancels it. Its callbacks may use the peer."""
        future: Future[Any] = Future()
        settle = partial(self._settle_soon, future)
        self._make_room()
        with self._lock:
            call_id = self._start(request, params, lambda _: settle)

        def on_done(_: object) -> None:
            if future.cancelled():
                with self._lock:
                    if self._abandon(call_id):
                        future.set_running_or_notify_cancel()

        future.add_done_callback(on_done)
        return future

    def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send a notification. This waits only while too much is unsent."""
        with self._lock:
            while not self._has_room():
                self._changed.wait()
            self._post(notification, params)
        if self._writing:
            self._let_writer_run()

    def wait_closed(self) -> None:
        """Serve until the connection ends. Raise `RemoteProtocolError` if its framing broke."""
        self._wait_finished()
        self._raise_failure()
        if self._fault:
            raise self._fault

    def close(self) -> None:
        """Fail pending calls, cancel handlers, flush, and close the transport.

        Any thread may call this. In the peer's handlers and `on_problem` it returns at once.
        """
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        inside = self._lock._is_owned()  # type: ignore[attr-defined]
        with self._lock:
            self._stop()
            if inside or self._own_job():
                return
        try:
            self._wait_finished()
        except BaseException:  # Ctrl-C cuts the waiting short, and leaves no child running.
            _OPEN.discard(self)
            self._transport._abort()
            raise
        if not self._active:
            self._tasks.join(self._close_timeout / 2)
        self._raise_failure(error)

    def _let_writer_run(self) -> None:
        """Call it without the lock. Else a busy sender lets go of the GIL only every 5 ms."""
        if (now := monotonic()) > self._next_pause:
            self._next_pause = now + BURST / 2
            sleep(0)

    def _wait_finished(self) -> None:
        while not self._finished.is_set():
            with self._lock:
                missing, self._closer_missing = self._closer_missing, False
            if missing:
                self._close()
            self._finished.wait(0.5)  # A signal on another thread does not end a wait.

    def _settle_soon(self, future: Future[Any], result: Any, error: Exception | None) -> None:
        try:
            self._tasks.start(_settle, future, result, error)  # Its callbacks may block.
        except RuntimeError:  # No more threads.
            _settle(future, result, error)

    def _make_room(self, timeout: float | None = None) -> bool:
        """Get ready to call. False if the time ran out."""
        with self._lock:
            if not self._step_aside() and self._has_room(calling=True):
                return True
        self._dispatch()
        with self._lock:
            return self._changed.wait_for(partial(self._has_room, calling=True), timeout)

    def _exchange(
        self, timeout: float | None, start: Callable[..., object], *args: Any
    ) -> Outcomes | None:
        deadline = None if timeout is None else monotonic() + min(timeout, threading.TIMEOUT_MAX)
        if not self._make_room(_left(deadline)):
            return None
        done = threading.Lock()  # Several times as quick as an Event.
        done.acquire()
        outcomes = Outcomes(done.release)
        answered = False
        try:
            with self._lock:
                start(*args, outcomes.expect)
            left = _left(deadline)
            answered = not outcomes.values or done.acquire(timeout=-1 if left is None else left)
        finally:
            if not answered:
                with self._lock:
                    for call_id in outcomes.values:
                        self._abandon(call_id)
        return outcomes if answered else None

    def _run_loop(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except BaseException as error:
            with self._lock:
                self._crash(error)

    def _read(self) -> None:
        error = None
        while True:
            try:
                data = self._transport.receive()
            except OSError as caught:
                data, error = b"", caught
            if not data or self._finished.is_set():
                break
            with self._lock:
                self._feed(data)
            self._dispatch()
            with self._lock:
                while not self._wants_input():
                    self._changed.wait()
        self._lose(error)

    def _write(self) -> None:
        while True:
            with self._lock:
                while not self._broken and not (data := self._next_write()):
                    self._writable.wait()
                if self._broken:
                    return
            try:
                self._transport.send(data)
            except OSError as error:
                with self._lock:
                    self._write_failed(error)
                    self._changed.wait_for(lambda: self._ended, LAST_WORDS_SECONDS)
                self._lose(error)

    def _lose(self, error: OSError | None) -> None:
        if not self._ended:
            cause = self._transport._cause()
            with self._lock:
                self._end_input(cause, error)
            self._dispatch()

    def _dispatch(self, may_block: bool = False) -> None:
        while True:
            with self._lock:
                context = self._advance()
                if context and self._executor is not None:
                    self._unstarted.add(context)
            if context is None:
                return
            if may_block and not context.is_request:
                self._run(context)
                continue
            try:
                if self._executor is None:
                    self._tasks.start(self._handle, context)
                else:
                    future = self._executor.submit(self._handle, context)
                    future.add_done_callback(partial(self._check_ran, context))
            except Exception as error:  # No more threads, or the executor has shut down.
                with self._lock:
                    if self._executor is None or self._claim(context):
                        self._fail(context, error)
            if context.is_request:
                with self._lock:
                    self._dispatcher.release(context._job)

    def _claim(self, context: Context) -> bool:
        """Be the one to run, or to end, a job that was given to the executor."""
        with self._lock:
            unstarted = context in self._unstarted
            self._unstarted.discard(context)
            return unstarted

    def _check_ran(self, context: Context, future: Future[None]) -> None:
        if future.cancelled() and self._claim(context):
            with self._lock:
                self._fail(context, cancelled_error())
            self._dispatch()

    def _work_for(self, result: Any) -> Any:
        return result if type(result) is Later else None

    def _handle(self, context: Context) -> None:
        try:
            if self._executor is None or self._claim(context):
                self._run(context)
                self._dispatch(may_block=self._executor is None)
        except BaseException as error:
            with self._lock:
                self._crash(error)

    def _run(self, context: Context) -> None:
        job, token = context._job, CURRENT.set(context)
        try:
            result = context._work() if context._work else job.handler(job.params, context)
        except BaseException as error:
            with self._lock:
                self._fail(context, error)
        else:
            with self._lock:
                self._finish(context, result)
        finally:
            CURRENT.reset(token)

    def _begin_closing(self) -> None:
        if not self._closing:
            self._closing = True
            try:
                self._tasks.start(self._close)
            except RuntimeError:  # No more threads, so whoever waits for the end does the work.
                self._closer_missing = True

    def _close(self) -> None:
        half = self._close_timeout / 2
        with self._lock:
            while not self._wound_down():
                if not self._changed.wait(self._grace_period) and not self._writing:
                    self._give_up()
            self._stop()
            while self._unstarted:  # The thread that would run them may be the one that closes.
                self._fail(self._unstarted.pop(), cancelled_error())
            self._flush()
            self._changed.wait_for(lambda: not self._active and self._flushed(), half)
            self._drop_output()
        failure = self._close_transport()
        try:
            with self._lock:
                for context in list(self._active.values()):
                    context._cancel()
                self._changed.wait_for(lambda: not self._active, half)
                self._conclude(failure)
        finally:
            self._tasks.close()
            _OPEN.discard(self)
            self._finished.set()

    def _close_transport(self) -> Exception | None:
        outcome: Future[Exception | None] = Future()

        def close() -> None:
            try:
                self._transport.close()
            except Exception as error:
                outcome.set_result(error)
            else:
                outcome.set_result(None)

        try:
            # A user's own may hang, as closing a buffered file does while a thread reads it.
            close() if self._shipped else self._tasks.start(close)
        except RuntimeError:  # No more threads.
            close()
        try:
            return outcome.result(max(self._close_timeout, 1))
        except TimeoutError:
            return self._close_overdue()


@atexit.register
def _close_all() -> None:
    """Close the peers that were left open, so that no message is lost and no child stays."""
    with ExitStack() as stack:
        for peer in list(_OPEN):
            with peer._lock:
                peer._stop()
            stack.callback(peer.close)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_OPEN.clear)


def refuse_async_handlers(options: PeerOptions) -> None:
    for handler in (*(options.get("handlers") or {}).values(), options.get("fallback")):
        if inspect.iscoroutinefunction(handler):
            raise TypeError(f"a blocking peer's handler is a plain function, unlike {handler!r}")


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - monotonic())


def _settle(future: Future[Any], result: Any, error: Exception | None) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
