"""Two transports joined in memory."""

from __future__ import annotations

import threading

from sansio import ConnectionClosed

from .._link import CHUNK, CLOSED, check_max_bytes, deadline_after, time_left
from .._memory import Buffer
from ._transport import OrderedStream, Stream


def memory_pair(*, buffer_size: int = CHUNK) -> tuple[Stream, Stream]:
    """Return two joined transports. A sender waits while `buffer_size` bytes are unread."""
    one, other = _Direction(buffer_size), _Direction(buffer_size)
    return MemoryStream(one, other), MemoryStream(other, one)


class _Direction(Buffer):
    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.change = threading.Condition()


class MemoryStream(OrderedStream):
    def __init__(self, incoming: _Direction, outgoing: _Direction) -> None:
        super().__init__("memory")
        self._incoming = incoming
        self._outgoing = outgoing

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        check_max_bytes(max_bytes)
        incoming, timeout = self._incoming, time_left(deadline_after(timeout))
        with incoming.change:
            if not incoming.change.wait_for(lambda: incoming.readable, timeout):
                raise self._timed_out("receiving from")
            if incoming.reader_gone:
                raise ConnectionClosed(CLOSED)
            incoming.change.notify_all()
            return incoming.read(max_bytes)

    def _write(self, data: bytes | memoryview) -> int:
        with self._outgoing.change:
            if self._outgoing.writer_gone:
                raise ConnectionClosed(self._refusal)
            self._outgoing.change.notify_all()
            return self._outgoing.write(data)

    def _wait_writable(self, timeout: float | None) -> bool:
        with self._outgoing.change:
            return self._outgoing.change.wait_for(lambda: self._outgoing.writable, timeout)

    def _end_output(self) -> None:
        with self._outgoing.change:
            self._outgoing.writer_gone = True
            self._outgoing.change.notify_all()

    def close(self) -> None:
        with self._incoming.change:
            self._incoming.reader_gone = True
            self._incoming.change.notify_all()
        self._stop_sending(CLOSED)
