"""The receiving half of a transport whose messages come by HTTP, from several exchanges."""

from __future__ import annotations

from collections import deque

from sansio import ConnectionClosed

from ..._os.link import CHUNK
from .._runtime import Runtime
from .._waits import until
from ..transports._stream import CLOSED, Stream

ROOM = 64 * 1024  # Bytes of messages that may wait before their source is held back.


class Mailbox(Stream):
    """A transport of whole messages. A subclass writes `send`."""

    _messages = True

    def __init__(self, rt: Runtime, name: str) -> None:
        self._rt, self._peer_name = rt, name
        self._inbox: deque[bytes] = deque()
        self._held = 0
        self._arrived, self._taken = rt.signal(), rt.signal()
        self._hung_up = self._closed = False
        self._reason: ConnectionClosed | None = None

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        """Wait for the next whole message, whatever `max_bytes` is, or return b"" at the end. After
        `timeout` seconds it raises `TimeoutError`.
        """
        if self._readable():
            await self._checkpoint()
        if not await until(self._rt, self._arrived, self._readable, timeout):
            raise self._timed_out("receiving from")
        if self._closed:
            raise ConnectionClosed(CLOSED)
        message = self._inbox.popleft() if self._inbox else b""
        self._held -= len(message)
        if not self._inbox:
            self._taken.notify_all()
        return message

    async def send_eof(self) -> None:
        """Do nothing, because HTTP has no way to tell the other side that no more messages will
        come.
        """

    async def aclose(self) -> None:
        """Close. Waiting and later calls raise `ConnectionClosed`."""
        self._abort()

    async def _deliver(self, message: bytes) -> None:
        """Add a message, once there is room."""
        await until(self._rt, self._taken, lambda: self._held < ROOM or self._closed)
        self._put(message)

    def _put(self, message: bytes) -> None:
        if not (self._hung_up or self._closed):
            self._inbox.append(message)
            self._held += len(message)
            self._arrived.notify_all()

    def _hang_up(self, cause: ConnectionClosed | None = None) -> None:
        """End the input, behind the messages that have arrived."""
        self._hung_up, self._reason = True, self._reason or cause
        self._arrived.notify_all()

    def _readable(self) -> bool:
        return bool(self._inbox) or self._hung_up or self._closed

    def _abort(self) -> None:
        with self._rt.lock:
            self._closed = True
            self._inbox.clear()
            self._arrived.notify_all()
            self._taken.notify_all()

    async def _cause(self) -> ConnectionClosed | None:
        return self._reason
