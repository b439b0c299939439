"""Gives a user's transport the errors, the timeouts and the private methods of a `Stream`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from sansio import ConnectionClosed

from ..._os.link import CHUNK
from .._runtime import Runtime
from ._stream import CLOSED, Stream
from ._timeouts import Timeouts


def adapt(rt: Runtime, transport: object) -> Stream:
    """Return a `Stream` for a transport of any kind, which the caller is to close.

    One of the library's own keeps its runtime, so go on with that. A user's gets `rt`.
    """
    stream = stream_of(rt, transport)
    stream._adopted = True
    return stream


def stream_of(rt: Runtime, transport: Any) -> Stream:
    """Like `adapt`, for a caller that only borrows the transport."""
    kind, classes = "an async" if rt.suspends else "a blocking", _classes(transport)
    refusal = f"{type(transport).__name__} is not {kind} transport"
    if "sansio.Face" in classes:
        transport = transport._inner
    if isinstance(transport, Stream):
        suspends, stream = transport._rt.suspends, transport
    elif "starlette.WebSocket" in classes:
        from ..websocket._hosted import from_starlette

        suspends, stream = True, from_starlette(rt, transport)
    elif any(name.startswith("websockets.") for name in classes) and hasattr(transport, "recv"):
        suspends, stream = inspect.iscoroutinefunction(transport.recv), Websockets(rt, transport)
    else:
        whole = hasattr(transport, "receive_message") or hasattr(transport, "send_message")
        needed = ("receive_message", "send_message") if whole else ("receive", "send")
        for name in *needed, "aclose" if rt.suspends else "close":
            if not hasattr(transport, name):
                hint = "; await it first" if inspect.isawaitable(transport) else ""
                raise TypeError(f"{refusal}: it has no {name}(){hint}")
        return (UserMessages if whole else UserStream)(rt, transport)
    if suspends != rt.suspends:
        raise TypeError(f"{refusal}: it is {'async' if suspends else 'blocking'}")
    return stream


def _classes(value: object) -> set[str]:
    """Name a value's classes as "package.Class", so that no package need be imported to ask."""
    return {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(value).__mro__}


class _Ended(ConnectionClosed):
    """Another library's way to say that the peer has closed."""


def _translate(error: Exception) -> ConnectionClosed | None:
    classes = _classes(error)
    if classes & {"anyio.EndOfStream", "websockets.ConnectionClosedOK"}:
        return _Ended("the peer closed the connection")
    if "anyio.ClosedResourceError" in classes:
        return ConnectionClosed(CLOSED)
    if "websockets.ConnectionClosed" in classes:
        return ConnectionClosed(f"the WebSocket was closed: {error}")
    if "anyio.BrokenResourceError" in classes:
        return ConnectionClosed(f"the connection broke: {error.__cause__ or error}".rstrip(": "))
    return None


class UserStream(Stream):
    """A `Transport`."""

    def __init__(self, rt: Runtime, transport: Any) -> None:
        self._rt = rt
        self._transport = transport
        self._peer_name = type(transport).__name__
        self._timeouts = Timeouts(self)
        self._surplus = b""  # Read by a call that timed out, and too much for the next call.
        self._reason: ConnectionClosed | None = None
        self._closed = False

    async def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return await self._rt.call(function, *args)
        except ConnectionClosed as error:
            if error.returncode is not None or not self._reason:
                self._reason = error
            raise
        except Exception as error:
            if translated := _translate(error):
                raise translated from error
            raise

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        late = self._timeouts.receiving or self._surplus
        try:
            data = self._surplus or await self._timeouts.receive(timeout, self._receive, max_bytes)
        except _Ended:
            return b""
        if late and not self._messages:
            data, self._surplus = data[:max_bytes], data[max_bytes:]
        return data

    async def _receive(self, max_bytes: int) -> bytes:
        return await self._call(self._transport.receive, max_bytes)  # type: ignore[no-any-return]

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        await self._timeouts.send(timeout, self._send, data)

    async def _send(self, data: bytes) -> None:
        await self._call(self._transport.send, data)

    async def send_eof(self) -> None:
        """Do nothing if the transport cannot."""
        if send_eof := getattr(self._transport, "send_eof", None):
            with contextlib.suppress(NotImplementedError, ConnectionClosed):
                await self._call(send_eof)

    async def aclose(self) -> None:
        if not self._closed:
            self._closed = True
            with contextlib.suppress(ConnectionClosed):
                await self._close()

    async def _close(self) -> None:
        aclose = self._rt.suspends and getattr(self._transport, "aclose", None)
        await self._call(aclose or self._transport.close)

    async def _cause(self) -> ConnectionClosed | None:
        return self._reason


class UserMessages(UserStream):
    """A `MessageTransport`."""

    _messages = True
    _receiver = "receive_message"

    async def _receive(self, max_bytes: int) -> bytes:
        while (message := await self._call(getattr(self._transport, self._receiver))) is not None:
            if message:  # An empty one says nothing, like a blank line.
                return message.encode() if isinstance(message, str) else message
        return b""

    async def _send(self, data: bytes) -> None:
        await self._call(self._transport.send_message, data)


class Websockets(UserMessages):
    """A connection of the `websockets` package."""

    _receiver = "recv"

    async def _send(self, data: bytes) -> None:
        await self._call(self._transport.send, data.decode())
