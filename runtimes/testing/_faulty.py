"""Wrappers that fragment, delay and cut a transport, the same way for the same seed."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Iterator

import anyio

from sansio import ConnectionClosed

from .._link import CHUNK, CUT
from ..aio import _transport as aio
from ..blocking import _transport as blocking


class _Direction:
    """Draws by the position in the stream, so the timing of calls moves no boundary."""

    def __init__(self, seed: str, max_fragment: int, max_delay: float, limit: int | None) -> None:
        self._random = random.Random(seed)
        self._max_fragment = max_fragment
        self._max_delay = max_delay
        self._limit = limit
        self._passed = 0
        self._boundary = 0

    def step(self, size: int) -> tuple[float, int]:
        """Return how long to wait, and how many of `size` bytes may pass then: none at the cut."""
        delay = 0.0
        if self._passed == self._boundary:
            # Log-uniform, so single bytes are common however large the maximum.
            self._boundary += round(self._max_fragment ** self._random.random())
            delay = self._random.uniform(0, self._max_delay)
        end = self._boundary if self._limit is None else min(self._boundary, self._limit)
        return delay, min(size, end - self._passed)

    def passed(self, data: bytes) -> bytes:
        self._passed += len(data)
        return data

    def fragments(self, data: bytes) -> Iterator[tuple[float, bytes]]:
        """Yield delays and parts. An empty part is the cut."""
        start = 0
        while start < len(data):
            delay, size = self.step(len(data) - start)
            yield delay, self.passed(data[start : start + size])
            start += size


class _Faults:
    def __init__(
        self, seed: int, max_fragment: int, max_delay: float, cut_after: int | range | None
    ) -> None:
        if isinstance(cut_after, range):
            cut_after = random.Random(seed).choice(cut_after) if cut_after else -1
        if max_fragment < 1 or max_delay < 0 or (cut_after or 0) < 0:
            raise ValueError(
                "max_fragment must be at least 1, and max_delay and cut_after at least 0"
            )
        self.incoming = _Direction(f"{seed} in", max_fragment, max_delay, cut_after)
        self.outgoing = _Direction(f"{seed} out", max_fragment, max_delay, cut_after)
        self.cut = f"the connection was cut after {cut_after} bytes (seed {seed})"


class FaultyTransport(blocking.Stream):
    """Passes bytes on in parts of up to `max_fragment`, each up to `max_delay` seconds late.

    A call that would take either direction past `cut_after` bytes closes `transport` and raises
    `ConnectionResetError`. Given a range, the seed picks the number.
    """

    def __init__(
        self,
        transport: blocking.Transport,
        *,
        seed: int,
        max_fragment: int = 64,
        max_delay: float = 0,
        cut_after: int | range | None = None,
    ) -> None:
        self._stream = blocking.adapt(transport)
        self._peer_name = self._stream._peer_name
        self._faults = _Faults(seed, max_fragment, max_delay, cut_after)
        self._send_lock = threading.Lock()

    def _prepare(self, delay: float, size: int) -> None:
        if not size:
            self.close()
            raise ConnectionResetError(self._faults.cut)
        if delay:
            time.sleep(delay)

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        delay, size = self._faults.incoming.step(max_bytes)
        self._prepare(delay, size)
        return self._faults.incoming.passed(self._stream.receive(size, timeout=timeout))

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """`timeout` is for each part."""
        with self._send_lock:
            try:
                for delay, part in self._faults.outgoing.fragments(data):
                    self._prepare(delay, len(part))
                    self._stream.send(part, timeout=timeout)
            except TimeoutError:
                self._stream.send_eof()
                raise

    def send_eof(self) -> None:
        with self._send_lock:
            self._stream.send_eof()

    def close(self) -> None:
        self._stream.close()

    def _cause(self) -> ConnectionClosed | None:
        return self._stream._cause()


class AsyncFaultyTransport(aio.Stream):
    """`FaultyTransport` for asyncio and trio."""

    def __init__(
        self,
        transport: aio.Transport,
        *,
        seed: int,
        max_fragment: int = 64,
        max_delay: float = 0,
        cut_after: int | range | None = None,
    ) -> None:
        self._stream = aio.adapt(transport)
        self._peer_name = self._stream._peer_name
        self._faults = _Faults(seed, max_fragment, max_delay, cut_after)
        self._send_lock = anyio.Lock()
        self._unfinished = False

    async def _prepare(self, delay: float, size: int) -> None:
        if not size:
            await self.aclose()
            raise ConnectionResetError(self._faults.cut)
        if delay:
            await anyio.sleep(delay)

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        delay, size = self._faults.incoming.step(max_bytes)
        await self._prepare(delay, size)
        return self._faults.incoming.passed(await self._stream.receive(size))

    async def send(self, data: bytes) -> None:
        async with self._send_lock:
            if self._unfinished:
                raise ConnectionClosed(CUT)
            try:
                for delay, part in self._faults.outgoing.fragments(data):
                    await self._prepare(delay, len(part))
                    await self._stream.send(part)
            except anyio.get_cancelled_exc_class():
                self._unfinished = True
                raise

    async def send_eof(self) -> None:
        async with self._send_lock:
            await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def _cause(self) -> ConnectionClosed | None:
        return await self._stream._cause()
