"""The events of a task's stream, with the habits of real servers allowed for."""

from __future__ import annotations

from typing import Any

from .. import _json
from .._errors import RemoteProtocolError
from ..ndjson import NDJSONDecoder
from ..sse import Event as Frame
from ..sse import SSEDecoder
from ._dialect import Dialect
from ._errors import InvalidResponseError


class LineDecoder:
    """Reads a JSON text on each line as an event, which is how some gateways relay a stream."""

    last_event_id = ""
    retry = None

    def __init__(self, *, max_size: int) -> None:
        self._lines = NDJSONDecoder(max_size=max_size)

    def receive_data(self, data: bytes) -> list[Frame]:
        try:
            return _as_frames(self._lines.receive_data(data))
        except RemoteProtocolError as error:
            error.completed = _as_frames(error.completed)
            raise

    def receive_eof(self) -> list[Frame]:
        return _as_frames(self._lines.receive_eof())


def _as_frames(lines: list[bytes]) -> list[Frame]:
    return [Frame(data=line.decode(errors="replace")) for line in lines]


def decoder_for(body: bytes) -> type[SSEDecoder | LineDecoder] | None:
    """Return what can read a whole body that is not one JSON text, if it is a stream after all."""
    first = body.lstrip(b"\xef\xbb\xbf \r\n").partition(b"\n")[0].rstrip()
    if first.startswith((b"data:", b"event:", b"id:", b"retry:", b":")):
        return SSEDecoder
    return LineDecoder if first.startswith(b"{") and first.endswith(b"}") else None


def unterminated(decoder: SSEDecoder | LineDecoder) -> list[Frame]:
    """Return a last event that lacks only its line ends. Its JSON shows that it is whole."""
    frames = decoder.receive_data(b"\n\n")
    try:
        return [frame for frame in frames if isinstance(_json.loads(frame.data), dict)]
    except ValueError:
        return []


def body_of(frame: Frame, dialect: Dialect) -> Any:
    """Return the JSON of an event, or None for one that only keeps the stream alive."""
    try:
        body = _json.loads(frame.data)
    except ValueError as error:
        if frame.event == "error":
            raise dialect.decode_error(frame.data) from None
        if frame.event != "message" or frame.data.strip() in ("", "[DONE]"):
            return None  # A heartbeat, or a habit from other APIs.
        message = f"An event is not JSON ({error}): {frame.data[:200]}"
        raise InvalidResponseError(message) from None
    if frame.event != "message":
        if frame.event == "error":
            raise dialect.decode_error(body)
        if frame.event in ("ping", "heartbeat", "keepalive", "keep-alive"):
            return None
    return body


def follows(event_id: str, last_id: str) -> bool:
    """Whether one id counts on from the other, as 8 does from 7 and "e-8" from "e-7"."""
    stem = last_id.rstrip("0123456789")
    digits = last_id[len(stem) :]
    return 0 < len(digits) < 20 and event_id == f"{stem}{int(digits) + 1:0{len(digits)}}"
