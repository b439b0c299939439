"""The transport over a socket or two pipes."""

from __future__ import annotations

import threading

from sansio import ConnectionClosed

from .._link import (
    CHUNK,
    CLOSED,
    POSIX,
    Link,
    Poller,
    Waker,
    check_max_bytes,
    deadline_after,
    time_left,
)
from ._transport import OrderedStream, turn


class Channel(OrderedStream):
    """Threads wait in poll(), each under its direction's lock, from where `close` wakes them."""

    def __init__(self, link: Link) -> None:
        super().__init__(link.name)
        self._link = link
        try:
            self._waker = None if POSIX and link.reader is link.writer else Waker()
        except OSError:
            link.close()
            raise
        self._input = Poller(link.reader.fileno(), self._waker)
        self._output = Poller(link.writer.fileno(), self._waker, writing=True)
        self._receive_lock = threading.RLock()
        self._wake_lock = threading.RLock()
        self._close_lock = threading.RLock()
        self._watching = True
        self._closed = False

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        check_max_bytes(max_bytes)
        deadline = deadline_after(timeout)
        with turn(self._receive_lock, deadline):
            while self._watching and not self._closed:
                if not self._input.wait(time_left(deadline)):
                    raise self._timed_out("receiving from")
                try:
                    if self._watching:
                        data = self._link.reader.recv(min(max_bytes, 16 * CHUNK))
                        if not self._closed:
                            return data
                except BlockingIOError:
                    pass
            if self._closed:
                raise ConnectionClosed(CLOSED)
            return self._link.read_leftover(max_bytes)

    def _write(self, data: bytes | memoryview) -> int:
        return self._link.writer.send(data)

    def _wait_writable(self, timeout: float | None) -> bool:
        return self._output.wait(timeout)

    def _end_output(self) -> None:
        self._link.end_output()

    def _stop_waiting(self, reason: str) -> None:
        """Fail every send, and let `receive` find only what has already arrived."""
        with self._wake_lock:
            if self._watching:
                self._watching, self._refusal = False, reason
                if self._waker:
                    self._waker.wake()
                else:
                    self._link.interrupt()

    def _readable(self) -> bool:
        return not self._watching or Poller(self._link.reader.fileno()).wait(0)

    def close(self) -> None:
        self._close(gently=True)

    def _abort(self) -> None:
        self._close(gently=False)

    def _close(self, *, gently: bool) -> None:
        with self._close_lock:
            if self._closed:
                return
            self._closed = True
            if gently:
                self._link.prepare_close()
            self._stop_waiting(CLOSED)
            # A descriptor's number is reused at once, so no call may still be holding one.
            with self._receive_lock, self._send_lock:
                if self._waker:
                    self._waker.close()
            self._link.close()
