"""Reading a reply's body as frames: events, lines, or one whole message."""

from __future__ import annotations

import re
from typing import Any, Generic, TypeVar

import attrs

from .._errors import ConnectionClosed, RemoteProtocolError
from .._framing import MAX_SIZE, Decoder
from .._whole_body import WholeBody
from ..ndjson import NDJSONDecoder
from ..sse import Event, SSEDecoder
from ._effects import Close, Emit, Flow, Read
from ._messages import ContentTypeError, Request, Response, parse_json, with_defaults
from ._requests import check, follow

SSE_TYPE = "text/event-stream"
NDJSON_TYPE = "application/x-ndjson"
JSON_TYPE = "application/json"

_BLANK = b" \t\r\n\xef\xbb\xbf"  # With a byte order mark.
_LINE_END = re.compile(rb"[\r\n]")

_Frame = TypeVar("_Frame")


def _is_ndjson(media_type: str) -> bool:
    return media_type.endswith(("ndjson", "jsonl", "jsonlines", "json-lines", "/stream+json"))


def _is_message(event: Event) -> bool:
    # Servers open a stream with an empty event, or keep it alive with events of other types.
    if event.event in ("message", "error"):
        return bool(event.data)
    return event.event != "ping" and event.data.lstrip().startswith(("{", "["))


def _sniff(response: Response, max_size: int) -> Flow[tuple[str, list[bytes]]]:
    """Tell the type of a reply that names none by its first line. Return the reads made, too."""
    start, line, data, ended = bytearray(), bytearray(), b" ", list[bytes]()
    while data and not ended and len(start) <= max_size:
        start += (data := (yield Read(response)))
        piece, *ended = _LINE_END.split(data if line else data.lstrip(_BLANK), 1)
        line += piece
    reads = [bytes(start)] if data else [bytes(start), b""]
    if line.startswith((b"{", b"[")):
        return NDJSON_TYPE if line.rstrip()[-1] in b"}]" else JSON_TYPE, reads
    return "text/html" if line[:1] == b"<" else SSE_TYPE, reads


def _wrong_type(response: Response, reads: list[bytes], *expected: str) -> Flow[None]:
    yield Close(response)
    raise ContentTypeError(attrs.evolve(response, body=b"".join(reads)[:65536]), expected)


class FrameReader(Generic[_Frame]):
    """Reads a response's body through a decoder, such as `SSEDecoder` or `NDJSONDecoder`.

    In a flow, call `yield from reader.read()` in a loop, or `yield from reader.emit()` once. The
    attribute `delivered` says whether any frame has come yet.
    """

    def __init__(self, response: Response, decoder: Decoder[_Frame]) -> None:
        self.delivered = False
        self._read = Read(response)
        self._decoder = decoder
        self._ahead: list[bytes] = []  # Reads that were made to tell the reply's type.
        self._ended = False
        self._error: RemoteProtocolError | None = None

    def read(self) -> Flow[list[_Frame]]:
        """Wait for at least one frame, and return all that are complete. At the end, return [].

        If the body is malformed, the frames ahead of the fault are returned first, and the next
        call raises `RemoteProtocolError`. A body that is cut short raises an `OSError`.
        """
        frames: list[_Frame] = []
        while not frames and not self._ended:
            try:
                data = self._ahead.pop(0) if self._ahead else (yield self._read)
                self._ended = not data
                frames = self._decode(data) if data else self._decoder.receive_eof()
            except RemoteProtocolError as error:
                frames, error.completed = error.completed, []
                self._error, self._ended = error, True
                yield Close(self._read.response)
        if self._error is not None and not frames:
            raise self._error
        return frames

    def emit(self) -> Flow[None]:
        """Emit every frame, up to the end of the body. It raises what `read` does, and costs less
        for each frame than a loop over `read`.
        """
        self._read = Read(self._read.response, relay=self._decode)
        try:
            while frames := (yield from self.read()):
                yield Emit(frames)
        finally:
            self._read = Read(self._read.response)  # The relay made a cycle of references.

    def _decode(self, data: bytes) -> list[_Frame]:
        if frames := self._decoder.receive_data(data):
            self.delivered = True
        return frames


def event_reader(
    response: Response, decoder: SSEDecoder, max_size: int
) -> Flow[FrameReader[Event]]:
    """Some LLM servers name no type for their events, so then the body itself is looked at."""
    reader = FrameReader(response, decoder)
    if not response.media_type:
        kind, reader._ahead = yield from _sniff(response, max_size)
        if kind != SSE_TYPE:
            yield from _wrong_type(response, reader._ahead, SSE_TYPE)
    return reader


class MessageReader:
    """Reads the JSON texts of a reply, whether it is one of them, NDJSON or an event stream.

    The Content-Type says which, or where there is none, the body's first line. `max_size` is
    the limit for one message. `decoder` is the `SSEDecoder` of an event stream, once it is read.
    """

    def __init__(self, response: Response, *, max_size: int = MAX_SIZE) -> None:
        self.decoder: SSEDecoder | None = None
        self._response = response
        self._max_size = max_size
        self._frames: FrameReader[Any] | None = None

    def read(self) -> Flow[list[bytes]]:
        """Wait for at least one message, and return their JSON texts. At the end, return [].

        Empty events and pings are skipped. A reply of any other type raises `ContentTypeError`, and
        an event stream that ends inside an event raises `ConnectionClosed`.
        """
        if self._frames is None:
            self._frames = yield from self._start()
        if self.decoder is None:
            return (yield from self._frames.read())
        while events := (yield from self._frames.read()):
            if messages := [event.data.encode() for event in events if _is_message(event)]:
                return messages
        if self.decoder.truncated:
            raise ConnectionClosed(f"the stream of {self._response.request} ended inside an event")
        return []

    def _start(self) -> Flow[FrameReader[Any]]:
        response, expected = self._response, (JSON_TYPE, NDJSON_TYPE, SSE_TYPE)
        kind, ahead = response.media_type, list[bytes]()
        if not kind:
            kind, ahead = yield from _sniff(response, self._max_size)
        decoder: Any
        if kind == SSE_TYPE:
            decoder = self.decoder = SSEDecoder(max_size=self._max_size)
        elif _is_ndjson(kind):
            decoder = NDJSONDecoder(max_size=self._max_size)
        elif kind.endswith(("/json", "+json", "/json-rpc")):
            decoder = WholeBody(f"the reply to {response.request}", self._max_size)
        else:
            yield from (
                _wrong_type(response, ahead, *expected) if ahead else check(response, *expected)
            )
        reader = FrameReader[Any](response, decoder)
        reader._ahead = ahead
        return reader


class _Values:
    """The decoder of NDJSON that gives each line's value."""

    def __init__(self, response: Response, max_size: int) -> None:
        self._response = response
        self._lines = NDJSONDecoder(max_size=max_size)

    def receive_data(self, data: bytes) -> list[Any]:
        try:
            lines = self._lines.receive_data(data)
        except RemoteProtocolError as error:
            error.completed = self._parse(error.completed)
            raise
        return self._parse(lines)

    def receive_eof(self) -> list[Any]:
        return self._parse(self._lines.receive_eof())

    def _parse(self, lines: list[bytes]) -> list[Any]:
        values: list[Any] = []
        try:
            for line in lines:
                values.append(parse_json(line, self._response, "next line"))
        except RemoteProtocolError as error:
            error.completed = values
            raise
        return values


def open_lines(request: Request) -> Flow[Response]:
    response = yield from follow(with_defaults(request, {"Accept": f"{NDJSON_TYPE}, */*"}))
    # Docker and Kubernetes call their lines JSON, and file servers have no name for them.
    vague = response.media_type in ("", JSON_TYPE, "text/plain", "application/octet-stream")
    if vague or response.status == 204 or _is_ndjson(response.media_type):
        yield from check(response)
    else:
        yield from check(response, NDJSON_TYPE)
    return response


def ndjson(request: Request, *, max_size: int = MAX_SIZE) -> Flow[None]:
    """Emit the JSON value on each line of the reply. This is the flow behind `Client.ndjson`.

    A line that is not JSON, or is longer than `max_size`, raises `RemoteProtocolError` after the
    values before it.
    """
    response = yield from open_lines(request)
    yield Emit()
    decoder: Any = _Values(response, max_size)
    yield from FrameReader(response, decoder).emit()
