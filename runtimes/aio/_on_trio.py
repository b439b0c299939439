"""Tasks and wake-ups on trio."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterable
from typing import Any

import trio
from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled
from trio.lowlevel import cancel_shielded_checkpoint as give_way

from ..common._runtime import Work
from ._watch_trio import watch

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

Cancelled = trio.Cancelled
current = trio.lowlevel.current_trio_token


def start(work: Work, args: tuple[Any, ...]) -> None:
    trio.lowlevel.spawn_system_task(work, *args, name="sansio", context=contextvars.copy_context())


async def park(waiters: dict[Any, None], timeout: float | None) -> bool:
    """Wait among `waiters` until `wake` is given them. False if the time ran out."""
    if timeout is not None:
        with trio.move_on_after(max(0, timeout)):
            return await park(waiters, None)
        return False
    task = current_task()
    waiters[task] = None

    def abort(_: object) -> Abort:
        del waiters[task]
        return Abort.SUCCEEDED

    await wait_task_rescheduled(abort)
    return True


def wake(waiters: Iterable[Task]) -> None:
    for task in waiters:
        reschedule(task)


def was_cancelled() -> bool:
    """Whether the running task is on its way out with a cancel, which trio lets nobody swallow."""
    error = sys.exception()
    while error and not isinstance(error, Cancelled):
        if isinstance(error, BaseExceptionGroup) and error.subgroup(Cancelled):
            break
        error = error.__context__
    return error is not None


def from_thread(function: Callable[[], object]) -> Callable[[], None]:
    token = trio.lowlevel.current_trio_token()

    def schedule() -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(function)

    return schedule
