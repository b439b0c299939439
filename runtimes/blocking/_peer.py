"""A JSON-RPC connection on a transport, with threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from functools import partial
from time import monotonic
from typing import Any, Self, TypeVar, Unpack, overload

from sansio.jsonrpc import Notification, Request
from sansio.jsonrpc._dispatch import cancelled_error

from .._peer import (
    CURRENT,
    LAST_WORDS_SECONDS,
    BaseContext,
    BasePeer,
    BatchItem,
    Inline,
    Later,
    Outcomes,
    PeerOptions,
    timeout_error,
)
from ._tasks import Tasks
from ._transport import Transport, adapt

R = TypeVar("R")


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
    _inline_handlers = Inline

    def __init__(
        self,
        transport: Transport,
        *,
        executor: Executor | None = None,
        **options: Unpack[PeerOptions],
    ) -> None:
        super().__init__(adapt(transport), **options)
        self._executor = executor
        self._lock = threading.RLock()
        self._changed, self._writable = _Condition(self._lock), _Condition(self._lock)
        self._finished = threading.Event()
        self._closing = False
        self._tasks = Tasks()
        self._tasks.start(self._run_loop, self._write)
        self._tasks.start(self._run_loop, self._read)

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
        settle = partial(self._tasks.start, _settle, future)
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

    def wait_closed(self) -> None:
        """Serve until the connection ends. Raise `RemoteProtocolError` if its framing broke."""
        while not self._finished.wait(0.5):  # A signal on another thread does not end a wait.
            pass
        self._raise_failure()
        if self._fault:
            raise self._fault

    def close(self) -> None:
        """Fail pending calls, cancel handlers, flush, and close the transport.

        Any thread may call this. In one of the peer's own handlers it returns at once.
        """
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._lock:
            self._stop()
            if self._own_job():
                return
        self._finished.wait()
        if not self._active:
            self._tasks.join(self._close_timeout / 2)
        self._raise_failure(error)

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
        except Exception as error:  # A user's decoder or transport has a fault of its own.
            with self._lock:
                self._failure = error
                self._break_output()
                self._stop()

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
                    self._break_output()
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
            except RuntimeError as error:  # No more threads, or the executor has shut down.
                with self._lock:
                    self._fail(context, error)
            if context.is_request:
                with self._lock:
                    self._dispatcher.release(context._job)

    def _check_ran(self, context: Context, future: Future[None]) -> None:
        if future.cancelled():
            with self._lock:
                self._fail(context, cancelled_error())
            self._dispatch()

    def _work_for(self, result: Any) -> Any:
        return result if type(result) is Later else None

    def _handle(self, context: Context) -> None:
        self._run(context)
        self._dispatch(may_block=self._executor is None)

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
            self._tasks.start(self._close)

    def _close(self) -> None:
        half = self._close_timeout / 2
        with self._lock:
            while not self._wound_down():
                grace = min(self._grace_period, threading.TIMEOUT_MAX)
                if not self._changed.wait(grace) and not self._writing:
                    self._give_up()
            self._stop()
            self._changed.wait_for(lambda: not self._active and self._flushed(), half)
            self._drop_output()
        failure = None
        try:
            self._transport.close()
        except Exception as error:
            failure = error
        with self._lock:
            for context in self._active.values():
                context._cancel()
            self._changed.wait_for(lambda: not self._active, half)
            self._conclude(failure)
        self._tasks.close()
        self._finished.set()


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - monotonic())


def _settle(future: Future[Any], result: Any, error: Exception | None) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
