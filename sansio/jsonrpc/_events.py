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
    """The peer has called `method`. `params` is parsed JSON, or None if there were none.

    Answer it once, by passing this very object to `send_result` or `send_error`.
    """

    id: Id
    method: str
    params: Any


@quick
@attrs.frozen
class NotificationReceived:
    """The peer has sent a message that gets no answer. `params` is parsed JSON, or None."""

    method: str
    params: Any


@attrs.frozen
class CancelReceived:
    """The peer has given up on `request`, which is still to be answered."""

    request: RequestReceived


@quick
@attrs.frozen
class CallSucceeded:
    """The peer has answered the call for which `send_request` returned `id`.

    `result` is parsed JSON, or an instance of the result's type if the call was typed.
    """

    id: int
    result: Any


@attrs.frozen
class CallFailed:
    """The call for which `send_request` returned `id` has ended without a result.

    `error` is an `RPCError`, `TimeoutError`, `ConnectionClosed` or `RemoteProtocolError`. If the
    code of a typed result's own class raised, it is that exception.
    """

    id: int
    error: Exception


@attrs.frozen
class StrayResponse:
    """The peer has sent a response that no call waits for, because it is late or repeated.

    `message` is the whole response. There is nothing to do but log it.
    """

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
