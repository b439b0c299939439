"""The traffic log without I/O: its records, how a connection becomes them, and its file format.

Programs use `TrafficLog` from a runtime, which adds the clock, the buffer and the file.
"""

from __future__ import annotations

import base64
import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import attrs

from ._errors import RemoteProtocolError

__all__ = ["FILE_HEADER", "Record", "dump_record", "load_records", "received_stream"]

_FORMAT, _VERSION = "sansio-traffic", 1
FILE_HEADER = json.dumps({"format": _FORMAT, "version": _VERSION}).encode() + b"\n"
"""The first line of a saved log."""

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LAST_FRAME = {
    "sse": re.compile(rb".*(?:\n\r\n|\n\n|\n\r|\r\r\n|\r\r)", re.S),
    "ndjson": re.compile(rb".*\n", re.S),
}


def _printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


@attrs.frozen(kw_only=True)
class Record:
    """One thing that happened on a connection, with its secrets already masked.

    Attributes:
        time: When it happened, in seconds since 1970.
        connection: The number of the byte stream or HTTP exchange.
        kind: "open", "request", "reply", "message", "headers", "data", "close" or "note".
        direction: "sent" or "received", where that applies.
        text: A summary in one line.
        call: A number that a request and its reply share. It is 0 for HTTP's own.
        elapsed: The seconds since the request, or for "close" since the start.
        status: The status of an HTTP reply.
        framing: "sse", "ndjson", "content-length" or "json", if that is known.
        headers: The fields of a "headers" record.
        data: The bytes of a "data" record.
    """

    time: float
    connection: int
    kind: str
    direction: Literal["sent", "received", ""] = ""
    text: str = ""
    call: int | None = None
    elapsed: float | None = None
    status: int | None = None
    framing: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    data: bytes = b""

    @property
    def level(self) -> Literal["info", "debug"]:
        """The level of detail at which a log keeps this record. Headers and bodies are "debug", and
        all else is "info".
        """
        return "debug" if self.kind in ("headers", "data") else "info"

    def __str__(self) -> str:
        """Spell the record for people, in one or more lines that cannot steer a terminal."""
        arrow = {"sent": "->", "received": "<-"}.get(self.direction, "--")
        if self.kind == "headers":
            lines = [f"  {name}: {value}" for name, value in self.headers]
        elif self.kind == "data":
            text = self.data.decode("utf-8", "backslashreplace").replace("\r\n", "\n")
            lines = [f"  | {line}" for line in text.removesuffix("\n").split("\n")]
        else:
            took = "" if self.elapsed is None else f" ({self.elapsed * 1000:.1f} ms)"
            lines = [self.text + took]
        return "\n".join(f"#{self.connection} {arrow} {_printable(line)}" for line in lines)


_TYPES: dict[str, Any] = {
    **dict.fromkeys(("time", "elapsed"), (int, float)),
    **dict.fromkeys(("connection", "call", "status"), int),
    **dict.fromkeys(("kind", "direction", "text", "framing"), str),
}


def dump_record(record: Record) -> bytes:
    """Return a record as one line of a saved log, with its line end. A file starts with
    `FILE_HEADER`, and `load_records` reads it back.
    """
    fields = {name: value for name in _TYPES if (value := getattr(record, name)) not in (None, "")}
    if record.headers:
        fields["headers"] = record.headers
    if record.data:
        try:
            fields["data"] = record.data.decode()
        except UnicodeDecodeError:
            fields["base64"] = base64.b64encode(record.data).decode()
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _load_record(line: bytes) -> Record:
    fields = json.loads(line)
    known = {name: fields[name] for name in _TYPES if fields.get(name) is not None}
    if missing := [name for name in ("time", "connection", "kind") if name not in known]:
        raise ValueError(f"it has no {missing[0]!r}")
    for name, value in known.items():
        if not isinstance(value, _TYPES[name]) or not (isinstance(value, str) or abs(value) < 1e11):
            raise ValueError(f"bad value for {name!r}")
    if known.get("direction", "") not in ("sent", "received", ""):
        raise ValueError(f"'direction' is {known['direction'][:20]!r}, not 'sent' or 'received'")
    return Record(
        **known,
        headers=tuple((str(name), str(value)) for name, value in fields.get("headers", ())),
        data=base64.b64decode(fields.get("base64", ""), validate=True)
        or fields.get("data", "").encode(),
    )


def _check_header(line: bytes) -> None:
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in line[:2]:
        raise RemoteProtocolError("the file is UTF-16; a traffic log is UTF-8, so convert it")
    try:
        header = json.loads(line)
        version = header["version"] if header["format"] == _FORMAT else None
    except (ValueError, LookupError, TypeError, RecursionError):
        version = None
    if not isinstance(version, int):
        raise RemoteProtocolError(
            f"not a traffic log: its first line is {line[:60]!r}, not {FILE_HEADER!r}"
        )
    if version > _VERSION:
        raise RemoteProtocolError(
            f"the log has format version {version}, and this sansio reads up to {_VERSION}; "
            "upgrade sansio to read it"
        )


def load_records(lines: Iterable[bytes]) -> Iterator[Record]:
    """Read a saved log, such as a file opened in binary mode.

    A last line that a crash cut short becomes a "note". Any other bad line raises
    `RemoteProtocolError`, after the records before it.
    """
    started, time = False, 0.0
    for number, line in enumerate(lines, 1):
        if not line.removeprefix(codecs.BOM_UTF8).strip():
            continue
        if not started:
            started = True
            _check_header(line)
            continue
        try:
            record = _load_record(line)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            if line.endswith(b"\n"):
                raise RemoteProtocolError(f"line {number} is not a record: {error}") from error
            record = Record(time=time, connection=0, kind="note", text="the log is cut short here")
        time = record.time
        yield record


def received_stream(records: Iterable[Record], *, connection: int | None = None) -> bytes:
    """Return the bytes that one connection received, or by default the log's whole stream.

    The whole stream joins, one after another, the connections that have the framing of the last
    stream. It leaves out HTTP error replies, and a half frame before a reconnect, as the client
    did. A log without any stream gives its other bodies.
    """
    bodies: dict[int, bytearray] = {}
    framings: dict[int, str] = {}
    failed, ended, newest = set(), set(), 0
    for record in records:
        key = record.connection
        if connection not in (None, key):
            continue
        newest = max(newest, key)
        if record.kind == "close" and record.text == "closed":
            ended.add(key)
        elif record.direction == "received" and record.kind == "data":
            bodies.setdefault(key, bytearray()).extend(record.data)
            framings[key] = record.framing
        elif record.direction == "received" and connection is None and (record.status or 0) >= 300:
            failed.add(key)
    good = sorted(bodies.keys() - failed)
    framing = next((framings[key] for key in good[::-1] if framings[key] not in ("", "json")), "")
    parts: list[bytes] = []
    for key in good:
        if framing in ("", framings[key]):
            part = bytes(bodies[key])
            if framing == "ndjson" and key < newest and key in ended:
                part = part.removesuffix(b"\n") + b"\n"  # A clean end completes the last line.
            elif framing in _LAST_FRAME and key < newest:
                part = found[0] if (found := _LAST_FRAME[framing].match(part)) else b""
            parts.append(part.removeprefix(codecs.BOM_UTF8) if parts else part)
    return b"".join(parts)
