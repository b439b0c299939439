"""The face of a stream, memory pairs and frames, on threads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar

from sansio import Decoder

from .._os.link import CHUNK
from ..common.transports import _frames, _memory, _stream
from ._face import Closes, Items, show
from ._runtime import Threads

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog

T = TypeVar("T")


class Transport(Protocol):
    """A byte stream in both directions, which one thread reads while another writes.

    Its errors are `OSError`. To say how a far process died, raise `ConnectionClosed` with
    `returncode` and `stderr`.
    """

    def receive(self, max_bytes: int, /) -> bytes:
        """Wait for 1 to `max_bytes` bytes, or return b"" at the end."""

    def send(self, data: bytes, /) -> None:
        """Send all of `data`, waiting while the peer is behind."""

    def close(self) -> None:
        """Close, and wake the calls that wait. Any thread may call it, any number of times."""


class MessageTransport(Protocol):
    """A medium that keeps messages apart by itself, which one thread reads while another writes.

    Its errors are `OSError`, as those of a `Transport` are.
    """

    def receive_message(self) -> bytes | str | None:
        """Wait for one whole message, or return None at the end."""

    def send_message(self, data: bytes, /) -> None:
        """Send one message, which is UTF-8 text, waiting while the peer is behind."""

    def close(self) -> None:
        """Close, and wake the calls that wait. Any thread may call it, any number of times."""


AnyTransport: TypeAlias = Transport | MessageTransport | _stream.WebsocketsConnection
"""All that a `Peer` can run over."""


class Stream(Closes, of=_stream.Stream):
    # These are spelled out because each kind of stream has methods of its own.
    _inner: _stream.Stream

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        """Wait for 1 to `max_bytes` bytes, or return b"" at the end. A timeout loses nothing."""
        return self._run(self._inner.receive(max_bytes, timeout=timeout))  # type: ignore[no-any-return]

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """Send all of `data`, in one piece even if others send too. Wait while the peer is behind.

        A send that times out part-way ends the output, so nothing follows half a message.
        """
        self._run(self._inner.send(data, timeout=timeout))

    def send_eof(self) -> None:
        """Tell the peer that nothing more will come. Receiving goes on."""
        self._run(self._inner.send_eof())

    def close(self) -> None:
        """Close, from any thread. Waiting and later calls raise `ConnectionClosed`."""
        self._run(self._inner.aclose())


def memory_pair(*, buffer_size: int = CHUNK) -> tuple[Stream, Stream]:
    """Return two joined transports. A sender waits while `buffer_size` bytes are unread."""
    one, other = _memory.memory_pair(Threads(), buffer_size=buffer_size)
    return show(one), show(other)


class Frames(Items[T], of=_frames.Frames):
    pass


def read_frames(
    transport: Transport, decoder: Decoder[T], *, log: TrafficLog | None = None
) -> Iterator[T]:
    return show(_frames.read_frames(Threads(), transport, decoder, log=log))  # type: ignore[no-any-return,arg-type]


read_frames.__doc__ = _frames.read_frames.__doc__
