"""One client's stream of a task's events."""

from __future__ import annotations

from typing import Any

from ... import _json
from .._card import REST
from .._dialect import Dialect
from .._errors import A2AError
from .._models import Message
from ._effects import Send, Work
from ._engine import Engine
from ._events import encode
from ._service import Position

# They are not line breaks in SSE, but clients that use str.splitlines cut an event there.
_SEPARATORS = [(char.encode(), b"\\u%04x" % ord(char)) for char in "\x85\u2028\u2029"]


def _send(data: bytes) -> Send:
    if not data.isascii():
        for raw, escaped in _SEPARATORS:
            data = data.replace(raw, escaped)
    return Send(data)


def events(engine: Engine, start: Position, dialect: Dialect, id: Any) -> Work[None]:
    """Send the events, each with its number as its id, and all that are ready in one write."""
    if dialect.binding == REST:
        head, tail = b"data: ", b"\n\n"
    else:
        head, tail = b'data: {"jsonrpc":"2.0","id":%b,"result":' % _json.dumps(id), b"}\n\n"
    feed, after, finished = start.feed, start.after, start.complete
    frames = []
    if start.first is not None:
        label = b"" if isinstance(start.first, Message) else b"id: %d\n" % after
        frames.append(label + head + encode(start.first, dialect) + tail)
    horizon = start.horizon
    del start  # A snapshot can be large, and a stream can last.
    while not finished:
        if after < feed.last:
            for entry in (yield from feed.read(after, feed.last)):
                after += 1
                data = feed.payload(after, entry, dialect)
                frames.append(b"id: %d\n%b%b%b" % (after, head, data, tail))
                if entry.state and entry.state.settled and after >= horizon:
                    finished = True
                    break
        elif feed.record and feed.record.state.terminal:
            break
        elif not frames:
            yield engine.wait(feed)
        if frames:
            data, frames = b"".join(frames), []
            yield _send(data)
    if frames:
        yield _send(b"".join(frames))


def error_event(error: A2AError, dialect: Dialect, id: Any) -> Send:
    # A 0.3 JSON-RPC client looks for the error in an ordinary event.
    name = b"event: error\n" if dialect.binding == REST else b""
    return _send(b"%bdata: %b\n\n" % (name, _json.dumps(dialect.encode_error(error, id)[1])))
