"""What an application may hand over as a server-sent event."""

from __future__ import annotations

from typing import Any

from sansio import _json
from sansio.sse import Event


def as_event(item: Any) -> tuple[str, str | None, str | None]:
    """Return the data, the type and the id of an `Event`, string, pydantic model or JSON value."""
    if isinstance(item, str):
        return item, None, None
    if isinstance(item, Event):
        return item.data, None if item.event == "message" else item.event, item.id or None
    if hasattr(item, "model_dump_json"):
        return item.model_dump_json(by_alias=True), None, None
    return _json.dumps(item).decode(), None, None
