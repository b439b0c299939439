"""Futures for hosts that must not block, such as editors."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from ..common._runtime import Work
from ._runtime import _MAIN_STEP, Threads

R = TypeVar("R")


class Promise(Future[R]):
    """A future that the connection ends under its lock, and whose callbacks run outside it.

    They run on the executor, if there is one. Waiting for the result does not need the executor.
    """

    def __init__(self, rt: Threads) -> None:
        super().__init__()
        self._rt = rt
        self._keeper = rt._keeper()  # The connection is in use, though its face may be dropped.
        self.withdraw: Callable[[], object] = bool

    def result(self, timeout: float | None = None) -> R:
        self._wait(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def _wait(self, timeout: float | None) -> None:
        """Wait in steps, since on Windows Ctrl-C ends no wait for a lock."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self.done() and (left := deadline - time.monotonic()) > 0:
            wait([self], min(left, _MAIN_STEP))

    def add_done_callback(self, fn: Callable[[Future[R]], object]) -> None:
        super().add_done_callback(lambda _: self._rt.soon(self._call_back, fn))

    def _call_back(self, fn: Callable[[Future[R]], object]) -> None:
        logged = Future[None]()  # A plain future logs what its callback raises.
        logged.set_result(None)
        logged.add_done_callback(lambda _: fn(self))

    def cancel(self) -> bool:
        with self._rt.lock:
            if not self.done():
                super().cancel()
                self.set_running_or_notify_cancel()
                self.withdraw()
                self._keeper = None
            return self.cancelled()

    def settle(self, result: Any, error: BaseException | None) -> None:
        """Call it under the lock."""
        if not self.done():
            self.set_exception(error) if error else self.set_result(result)
            self._keeper = None


def in_background(rt: Threads, work: Work, *args: Any) -> Future[Any]:
    """Run a common coroutine on a thread. Cancelling the future cancels its wait."""
    promise, scope = Promise[Any](rt), rt.scope()
    promise.withdraw = scope.cancel

    async def run() -> None:
        try:
            with scope:
                if not scope.cancel_called:
                    promise.settle(await work(*args), None)
        except BaseException as error:  # As in an executor, `sys.exit()` ends the future too.
            promise.settle(None, error)

    with rt.lock:
        rt.start(run)
    return promise
