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
    """The three methods that make any object a byte transport, such as an SSH channel.

    Write them to run the library over a medium of your own, and test the result with
    `testing.check_transport`. One thread receives while another sends. Errors must be `OSError`. To
    say how a far process died, raise `ConnectionClosed` with `returncode` and `stderr`.
    """

    def receive(self, max_bytes: int, /) -> bytes:
        """Wait for input and return 1 to `max_bytes` bytes, or b"" once the peer has ended."""

    def send(self, data: bytes, /) -> None:
        """Send all of `data`, or raise `OSError`.

        While the peer is not reading, wait. Do not buffer without a limit.
        """

    def close(self) -> None:
        """Close the transport, and end any call that is waiting on it.

        Any thread may call this, any number of times. What was already sent must still arrive.
        """


class MessageTransport(Protocol):
    """A transport for a medium that keeps messages apart by itself, such as a queue.

    A `Peer` sends one JSON text in each message, with no framing. Errors must be `OSError`. Test
    yours with `testing.check_message_transport`. One thread receives while another sends.
    """

    def receive_message(self) -> bytes | str | None:
        """Wait for one whole message and return it, or return None once the peer has ended."""

    def send_message(self, data: bytes, /) -> None:
        """Send one message, which is UTF-8 text, waiting while the peer is behind."""

    def close(self) -> None:
        """Close the transport, and end any call that is waiting on it.

        Any thread may call this, any number of times. What was already sent must still arrive.
        """


AnyTransport: TypeAlias = Transport | MessageTransport | _stream.WebsocketsConnection
"""All that a `Peer` can run over."""


class Stream(Closes, of=_stream.Stream):
    # These are spelled out because each kind of stream has methods of its own.
    _inner: _stream.Stream

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        """Wait for input and return 1 to `max_bytes` bytes, or b"" once the peer has ended.

        After a timeout, the bytes are still there for the next call. Threads that receive at the
        same time take turns.
        """
        return self._run(self._inner.receive(max_bytes, timeout=timeout))  # type: ignore[no-any-return]

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """Send all of `data`, waiting while the peer is not reading.

        Sends from several threads are never interleaved. If a send times out when part of it has
        gone out, the output is ended, so that the peer cannot mistake later bytes for the rest of
        it. A send after that, or after `send_eof`, raises `ConnectionClosed`.
        """
        self._run(self._inner.send(data, timeout=timeout))

    def send_eof(self) -> None:
        """Tell the peer that nothing more will be sent.

        The peer reads the end of the stream after all earlier sends. You can still receive from it.
        """
        self._run(self._inner.send_eof())

    def close(self) -> None:
        """Close the stream, as leaving its `with` block does.

        It is safe to call again, and from any thread. Calls that are waiting, and later ones, raise
        `ConnectionClosed`.
        """
        self._run(self._inner.aclose())


def memory_pair(*, buffer_size: int = CHUNK) -> tuple[Stream, Stream]:
    """Return two streams that are joined in memory: what one sends, the other receives.

    Use them to test a client against a server with no process or socket. A sender waits while
    `buffer_size` bytes are unread.
    """
    one, other = _memory.memory_pair(Threads(), buffer_size=buffer_size)
    return show(one), show(other)


class Frames(Items[T], of=_frames.Frames):
    pass


def read_frames(
    transport: Transport, decoder: Decoder[T], *, log: TrafficLog | None = None
) -> Iterator[T]:
    return show(_frames.read_frames(Threads(), transport, decoder, log=log))  # type: ignore[no-any-return,arg-type]


read_frames.__doc__ = _frames.read_frames.__doc__
