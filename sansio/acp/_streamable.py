"""Streamable HTTP, which is a draft of ACP's: what its two ends share.

A client POSTs each message. The agent's messages come on event streams: one for the connection,
and one for each session. This follows the official Python SDK, 1.1.0.
"""

from __future__ import annotations

from typing import Any

from .._json import JSONError, loads

CONNECTION_ID, SESSION_ID = "Acp-Connection-Id", "Acp-Session-Id"
ATTACHING = ("session/load", "session/resume")
# The methods whose POST names its session in a header too.
SCOPED = (
    "session/prompt",
    "session/cancel",
    "session/close",
    "session/set_mode",
    "session/set_config_option",
)


class Envelope:
    """What routing needs to know of a message. A member that is missing or odd is None."""

    __slots__ = ("id", "is_result", "method", "session_id")

    def __init__(self, message: Any) -> None:
        self.id = member(message, "id")
        self.method = member(message, "method")
        self.is_result = isinstance(message, dict) and "result" in message
        name = member(message, "params" if self.method else "result", "sessionId")
        self.session_id = name if isinstance(name, str) else None

    @classmethod
    def of(cls, text: bytes) -> Envelope:
        try:
            return cls(loads(text))
        except JSONError:
            return cls(None)

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None


def member(value: Any, *keys: str) -> Any:
    """What the keys lead to, if that is a string or a number."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) in (str, int, float) else None
