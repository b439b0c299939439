"""Two transports joined in memory."""

from __future__ import annotations

import errno
from collections.abc import Awaitable

from sansio import ConnectionClosed

from ..._os.link import CHUNK
from .._runtime import Runtime
from .._waits import until
from ._stream import CLOSED, OrderedStream, Stream, check_max_bytes


def memory_pair(rt: Runtime, *, buffer_size: int = CHUNK) -> tuple[Stream, Stream]:
    """Return two streams that are joined in memory: what one sends, the other receives.

    Use them to test a client against a server with no process or socket. A sender waits while
    `buffer_size` bytes are unread.
    """
    if buffer_size < 1:
        raise ValueError(f"buffer_size must be at least 1, not {buffer_size!r}")
    far = rt.new()
    far.lock = rt.lock  # They are two connections, but each changes the other's state.
    one, other = _Direction(rt, buffer_size), _Direction(rt, buffer_size)
    return MemoryStream(rt, one, other), MemoryStream(far, other, one)


class _Direction:
    def __init__(self, rt: Runtime, capacity: int) -> None:
        self.capacity = capacity
        self.data = bytearray()
        self.changed = rt.signal()
        self.writer_gone = self.reader_gone = False


class MemoryStream(OrderedStream):
    def __init__(self, rt: Runtime, incoming: _Direction, outgoing: _Direction) -> None:
        super().__init__(rt, "memory")
        self._incoming = incoming
        self._outgoing = outgoing

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        check_max_bytes(max_bytes)
        incoming = self._incoming
        if self._readable():
            await self._checkpoint()
        if not await until(self._rt, incoming.changed, self._readable, timeout):
            raise self._timed_out("receiving from")
        if incoming.reader_gone:
            raise ConnectionClosed(CLOSED)
        incoming.changed.notify_all()
        data = bytes(incoming.data[:max_bytes])
        del incoming.data[:max_bytes]
        return data

    def _readable(self) -> bool:
        incoming = self._incoming
        return bool(incoming.data) or incoming.writer_gone or incoming.reader_gone

    def _output_open(self) -> bool:
        return not self._outgoing.reader_gone

    def _write(self, data: bytes | memoryview) -> int:
        outgoing = self._outgoing
        if outgoing.reader_gone:
            raise BrokenPipeError(errno.EPIPE, "the other end of the pair is closed")
        part = data[: outgoing.capacity - len(outgoing.data)]
        if data and not part:
            raise BlockingIOError
        outgoing.data += part
        outgoing.changed.notify_all()
        return len(part)

    def _writable(self, timeout: float | None) -> Awaitable[bool]:
        return self._outgoing.changed.wait(timeout)

    def _end_output(self) -> None:
        self._outgoing.writer_gone = True
        self._outgoing.changed.notify_all()

    async def aclose(self) -> None:
        self._abort()

    def _abort(self) -> None:
        with self._rt.lock:
            self._stop_sending(CLOSED)
            self._incoming.reader_gone = True
            self._incoming.changed.notify_all()
