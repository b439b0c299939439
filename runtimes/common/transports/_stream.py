"""What a transport is, and what the shipped ones share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, Self, TypeAlias

from sansio import ConnectionClosed, LocalProtocolError

from ..._os.link import CHUNK
from .._runtime import Runtime, Signal
from .._waits import deadline_after, time_left, until

Sink: TypeAlias = Callable[[bytes], object]

CLOSED = "the transport is closed"
ENDED = "nothing can be sent after send_eof()"
CUT = "an earlier send was interrupted part-way, which ended the transport's output"
BUSY = "another task is already receiving from this transport"


def check_max_bytes(max_bytes: int) -> None:
    if max_bytes < 1:
        raise ValueError(f"max_bytes must be at least 1, not {max_bytes!r}")


class Transport(Protocol):
    """The three methods that make any object a byte transport, such as an SSH channel.

    Write them to run the library over a medium of your own, and test the result with
    `testing.check_async_transport`. An anyio byte stream is a transport already. Errors must be
    `OSError`. To say how a far process died, raise `ConnectionClosed` with `returncode` and
    `stderr`.
    """

    async def receive(self, max_bytes: int, /) -> bytes:
        """Wait for input and return 1 to `max_bytes` bytes, or b"" once the peer has ended.

        A call that is cancelled must leave its bytes for the next call.
        """

    async def send(self, data: bytes, /) -> None:
        """Send all of `data`, or raise `OSError`.

        While the peer is not reading, wait. Do not buffer without a limit.
        """

    async def aclose(self) -> None:
        """Close the transport, and end any call that is waiting on it.

        Any task may call this, any number of times. What was already sent must still arrive.
        """


class MessageTransport(Protocol):
    """A transport for a medium that keeps messages apart by itself, such as a queue.

    A `Peer` sends one JSON text in each message, with no framing. Errors must be `OSError`. Test
    yours with `testing.check_async_message_transport`.
    """

    async def receive_message(self) -> bytes | str | None:
        """Wait for one whole message and return it, or return None once the peer has ended.

        A call that is cancelled must leave its message for the next call.
        """

    async def send_message(self, data: bytes, /) -> None:
        """Send one message, which is UTF-8 text, waiting while the peer is behind."""

    async def aclose(self) -> None:
        """Close the transport, and end any call that is waiting on it.

        Any task may call this, any number of times. What was already sent must still arrive.
        """


class WebsocketsConnection(Protocol):
    """A connection of the `websockets` package."""

    def recv(self) -> object: ...
    def ping(self) -> object: ...


class StarletteWebSocket(Protocol):
    """The `WebSocket` of Starlette or FastAPI."""

    def accept(self) -> object: ...
    def send_text(self, data: str, /) -> object: ...


AnyTransport: TypeAlias = Transport | MessageTransport | WebsocketsConnection | StarletteWebSocket
"""All that a `Peer` can run over."""


class Stream(ABC):
    """A connection in both directions, as `spawn`, `stdio`, `connect_tcp` and the like return it.

    Give it to a `Peer` or to `read_frames`, or call `receive` and `send` yourself. Leaving its
    `with` block closes it. Its errors are `OSError`, and a call that outlasts its `timeout`, in
    seconds, raises `TimeoutError`.
    """

    _rt: Runtime
    _peer_name: str
    # If true, `receive` and `_pump` give one whole message at a time, whatever `max_bytes` is,
    # and `send` and `_try_send` take one. No message is empty.
    _messages = False
    _max_unsent = float("inf")  # The most bytes that a sender should queue up for it.
    _warns_of_loss = True  # Its owner turns this off if nothing that was sent is at stake.
    _adopted = False  # Something else has taken it over, and will close it.
    _calls = 0

    @abstractmethod
    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        """Wait for input and return 1 to `max_bytes` bytes, or b"" once the peer has ended.

        After a cancel or a timeout, the bytes are still there for the next call. Only one task may
        receive at a time: a second gets `LocalProtocolError`.
        """

    @abstractmethod
    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """Send all of `data`, waiting while the peer is not reading.

        Sends from several tasks are never interleaved. If a send is cancelled or times out when
        part of it has gone out, the output is ended, so that the peer cannot mistake later bytes
        for the rest of it. A send after that, or after `send_eof`, raises `ConnectionClosed`.
        """

    @abstractmethod
    async def send_eof(self) -> None:
        """Tell the peer that nothing more will be sent.

        The peer reads the end of the stream after all earlier sends. You can still receive from it.
        """

    @abstractmethod
    async def aclose(self) -> None:
        """Close the stream, as leaving its `with` block does.

        It is safe to call again, from any task, and while being cancelled. Calls that are waiting,
        and later ones, raise `ConnectionClosed`.
        """

    async def _pump(self, sink: Sink, timeout: float | None = None) -> None:
        """Call `sink` with each chunk until it returns true, and at the end once, with b"".

        It raises what `receive` or `sink` does. `timeout` is for the whole call.
        """
        rt = self._rt
        deadline = deadline_after(rt, timeout)
        while True:
            data = await self.receive(timeout=time_left(rt, deadline))
            if sink(data) or not data:
                return
            if time_left(rt, deadline) == 0:
                raise self._timed_out("receiving from")

    def _try_send(self, data: bytes) -> int:
        """Send what can go at once, and return its size. An error is left for `send` to find."""
        return 0

    def _readable(self) -> bool:
        """Whether bytes or the end are known to have arrived."""
        return False

    def _output_open(self) -> bool:
        """After the end of input, return whether the peer may still read.

        On TCP the first call only probes, and a later one has the answer.
        """
        return not self._messages

    def _undelivered(self) -> int:
        """How many of the bytes that were sent could be lost by closing now."""
        return 0

    def _failure_of(self, call_id: int) -> Exception | None:
        """For a transport with an exchange for each call, return why that exchange failed."""
        return None

    def _gave_up(self, call_id: int) -> None:  # noqa: B027
        """For a transport with an exchange for each call, drop that of an abandoned call."""

    def _abort(self) -> None:
        """Close, with no care for unsent bytes, where nothing can be awaited."""
        self._rt.start(self._close_quietly)

    async def _close_quietly(self) -> None:
        with suppress(Exception):  # Whoever gave the stream up has an error of their own to tell.
            await self.aclose()

    async def _cause(self) -> ConnectionClosed | None:
        """Say why the stream ended, if more is known than that it did."""
        return None

    async def _checkpoint(self) -> None:
        """Raise a cancel that is due. A busy stream never waits, so give way now and then."""
        self._calls += 1
        if not self._calls % 16:
            await self._rt.give_way(False)
        await self._rt.check_cancelled()

    def _timed_out(self, doing: str) -> TimeoutError:
        return TimeoutError(f"timed out {doing} {self._peer_name}")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._peer_name}>"


class Turns(deque[Signal | None]):
    """The queue of calls that want one direction of a stream. The first in it has the turn.

    Use it as `with await turns.take(deadline):`. A hot path avoids that coroutine by calling
    `join`, `wait` and `leave` itself.

    With `refusal`, a second task is refused, since two tasks that receive are a mistake. Threads
    wait all the same, as they would on a socket.
    """

    def __init__(self, rt: Runtime, refusal: str = "") -> None:
        self._rt = rt
        self._refusal = refusal

    def join(self) -> Signal | None:
        """Return a place in the queue, which is None if the turn is free. Always `leave` it."""
        if self and self._refusal and self._rt.suspends:
            raise LocalProtocolError(self._refusal)
        self.append(place := self._rt.signal() if self else None)
        return place

    async def wait(self, place: Signal, deadline: float | None) -> None:
        timeout = time_left(self._rt, deadline)
        if not await until(self._rt, place, lambda: self[0] is place, timeout):
            raise TimeoutError("timed out behind another call")

    def leave(self, place: Signal | None) -> None:
        self.remove(place)
        if self and self[0] is not None:
            self[0].notify_all()

    async def take(self, deadline: float | None = None) -> Self:
        if place := self.join():
            try:
                await self.wait(place, deadline)
            except BaseException:
                self.leave(place)
                raise
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exc_info: object) -> None:
        self.leave(self[0])


class OrderedStream(Stream):
    """Makes whole, ordered sends out of writes that take only what fits."""

    def __init__(self, rt: Runtime, peer_name: str) -> None:
        self._rt = rt
        self._peer_name = peer_name
        self._refusal = ""  # Why nothing more can be sent.
        self._senders = Turns(rt)

    @abstractmethod
    def _write(self, data: bytes | memoryview) -> int:
        """Return how much was taken, or raise BlockingIOError."""

    @abstractmethod
    def _writable(self, timeout: float | None) -> Awaitable[bool]: ...

    @abstractmethod
    def _end_output(self) -> None: ...

    def _try_send(self, data: bytes) -> int:
        if self._senders or self._refusal:
            return 0
        try:
            return self._write(data)
        except OSError:
            return 0

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        view, sent = memoryview(data).cast("B"), 0
        deadline = deadline_after(self._rt, timeout)
        place = self._senders.join()
        try:
            await self._checkpoint()
            if place and not self._refusal:
                await self._senders.wait(place, deadline)
            while not self._refusal:
                try:
                    sent += self._write(view[sent:]) if view else 0
                except BlockingIOError:
                    await self._wait_for_room(deadline, begun=sent > 0)
                if sent == len(view):
                    return
            raise ConnectionClosed(self._refusal)
        except KeyboardInterrupt:  # On threads and on trio it strikes anywhere.
            if 0 < sent < len(view):
                self._stop_sending(CUT)
            raise
        finally:
            self._senders.leave(place)

    async def _wait_for_room(self, deadline: float | None, *, begun: bool) -> None:
        try:
            if not await self._writable(time_left(self._rt, deadline)):
                raise self._timed_out("sending to") from None
        except BaseException:
            if begun:
                self._stop_sending(CUT)
            raise

    async def send_eof(self) -> None:
        if not self._refusal:
            with await self._senders.take():
                self._stop_sending(ENDED)

    def _stop_sending(self, reason: str) -> None:
        if not self._refusal:
            self._refusal = reason
            self._end_output()
