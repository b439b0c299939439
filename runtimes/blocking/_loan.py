"""Lends a connection's input to a thread that has nothing to do but wait for it.

Waking a thread costs more than handling a message. So a caller reads its own reply, and a thread
that has just run a handler reads the next request and runs that too. The reader stays asleep
meanwhile, because it waits through an epoll object, in which the borrower switches the
descriptor off. Without epoll, the reader does it all.
"""

from __future__ import annotations

import contextvars
import select
import threading
from collections.abc import Callable
from typing import Any

from .._os.link import Poller, Waker


class Loan:
    """One reader's `attempt`, for others to make. Everything here needs the connection's lock."""

    def __init__(self, fd: int, attempt: Callable[[], object], reader: Waker) -> None:
        self._fd, self._attempt, self._reader = fd, attempt, reader
        self._variables = contextvars.copy_context()
        self._gate = select.epoll()
        try:
            self._gate.register(fd, select.EPOLLIN)
            self._waker = Waker()
        except OSError:
            self._gate.close()
            raise
        self._poller = Poller(fd, self._waker)
        self._polling = threading.RLock()  # Re-entrant for a signal handler that closes.
        self._asleep = self._closed = False
        self.gate = Poller(self._gate.fileno(), reader)  # What the reader waits with.
        self.count = 0  # It is odd while the input is lent.
        self.fulfilled = False  # A borrower's attempt has ended the reader's wait.

    def release(self) -> None:
        """Send the borrower back. To a signal, a loan is a lock on which a thread waits."""
        if self._asleep:
            self._waker.wake()

    def borrow(self, lock: Any, timeout: float) -> None:
        """Make one attempt if input comes within `timeout`, and before a `release`."""
        try:
            self.count += 1
            self._gate.modify(self._fd, 0)
            self._asleep = True
            held = lock._release_save()
            try:
                with self._polling:
                    ready = not self._closed and self._poller.wait(timeout)
            finally:
                lock._acquire_restore(held)
                self._asleep = False
            if ready and not self._closed and (outcome := self._variables.run(self._attempt)):
                self.fulfilled = True
                self._reader.wake()
                if isinstance(outcome, KeyboardInterrupt | SystemExit):  # It was meant for us.
                    raise outcome
        finally:
            self.count += self.count % 2
            if not self._closed:
                self._gate.modify(self._fd, select.EPOLLIN)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.release()
            with self._polling:  # No thread may poll a descriptor whose number is reused.
                self._waker.close()
                self._gate.close()
