"""Waiting for a socket or a pipe on threads: in poll(), without the connection's lock."""

from __future__ import annotations

import contextlib
import math
import select
import threading
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from .._os.link import POSIX, Poller, Waker
from ..common._runtime import File
from ._loan import Loan
from ._scopes import SCOPE

if TYPE_CHECKING:
    from ._runtime import Threads

# The main thread waits in steps, so that Ctrl-C reaches it on Windows too. So does a thread that
# nothing can wake. poll() counts milliseconds in 32 bits.
_SHORT_STEP, _LONG_STEP = 0.2, 2e6
_SHUT_RDWR = 2
_BUSY_READS = 8  # A loan takes two descriptors, so only a read that goes on is lent.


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
        self._fd = file.fileno()
        self._loan: Loan | None = None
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
        poller, loan, attempts = side.poller, None, 0
        try:
            side.waiting = True
            if scope:
                scope.wakers.append(wake)
            while not self._closed:
                if scope:
                    scope.deliver()
                if timeout is not None:
                    step = min(step, max(0, deadline - monotonic()))
                loans = loan.count if loan else 0
                held = lock._release_save()
                try:
                    with side.polling:
                        ready = self._closed or poller.wait(step)
                finally:
                    lock._acquire_restore(held)
                if self._closed or (loan and loan.fulfilled):
                    break
                # A borrower may have taken what was there, and a second read could block.
                if ready and not (loan and (loan.count != loans or loans % 2)):
                    if attempt():
                        break
                    if (attempts := attempts + 1) == _BUSY_READS and timeout is None:
                        loan = self._offer_loan(side, attempt)
                        poller = loan.gate if loan else poller
                if timeout is not None and monotonic() >= deadline:
                    return False
            return True
        finally:
            side.waiting = False
            if scope:
                scope.wakers.remove(wake)
            if loan:
                self._end_loan()

    def _offer_loan(self, side: _Side, attempt: Callable[[], object]) -> Loan | None:
        if side.waker and hasattr(select, "epoll") and not (self._rt._loan or self._closed):
            with contextlib.suppress(OSError):  # It is a plain file, or descriptors have run out.
                self._loan = self._rt._loan = Loan(self._fd, attempt, side.waker)
        return self._loan

    def _end_loan(self) -> None:
        if loan := self._loan:
            self._loan = self._rt._loan = None
            loan.close()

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
        self._end_loan()
