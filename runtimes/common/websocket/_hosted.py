"""A WebSocket whose framing an ASGI host does."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from sansio import ConnectionClosed, LocalProtocolError
from sansio._framing import MAX_SIZE
from sansio.http import Headers

from .._runtime import Runtime
from .._waits import close_within
from ..transports._stream import Turns
from ..transports._timeouts import Timeouts
from ._socket import LOST, NO_CODE, NORMAL, TOO_BIG, Settings, WebSocket


class HostedWebSocket(WebSocket):
    """`opening`, if there is one, is awaited before the first use."""

    def __init__(
        self,
        rt: Runtime,
        peer_name: str,
        headers: Headers,
        subprotocol: str | None,
        settings: Settings,
        receive: Callable[[], Awaitable[Any]],
        send: Callable[[Any], Awaitable[None]],
        opening: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(rt, peer_name, headers, subprotocol)
        self._settings, self._opening = settings, opening
        self._host_receive, self._host_send = receive, send
        self._timeouts = Timeouts(self)
        self._senders = Turns(rt)

    async def _receive_message(self, timeout: float | None) -> str | bytes | None:
        return await self._timeouts.receive(timeout, self._receive)

    async def _receive(self) -> str | bytes | None:
        if self._opening:
            await self._send(None)
        if self._ended or self._closed:
            return None
        event = await self._host_receive()
        if event["type"] == "websocket.disconnect":
            self._note_end(event.get("code", NO_CODE), event.get("reason") or "")
            self._ended = self._said_close = True
            return None
        text: str | None = event.get("text")
        message = event.get("bytes", b"") if text is None else text
        size = len(text.encode()) if text and not text.isascii() else len(message)
        if size <= self._settings.max_size:
            self._record("received", message)
            return message
        self._note_end(TOO_BIG, self._settings.too_big)
        self._ended = True
        await self.send_eof()
        return None

    async def _send_message(self, message: str | bytes, timeout: float | None) -> None:
        event = {"type": "websocket.send", "text" if isinstance(message, str) else "bytes": message}
        await self._timeouts.send(timeout, self._send, event)

    async def _send(self, event: dict[str, Any] | None) -> None:
        try:
            with await self._senders.take():
                if self._opening:
                    await self._opening()
                    self._opening = None
                if event:
                    await self._host_send(event)
        except Exception as error:  # Each host and framework has its own for a client that left.
            raise ConnectionClosed(f"the WebSocket to {self._peer_name} is closed") from error

    async def _ping(self, timeout: float | None) -> None:
        raise LocalProtocolError("ASGI has no pings; its host sends them by itself")

    async def send_eof(self) -> None:
        """Begin the closing handshake."""
        self._note_end(NORMAL, "")
        if not self._said_close and self.close_code != LOST:
            self._said_close = True
            code, reason = self.close_code, self.close_reason
            with contextlib.suppress(OSError):
                await self._send({"type": "websocket.close", "code": code, "reason": reason})

    async def _close(self) -> None:
        await close_within(self._rt, self.send_eof, self._settings.close_timeout)


def from_starlette(rt: Runtime, socket: Any) -> HostedWebSocket:
    """Its `receive` and `send` are ASGI's. It is accepted at its first use, if it is not yet."""
    return HostedWebSocket(
        rt,
        ":".join(map(str, socket.client or ["a client"])),
        Headers.from_bytes(socket.scope["headers"]),
        None,
        Settings(MAX_SIZE, None, 5),
        socket.receive,
        socket.send,
        socket.accept if socket.application_state.name == "CONNECTING" else None,
    )
