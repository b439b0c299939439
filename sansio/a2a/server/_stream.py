"""One client's stream of a task's events: where it starts, and its frames."""

from __future__ import annotations

import re
from typing import Any

import attrs

from ... import _json
from .._card import REST
from .._dialect import Dialect
from .._errors import A2AError, InternalError, InvalidParamsError
from .._models import Message, Task
from ._effects import Send, Work
from ._engine import Engine
from ._events import encode
from ._feed import Feed
from ._finding import as_reply, trimmed
from ._run import Run

# They are not line breaks in SSE, but clients that use str.splitlines cut an event there.
_SEPARATORS = [(char.encode(), b"\\u%04x" % ord(char)) for char in "\x85\u2028\u2029"]


@attrs.define
class Position:
    """Where a stream starts: with `first`, if any, and then the entries past `after`."""

    feed: Feed
    after: int
    first: Task | Message | None = None
    horizon: int = 0
    """An interrupted state before this entry has been answered, so it does not end the stream."""
    complete: bool = False
    """Nothing follows `first`."""


def opening(run: Run) -> Work[Position]:
    """Wait for the first thing that a run's client is told."""
    while not (run.accepted or run.done or (run.reply and run.engine.outage)):
        yield run.engine.wait(run.feed)
    if run.accepted:
        return Position(run.feed, run.opening, as_reply(run.task, run.request))
    if run.reply is None:
        raise run.error or InternalError
    return Position(run.feed, 0, run.reply, complete=True)


def resuming(feed: Feed, seen: str, history_length: int | None = None) -> Work[Position]:
    """Start after the event whose id is `seen` or, without one, with a snapshot."""
    if not seen:
        fold = yield from feed.snapshot()
        return Position(feed, fold.count, trimmed(fold.task, history_length))
    if not re.fullmatch("[0-9]{1,18}", seen) or int(seen) > feed.last:
        reason = f"{seen[:40]!r} is not the id of an event of this task, whose last is {feed.last}"
        raise InvalidParamsError(f"Last-Event-ID: {reason}")
    return Position(feed, int(seen), None, feed.last)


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
        start.first = None  # A snapshot can be large, and a stream can last.
    while frames or not finished:
        if after < feed.last and not finished:
            for entry in (yield from feed.read(after, feed.last)):
                after += 1
                data = feed.payload(after, entry, dialect)
                frames.append(b"id: %d\n%b%b%b" % (after, head, data, tail))
                if entry.state and entry.state.settled and after >= start.horizon:
                    finished = True
                    break
        if frames:
            data, frames = b"".join(frames), []
            yield _send(data)
        elif feed.record and feed.record.state.terminal:
            return
        else:
            yield engine.wait(feed)


def error_event(error: A2AError, dialect: Dialect, id: Any) -> Send:
    # A 0.3 JSON-RPC client looks for the error in an ordinary event.
    name = b"event: error\n" if dialect.binding == REST else b""
    return _send(b"%bdata: %b\n\n" % (name, _json.dumps(dialect.encode_error(error, id)[1])))


def _send(data: bytes) -> Send:
    for raw, escaped in () if data.isascii() else _SEPARATORS:
        data = data.replace(raw, escaped)
    return Send(data)
