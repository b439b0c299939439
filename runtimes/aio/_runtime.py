"""The runtime on asyncio and trio."""

from __future__ import annotations

import importlib
import math
import sys
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import anyio
import anyio.to_thread
from anyio.lowlevel import checkpoint_if_cancelled

from ..common._runtime import File, Runtime, Scope, Signal, Watch, Work

T = TypeVar("T")


def _native() -> Any:
    """Return the module of primitives for the event loop that is running."""
    # Another thread may be half-way into trio's import.
    in_trio = getattr(sys.modules.get("trio.lowlevel"), "in_trio_task", bool)()
    name = f"{__package__}._on_trio" if in_trio else f"{__package__}._on_asyncio"
    return sys.modules.get(name) or importlib.import_module(name)


class EventLoop(Runtime):
    """The runtime for asyncio and trio. It finds out which at its first use.

    So a client can be made before its event loop runs. Its tasks belong to no task group: their
    owner can be closed from any task, wraps nobody's exception in a group, and can still flush
    while its user is being cancelled.
    """

    now = time.monotonic

    @cached_property
    def _loop(self) -> Any:
        return _native()

    @property
    def cancelled(self) -> type[BaseException]:  # type: ignore[override]
        """The exception that a cancelled wait raises: `CancelledError` or `trio.Cancelled`."""
        return self._loop.Cancelled  # type: ignore[no-any-return]

    def new(self) -> EventLoop:
        return EventLoop()

    def _place(self) -> object:
        return self._loop.current()

    def signal(self) -> Signal:
        return _Signal(self)

    def start(self, work: Work, /, *args: Any) -> None:
        self._loop.start(work, args)

    def scope(self, *, shield: bool = False, error: Callable[[], Exception] | None = None) -> Scope:
        return self._scope_class(shield=shield)  # type: ignore[no-any-return]

    @cached_property
    def _scope_class(self) -> Any:
        return type(anyio.CancelScope())  # Spares each scope anyio's search for the loop.

    async def threaded(
        self, function: Callable[..., T], /, *args: Any, timeout: float | None = None
    ) -> T:
        limiter = anyio.CapacityLimiter(math.inf)  # Stuck calls must not hold up the others.
        with anyio.move_on_after(timeout):
            return await anyio.to_thread.run_sync(
                function, *args, abandon_on_cancel=True, limiter=limiter
            )
        raise TimeoutError("timed out")

    def from_thread(self, function: Callable[[], object], /) -> Callable[[], None]:
        return self._loop.from_thread(function)  # type: ignore[no-any-return]

    def watch(self, file: File, /) -> Watch:
        return self._loop.watch(file)  # type: ignore[no-any-return]

    async def give_way(self, backed_up: bool = True, /) -> None:
        await self._loop.give_way()

    async def check_cancelled(self) -> bool:
        if self._loop.was_cancelled():
            return True
        await checkpoint_if_cancelled()
        return False


class AnyLoop(EventLoop):
    """For a client or an application, which may outlive its event loop. It looks at each use."""

    _loop = property(lambda self: _native())
    _scope_class = anyio.CancelScope


class _Signal:
    """Costs next to nothing while nobody waits."""

    __slots__ = ("_rt", "_waiters")

    def __init__(self, rt: EventLoop) -> None:
        self._rt = rt
        self._waiters: dict[Any, None] = {}

    def notify_all(self) -> None:
        if self._waiters:
            self._rt._loop.wake(self._waiters)
            self._waiters.clear()

    def wait(self, timeout: float | None = None) -> Any:
        return self._rt._loop.park(self._waiters, timeout)
