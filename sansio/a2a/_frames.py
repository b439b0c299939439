"""The events of a task's stream, with the habits of real servers allowed for."""

from __future__ import annotations

from typing import Any

from .. import _json
from .._errors import ConnectionClosed, RemoteProtocolError
from ..http import Response
from ..http.flows import Flow, Read
from ..sse import Event as Frame
from ..sse import SSEDecoder
from ._dialect import Dialect
from ._errors import InvalidResponseError

_BOM = b"\xef\xbb\xbf"


class TaskFrames:
    """Reads a reply as server-sent events. If its `body` has been read already, it reads that.

    Some gateways relay a stream as a JSON text on each line. With `lines`, each becomes an event.
    """

    def __init__(self, response: Response, max_size: int, *, lines: bool) -> None:
        self.decoder = SSEDecoder(max_size=max_size)
        self.ended = False
        self.fault: Exception | None = None  # It came after the frames that `read` has returned.
        self._response, self._lines, self._field = response, lines, b"data: "
        self._ahead = [b"", response.body] if response.body else []

    def read(self, timeout: float | None = None) -> Flow[list[Frame]]:
        """Return the frames that one read completes, or raise OSError if the stream is cut."""
        try:
            data = self._ahead.pop() if self._ahead else (yield Read(self._response, timeout))
        except RemoteProtocolError as error:
            raise ConnectionClosed(str(error)) from error
        self.ended = not data
        if data and self._lines:
            data = self._field + data.removeprefix(_BOM) if self._field else data
            data, self._field = data.replace(b"\n", b"\n\ndata: "), b""
        try:
            frames = self.decoder.receive_data(data or b"\n\n")
        except RemoteProtocolError as error:
            frames, self.fault = error.completed, error
        # A last event may lack only its line ends. Its JSON shows whether it is whole.
        return frames if data else list(filter(_is_object, frames))


def _is_object(frame: Frame) -> bool:
    try:
        return isinstance(_json.loads(frame.data), dict)
    except ValueError:
        return False


def mislabelled(response: Response, max_size: int) -> TaskFrames | None:
    """Return the frames of a whole body that is not one JSON text, if it is a stream after all."""
    first = response.body.lstrip(_BOM + b" \r\n").partition(b"\n")[0].rstrip()
    lines = first.startswith(b"{") and first.endswith(b"}")
    events = first.startswith((b"data:", b"event:", b"id:", b"retry:", b":"))
    return TaskFrames(response, max_size, lines=lines) if lines or events else None


def body_of(frame: Frame, dialect: Dialect) -> Any:
    """Return the JSON of an event, or None for one that only keeps the stream alive."""
    try:
        body = _json.loads(frame.data)
    except ValueError as error:
        if frame.event == "message" and frame.data.strip() not in ("", "[DONE]"):
            message = f"An event is not JSON ({error}): {frame.data[:200]}"
            raise InvalidResponseError(message) from None
        body = frame.data if frame.event == "error" else None
    if frame.event == "error":
        raise dialect.decode_error(body)
    return None if frame.event in {"ping", "heartbeat", "keepalive", "keep-alive"} else body
