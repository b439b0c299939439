"""Reading a reply's body as frames: events, lines, or one whole message."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from .._errors import ConnectionClosed, RemoteProtocolError
from .._framing import MAX_SIZE, Decoder
from ..ndjson import NDJSONDecoder
from ..sse import Event, SSEDecoder
from ._effects import Close, Emit, Flow, Read
from ._messages import Request, Response, parse_json, with_defaults
from ._requests import check, follow, read_body

SSE_TYPE = "text/event-stream"
NDJSON_TYPE = "application/x-ndjson"
JSON_TYPE = "application/json"

_Frame = TypeVar("_Frame")


def _is_ndjson(media_type: str) -> bool:
    return media_type.endswith(("ndjson", "jsonl", "jsonlines", "json-lines", "/stream+json"))


def _is_message(event: Event) -> bool:
    # Servers open a stream with an empty event, or keep it alive with events of other types.
    if event.event in ("message", "error"):
        return bool(event.data)
    return event.event != "ping" and event.data.lstrip().startswith(("{", "["))


class FrameReader(Generic[_Frame]):
    """Reads a response's body through a decoder, such as `SSEDecoder` or `NDJSONDecoder`."""

    def __init__(self, response: Response, decoder: Decoder[_Frame]) -> None:
        self._read = Read(response)
        self._decoder = decoder
        self._ended = False
        self._error: RemoteProtocolError | None = None

    def read(self) -> Flow[list[_Frame]]:
        """Return the frames of the next read that completes any, or none at the end.

        The frames ahead of a fault are returned first, and the next call raises it.
        """
        frames: list[_Frame] = []
        while not frames and not self._ended:
            data = yield self._read
            self._ended = not data
            try:
                frames = self._decoder.receive_data(data) if data else self._decoder.receive_eof()
            except RemoteProtocolError as error:
                frames, error.completed = error.completed, []
                self._error, self._ended = error, True
                yield Close(self._read.response)
        if self._error is not None and not frames:
            raise self._error
        return frames


class MessageReader:
    """Reads the JSON texts of a reply, whether it is one of them, NDJSON or an event stream.

    The Content-Type says which. `max_size` is the limit for one message.
    """

    def __init__(self, response: Response, *, max_size: int = MAX_SIZE) -> None:
        self._response = response
        self._max_size = max_size
        self._ended = False
        self._sse = SSEDecoder(max_size=max_size) if response.media_type == SSE_TYPE else None
        self._frames: FrameReader[Any] | None = None
        if self._sse is not None:
            self._frames = FrameReader(response, self._sse)
        elif _is_ndjson(response.media_type):
            self._frames = FrameReader(response, NDJSONDecoder(max_size=max_size))

    def read(self) -> Flow[list[bytes]]:
        """Return the next messages, unparsed, or none at the end. Any other type of reply
        raises ContentTypeError."""
        if self._frames is None:
            return (yield from self._whole())
        if self._sse is None:
            return (yield from self._frames.read())
        while events := (yield from self._frames.read()):
            if messages := [event.data.encode() for event in events if _is_message(event)]:
                return messages
        if self._sse.truncated:
            raise ConnectionClosed(f"the stream of {self._response.request} ended inside an event")
        return []

    def _whole(self) -> Flow[list[bytes]]:
        if self._ended:
            return []
        self._ended = True
        response = self._response
        if not response.media_type.endswith(("/json", "+json", "/json-rpc")):
            yield from check(response, JSON_TYPE, NDJSON_TYPE, SSE_TYPE)
        body = (yield from read_body(response, max_size=self._max_size)).body
        return [body.removeprefix(b"\xef\xbb\xbf")] if body.strip() else []


def open_lines(request: Request, max_size: int) -> Flow[tuple[Response, FrameReader[bytes]]]:
    response = yield from follow(with_defaults(request, {"Accept": f"{NDJSON_TYPE}, */*"}))
    # Docker and Kubernetes call their lines JSON, and file servers have no name for them.
    vague = response.media_type in (JSON_TYPE, "text/plain", "application/octet-stream")
    if vague or response.status == 204 or _is_ndjson(response.media_type):
        yield from check(response)
    else:
        yield from check(response, NDJSON_TYPE)
    return response, FrameReader(response, NDJSONDecoder(max_size=max_size))


def ndjson(request: Request, *, max_size: int = MAX_SIZE) -> Flow[None]:
    """Emit the JSON value on each line of the reply. `max_size` is the limit for one line."""
    response, reader = yield from open_lines(request, max_size)
    yield Emit()
    while lines := (yield from reader.read()):
        messages: list[Any] = []
        try:
            for line in lines:
                messages.append(parse_json(line, response, "next line"))
        except RemoteProtocolError:
            yield Close(response)
            yield Emit(messages)
            raise
        yield Emit(messages)
