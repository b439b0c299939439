"""What `read_frames` decides, apart from how it waits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from sansio import ConnectionClosed, Decoder, RemoteProtocolError

if TYPE_CHECKING:
    from ._os.traffic import TrafficLog

T = TypeVar("T")

_FRAMINGS = {
    "sansio.sse": "sse",
    "sansio.ndjson": "ndjson",
    "sansio.content_length": "content-length",
}


class Reading(Generic[T]):
    """Holds decoded frames, and behind them the way the stream ended."""

    def __init__(self, decoder: Decoder[T], peer_name: str, log: TrafficLog | None) -> None:
        self._decoder = decoder
        self._frames: deque[T] = deque()
        self._ended = False
        self._error: Exception | None = None
        framing = _FRAMINGS.get(type(decoder).__module__, type(decoder).__name__)
        self._tap = log.stream(peer_name, framing) if log else None

    @property
    def wants_data(self) -> bool:
        return not self._frames and not self._ended

    def receive_data(self, data: bytes) -> None:
        if self._tap:
            self._tap.received(data)
        self._decode(lambda: self._decoder.receive_data(data))

    def receive_eof(self, cause: ConnectionClosed | None) -> None:
        # A crash explains a cut frame better than the cut frame explains the crash.
        if cause and cause.returncode:
            self._end(cause)
        self._decode(self._decoder.receive_eof)
        self._end(None)

    def fail(self, error: OSError) -> None:
        self._end(error)

    def take(self, stop: type[Exception]) -> T:
        """Return the next frame. After the last, raise the error once, and then `stop`."""
        if self._frames:
            return self._frames.popleft()
        error, self._error = self._error, None
        raise error or stop

    def _decode(self, step: Callable[[], list[T]]) -> None:
        try:
            self._frames += step()
        except RemoteProtocolError as error:
            self._frames += error.completed
            error.completed = []
            self._end(error)

    def _end(self, error: Exception | None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            if self._tap:
                self._tap.close(str(error or ""))
