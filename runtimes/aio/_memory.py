"""Two transports joined in memory."""

from __future__ import annotations

import anyio
from anyio.lowlevel import checkpoint

from sansio import ConnectionClosed

from .._link import CHUNK, CLOSED, check_max_bytes
from .._memory import Buffer
from ._transport import OrderedStream, Stream


def memory_pair(*, buffer_size: int = CHUNK) -> tuple[Stream, Stream]:
    """Return two joined transports. A sender waits while `buffer_size` bytes are unread."""
    one, other = _Direction(buffer_size), _Direction(buffer_size)
    return MemoryStream(one, other), MemoryStream(other, one)


class _Direction(Buffer):
    _change: anyio.Event | None = None

    async def wait(self) -> None:
        self._change = self._change or anyio.Event()
        await self._change.wait()

    def notify(self) -> None:
        if self._change:
            self._change.set()
            self._change = None


class MemoryStream(OrderedStream):
    def __init__(self, incoming: _Direction, outgoing: _Direction) -> None:
        super().__init__("memory")
        self._incoming = incoming
        self._outgoing = outgoing

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        check_max_bytes(max_bytes)
        incoming = self._incoming
        if incoming.readable:
            await checkpoint()
        while not incoming.readable:
            await incoming.wait()
        if incoming.reader_gone:
            raise ConnectionClosed(CLOSED)
        incoming.notify()
        return incoming.read(max_bytes)

    def _write(self, data: bytes | memoryview) -> int:
        size = self._outgoing.write(data)
        self._outgoing.notify()
        return size

    async def _wait_writable(self) -> None:
        await self._outgoing.wait()

    def _end_output(self) -> None:
        self._outgoing.writer_gone = True
        self._outgoing.notify()

    async def aclose(self) -> None:
        self._stop_sending(CLOSED)
        self._incoming.reader_gone = True
        self._incoming.notify()
