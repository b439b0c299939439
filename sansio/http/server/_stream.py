"""The body of a `StreamResponse`: how values are framed, and when a keep-alive is due."""

from __future__ import annotations

import math
from typing import Any

from ... import _json, ndjson, sse
from ..._errors import LocalProtocolError
from .._headers import media_type
from ._messages import StreamResponse

_COMMENT = sse.encode_comment("keep-alive")
_EVENT_ENDS = (b"\n\n", b"\n\r\n", b"\r\r")


def _no_events(
    data: str | None, *, event: str | None = None, id: str | None = None, retry: int | None = None
) -> bytes:
    raise LocalProtocolError("only a StreamResponse.sse stream can carry events")


class StreamBody:
    """Tell it what is `sent`, and ask for a `keep_alive` at `deadline`."""

    __slots__ = ("_interval", "_is_sse", "_tail", "deadline", "encode_event")

    def __init__(self, response: StreamResponse, now: float) -> None:
        self._is_sse = media_type(response.headers) == "text/event-stream"
        self._interval = response.keep_alive or math.inf
        self._tail = b"\n\n"
        self.deadline = now + self._interval
        self.encode_event = sse.encode if self._is_sse else _no_events

    def encode_json(self, value: Any, event: str | None, id: str | None) -> bytes:
        if self._is_sse or event is not None or id is not None:
            return self.encode_event(_json.dumps(value).decode(), event=event, id=id)
        return ndjson.encode(_json.dumps(value))

    def sent(self, data: bytes, now: float) -> None:
        if data:
            self._tail = self._tail[-2:] + data[-3:]
            self.deadline = now + self._interval

    def keep_alive(self, now: float) -> bytes:
        """Return what to send now, which is nothing inside an event or before the deadline."""
        if now < self.deadline:
            return b""
        self.deadline = now + self._interval
        if self._is_sse:
            return _COMMENT if self._tail.endswith(_EVENT_ENDS) else b""
        return b"\n" if self._tail.endswith(b"\n") else b""
