"""A WebSocket over a byte stream, framed by wsproto."""

from __future__ import annotations

import contextlib
from collections import deque

from wsproto.connection import Connection, ConnectionState
from wsproto.events import CloseConnection, Event, Message, Ping, Pong

from sansio.http import Headers

from ..._os.link import CHUNK
from .._runtime import Signal
from .._waits import deadline_after, outlast, time_left, until
from ..transports._stream import CLOSED, Stream, Turns
from ._socket import (
    GOING_AWAY,
    INTERNAL_ERROR,
    LOST,
    NO_CODE,
    NORMAL,
    TOO_BIG,
    Settings,
    WebSocket,
    as_message,
)

_READ_AHEAD = 4 * CHUNK  # Reading pauses while messages of this size wait for their receiver.
_OVERHEAD = 64  # What a message costs beside its bytes, so that empty ones count too.


class FramedWebSocket(WebSocket):
    """A task of its own reads the wire, so that pings are answered while nobody receives."""

    def __init__(
        self,
        wire: Stream,
        frames: Connection,
        headers: Headers,
        subprotocol: str | None,
        settings: Settings,
    ) -> None:
        rt = wire._rt
        super().__init__(rt, wire._peer_name, headers, subprotocol)
        self._wire, self._frames, self._settings = wire, frames, settings
        self._changed = rt.signal()
        self._senders = Turns(rt)
        self._part = bytearray()  # The start of a message.
        self._inbox: deque[str | bytes] = deque()
        self._waiting = 0  # The size of the inbox.
        self._control: dict[type, Event] = {}  # The newest ping and pong that are still to go.
        self._pings = self._last_pong = 0
        self._heard = False  # Something has arrived in this ping interval.
        self._drained = False  # The peer has nothing more to say, so the wire can be closed.
        rt.start(self._read)
        self._ending = rt.ending(bool, self._shut, wire._abort)

    # Reading

    async def _read(self) -> None:
        try:
            self._take_events()  # Of what came with the handshake.
            await self._listen()
        except OSError as error:
            self._drained = True
            self._end(LOST, str(error))
        finally:
            self._drained = True
            self._changed.notify_all()

    async def _listen(self) -> None:
        interval, silent = self._settings.ping_interval, False
        while not self._drained:
            if not await until(self._rt, self._changed, self._has_room, interval):
                self._post(Pong())  # Its pings go unread, so show that we live (RFC 6455 §5.5.3).
                continue
            self._heard = False
            with contextlib.suppress(TimeoutError):
                await self._wire._pump(self._feed, interval)
            # A ping waits behind a send that is stuck, and TCP notices if that peer is dead.
            if self._heard or self._senders:
                silent = False
            elif silent:
                self._drained = True
                self._end(INTERNAL_ERROR, f"a ping had no answer in {interval} s (ping_interval)")
            else:
                silent = True
                self._post_ping()

    def _has_room(self) -> bool:
        return self._waiting < _READ_AHEAD or self._ended

    def _feed(self, data: bytes) -> bool:
        self._heard = True
        if not data:
            self._drained = True
            self._end(LOST, "the connection ended without a close frame")
        elif not self._ended or self._frames.state is ConnectionState.LOCAL_CLOSING:
            self._frames.receive_data(data)
            self._take_events()
        return self._drained or not self._has_room()

    def _take_events(self) -> None:
        for event in self._frames.events():
            if isinstance(event, CloseConnection):
                # wsproto reports a malformed frame as a close that has not changed its state.
                self._drained = self._frames.state is not ConnectionState.OPEN
                self._end(event.code, event.reason or "")
                break
            if self._ended:
                continue
            if isinstance(event, Message):
                self._take_part(event.data, event.message_finished)
            elif isinstance(event, Ping):
                self._post(event.response())
            elif isinstance(event, Pong) and event.payload.isdigit():
                self._last_pong = min(max(self._last_pong, int(event.payload)), self._pings)
        self._changed.notify_all()

    def _take_part(self, part: str | bytes | bytearray, last: bool) -> None:
        data = part.encode() if isinstance(part, str) else part
        if len(self._part) + len(data) > self._settings.max_size:
            self._end(TOO_BIG, self._settings.too_big)
        elif not last:
            self._part += data
        else:
            data, self._part = b"".join((self._part, data)), bytearray()
            message = data.decode() if isinstance(part, str) else data
            self._record("received", message)
            self._inbox.append(message)
            self._waiting += len(message) + _OVERHEAD

    async def _receive_message(self, timeout: float | None) -> str | bytes | None:
        if self._inbox:
            await self._checkpoint()
        if not await until(self._rt, self._changed, self._readable, timeout):
            raise self._timed_out("receiving from")
        if self._closed or not self._inbox:
            return None
        if not self._has_room():
            self._changed.notify_all()
        self._waiting -= len(self._inbox[0]) + _OVERHEAD
        return self._inbox.popleft()

    def _readable(self) -> bool:
        return bool(self._inbox) or self._ended

    # Sending

    async def _send_message(self, message: str | bytes, timeout: float | None) -> None:
        await self._send(Message(message), deadline_after(self._rt, timeout))  # type: ignore[type-var]

    async def _send(self, event: Event, deadline: float | None) -> None:
        with await self._senders.take(deadline):
            if isinstance(event, CloseConnection):
                if self._said_close:
                    return
                self._said_close = True
            elif self.close_code is not None:
                raise self._closed_error()
            await self._wire.send(self._frames.send(event), timeout=time_left(self._rt, deadline))

    def _try_send(self, data: bytes) -> int:
        # A large message would be framed in vain if the wire took none of it.
        if self._senders or self.close_code is not None or len(data) > CHUNK:
            return 0
        frame = self._frames.send(Message(as_message(data)))  # type: ignore[type-var]
        if 0 < (sent := self._wire._try_send(frame)) < len(frame):
            self._rt.start(self._send_behind, self._senders.join(), frame[sent:])
        if sent:
            self._record("sent", data)
        return sent and len(data)

    def _post(self, event: Ping | Pong) -> None:
        """Send a control frame with no wait. A newer one replaces it (RFC 6455 §5.5.3)."""
        if not self._control:
            self._rt.start(self._send_behind, self._senders.join(), b"")
        self._control[type(event)] = event

    async def _send_behind(self, place: Signal | None, rest: bytes) -> None:
        """Send the rest of a frame, or else the control frames. The reader finds any error."""
        try:
            if place:
                await self._senders.wait(place, None)
            if not rest:
                events, self._control = self._control.values(), {}
                if self._frames.state is ConnectionState.OPEN:
                    rest = b"".join(map(self._frames.send, events))
            with contextlib.suppress(OSError):
                await self._wire.send(rest)
        finally:
            self._senders.leave(place)

    def _post_ping(self) -> int:
        self._pings += 1
        self._post(Ping(b"%d" % self._pings))
        return self._pings

    async def _ping(self, timeout: float | None) -> None:
        rt, number = self._rt, self._post_ping()
        if not await until(
            rt, self._changed, lambda: self._last_pong >= number or self._ended, timeout
        ):
            raise self._timed_out("waiting for a pong from")
        if self._last_pong < number:
            raise self._closed_error()

    # Closing

    async def send_eof(self) -> None:
        """Begin the closing handshake. What the peer sends until it answers is still received."""
        self._note_end(NORMAL, "")
        with contextlib.suppress(OSError):
            await self._say_close(None)

    async def _say_close(self, deadline: float | None) -> None:
        assert self.close_code is not None
        if self.close_code != LOST:
            code = NORMAL if self.close_code == NO_CODE else self.close_code
            await self._send(CloseConnection(code, self.close_reason), deadline)

    def _end(self, code: int, reason: str) -> None:
        self._note_end(code, reason)
        self._ended, self._part = True, bytearray()
        self._changed.notify_all()
        self._ending.begin()

    async def _close(self) -> None:
        self._inbox.clear()
        self._end(NORMAL, "")
        await self._ending.wait(shield=True)

    def _abort(self) -> None:
        with self._rt.lock:
            self._closed = True
            self._wire._abort()
            self._end(LOST, CLOSED)

    async def _shut(self) -> None:
        rt, timeout = self._rt, self._settings.close_timeout
        if self._adopted:  # If it was dropped, so was its owner, which may have last words.
            await outlast(rt, self._changed, lambda: self._ended, timeout)
        self._end(GOING_AWAY, "")
        deadline = rt.now() + timeout
        try:
            with contextlib.suppress(OSError):
                await self._say_close(deadline)
                # Closing while the peer still sends would reset the connection, and lose the code.
                await until(rt, self._changed, lambda: self._drained, time_left(rt, deadline))
        finally:
            await self._wire.aclose()
