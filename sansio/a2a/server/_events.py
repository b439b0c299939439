"""A handler's values as the entries of a log, and entries as events again."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from ... import _json
from ..._errors import LocalProtocolError
from ...jsonrpc import ABSENT, ValidationError
from .._card import REST
from .._dialect import Dialect
from .._models import (
    Event,
    Message,
    Metadata,
    Part,
    Role,
    StatusUpdate,
    TaskState,
    TaskStatus,
    as_parts,
)
from .._reading import read_event
from .._reducer import TaskReducer
from ._effects import Host
from .storage import Entry

Content: TypeAlias = str | Part | Iterable[str | Part]
"""What a handler sends: a string, a `Part`, or several of them."""

STORED = Dialect("1.0", REST)  # Its events are bare StreamResponses.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_DEPTH = _json.MAX_DEPTH - 16  # What is stored must still fit in a task, a page and a reply.


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def encode(event: Event, dialect: Dialect = STORED) -> bytes:
    """Return an event's JSON, without JSON-RPC's envelope."""
    data = dialect.encode_event(event)
    return _json.dumps(data if dialect.binding == REST else data["result"])


def decode(entry: Entry) -> Any:
    return read_event(_json.loads(entry.data))


def note_of(entry: Entry) -> Message | str | None:
    """Return the caller's message that led to an entry, or the key that it was written with."""
    if entry.message is None:
        return None
    note = _json.loads(entry.message)
    return note if isinstance(note, str) else Message.from_json(note)


def fold(reducer: TaskReducer, entries: Iterable[Entry]) -> None:
    for entry in entries:
        if isinstance(note := note_of(entry), Message):
            reducer.apply(note)
        reducer.apply(decode(entry))


def size_of(entries: Iterable[Entry]) -> int:
    return sum([len(entry.data) + len(entry.message or b"") for entry in entries])


def check_depth(value: Any) -> None:
    """Raise JSONError for a value that could be stored, but not shown inside a task."""
    _json._check(value, _MAX_DEPTH, _MAX_DEPTH)


def parts_of(content: Content) -> tuple[Part, ...]:
    if type(content) is str:
        return (Part(text=content),)
    parts = as_parts(content)
    if not parts:
        raise LocalProtocolError("content needs at least one part")
    for part in parts:
        if (part.text, part.raw, part.url).count(None) + (part.data is ABSENT) != 3:
            raise LocalProtocolError("a Part has exactly one of text, raw, url and data")
    return parts


def checked(event: Any) -> bytes:
    """Encode an event that holds a handler's own values, which must be readable again."""
    data = event.to_json()
    try:
        check_depth(data)
        type(event).from_json(data)
        return encode(event)
    except (ValueError, ValidationError) as error:
        raise LocalProtocolError(f"this cannot be sent: {error}") from error


def text_chunk(
    task_id: str, context_id: str, artifact_id: str, text: str, append: bool, last: bool
) -> bytes:
    """Encode the commonest event as `encode` would, in a third of the time."""
    artifact = {"artifactId": artifact_id, "parts": [{"text": text}]}
    update: dict[str, Any] = {"taskId": task_id, "contextId": context_id, "artifact": artifact}
    if append:
        update["append"] = True
    if last:
        update["lastChunk"] = True
    return _json.dumps({"artifactUpdate": update})


def status_event(
    host: Host,
    task_id: str,
    context_id: str,
    state: TaskState,
    content: Content | None = None,
    metadata: Metadata = None,
) -> tuple[Entry, int]:
    """Return the entry for a new status, and its time."""
    message = None
    if content is not None:
        message = Message(
            message_id=host.new_id(),
            context_id=context_id,
            task_id=task_id,
            role=Role.AGENT,
            parts=parts_of(content),
        )
    time = datetime.fromtimestamp(host.wall_time(), UTC)
    status = TaskStatus(state=state, message=message, timestamp=time)
    event = StatusUpdate(task_id=task_id, context_id=context_id, status=status, metadata=metadata)
    plain = metadata is None and (content is None or type(content) is str)
    return Entry(encode(event) if plain else checked(event), state), microseconds(time)
