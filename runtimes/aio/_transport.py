"""What a transport is, and what the shipped ones share."""

from __future__ import annotations

import contextlib
import inspect
from abc import ABC, abstractmethod
from typing import Protocol, Self

import anyio

from sansio import ConnectionClosed

from .._link import CHUNK, CLOSED, CUT, ENDED

BUSY = "another task is already receiving from this transport"


class Transport(Protocol):
    """A byte stream in both directions. Its errors are `OSError`. An anyio stream will do too."""

    async def receive(self, max_bytes: int = CHUNK, /) -> bytes:
        """Wait for 1 to `max_bytes` bytes, or return b"" at the end. Cancelling loses none."""

    async def send(self, data: bytes, /) -> None:
        """Send all of `data`, waiting while the peer is behind."""

    async def aclose(self) -> None:
        """Close, and wake the calls that wait. Any task may call it, any number of times."""


class Stream(ABC):
    """A shipped transport. Leaving its `async with` block closes it."""

    _peer_name: str

    @abstractmethod
    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        """Wait for 1 to `max_bytes` bytes, or return b"" at the end. Cancelling loses none."""

    @abstractmethod
    async def send(self, data: bytes) -> None:
        """Send all of `data`, in one piece even if other tasks send too.

        A send that is cancelled part-way ends the output, so nothing follows half a message.
        """

    @abstractmethod
    async def send_eof(self) -> None:
        """Tell the peer that nothing more will come. Receiving goes on."""

    @abstractmethod
    async def aclose(self) -> None:
        """Close, even if cancelled. Waiting and later calls raise `ConnectionClosed`."""

    def _try_send(self, data: bytes) -> int:
        """Send what can go at once, and return its size. An error is left for `send` to find."""
        return 0

    def _readable(self) -> bool:
        """Whether bytes or the end are known to have arrived."""
        return False

    def _abort(self) -> None:
        """Close a socket, with no care for unsent bytes, where nothing can be awaited."""
        raise NotImplementedError

    async def _cause(self) -> ConnectionClosed | None:
        """Say why the stream ended, if more is known than that it did."""
        return None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._peer_name}>"


class OrderedStream(Stream):
    """Makes whole, ordered sends out of writes that take only what fits."""

    def __init__(self, peer_name: str) -> None:
        self._peer_name = peer_name
        self._refusal = ""  # Why nothing more can be sent.
        self._senders = 0
        self._send_lock = anyio.Lock()

    @abstractmethod
    def _write(self, data: bytes | memoryview) -> int:
        """Return how much was taken, or raise BlockingIOError."""

    @abstractmethod
    async def _wait_writable(self) -> None: ...

    @abstractmethod
    def _end_output(self) -> None: ...

    def _try_send(self, data: bytes) -> int:
        if self._senders or self._refusal:
            return 0
        try:
            return self._write(data)
        except OSError:
            return 0

    async def send(self, data: bytes) -> None:
        view, sent = memoryview(data).cast("B"), 0
        self._senders += 1
        try:
            async with self._send_lock:
                while not self._refusal:
                    try:
                        sent += self._write(view[sent:]) if view else 0
                    except BlockingIOError:
                        await self._wait_writable()
                    if sent == len(view):
                        return
                raise ConnectionClosed(self._refusal)
        except BaseException as error:
            if sent and not isinstance(error, OSError):
                self._stop_sending(CUT)
            raise
        finally:
            self._senders -= 1

    async def send_eof(self) -> None:
        async with self._send_lock:
            self._stop_sending(ENDED)

    def _stop_sending(self, reason: str) -> None:
        if not self._refusal:
            self._refusal = reason
            self._end_output()


class _Adapter(Stream):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._peer_name = type(transport).__name__
        self._cut = False
        self._closed = False

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        try:
            return await self._transport.receive(max_bytes)
        except anyio.EndOfStream:
            return b""
        except (anyio.BrokenResourceError, anyio.ClosedResourceError) as error:
            raise _translate(error) from error

    async def send(self, data: bytes) -> None:
        if self._cut:
            raise ConnectionClosed(CUT)
        try:
            await self._transport.send(data)
        except anyio.get_cancelled_exc_class():
            self._cut = True  # There is no telling how much of it went out.
            raise
        except (anyio.BrokenResourceError, anyio.ClosedResourceError) as error:
            raise _translate(error) from error

    async def send_eof(self) -> None:
        """Do nothing if the transport cannot."""
        if send_eof := getattr(self._transport, "send_eof", None):
            gone = anyio.BrokenResourceError, anyio.ClosedResourceError
            with contextlib.suppress(NotImplementedError, *gone):
                await send_eof()

    async def aclose(self) -> None:
        if not self._closed:
            self._closed = True
            with contextlib.suppress(anyio.BrokenResourceError):
                await self._transport.aclose()


def _translate(error: Exception) -> ConnectionClosed:
    if isinstance(error, anyio.ClosedResourceError):
        return ConnectionClosed(CLOSED)
    detail = str(error.__cause__ or error)
    return ConnectionClosed(f"the connection broke: {detail}" if detail else "the connection broke")


def adapt(transport: Transport) -> Stream:
    """Give a user's transport the errors and the private methods of the shipped ones."""
    if isinstance(transport, Stream):
        return transport
    if missing := [name for name in ("receive", "send", "aclose") if not hasattr(transport, name)]:
        hint = "; await it first" if inspect.isawaitable(transport) else ""
        raise TypeError(
            f"{type(transport).__name__} is not an async transport: it has no {missing[0]}(){hint}"
        )
    return _Adapter(transport)
