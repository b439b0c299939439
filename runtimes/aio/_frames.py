"""Attaches a decoder to a source of bytes."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from typing import TYPE_CHECKING, TypeVar

from sansio import Decoder, RemoteProtocolError

from .._frames import Reading
from ._transport import Transport, adapt

if TYPE_CHECKING:
    from .._traffic import TrafficLog

T = TypeVar("T")


async def iter_frames(chunks: AsyncIterable[bytes], decoder: Decoder[T]) -> AsyncGenerator[T, None]:
    """Decode a whole stream, to its end. What was completed is yielded before an error."""
    try:
        async for chunk in chunks:
            for frame in decoder.receive_data(chunk):
                yield frame
        for frame in decoder.receive_eof():
            yield frame
    except RemoteProtocolError as error:
        # Handed over, so that an enclosing iter_frames does not take them for its own.
        completed, error.completed = error.completed, []
        for frame in completed:
            yield frame
        raise


def read_frames(
    transport: Transport, decoder: Decoder[T], *, log: TrafficLog | None = None
) -> AsyncIterator[T]:
    """Iterate over what `decoder` makes of the transport's input. The transport stays open.

    What was completed comes before any error. If a child process fails, the end is a
    `ConnectionClosed` with its status and stderr. A cancelled wait loses nothing.
    """
    return _Frames(transport, decoder, log)


class _Frames(AsyncIterator[T]):
    # A generator would be finished by a timeout around one step, and need closing after a break.

    def __init__(self, transport: Transport, decoder: Decoder[T], log: TrafficLog | None) -> None:
        self._stream = adapt(transport)
        self._reading = Reading(decoder, self._stream._peer_name, log)

    async def __anext__(self) -> T:
        reading = self._reading
        while reading.wants_data:
            try:
                if data := await self._stream.receive():
                    reading.receive_data(data)
                else:
                    reading.receive_eof(await self._stream._cause())
            except OSError as error:
                reading.fail(error)
        return reading.take(StopAsyncIteration)
