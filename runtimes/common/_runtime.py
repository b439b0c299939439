"""What a runtime is: the few primitives over which everything that waits is written."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, Self, TypeAlias, TypeVar

T = TypeVar("T")

Work: TypeAlias = Callable[..., Coroutine[Any, Any, object]]


class Signal(Protocol):
    """Wakes whoever waits on it now. It keeps no state, so wait in a loop on a condition."""

    def notify_all(self) -> None:
        """End every wait. The waiters run later, and not inside this call."""

    def wait(self, timeout: float | None = None) -> Awaitable[bool]:
        """Wait for the next `notify_all`. Return False if `timeout` seconds pass first."""


class Scope(Protocol):
    """A `with` block whose waits can be cancelled. It is entered once."""

    @property
    def cancel_called(self) -> bool:
        """Whether `cancel` has been called, even if no wait has raised the cancel yet."""

    def cancel(self) -> None:
        """Make the block's present or next wait raise. It may come before or after the block."""

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool | None:
        """Absorb the `Runtime.cancelled` exception that this scope's own `cancel` caused."""


class File(Protocol):
    """A socket or a pipe, in non-blocking mode. On Windows it is always a socket."""

    def fileno(self) -> int:
        """Return the descriptor, which stays open until the file's `Watch` has been closed."""


class Watch(Protocol):
    """Waits until one file is ready. One task at a time reads, and one waits to write."""

    def read(self, attempt: Callable[[], object], timeout: float | None = None) -> Awaitable[bool]:
        """Call `attempt()` whenever the file is readable, until it returns a true value.

        Return False if `timeout` seconds pass first. `attempt` is the connection's code, which
        may be called straight from the event loop. It raises nothing, and may call `close`.
        """

    def writable(self, timeout: float | None = None) -> Awaitable[bool]:
        """Wait until the file is writable. Return False if `timeout` seconds pass first."""

    def close(self) -> None:
        """Stop watching, before the file is closed. The waits that are under way return True.

        It may be called again, but no new wait follows it.
        """


class Runtime(ABC):
    """The primitives of one event loop, or of threads. One object serves one connection.

    The code of a connection runs alone between one `await` and the next, on every runtime. To
    add an event loop, subclass this, write the abstract methods, and pass the class to
    `sansio.runtimes.testing.check_runtime`. Then give an instance to the classes and functions
    of `sansio.runtimes.common`. The other methods suit any event loop as they are.
    """

    cancelled: type[BaseException]
    """The exception that a cancelled wait raises."""

    suspends = True
    """Whether a user's function may be `async def`. If so, a plain one must never block."""

    lock: AbstractContextManager[Any] = nullcontext()
    """What a plain method takes if any thread may call it. Coroutines already hold it."""

    def new(self) -> Runtime:
        """Return the runtime for another connection, such as one that a listener has accepted.

        One object can serve them all, unless it holds a connection's state, as threads hold a lock.
        """
        return self

    def _place(self) -> object:
        """Return what tells the running event loop from others, whose connections are theirs."""
        return None

    def now(self) -> float:
        """Return the time in seconds, on the clock that timeouts follow. It never goes back."""
        return time.monotonic()

    @abstractmethod
    def signal(self) -> Signal:
        """Return a new signal, by which one task of the connection wakes those that wait for it."""

    @abstractmethod
    def start(self, work: Work, /, *args: Any) -> None:
        """Run `await work(*args)` as a task of its own, which catches its own errors.

        The task begins after the caller's next `await`, in a copy of the caller's context
        variables, and outside the caller's scopes.
        """

    @abstractmethod
    def scope(self, *, shield: bool = False, error: Callable[[], Exception] | None = None) -> Scope:
        """Return a new scope. With `shield`, the scopes around it cannot cancel its waits.

        Threads have no cancellation that users know, so there the wait raises `error()`, which
        the scope does not absorb. An event loop ignores `error`.
        """

    @abstractmethod
    async def threaded(
        self, function: Callable[..., T], /, *args: Any, timeout: float | None = None
    ) -> T:
        """Call a function that blocks, without holding anything up, and return its result.

        After `timeout` seconds, raise `TimeoutError` and leave the function to end by itself.
        """

    @abstractmethod
    def from_thread(self, function: Callable[[], object], /) -> Callable[[], None]:
        """Return a function by which any thread has `function` called as the connection's code.

        Once the event loop has ended, it does nothing.
        """

    @abstractmethod
    async def give_way(self, backed_up: bool = True, /) -> None:
        """Let other tasks run, without raising a scope's cancel.

        Threads run anyway, so there it may do nothing unless work is `backed_up`.
        """

    @abstractmethod
    async def check_cancelled(self) -> bool:
        """Raise the cancel that is due to the caller, if there is one. A send begins with this.

        Return True in place of raising it a second time. What the caller sends then is its last
        words, which should go out without a wait.
        """

    def watch(self, file: File, /) -> Watch:
        """Return a watch on a socket or a pipe. The shipped transports wait on nothing else.

        A runtime that leaves this out can still use `memory_pair` and transports of its own.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot watch sockets and pipes")

    def wait_for_reply(self, signal: Signal, timeout: float | None = None) -> Awaitable[bool]:
        """Wait on `signal` just after a send. It may end early, so wait in a loop.

        A runtime can use the hint: on threads, the caller then reads its own reply.
        """
        return signal.wait(timeout)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        """Call a method of a user's transport, or of an object that has another runtime."""
        return function(*args, **kwargs)  # type: ignore[no-any-return]

    async def handle(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a user's handler or callback, and await its result if that can be awaited."""
        result = function(*args)
        return await result if hasattr(result, "__await__") else result

    def ending(
        self, stop: Callable[[], object], work: Work, abort: Callable[[], object] = bool
    ) -> Ending:
        """Return a clean-up that runs `await work()` once, in the background, when it is begun.

        If the event loop or the program ends first, it calls `stop()` and then does the work.
        `abort()` is for threads, where Ctrl-C cuts the wait for the clean-up short.
        """
        ending = Ending(self, work)
        self.start(ending._stand_by, stop)
        return ending


class Ending:
    """A clean-up in the background, which `Runtime.ending` makes.

    The work may meet `Runtime.cancelled` as its event loop ends, and should then go on.
    """

    def __init__(self, rt: Runtime, work: Work) -> None:
        self._rt = rt
        self._work = work
        self._changed = rt.signal()
        self._begun = False
        self.done = False
        """Whether the work has ended."""

    def begin(self) -> None:
        """Start the work in the background, unless it has been started. Follow it with `wait`."""
        if not self._begun:
            self._begun = True
            self._changed.notify_all()

    async def wait(self, *, shield: bool = False) -> None:
        """Wait until the work has ended. With `shield`, a cancel is put off until then."""
        put_off = None
        with self._rt.scope(shield=shield):
            while not self.done:
                try:
                    await self._changed.wait()
                except self._rt.cancelled as cancel:  # asyncio's own goes through any shield.
                    if not shield:
                        raise
                    put_off = cancel
        if put_off:
            raise put_off

    async def _stand_by(self, stop: Callable[[], object]) -> None:
        try:
            while not self._begun:
                await self._changed.wait()
        except self._rt.cancelled:
            stop()
        await self._run()

    async def _run(self) -> None:
        try:
            with self._rt.scope(shield=True):
                await self._work()
        finally:
            self.done = True
            self._changed.notify_all()
