"""Error responses, and JSON that does not fit a model."""

from __future__ import annotations

import enum
from typing import Any

from .._errors import RemoteProtocolError, SansioError


class ErrorCode(enum.IntEnum):
    """The codes of JSON-RPC 2.0 §5.1, two of LSP's, and one of this library's."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    REQUEST_CANCELLED = -32800
    UNKNOWN = -32001
    TOO_MANY_REQUESTS = -32050


class RPCError(SansioError):
    """An error response, with the `code`, `message` and optional `data` of JSON-RPC 2.0 §5.1.

    A call raises it when the peer answers with an error, and the connection goes on. Raise it in
    a handler to send one. `ErrorCode` has the standard codes.
    """

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code = int(code)
        self.message = str(message)
        self.data = data

    def __str__(self) -> str:
        text = f"{self.message} (error {self.code})"
        if self.data is None:
            return text
        data = repr(self.data)
        return f"{text}: {data[:200]}{'...' * (len(data) > 200)}"

    def to_json(self) -> dict[str, Any]:
        """Return the error as the `error` member of a response, without `data` if that is None."""
        error = {"code": self.code, "message": self.message}
        return error if self.data is None else {**error, "data": self.data}

    @staticmethod
    def from_json(error: Any) -> RPCError:
        """Read the `error` member of a response.

        Some peers send a string as the code, or none. Such an error gets the code `UNKNOWN`,
        and its `data` is the whole member.
        """
        fields = error if isinstance(error, dict) else {"message": error}
        code, message = fields.get("code"), fields.get("message")
        if not isinstance(message, str):
            message = "the peer gave no message"
        if type(code) is int:
            return RPCError(code, message, fields.get("data"))
        return RPCError(ErrorCode.UNKNOWN, message, error)


class ValidationError(RemoteProtocolError):
    """JSON does not fit its type. `path` leads to the field, as in `$.items[2].name`."""

    def __init__(self, reason: str, *steps: str | int) -> None:
        super().__init__(reason)
        self.reason = reason
        self._steps = list(steps)  # Innermost first: each enclosing hook appends its own.

    @property
    def path(self) -> str:
        """Where the fault is in the JSON, from its root `$`. `reason` says what the fault is."""
        return "$" + "".join(
            f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r:.60}]"
            for step in reversed(self._steps)
        )

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"
