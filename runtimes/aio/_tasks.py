"""Background tasks and wake-ups for a connection, on the running loop's own primitives.

The tasks belong to no task group. So their owner can be closed from any task, wraps nobody's
exception in a group, and can still flush while its user is being cancelled.
"""

from __future__ import annotations

import contextvars
import sys
import types
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel


class Tasks:
    """Starts tasks, which must catch their own errors, in the context of its making."""

    def __init__(self) -> None:
        self._variables = contextvars.copy_context()
        self._alive: set[Any] = set()  # asyncio keeps only weak references.
        trio = sys.modules.get("trio")
        self._trio = trio if trio and anyio.get_cancelled_exc_class() is trio.Cancelled else None
        self.new_event: Callable[[], Any]
        self.cancelled = anyio.get_cancelled_exc_class()
        self.new_scope = type(anyio.CancelScope())  # Skips anyio's search for the running loop.
        if self._trio:
            self.new_event, self.checkpoint = self._trio.Event, self._trio.lowlevel.checkpoint
        else:
            import asyncio

            self._loop = asyncio.get_running_loop()
            self.new_event = partial(_Event, self._loop.create_future)
            self.checkpoint = anyio.lowlevel.checkpoint

    def start(self, function: Callable[..., Coroutine[Any, Any, None]], *args: Any) -> None:
        variables = self._variables.copy()
        if self._trio:
            self._trio.lowlevel.spawn_system_task(function, *args, context=variables)
        else:
            import asyncio

            coroutine = self._keep(function, args)
            coroutine.send(None)
            # Not create_task(), whose factory may start the task eagerly, inside the caller.
            self._alive.add(asyncio.Task(coroutine, loop=self._loop, context=variables))

    async def _keep(self, function: Callable[..., Coroutine[Any, Any, None]], args: Any) -> None:
        # `start` runs this to the pause, so that, as on trio, a task that is cancelled before its
        # first turn still gets to its first wait, and through its clean-up.
        early = False
        try:
            await _pause()
        except self.cancelled:
            early = True
        task = sys.modules["asyncio"].current_task(self._loop)
        if early:
            task.uncancel()
            task.cancel()
        try:
            await function(*args)
        finally:
            self._alive.discard(task)  # Cheaper than a done callback, which takes a loop's turn.


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


class _Event:
    """An asyncio.Event at half the cost, since it knows its loop."""

    __slots__ = ("_new_future", "_waiters")

    def __init__(self, new_future: Callable[[], Any]) -> None:
        self._new_future = new_future
        self._waiters: list[Any] | None = []

    def is_set(self) -> bool:
        return self._waiters is None

    def set(self) -> None:
        waiters, self._waiters = self._waiters, None
        for future in waiters or ():
            if not future.done():
                future.set_result(None)

    async def wait(self) -> None:
        if (waiters := self._waiters) is not None:
            waiters.append(future := self._new_future())
            try:
                await future
            except BaseException:
                if self._waiters is not None:
                    waiters.remove(future)
                raise


class Signal:
    """Wakes whoever is waiting now. It costs next to nothing while nobody is."""

    def __init__(self, tasks: Tasks) -> None:
        self._new_event = tasks.new_event
        self._event: Any = None

    def notify_all(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait(self, timeout: float | None = None) -> bool:
        """Return False if the time ran out."""
        if self._event is None:
            self._event = self._new_event()
        event = self._event
        if timeout is None:
            await event.wait()
            return True
        with anyio.move_on_after(timeout):
            await event.wait()
        return bool(event.is_set())

    async def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with anyio.move_on_after(timeout):
            while not condition():
                await self.wait()
        return bool(condition())
