"""Tasks and wake-ups on asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import types
from collections.abc import Callable, Generator, Iterable
from typing import Any

from anyio.lowlevel import cancel_shielded_checkpoint as give_way

from ..common._runtime import Work
from ._watch_asyncio import watch

__all__ = [
    "Cancelled",
    "current",
    "from_thread",
    "give_way",
    "park",
    "start",
    "wake",
    "was_cancelled",
    "watch",
]

Cancelled = asyncio.CancelledError
current = asyncio.get_running_loop

_alive: set[Any] = set()  # asyncio keeps only weak references to tasks.


def start(work: Work, args: tuple[Any, ...]) -> None:
    loop, coroutine = asyncio.get_running_loop(), _keep(work, args)
    coroutine.send(None)
    # Not create_task(), whose factory may start the task eagerly, inside the caller.
    _alive.add(asyncio.Task(coroutine, loop=loop, context=contextvars.copy_context()))


async def _keep(work: Work, args: tuple[Any, ...]) -> None:
    # `start` runs this to the pause, so that, as on trio, a task that is cancelled before its
    # first turn still gets to its first wait, and through its clean-up.
    early = False
    try:
        await _pause()
    except Cancelled:
        early = True
    task: Any = asyncio.current_task()
    if early:
        task.uncancel()
        task.cancel()
    try:
        await work(*args)
    finally:
        _alive.discard(task)  # Cheaper than a done callback, which takes a turn of the loop.


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


async def park(waiters: dict[Any, None], timeout: float | None) -> bool:
    """Wait among `waiters` until `wake` is given them. False if the time ran out."""
    future: asyncio.Future[bool] = asyncio.Future()
    waiters[future] = None
    timer = None if timeout is None else future.get_loop().call_later(timeout, _expire, future)
    try:
        return await future
    finally:
        waiters.pop(future, None)
        if timer:
            timer.cancel()


def _expire(future: asyncio.Future[bool]) -> None:
    if not future.done():
        future.set_result(False)


def wake(waiters: Iterable[asyncio.Future[bool]]) -> None:
    for future in waiters:
        if not future.done():
            future.set_result(True)


def was_cancelled() -> bool:
    """Whether the running task has been given a cancel that is still in force."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def from_thread(function: Callable[[], object]) -> Callable[[], None]:
    loop = asyncio.get_running_loop()

    def schedule() -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(function)

    return schedule
