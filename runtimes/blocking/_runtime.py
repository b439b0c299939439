"""The runtime on threads. Nothing suspends: a wait lets go of the lock, and really blocks."""

from __future__ import annotations

import atexit
import contextvars
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from .._os.forks import WATCHED
from ..common._runtime import Ending, File, Runtime, Scope, Signal, Watch, Work
from ..common._waits import until
from ._loan import Loan
from ._pool import Pool
from ._scopes import SCOPE, Cancelled, ThreadScope
from ._watch import ThreadWatch

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
_Task = tuple[contextvars.Context, Work, tuple[Any, ...]]

# The main thread waits in steps, as a signal that lands on another thread does not wake it, and
# on Windows none does. No thread on Windows can wait much longer than the second figure.
_MAIN_STEP, _LONGEST_STEP = 0.2, 4e6
_SPARE_SECONDS = 1
_ENTRY_SECONDS = 1  # The longest that a handler waits for the one before it to begin.
_OPEN: set[_ThreadEnding] = set()


class Threads(Runtime):
    """The runtime for plain threads. It owns the lock of one connection.

    A coroutine of `sansio.runtimes.common` never suspends on it, so `run` takes it to its end.
    Users' handlers run on `executor`, if there is one, and else on the connection's threads.
    """

    cancelled = Cancelled
    suspends = False
    now = time.monotonic

    def __init__(self, executor: Executor | None = None) -> None:
        self.executor = executor
        self._keeper: Callable[[], Keeper | None] = type(None)
        self._endings: set[_ThreadEnding] = set()
        self._forked()
        WATCHED.add(self)

    def _forked(self) -> None:
        # Waiting uses the two private methods that `threading.Condition` needs of any lock.
        self.lock: Any = threading.RLock()
        self._pool = Pool()
        self._entering = False  # A thread has let go of the lock, and is about to call a handler.
        self._loan: Loan | None = None
        self._spare: list[_Task] | None = None  # The inbox of a thread that has borrowed the input.
        if self._endings:
            _OPEN.difference_update(self._endings)
            self._endings.clear()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Take the lock, run a coroutine that awaits only this runtime, and return its result."""
        with self.lock:
            try:
                coroutine.send(None)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            coroutine.close()
        raise RuntimeError("code that runs on threads awaited something other than its runtime")

    def new(self) -> Threads:
        return Threads(self.executor)

    def signal(self) -> Signal:
        return _Signal(self)

    def start(self, work: Work, /, *args: Any) -> None:
        tasks = [(contextvars.copy_context(), work, args)]
        with self.lock:
            if self._spare == [] and self._loan:
                self._spare += tasks
                self._loan.release()
            else:
                self._pool.start(self._serve, tasks)

    def _serve(self, tasks: list[_Task]) -> None:
        """Run a task, and then any that the next input starts."""
        while tasks:
            tasks[0][0].run(self._begin, *tasks.pop()[1:])
            with self.lock:
                if (loan := self._loan) and not (loan.count % 2 or loan.fulfilled):
                    self._spare = tasks
                    loan.borrow(self.lock, _SPARE_SECONDS)
                    self._spare = None if self._spare is tasks else self._spare

    def _begin(self, work: Work, args: tuple[Any, ...]) -> None:
        SCOPE.set(None)
        self.run(work(*args))

    async def wait_for_reply(self, signal: Any, timeout: float | None = None) -> bool:
        loan, scope = self._loan, SCOPE.get()
        if not loan or loan.count % 2 or loan.fulfilled or scope or timeout == 0:
            return await signal.wait(timeout)  # type: ignore[no-any-return]
        signal._waiters[loan] = None
        try:
            loan.borrow(self.lock, min(timeout or _MAIN_STEP, _MAIN_STEP))
        finally:
            signal._waiters.pop(loan, None)
        return True

    def scope(self, *, shield: bool = False, error: Callable[[], Exception] | None = None) -> Scope:
        return ThreadScope(shield, error)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        lock = self.lock
        held = lock._release_save()
        try:
            result = function(*args, **kwargs)
            if type(result) is not CoroutineType:
                return result
            return _runtime_of(function, args, result).run(result)
        finally:
            lock._acquire_restore(held)

    async def handle(self, function: Callable[..., Any], /, *args: Any) -> Any:
        if self._entering:
            self._let_earlier_handler_begin()
        if self.executor:
            result = await self._execute(self.executor, function, args)
        else:
            lock, self._entering = self.lock, True
            held = lock._release_save()
            self._entering = False
            try:
                result = function(*args)
            finally:
                lock._acquire_restore(held)
        if type(result) is CoroutineType:
            raise _not_plain(function, result)
        return result

    def _let_earlier_handler_begin(self) -> None:
        """Keep handlers in order. Letting go of the lock wakes the thread of the next one, and
        the system often runs a thread that it has just woken ahead of the one that woke it.
        """
        deadline = time.monotonic() + _ENTRY_SECONDS
        while self._entering and time.monotonic() < deadline:
            time.sleep(0)

    async def _execute(self, executor: Executor, function: Callable[..., Any], args: Any) -> Any:
        """Wait for a handler on the executor. A cancel withdraws one that has not begun."""
        run, outcome, ended = self._errand(function, args)
        scope, submitter = SCOPE.get() or ThreadScope(True, None), threading.get_ident()

        def begin() -> None:
            if threading.get_ident() == submitter:  # The executor runs its work in place.
                self._entering = False
            run()

        def submit() -> Future[None]:
            try:
                return executor.submit(begin)
            finally:
                self._entering = False

        scope.wakers.append(outcome.cancel)
        try:
            scope.deliver()
            self._entering = True
            queued = await self.call(submit)
            queued.add_done_callback(lambda _: outcome.cancel())  # It was dropped at a shutdown.
            with ThreadScope(True, None):  # Once the handler runs, the cancel is its own to get.
                await until(self, ended, outcome.done)
        finally:
            scope.wakers.remove(outcome.cancel)
        if outcome.cancelled():
            scope.cancel()
            scope.deliver()
        return outcome.result()

    async def threaded(
        self, function: Callable[..., T], /, *args: Any, timeout: float | None = None
    ) -> T:
        if timeout is None:
            return await self.call(function, *args)  # type: ignore[no-any-return]
        run, outcome, ended = self._errand(function, args)
        self._pool.start(run)
        if not await until(self, ended, outcome.done, timeout):
            raise TimeoutError("timed out")
        return outcome.result()

    def _errand(
        self, function: Callable[..., T], args: Any
    ) -> tuple[Callable[[], None], Future[T], Signal]:
        """Return a call for another thread to make, its outcome, and a signal for its end."""
        from concurrent.futures import Future

        outcome, ended = Future[T](), self.signal()
        outcome.add_done_callback(lambda _: self.from_thread(ended.notify_all)())
        run = partial(contextvars.copy_context().run, _fulfil, outcome, function, args)
        return run, outcome, ended

    def soon(self, function: Callable[..., object], *args: Any) -> None:
        """Have a function called without the lock: on the executor, or a thread of the pool."""
        for submit in (self.executor and self.executor.submit, self._pool.start):
            with suppress(RuntimeError):  # It has shut down, or there are no more threads.
                if submit:
                    submit(function, *args)
                    return
        function(*args)

    def from_thread(self, function: Callable[[], object], /) -> Callable[[], None]:
        def call() -> None:
            with self.lock:
                function()

        return call

    def watch(self, file: File, /) -> Watch:
        return ThreadWatch(self, file)

    async def give_way(self, backed_up: bool = True, /) -> None:
        if backed_up:  # Else a busy sender lets go of the GIL only every 5 ms.
            await self.call(time.sleep, 0)

    async def check_cancelled(self) -> bool:
        scope = SCOPE.get()
        return scope is not None and scope.deliver()

    def ending(
        self, stop: Callable[[], object], work: Work, abort: Callable[[], object] = bool
    ) -> Ending:
        return _ThreadEnding(self, stop, work, abort)

    def _abandon(self) -> None:
        with self.lock:
            for ending in list(self._endings):
                ending._stop()
                ending.begin()


class Keeper:
    """Held by the user's objects of one connection. When the last is dropped, that is closed."""

    def __init__(self, rt: Threads) -> None:
        self._rt = rt
        rt._keeper = weakref.ref(self)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # The collector may have struck inside the connection's own code, so a thread does it.
        # One that is started while the interpreter shuts down would never run, nor `start` return.
        if self._rt._endings and not finalizing():
            with suppress(RuntimeError):  # The program is ending, and closes it anyway.
                threading.Thread(target=self._rt._abandon, name="sansio", daemon=True).start()


def _runtime_of(function: Any, args: tuple[Any, ...], coroutine: Any) -> Threads:
    """Find the runtime of a common method, or of a common function, whose first argument it is."""
    for candidate in (getattr(getattr(function, "__self__", None), "_rt", None), *args[:1]):
        if isinstance(candidate, Threads):
            return candidate
    raise _not_plain(function, coroutine)


def _not_plain(function: object, coroutine: Coroutine[Any, Any, Any]) -> TypeError:
    coroutine.close()
    return TypeError(f"the blocking runtime needs a plain function, and {function!r} is async")


def _fulfil(outcome: Any, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)


class _Signal:
    __slots__ = ("_rt", "_waiters")

    def __init__(self, rt: Threads) -> None:
        self._rt = rt
        self._waiters: dict[threading.Lock, None] = {}

    def notify_all(self) -> None:
        if self._waiters:
            for waiter in self._waiters:
                _wake(waiter)
            self._waiters.clear()

    async def wait(self, timeout: float | None = None) -> bool:
        waiter, lock, scope = threading.Lock(), self._rt.lock, SCOPE.get()
        waiter.acquire()
        self._waiters[waiter] = None
        if scope:
            scope.wakers.append(wake := partial(_wake, waiter))
        try:
            if scope:
                scope.deliver()
            held = lock._release_save()
            try:
                woken = _block(waiter, timeout)
            finally:
                lock._acquire_restore(held)
            if scope and waiter in self._waiters:
                scope.deliver()
            return woken
        finally:
            self._waiters.pop(waiter, None)
            if scope:
                scope.wakers.remove(wake)


def _wake(waiter: threading.Lock) -> None:
    try:
        waiter.release()
    except RuntimeError:  # Both its signal and its scope have woken it.
        pass


def _block(waiter: threading.Lock, timeout: float | None) -> bool:
    main = threading.get_ident() == threading.main_thread().ident
    step, left = _MAIN_STEP if main else _LONGEST_STEP, math.inf if timeout is None else timeout
    while left > step:
        if waiter.acquire(True, step):
            return True
        left -= step
    return waiter.acquire(True, max(0, left))


class _ThreadEnding(Ending):
    """Takes a thread only once it has begun."""

    _rt: Threads

    def __init__(
        self, rt: Threads, stop: Callable[[], object], work: Work, abort: Callable[[], object]
    ) -> None:
        super().__init__(rt, work)
        self._stop, self._abort = stop, abort
        self._orphan = False
        _OPEN.add(self)
        rt._endings.add(self)

    def begin(self) -> None:
        if not self._begun and self in _OPEN:
            self._begun = True
            try:
                self._rt.start(self._run)
            except RuntimeError:  # No more threads, so whoever waits does the work.
                self._orphan = True
                self._changed.notify_all()

    async def _run(self) -> None:
        try:
            await super()._run()
        finally:
            _OPEN.discard(self)
            self._rt._endings.discard(self)

    async def wait(self, *, shield: bool = False) -> None:
        rt = self._rt
        rt.lock.release()
        nested = rt.lock._is_owned()  # In a plain callback or a signal handler, mid-way.
        rt.lock.acquire()
        try:
            with ThreadScope(shield, None):
                while not (self.done or nested) and self in rt._endings:
                    orphan, self._orphan = self._orphan, False
                    await (self._run() if orphan else self._changed.wait())
        except BaseException:  # Ctrl-C cuts the clean-up short, and leaves no child running.
            if shield:
                _OPEN.discard(self)
                self._abort()
            raise
        if self.done and not (nested or rt._endings):
            await rt.call(rt._pool.join, 0.1)


@atexit.register
def _close_all() -> None:
    """Close what was left open, so that no message is lost and no child stays."""
    for ending in (endings := list(_OPEN)):
        ending._rt._abandon()
    for ending in endings:
        ending._rt.run(ending.wait(shield=True))
