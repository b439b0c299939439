"""The transport over a socket or two pipes."""

from __future__ import annotations

from collections.abc import Awaitable

from sansio import ConnectionClosed

from ..._os.forks import WATCHED, Claim
from ..._os.link import CHUNK, Link, Poller
from .._runtime import Runtime
from .._waits import deadline_after, time_left
from ._stream import BUSY, CLOSED, OrderedStream, Sink, Turns, check_max_bytes

FORKED = "the transport belongs to the process that this one was forked from"
_TAKEN = "after a fork, another process was the first to use the transport, and so has it"


class Channel(OrderedStream):
    """Owns a link, and waits for it through the runtime's watches.

    With a `claim`, a fork before its first use leaves it to whichever process uses it first.
    """

    def __init__(self, rt: Runtime, link: Link, claim: Claim | None = None) -> None:
        super().__init__(rt, link.name)
        self._link = link
        try:
            self._input = self._output = rt.watch(link.reader)
            if link.writer is not link.reader:
                self._output = rt.watch(link.writer)
        except BaseException:
            link.close()
            raise
        self._receivers = Turns(rt, BUSY)
        self._size = CHUNK
        self._sink: Sink | None = None
        self._arrived: bytes | BaseException | None = None  # Kept if the wait is cancelled.
        self._watching = True
        self._closed = ""  # Why, once it is.
        self._claim = claim
        self._copied = False  # Whether a process that will never use it may hold it open.
        WATCHED.add(self)

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        check_max_bytes(max_bytes)
        data = await self._read(None, min(max_bytes, 16 * CHUNK), timeout)
        assert data is not None
        return data

    async def _pump(self, sink: Sink, timeout: float | None = None) -> None:
        # What was not read in the watch's callback comes back here.
        while (data := await self._read(sink, CHUNK, timeout)) is not None:
            if sink(data) or not data:
                break

    async def _read(self, sink: Sink | None, size: int, timeout: float | None) -> bytes | None:
        """Return a chunk, or None if `sink` has been given all that it wanted."""
        if self._claim:
            self._take_claim(self._claim)
        place = self._receivers.join()
        try:
            if place and not self._closed:
                deadline = deadline_after(self._rt, timeout)
                await self._receivers.wait(place, deadline)
                timeout = time_left(self._rt, deadline)
            # anyio cancels only a task that is waiting, and under uvloop a busy reader never is.
            self._calls += 1
            if not self._calls % 32 or not self._watching:
                await self._checkpoint()
            if self._arrived is None and self._watching:
                self._sink, self._size = sink, size
                try:
                    in_time = await self._input.read(self._attempt, timeout)
                finally:
                    satisfied, self._sink = self._sink is not sink, None
                if self._arrived is None and satisfied:
                    return None
                if self._arrived is None and not in_time:
                    raise self._timed_out("receiving from")
        finally:
            self._receivers.leave(place)
        data, self._arrived = self._arrived, None
        if isinstance(data, BaseException):
            raise data
        if self._closed:
            raise ConnectionClosed(self._closed)
        if data is None:
            return self._link.read_leftover(size)
        if len(data) > size:
            data, self._arrived = data[:size], data[size:]
        return data

    def _attempt(self) -> object:
        try:
            try:
                data = self._link.reader.recv(self._size)
            except BlockingIOError:
                return False
            if self._sink is None:
                self._arrived = data
            elif self._sink(data) or not data:
                self._sink = None
            else:
                return False
        except BaseException as error:  # It is the waiting task's to raise, and not the loop's.
            self._arrived = error
            return error
        return True

    def _write(self, data: bytes | memoryview) -> int:
        if self._claim:
            self._take_claim(self._claim)
        return self._link.writer.send(data)

    def _writable(self, timeout: float | None) -> Awaitable[bool]:
        return self._output.writable(timeout)

    def _end_output(self) -> None:
        if self._claim:
            self._take_claim(self._claim)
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

    def _output_open(self) -> bool:
        return not self._refusal and self._link.output_open()

    def _undelivered(self) -> int:
        return 0 if self._closed else self._link.undelivered()

    async def aclose(self) -> None:
        # Preparing discards the input, which after a fork may be another process's to read.
        if not self._closed and not (self._claim and self._claim.token):
            self._link.prepare_close()
        self._abort()

    def _abort(self) -> None:
        self._close(CLOSED)

    def _close(self, reason: str) -> None:
        with self._rt.lock:
            if not self._closed:
                self._closed = reason
                self._stop_waiting(reason)
                if claim := self._claim:
                    self._claim = None
                    claim.close()
                if self._copied:
                    self._link.end_output()
                self._link.close()

    def _take_claim(self, claim: Claim) -> None:
        self._claim = None
        if not claim.take():
            self._close(_TAKEN)
            raise ConnectionClosed(_TAKEN)
        self._copied = claim.token is not None

    def _forked(self) -> None:
        # The watches are left alone: an event loop's selector is shared with the parent too.
        if not self._closed and not (self._claim and self._claim.token):
            self._closed = self._refusal = FORKED
            self._watching, self._claim = False, None
            self._link.disown()
