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
from .._models import Event, Message, Part, Role, StatusUpdate, TaskState, TaskStatus, as_parts
from .._reading import read_event
from ._effects import Host
from .storage import Entry

Content: TypeAlias = str | Part | Iterable[str | Part]
"""What a handler sends: a string, a `Part`, or several of them."""

Decoded: TypeAlias = tuple[Entry, Any, Message | str | None]
"""An entry, its event, and the caller's message that led to it or the key that it has."""

STORED = Dialect("1.0", REST)  # Its events are bare StreamResponses.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_DEPTH = _json.MAX_DEPTH - 16  # What is stored must still fit in a task, a page and a reply.


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def encode(event: Event, dialect: Dialect = STORED) -> bytes:
    """Return an event's JSON, without JSON-RPC's envelope."""
    data = dialect.encode_event(event)
    return _json.dumps(data if dialect.binding == REST else data["result"])


def decode(entries: Iterable[Entry]) -> list[Decoded]:
    decoded = []
    for entry in entries:
        note: Any = entry.message and _json.loads(entry.message)
        note = Message.from_json(note) if isinstance(note, dict) else note
        decoded.append((entry, read_event(_json.loads(entry.data)), note))
    return decoded


def checked_json(value: Any) -> Any:
    """Return a model's JSON. Raise `JSONError` if it could be stored, but not shown in a task."""
    return _json._check(value.to_json(), _MAX_DEPTH, _MAX_DEPTH)


def check(event: Event) -> None:
    """Refuse an event that holds values of a handler's which could not be read again."""
    try:
        type(event).from_json(checked_json(event))
    except (ValueError, ValidationError) as error:
        raise LocalProtocolError(f"this cannot be sent: {error}") from error


def parts_of(content: Content) -> tuple[Part, ...]:
    if not (parts := as_parts(content)):
        raise LocalProtocolError("content needs at least one part")
    for part in parts:
        if (part.text, part.raw, part.url).count(None) + (part.data is ABSENT) != 3:
            raise LocalProtocolError("a Part has exactly one of text, raw, url and data")
    return parts


def text_chunk(task_id: str, context_id: str, artifact_id: str, text: str) -> bytes:
    """Encode appended text, which is nearly all of a stream, in a third of `encode`'s time."""
    artifact = {"artifactId": artifact_id, "parts": [{"text": text}]}
    update = {"taskId": task_id, "contextId": context_id, "artifact": artifact, "append": True}
    return _json.dumps({"artifactUpdate": update})


def agent_message(host: Host, content: Content, **fields: Any) -> Message:
    return Message(message_id=host.new_id(), role=Role.AGENT, parts=parts_of(content), **fields)


def status_entry(
    host: Host,
    task_id: str,
    context_id: str,
    state: TaskState,
    content: Content | None = None,
    metadata: Any = None,
) -> tuple[Entry, int]:
    """Return the entry for a new status, and its time."""
    ids: dict[str, Any] = {"task_id": task_id, "context_id": context_id}
    message = None if content is None else agent_message(host, content, **ids)
    time = datetime.fromtimestamp(host.wall_time(), UTC)
    status = TaskStatus(state=state, message=message, timestamp=time)
    event = StatusUpdate(**ids, status=status, metadata=metadata)
    if metadata is not None or not isinstance(content, str | None):
        check(event)
    return Entry(encode(event), state), microseconds(time)
