"""Attaches a decoder to a source of bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from sansio import Decoder

from .._frames import Reading
from ._transport import Transport, adapt

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog

T = TypeVar("T")


def read_frames(
    transport: Transport, decoder: Decoder[T], *, log: TrafficLog | None = None
) -> Iterator[T]:
    """Iterate over what `decoder` makes of the transport's input. The transport stays open.

    What was completed comes before any error. If a child process fails, the end is a
    `ConnectionClosed` with its status and stderr.
    """
    return _Frames(transport, decoder, log)


class _Frames(Iterator[T]):
    def __init__(self, transport: Transport, decoder: Decoder[T], log: TrafficLog | None) -> None:
        self._stream = adapt(transport)
        self._reading = Reading(decoder, self._stream._peer_name, log)

    def __next__(self) -> T:
        reading = self._reading
        while reading.wants_data:
            try:
                if data := self._stream.receive():
                    reading.receive_data(data)
                else:
                    reading.receive_eof(self._stream._cause())
            except OSError as error:
                reading.fail(error)
        return reading.take(StopIteration)
