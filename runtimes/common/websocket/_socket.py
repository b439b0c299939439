"""What a WebSocket is to its user, whoever does the framing."""

from __future__ import annotations

import importlib.util
from abc import abstractmethod
from typing import TYPE_CHECKING, Literal, Self

import attrs

from sansio import ConnectionClosed
from sansio.http import Headers

from ..._os.link import CHUNK
from .._runtime import Runtime
from .._waits import deadline_after, time_left
from ..transports._stream import CLOSED, Stream

if TYPE_CHECKING:
    from ..._os.traffic import Tap

# RFC 6455 §7.4.1. The last two only ever describe an end, and are never sent.
NORMAL, GOING_AWAY, TOO_BIG, INTERNAL_ERROR, NO_CODE, LOST = 1000, 1001, 1009, 1011, 1005, 1006

_LAST_CALL = 0.5  # Seconds that a closing handshake may take when the server shuts down.


@attrs.frozen
class Settings:
    max_size: int = attrs.field(validator=attrs.validators.gt(0))
    ping_interval: float | None = attrs.field(
        validator=attrs.validators.optional(attrs.validators.gt(0))
    )
    close_timeout: float = attrs.field(validator=attrs.validators.ge(0))

    @property
    def too_big(self) -> str:
        return f"a message is over the limit of {self.max_size} bytes (max_size)"


def require_wsproto() -> None:
    if not importlib.util.find_spec("wsproto"):
        raise ModuleNotFoundError(
            "WebSocket needs wsproto: pip install 'sansio[ws]'", name="wsproto"
        )


def as_message(data: bytes) -> str | bytes:
    """Peers expect JSON in text messages."""
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        return bytes(data)


class WebSocket(Stream):
    """An open WebSocket. Hand it to a `Peer`, or iterate over its messages.

    Text messages are `str` and binary ones `bytes`. Leaving its `with` block closes it. As a
    `Stream`, its `receive` gives one message as bytes, and its `send` sends one, as text if that
    is UTF-8. Errors are `OSError`.
    """

    _messages = True
    _settings: Settings
    _tap: Tap | None = None  # Of a server that has a traffic log.
    _ended = False  # No more messages will come.
    _closed = _said_close = _going_away = False

    headers: Headers
    """The headers of the other side's handshake."""
    subprotocol: str | None
    """The subprotocol that was agreed on, if any."""
    close_code: int | None = None
    """None while it is open, then the code of whichever side closed first, or 1006 if it broke."""
    close_reason = ""
    """The words that came with `close_code`."""

    def __init__(
        self, rt: Runtime, peer_name: str, headers: Headers, subprotocol: str | None
    ) -> None:
        self._rt, self._peer_name = rt, peer_name
        self.headers, self.subprotocol = headers, subprotocol

    async def receive_message(self, *, timeout: float | None = None) -> str | bytes | None:
        """Wait for the next message. A cancel or a timeout loses nothing.

        At the end it returns None if the close was normal (code 1000 or 1001, or no code), and
        otherwise raises `ConnectionClosed` with the code and the reason.
        """
        message = await self._receive_message(timeout)
        if self._closed:
            raise ConnectionClosed(CLOSED)
        if message is None and self.close_code not in (NORMAL, GOING_AWAY, NO_CODE):
            raise self._closed_error()
        return message

    async def send_message(self, message: str | bytes, *, timeout: float | None = None) -> None:
        """Send a `str` as a text message, or `bytes` as a binary one. It waits while the peer is
        behind, for up to `timeout` seconds, and raises `ConnectionClosed` once either side has
        closed.
        """
        if not isinstance(message, str | bytes):
            raise TypeError(f"a message is str or bytes, not {type(message).__name__}")
        await self._checkpoint()
        if self.close_code is not None:
            raise self._closed_error()
        self._record("sent", message)
        await self._send_message(message, timeout)

    async def ping(self, *, timeout: float | None = None) -> float:
        """Wait for the peer to answer a ping, and return the seconds that it took.

        Under ASGI the host does the pinging, and this raises `LocalProtocolError`.
        """
        began = self._rt.now()
        await self._ping(timeout)
        return self._rt.now() - began

    @abstractmethod
    async def _receive_message(self, timeout: float | None) -> str | bytes | None: ...

    @abstractmethod
    async def _send_message(self, message: str | bytes, timeout: float | None) -> None: ...

    @abstractmethod
    async def _ping(self, timeout: float | None) -> None: ...

    @abstractmethod
    async def _close(self) -> None: ...

    async def aclose(self, code: int = NORMAL, reason: str = "") -> None:
        """Close with a code and a reason, even if cancelled, unless either side has closed before.

        It waits up to `close_timeout` for the peer's answer. A reason is cut to 123 bytes.
        """
        if not (1000 <= code <= 1003 or 1007 <= code <= 1014 or 3000 <= code <= 4999):
            raise ValueError(
                f"{code} cannot be sent as a close code; applications use 4000 to 4999"
            )
        if self._going_away and code == NORMAL:
            code = GOING_AWAY
        self._note_end(code, reason.encode(errors="replace")[:123].decode(errors="ignore"))
        self._closed = True
        await self._close()

    def _go_away(self) -> None:
        """The server is shutting down, so the close that follows says that, and does not linger."""
        timeout = min(self._settings.close_timeout, _LAST_CALL)
        self._going_away, self._settings = True, attrs.evolve(self._settings, close_timeout=timeout)

    def _note_end(self, code: int, reason: str) -> None:
        if self.close_code is None:
            self.close_code, self.close_reason = int(code), reason

    def _closed_error(self) -> ConnectionClosed:
        how = "broke" if self.close_code == LOST else f"was closed with code {self.close_code}"
        reason = self.close_reason and f": {self.close_reason!r}"
        return ConnectionClosed(f"the WebSocket to {self._peer_name} {how}{reason}")

    def _record(self, direction: Literal["sent", "received"], message: str | bytes) -> None:
        if self._tap:
            self._tap._message(direction, message)

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        """Wait for the next message that is not empty, whatever its size. At the end, give b""."""
        deadline, message = deadline_after(self._rt, timeout), None
        while not message:
            message = await self.receive_message(timeout=time_left(self._rt, deadline))
            if message is None:
                return b""
        return message.encode() if isinstance(message, str) else message

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """Send `data` as one message, which is text if it is UTF-8."""
        await self.send_message(as_message(data), timeout=timeout)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str | bytes:
        if (message := await self.receive_message()) is None:
            raise StopAsyncIteration
        return message
