"""Waiting for a socket or a pipe on threads: in poll(), without the connection's lock."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from .._os.link import POSIX, Poller, Waker
from ..common._runtime import File
from ._scopes import SCOPE

if TYPE_CHECKING:
    from ._runtime import Threads

# The main thread waits in steps, so that Ctrl-C reaches it on Windows too. So does a thread that
# nothing can wake. poll() counts milliseconds in 32 bits.
_SHORT_STEP, _LONG_STEP = 0.2, 2e6
_SHUT_RDWR = 2


class _Side:
    """What the thread that reads, or the one that writes, waits with."""

    def __init__(self, fd: int, writing: bool) -> None:
        self._fd, self._writing = fd, writing
        self.poller = Poller(fd, writing=writing)
        self.polling = threading.RLock()  # Re-entrant for a signal handler that closes.
        self.waker: Waker | None = None
        self.waiting = False

    def add_waker(self) -> None:
        with contextlib.suppress(OSError):  # There are no descriptors left.
            self.waker = Waker()
            self.poller = Poller(self._fd, self.waker, writing=self._writing)


class ThreadWatch:
    """A shutdown wakes those who wait on a socket, so most connections need no `Waker`."""

    def __init__(self, rt: Threads, file: File) -> None:
        self._rt = rt
        self._input, self._output = _Side(file.fileno(), False), _Side(file.fileno(), True)
        self._shutdown = getattr(file, "shutdown", None) if POSIX else None
        self._closed = False

    async def read(self, attempt: Callable[[], object], timeout: float | None = None) -> bool:
        return self._wait(self._input, attempt, timeout)

    async def writable(self, timeout: float | None = None) -> bool:
        return self._wait(self._output, lambda: True, timeout)

    def _wait(self, side: _Side, attempt: Callable[[], object], timeout: float | None) -> bool:
        lock, scope = self._rt.lock, SCOPE.get()
        step = _SHORT_STEP if threading.current_thread() is threading.main_thread() else _LONG_STEP
        if not side.waker and (scope or not self._shutdown) and not self._closed:
            side.add_waker()
            step = step if side.waker else _SHORT_STEP
        wake = side.waker.wake if side.waker else bool
        deadline = math.inf if timeout is None else monotonic() + timeout
        try:
            side.waiting = True
            if scope:
                scope.wakers.append(wake)
            while not self._closed:
                if scope:
                    scope.deliver()
                if timeout is not None:
                    step = min(step, max(0, deadline - monotonic()))
                held = lock._release_save()
                try:
                    with side.polling:
                        ready = self._closed or side.poller.wait(step)
                finally:
                    lock._acquire_restore(held)
                if self._closed or (ready and attempt()):
                    break
                if timeout is not None and monotonic() >= deadline:
                    return False
            return True
        finally:
            side.waiting = False
            if scope:
                scope.wakers.remove(wake)

    def close(self) -> None:
        self._closed = True
        for side in self._input, self._output:
            if side.waiting:
                if side.waker:
                    side.waker.wake()
                elif self._shutdown:
                    with contextlib.suppress(OSError):
                        self._shutdown(_SHUT_RDWR)
                # A descriptor's number is reused at once, so no thread may still be polling it.
                if side.polling.acquire(timeout=1):
                    side.polling.release()
            if side.waker:
                side.waker.close()
