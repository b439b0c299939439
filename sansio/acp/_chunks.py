"""A short cut, both ways, for the update that is nearly all of the traffic: a chunk of plain text.

Anything with one member more or less takes the general path, whose results these must equal.
"""

from __future__ import annotations

import functools
from typing import Any

from .._json import dumps
from ..jsonrpc._model import message_reader
from ._content import TextContent
from ._updates import AgentMessageChunk, AgentThoughtChunk, SessionNotification

_KINDS = {kind.TAG[1]: kind for kind in (AgentMessageChunk, AgentThoughtChunk) if kind.TAG}


def read_update(params: Any) -> SessionNotification:
    """Read the params of `session/update`, or raise `ValidationError`."""
    try:
        session_id, update = params["sessionId"], params["update"]
        kind, content = _KINDS[update["sessionUpdate"]], update["content"]
        text, message_id = content["text"], update.get("messageId")
        if (
            type(text) is type(session_id) is str
            and content["type"] == "text"
            and len(params) == len(content) == len(update) - (type(message_id) is str) == 2
        ):
            return SessionNotification(session_id, kind(TextContent(text), message_id))
    except (KeyError, TypeError):
        pass
    return message_reader(SessionNotification)(params)  # type: ignore[no-any-return]


def write_update(session_id: str, update: Any) -> bytes | None:
    """Return the whole notification as JSON, if the update is a plain chunk."""
    kind: Any = type(update)
    if kind is not AgentMessageChunk and kind is not AgentThoughtChunk:
        return None
    content = update.content
    if (
        type(content) is TextContent
        and type(content.text) is str
        and update.meta is content.meta is None
        and update.message_id is content.annotations is None
        and not (update.extra or content.extra)
    ):
        return _head(session_id, kind.TAG[1]) + dumps(content.text) + b"}}}}"
    return None


@functools.lru_cache(256)
def _head(session_id: str, tag: str) -> bytes:
    params = SessionNotification(session_id, _KINDS[tag](TextContent(""))).to_json()
    whole = dumps({"jsonrpc": "2.0", "method": SessionNotification.METHOD, "params": params})
    return whole.removesuffix(b'""}}}}')
