"""Gives a user's transport the errors, the timeouts and the private methods of a `Stream`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from sansio import ConnectionClosed

from ..._os.link import CHUNK
from .._runtime import Runtime
from .._waits import until
from ._stream import CLOSED, CUT, Stream


def adapt(rt: Runtime, transport: object) -> Stream:
    """Return a `Stream` for a transport of any kind, which the caller is to close.

    One of the library's own keeps its runtime, so go on with that. A user's gets `rt`.
    """
    stream = stream_of(rt, transport)
    stream._adopted = True
    return stream


def stream_of(rt: Runtime, transport: object) -> Stream:
    """Like `adapt`, for a caller that only borrows the transport."""
    name, kind = type(transport).__name__, "an async" if rt.suspends else "a blocking"
    for stream in transport, getattr(transport, "_inner", None):  # A blocking one is a face.
        if isinstance(stream, Stream) and (stream is transport or stream._rt is _rt_of(transport)):
            if stream._rt.suspends != rt.suspends:
                raise TypeError(f"{name} is not {kind} transport: it belongs to another runtime")
            return stream
    closer = "aclose" if rt.suspends else "close"
    if missing := [each for each in ("receive", "send", closer) if not hasattr(transport, each)]:
        hint = "; await it first" if inspect.isawaitable(transport) else ""
        raise TypeError(f"{name} is not {kind} transport: it has no {missing[0]}(){hint}")
    return UserStream(rt, transport, getattr(transport, closer))


def _rt_of(face: object) -> object:
    return getattr(face, "_rt", None)


class UserStream(Stream):
    """A user's transport knows no timeouts, so a call that has one runs in a task of its own."""

    def __init__(self, rt: Runtime, transport: Any, close: Callable[[], Any]) -> None:
        self._rt = rt
        self._transport = transport
        self._close = close
        self._peer_name = type(transport).__name__
        self._receiving: _Call | None = None  # One that has outlasted its timeout.
        self._surplus = b""
        self._reason: ConnectionClosed | None = None
        self._cut = self._closed = False

    async def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return await self._rt.call(function, *args)
        except ConnectionClosed as error:
            self._reason = self._reason or error
            raise
        except Exception as error:
            return self._translate(error)

    def _translate(self, error: Exception) -> bytes:
        """Return the end, or raise an `OSError`, if that is what anyio's error stands for."""
        kind = type(error)
        name = kind.__name__ if kind.__module__.startswith("anyio") else ""
        if name == "EndOfStream":
            return b""
        if name == "ClosedResourceError":
            raise ConnectionClosed(CLOSED) from error
        if name == "BrokenResourceError":
            detail = str(error.__cause__ or error)
            raise ConnectionClosed(f"the connection broke: {detail}".rstrip(": ")) from error
        raise error

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        if timeout is None and not self._receiving and not self._surplus:
            return await self._receive(max_bytes)
        if not self._surplus:
            call = self._receiving = self._receiving or _Call(self._rt, self._receive, max_bytes)
            if not await call.wait(timeout):
                raise self._timed_out("receiving from")
            self._receiving = None
            self._surplus = call.result()
        size = len(self._surplus) if self._messages else max_bytes
        data, self._surplus = self._surplus[:size], self._surplus[size:]
        return data

    async def _receive(self, max_bytes: int) -> bytes:
        return await self._call(self._transport.receive, max_bytes)  # type: ignore[no-any-return]

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        if self._cut:
            raise ConnectionClosed(CUT)
        try:
            if timeout is None:
                return await self._send(data)
            call = _Call(self._rt, self._send, data)
            if not await call.wait(timeout):
                raise self._timed_out("sending to")
            call.result()
        except (TimeoutError, self._rt.cancelled):
            self._cut = True  # There is no telling how much of it went out.
            raise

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
                await self._call(self._close)

    async def _cause(self) -> ConnectionClosed | None:
        return self._reason


class _Call:
    """A coroutine method that runs in the background."""

    def __init__(self, rt: Runtime, method: Callable[..., Any], *args: Any) -> None:
        self._rt = rt
        self._ended = rt.signal()
        self._outcome: tuple[Any, BaseException | None] | None = None
        rt.start(self._run, method, args)

    async def _run(self, method: Callable[..., Any], args: tuple[Any, ...]) -> None:
        try:
            self._outcome = await method(*args), None
        except Exception as error:
            self._outcome = None, error
        finally:
            self._outcome = self._outcome or (None, ConnectionClosed(CLOSED))
            self._ended.notify_all()

    async def wait(self, timeout: float | None) -> bool:
        return await until(self._rt, self._ended, lambda: self._outcome, timeout)

    def result(self) -> Any:
        assert self._outcome
        value, error = self._outcome
        if error:
            raise error
        return value
