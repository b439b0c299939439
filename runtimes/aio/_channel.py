"""The transport over a socket or two pipes."""

from __future__ import annotations

from anyio.lowlevel import checkpoint

from sansio import ConnectionClosed, LocalProtocolError

from .._link import CHUNK, CLOSED, Link, Poller, check_max_bytes
from ._native import native
from ._transport import BUSY, OrderedStream


class Channel(OrderedStream):
    def __init__(self, link: Link) -> None:
        super().__init__(link.name)
        self._link = link
        watch = native().watch
        self._input = self._output = watch(link.reader.fileno())
        if link.writer is not link.reader:
            self._output = watch(link.writer.fileno())
        self._wanted = 0  # The size that a waiting receive() asked for.
        self._arrived: bytes | OSError | None = None  # Outlives a cancelled receive().
        self._receives = 0
        self._watching = True
        self._closed = False

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        if self._wanted:
            raise LocalProtocolError(BUSY)
        check_max_bytes(max_bytes)
        self._wanted = max_bytes
        self._receives += 1
        try:
            # anyio cancels no task whose wait is over, and under uvloop a busy one's always is.
            if self._receives % 32 == 0:
                await checkpoint()
            if self._arrived is None and self._watching:
                await self._input.read(self._read)
            else:
                await checkpoint()
        finally:
            self._wanted = 0
        if self._closed:
            raise ConnectionClosed(CLOSED)
        data, self._arrived = self._arrived, None
        if data is None:
            return self._link.read_leftover(max_bytes)
        if isinstance(data, OSError):
            raise data
        if len(data) > max_bytes:
            data, self._arrived = data[:max_bytes], data[max_bytes:]
        return data

    def _read(self) -> bool:
        try:
            self._arrived = self._link.reader.recv(min(self._wanted, 16 * CHUNK))
        except BlockingIOError:
            return False
        except OSError as error:
            self._arrived = error
        return True

    def _write(self, data: bytes | memoryview) -> int:
        return self._link.writer.send(data)

    async def _wait_writable(self) -> None:
        await self._output.writable()

    def _end_output(self) -> None:
        if self._output is not self._input:
            self._output.close()
        self._link.end_output()

    def _stop_waiting(self, reason: str) -> None:
        """Fail every send, and let `receive` find only what has already arrived."""
        if self._watching:
            self._watching, self._refusal = False, reason
            self._input.close()
            self._output.close()

    def _readable(self) -> bool:
        if self._arrived is not None or not self._watching:
            return True
        return Poller(self._link.reader.fileno()).wait(0)

    async def aclose(self) -> None:
        if not self._closed:
            self._link.prepare_close()
            self._abort()

    def _abort(self) -> None:
        if not self._closed:
            self._closed = True
            self._stop_waiting(CLOSED)
            self._link.close()
