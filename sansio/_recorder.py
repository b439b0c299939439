"""Turning what one connection or HTTP exchange moves into masked traffic records."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, Literal

from . import _json, content_length
from ._errors import RemoteProtocolError
from ._masking import Masker, StreamMasker
from ._whole_body import WholeBody
from .ndjson import NDJSONDecoder
from .sse import SSEDecoder
from .traffic import Record

Direction = Literal["sent", "received"]

_OTHER: dict[Direction, Direction] = {"sent": "received", "received": "sent"}
_MAX_PENDING = 4096
_MAX_JSON_BODY = 16 * 1024 * 1024


_DECODERS: dict[str, Any] = {
    "sse": SSEDecoder,
    "ndjson": NDJSONDecoder,
    "content-length": content_length.ContentLengthDecoder,
    "json": lambda: WholeBody("the body", _MAX_JSON_BODY),
}


def _framing_of(headers: Iterable[tuple[str, str]]) -> str:
    kind = next((value for name, value in headers if name.lower() == "content-type"), "")
    kind = kind.partition(";")[0].strip().lower()
    if kind == "text/event-stream":
        return "sse"
    if kind.endswith(("ndjson", "jsonl", "jsonlines")):
        return "ndjson"
    return "json" if kind.endswith("json") else ""


def _short(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 120 else text[:120] + "..."


def _member(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


class _Side:
    def __init__(self, masker: Masker, framing: str) -> None:
        self.masker = StreamMasker(masker)
        self.framing = framing
        self.decoder = _DECODERS[framing]() if framing in _DECODERS else None


class Recorder:
    """Records one byte stream, from `open`, or one HTTP exchange, from `request`.

    Each method takes the time, and `take` returns the records that it made. Messages are
    summarized from the masked bytes, so a summary cannot hold what the bytes do not.
    """

    def __init__(self, connection: int, masker: Masker) -> None:
        self._connection = connection
        self._masker = Masker(masker)
        self._sides: dict[Direction, _Side] = {}
        self._records: list[Record] = []
        self._pending: dict[tuple[Direction, str], tuple[int, str, float, str]] = {}
        self._calls = 0
        self._opened = 0.0
        self._http_request = ""
        self._http_reply: Direction = "received"
        self._closed = False

    def take(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def open(self, now: float, peer: str, framing: str) -> None:
        self._opened = now
        self._sides = {direction: _Side(self._masker, framing) for direction in _OTHER}
        self._add(now, "open", text=f"open {peer} ({framing})", framing=framing)

    def request(
        self, now: float, method: str, url: str, headers: list[tuple[str, str]], served: bool
    ) -> None:
        self._opened = now
        self._masker.learn(url, headers)
        self._http_request = f"{method} {self._masker.url(url)}"
        self._http_reply = "sent" if served else "received"
        direction = _OTHER[self._http_reply]
        self._add(now, "request", direction=direction, text=self._http_request, call=0)
        self._head(now, direction, headers)

    def response(self, now: float, status: int, headers: list[tuple[str, str]]) -> None:
        self._end(now, _OTHER[self._http_reply])
        self._masker.learn("", headers)
        self._add(
            now,
            "reply",
            direction=self._http_reply,
            text=f"{status} for {self._http_request}",
            status=status,
            call=0,
            elapsed=now - self._opened,
        )
        self._head(now, self._http_reply, headers)
        if status == 101:  # From here on it is a connection, with messages each way.
            self._http_request = ""
            self._sides = {direction: _Side(self._masker, "content-length") for direction in _OTHER}

    def data(self, now: float, direction: Direction, data: bytes) -> None:
        if side := self._sides.get(direction):
            self._masked(now, direction, side, side.masker.feed(data))

    def message(self, now: float, direction: Direction, data: bytes) -> None:
        """Record a whole message. It is saved with a Content-Length, which keeps it apart."""
        if side := self._sides.get(direction):
            masker = StreamMasker(self._masker)
            masked = masker.feed(data) + masker.flush()
            self._masked(now, direction, side, content_length.encode(masked))

    def close(self, now: float, reason: str) -> None:
        if not self._closed:
            self._closed = True
            for direction in _OTHER:
                self._end(now, direction)
            if not self._http_request:  # A session outlives an HTTP exchange.
                logins = self._masker.logins
                logins -= {login for login in logins if login[0] == self._connection}
            text = f"closed: {reason}" if reason else "closed"
            self._add(now, "close", text=text, elapsed=now - self._opened)

    def _add(self, now: float, kind: str, *, text: str = "", **fields: Any) -> None:
        text = text and self._masker.text(text)
        record = Record(time=now, connection=self._connection, kind=kind, text=text, **fields)
        self._records.append(record)

    def _head(self, now: float, direction: Direction, headers: list[tuple[str, str]]) -> None:
        if headers:
            self._add(now, "headers", direction=direction, headers=self._masker.headers(headers))
        self._sides[direction] = _Side(self._masker, _framing_of(headers))

    def _end(self, now: float, direction: Direction) -> None:
        if side := self._sides.pop(direction, None):
            self._masked(now, direction, side, side.masker.flush(), end=True)

    def _masked(
        self, now: float, direction: Direction, side: _Side, data: bytes, *, end: bool = False
    ) -> None:
        frames, fault = [], None
        if side.decoder is not None:
            try:
                frames += side.decoder.receive_data(data)
                if end:
                    frames += side.decoder.receive_eof()
            except RemoteProtocolError as error:
                frames += error.completed
                side.decoder, fault = None, f"no more messages are listed: {error}"
        for frame in frames:
            self._frame(now, direction, frame)
        if data:
            self._add(now, "data", direction=direction, framing=side.framing, data=data)
        if fault:
            self._add(now, "note", direction=direction, text=fault)

    def _frame(self, now: float, direction: Direction, frame: Any) -> None:
        if isinstance(frame, bytes):
            body, text = frame, "message"
        else:
            body = frame.data.encode()
            text = f"event {_short(frame.event)}" + (f" id={_short(frame.id)}" if frame.id else "")
        try:
            value = _json.loads(body)
        except ValueError:
            value = None
        batch = value if isinstance(value, list) else [value]
        messages = [item for item in batch if isinstance(item, dict) and "jsonrpc" in item]
        for message in messages:
            self._rpc(now, direction, message)
        if not messages:
            self._add(now, "message", direction=direction, text=f"{text}, {len(body)} bytes")

    def _rpc(self, now: float, direction: Direction, message: dict[str, Any]) -> None:
        key = _short(json.dumps(message.get("id")))
        if "method" in message:
            method = _short(message["method"])
            if "id" not in message:
                self._add(now, "message", direction=direction, text=f"notification {method}")
                return
            self._calls += 1
            if len(self._pending) >= _MAX_PENDING:
                del self._pending[next(iter(self._pending))]
            session = _short(_member(message, "params", "sessionId"))
            self._pending[direction, key] = self._calls, method, now, session
            text = f"request {method} id={key}"
            self._add(now, "request", direction=direction, text=text, call=self._calls)
            return
        text = "result"
        if isinstance(error := message.get("error"), dict):
            text = f"error {_short(error.get('code'))} ({_short(error.get('message'))})"
        if asked := self._pending.get((_OTHER[direction], key)):
            if not self._http_request:  # Over HTTP, a whole stream of results may answer it.
                del self._pending[_OTHER[direction], key]
            call, method, since, session = asked
            if method in ("session/prompt", "session/close") and "result" in message:
                self._follow_login(session, message["result"])
            text = f"{text} for {method} id={key}"
            self._add(now, "reply", direction=direction, text=text, call=call, elapsed=now - since)
        else:
            if _member(message, "result", "stopReason"):  # On a session's own event stream.
                self._follow_login("", message["result"])
            self._add(now, "reply", direction=direction, text=f"{text} for id={key}")

    def _follow_login(self, session: str, result: Any) -> None:
        """Note whether an ACP agent has said that the session's next prompt is a secret."""
        # Over HTTP, a session's next prompt comes in another exchange.
        owner = -1 if self._http_request and session else self._connection
        login, logins = (owner, session), self._masker.logins
        if _member(result, "_meta", "sansio", "secretInput"):
            if len(logins) < _MAX_PENDING:
                logins.add(login)
        elif _member(result, "stopReason") != "cancelled":
            logins.discard(login)
