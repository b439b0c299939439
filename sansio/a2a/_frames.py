"""The server-sent events of a task's stream, with the habits of real servers allowed for."""

from __future__ import annotations

from .. import _json
from ..sse import Event as Frame
from ..sse import SSEDecoder
from ._dialect import Dialect
from ._errors import InvalidResponseError
from ._models import Event


def unterminated(decoder: SSEDecoder) -> list[Frame]:
    """Return a last event that lacks only its blank line. Its JSON shows that it is whole."""
    frames = decoder.receive_data(b"\n\n")
    try:
        return [frame for frame in frames if isinstance(_json.loads(frame.data), dict)]
    except ValueError:
        return []


def decode(frame: Frame, dialect: Dialect) -> Event | None:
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
    return dialect.decode_event(body)


def follows(event_id: str, last_id: str) -> bool:
    """Whether one id counts on from the other, as 8 does from 7 and "e-8" from "e-7"."""
    stem = last_id.rstrip("0123456789")
    digits = last_id[len(stem) :]
    return 0 < len(digits) < 20 and event_id == f"{stem}{int(digits) + 1:0{len(digits)}}"
