"""Ways to wait that are built from any runtime's primitives."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ._runtime import Runtime, Signal


def deadline_after(rt: Runtime, timeout: float | None) -> float | None:
    return None if timeout is None else rt.now() + timeout


def time_left(rt: Runtime, deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - rt.now())


async def sleep(rt: Runtime, seconds: float) -> None:
    await rt.signal().wait(seconds)


async def until(
    rt: Runtime, signal: Signal, condition: Callable[[], object], timeout: float | None = None
) -> bool:
    """Wait on `signal` until `condition()` holds. Return False if the time ran out."""
    deadline = deadline_after(rt, timeout)
    while not condition():
        if (left := time_left(rt, deadline)) == 0:
            return False
        await signal.wait(left)
    return True


async def outlast(
    rt: Runtime, signal: Signal, condition: Callable[[], object], timeout: float
) -> bool:
    """Like `until`, for clean-ups: it goes on through every kind of cancellation."""
    deadline = deadline_after(rt, timeout)
    while True:
        try:
            with rt.scope(shield=True):
                return await until(rt, signal, condition, time_left(rt, deadline))
        except rt.cancelled:
            pass


async def close_within(rt: Runtime, close: Callable[[], Any], timeout: float) -> bool:
    """Await `close()`, which shares `rt`, even if cancelled. False if it had to be abandoned.

    It runs in a task of its own, because a user's may hang on a thread, where nothing ends it.
    """
    outcome: list[Exception | None] = []
    scope, ended = rt.scope(shield=True), rt.signal()

    async def run() -> None:
        error = None
        try:
            with scope:
                await close()
        except Exception as caught:
            error = caught
        finally:
            outcome.append(error)
            ended.notify_all()

    try:
        rt.start(run)
    except RuntimeError:  # No more threads.
        await run()
    if not await outlast(rt, ended, lambda: outcome, timeout):
        scope.cancel()
        return False
    if outcome[0]:
        raise outcome[0]
    return True


def check_callback(rt: Runtime, name: str, function: object, *, awaited: bool = True) -> None:
    """Refuse what is not a function, and an async one wherever nothing would await it."""
    if function is None:
        return
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}")
    if not (awaited and rt.suspends):
        for candidate in (function, type(function).__call__):
            if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
                where = "on the blocking runtime " * awaited
                raise TypeError(f"{where}{name} must be a plain function, unlike {function!r}")
