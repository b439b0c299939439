"""Wrappers that fragment, delay and cut a transport, the same way for the same seed."""

from __future__ import annotations

import random

from sansio import ConnectionClosed

from .._os.link import CHUNK
from ..aio._runtime import EventLoop
from ..blocking import _transport as blocking
from ..blocking._runtime import Threads
from ..common._runtime import Runtime
from ..common._waits import deadline_after, sleep, time_left
from ..common.transports._adapters import adapt
from ..common.transports._stream import CUT, Stream, Transport, Turns


class _Direction:
    """The faults of one direction. They depend on the position in the stream, and not on timing."""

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


class _FaultyStream(Stream):
    def __init__(
        self,
        rt: Runtime,
        transport: object,
        seed: int,
        max_fragment: int,
        max_delay: float,
        cut_after: int | range | None,
    ) -> None:
        if isinstance(cut_after, range):
            cut_after = random.Random(seed).choice(cut_after) if cut_after else -1
        if max_fragment < 1 or max_delay < 0 or (cut_after or 0) < 0:
            raise ValueError(
                "max_fragment must be at least 1, and max_delay and cut_after at least 0"
            )
        self._stream = adapt(rt, transport)
        if self._stream._messages:
            raise TypeError("a transport of whole messages cannot be cut into fragments")
        self._rt, self._peer_name = self._stream._rt, self._stream._peer_name
        self._incoming = _Direction(f"{seed} in", max_fragment, max_delay, cut_after)
        self._outgoing = _Direction(f"{seed} out", max_fragment, max_delay, cut_after)
        self._cut = f"the connection was cut after {cut_after} bytes (seed {seed})"
        self._senders = Turns(self._rt)
        self._unfinished = False

    async def _prepare(self, delay: float, size: int, deadline: float | None) -> None:
        """Wait out a fragment's delay. An empty fragment is the cut."""
        if not size:
            await self.aclose()
            raise ConnectionResetError(self._cut)
        if delay:
            left = time_left(self._rt, deadline)
            await sleep(self._rt, delay if left is None else min(delay, left))
            if left is not None and left < delay:
                raise self._timed_out("waiting for")

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        deadline = deadline_after(self._rt, timeout)
        delay, size = self._incoming.step(max_bytes)
        await self._prepare(delay, size, deadline)
        data = await self._stream.receive(size, timeout=time_left(self._rt, deadline))
        return self._incoming.passed(data)

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        deadline, rest = deadline_after(self._rt, timeout), memoryview(data)
        with await self._senders.take(deadline):
            if self._unfinished:
                raise ConnectionClosed(CUT)
            try:
                while rest:
                    delay, size = self._outgoing.step(len(rest))
                    await self._prepare(delay, size, deadline)
                    part, rest = self._outgoing.passed(bytes(rest[:size])), rest[size:]
                    await self._stream.send(part, timeout=time_left(self._rt, deadline))
            except (TimeoutError, self._rt.cancelled):
                self._unfinished = True
                with self._rt.scope(shield=True):
                    await self._stream.send_eof()
                raise

    async def send_eof(self) -> None:
        with await self._senders.take():
            await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()

    def _abort(self) -> None:
        self._stream._abort()

    async def _cause(self) -> ConnectionClosed | None:
        return await self._stream._cause()


class FaultyTransport(blocking.Stream):
    """Wraps a blocking transport in a bad network, which fragments, delays and cuts the stream.

    Use it wherever you would use `transport`. The same seed gives the same faults, so a failing
    test can be repeated. Closing it closes `transport`.

    Args:
        transport: Any transport of bytes. One of whole messages raises `TypeError`.
        seed: Decides the sizes of the fragments, their delays, and the place of the cut.
        max_fragment: Bytes pass in fragments of 1 to this many, in both directions.
        max_delay: Each fragment waits up to this many seconds.
        cut_after: A number of bytes, or a range from which the seed picks one. A call that would
            take either direction past it closes `transport` and raises `ConnectionResetError`.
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
        self._wrap(_FaultyStream(Threads(), transport, seed, max_fragment, max_delay, cut_after))


class AsyncFaultyTransport(_FaultyStream):
    """Wraps an async transport in a bad network, which fragments, delays and cuts the stream.

    It runs on asyncio and trio, and takes the same options as `FaultyTransport`.
    """

    def __init__(
        self,
        transport: Transport,
        *,
        seed: int,
        max_fragment: int = 64,
        max_delay: float = 0,
        cut_after: int | range | None = None,
    ) -> None:
        super().__init__(EventLoop(), transport, seed, max_fragment, max_delay, cut_after)
