"""Attaches a decoder to a source of bytes."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from typing import TYPE_CHECKING, TypeVar

from sansio import Decoder, RemoteProtocolError

from .._batches import Batches
from .._runtime import Runtime
from ._adapters import stream_of
from ._stream import Transport

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

T = TypeVar("T")

_FRAMINGS = {
    "sansio.sse": "sse",
    "sansio.ndjson": "ndjson",
    "sansio.content_length": "content-length",
}


def _decode(step: Callable[..., list[T]], *chunk: bytes) -> tuple[list[T], Exception | None]:
    """Return the frames that were completed, and the error that followed them."""
    try:
        return step(*chunk), None
    except RemoteProtocolError as error:
        completed, error.completed = error.completed, []  # Handed over, not repeated.
        return completed, error


async def iter_frames(chunks: AsyncIterable[bytes], decoder: Decoder[T]) -> AsyncGenerator[T, None]:
    """Feed an async iterable of bytes to `decoder`, and yield the frames that it makes.

    The chunks may be cut anywhere. Bad or truncated input raises `RemoteProtocolError`, after the
    frames that were complete.
    """
    async for chunk in chunks:
        frames, error = _decode(decoder.receive_data, chunk)
        for frame in frames:
            yield frame
        if error:
            raise error
    frames, error = _decode(decoder.receive_eof)
    for frame in frames:
        yield frame
    if error:
        raise error


def read_frames(
    rt: Runtime, transport: Transport, decoder: Decoder[T], *, log: TrafficLog | None = None
) -> AsyncIterator[T]:
    """Read a transport to its end, and iterate over the frames that `decoder` makes of it.

    Frames that were complete come before any error. If the transport is a child process that fails,
    the iteration ends in a `ConnectionClosed` with its status and stderr. A cancelled wait loses
    nothing, and the transport stays open. `log` records what is read.
    """
    return Frames(rt, transport, decoder, log)


class Frames(Batches[T]):
    # A generator would be finished by a timeout around one step, and need closing after a break.

    def __init__(
        self, rt: Runtime, transport: Transport, decoder: Decoder[T], log: TrafficLog | None
    ) -> None:
        self._stream = stream_of(rt, transport)
        self._rt = self._stream._rt
        self._decoder = decoder
        self._ended = False
        self._error: Exception | None = None
        framing = _FRAMINGS.get(type(decoder).__module__, type(decoder).__name__)
        self._tap = log.stream(self._stream._peer_name, framing) if log else None

    async def _fill(self) -> bool:
        if self._ended:
            error, self._error = self._error, None
            if error:
                raise error
            return False
        try:
            data = await self._stream.receive()
        except OSError as failure:
            self._end(failure)
            return True
        if data:
            if self._tap:
                self._tap.received(data)
            frames, error = _decode(self._decoder.receive_data, data)
        else:
            cause = await self._stream._cause()
            frames, error = _decode(self._decoder.receive_eof)
            # A crash explains a cut frame better than the cut frame explains the crash.
            error = cause if cause and cause.returncode else error
        self._items = iter(frames)
        if error or not data:
            self._end(error)
        return True

    def _end(self, error: Exception | None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            if self._tap:
                self._tap.close(str(error or ""))

    async def aclose(self) -> None:
        self._end(None)
