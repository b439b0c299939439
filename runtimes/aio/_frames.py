"""Attaches a decoder to a source of bytes."""

from __future__ import annotations

from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
)
from typing import TYPE_CHECKING, Any, TypeVar

from sansio import Decoder, RemoteProtocolError

from .._frames import Reading
from ._transport import Transport, adapt

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog

T = TypeVar("T")


async def iter_frames(chunks: AsyncIterable[bytes], decoder: Decoder[T]) -> AsyncGenerator[T, None]:
    """Decode a whole stream, to its end. What was completed is yielded before an error."""
    async for chunk in chunks:
        for frame in _decode(decoder.receive_data, chunk):
            yield frame
    for frame in _decode(decoder.receive_eof):
        yield frame


def _decode(step: Callable[..., list[T]], *chunk: bytes) -> Iterable[T]:
    try:
        return step(*chunk)
    except RemoteProtocolError as error:
        return _completed_then(error)


def _completed_then(error: RemoteProtocolError) -> Iterator[Any]:
    completed, error.completed = error.completed, []  # Handed over, not repeated.
    yield from completed
    raise error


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
