"""What a connection reports."""

from __future__ import annotations

from typing import Any, TypeAlias

import attrs

from .._framing import Noise
from ._model import quick

Id: TypeAlias = int | float | str | None


@quick
@attrs.frozen
class RequestReceived:
    """Answer it by passing this very object to `send_result` or `send_error`."""

    id: Id
    method: str
    params: Any


@quick
@attrs.frozen
class NotificationReceived:
    method: str
    params: Any


@attrs.frozen
class CancelReceived:
    """The peer has given up on `request`, which is still to be answered."""

    request: RequestReceived


@quick
@attrs.frozen
class CallSucceeded:
    id: int
    result: Any


@attrs.frozen
class CallFailed:
    """`error` is an `RPCError`, `TimeoutError`, `ConnectionClosed` or `RemoteProtocolError`.

    If the code of a typed result's own class raised, it is that exception.
    """

    id: int
    error: Exception


@attrs.frozen
class StrayResponse:
    """A late, duplicate or unknown response."""

    message: dict[str, Any]


@attrs.frozen
class InvalidMessage:
    """The peer sent something that was refused. Any error response that is due is queued."""

    reason: str


Event: TypeAlias = (
    RequestReceived
    | NotificationReceived
    | CancelReceived
    | CallSucceeded
    | CallFailed
    | StrayResponse
    | InvalidMessage
    | Noise
)
