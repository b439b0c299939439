"""One direction of an in-memory pair."""

from __future__ import annotations

import errno


class Buffer:
    """A bounded queue of bytes that behaves as a non-blocking pipe does."""

    def __init__(self, capacity: int) -> None:
        if capacity < 1:
            raise ValueError(f"buffer_size must be at least 1, not {capacity!r}")
        self._capacity = capacity
        self._data = bytearray()
        self.writer_gone = False
        self.reader_gone = False

    @property
    def readable(self) -> bool:
        return bool(self._data) or self.writer_gone or self.reader_gone

    @property
    def writable(self) -> bool:
        return len(self._data) < self._capacity or self.writer_gone or self.reader_gone

    def read(self, size: int) -> bytes:
        data = bytes(self._data[:size])
        del self._data[:size]
        return data

    def write(self, data: bytes | memoryview) -> int:
        if self.reader_gone:
            raise BrokenPipeError(errno.EPIPE, "the other end of the pair is closed")
        part = data[: self._capacity - len(self._data)]
        if data and not part:
            raise BlockingIOError
        self._data += part
        return len(part)
