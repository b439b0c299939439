"""What a dispatcher hands out, and the table in which it looks a method up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import attrs

from .._framing import Noise
from ._errors import ErrorCode, RPCError
from ._events import CallFailed, CallSucceeded, InvalidMessage, RequestReceived, StrayResponse
from ._method import Declared
from ._model import Notification, Request, quick


@quick
@attrs.define(eq=False, repr=False, weakref_slot=False)
class Job:
    """A `handler` to run with `params`. `request` is None for a notification.

    `cancelled` turns true when the peer cancels the request.
    """

    handler: Callable[..., Any]
    method: str
    params: Any
    request: RequestReceived | None
    cancelled: bool = attrs.field(default=False, init=False)
    # The class or the declared method that the params were read as.
    _typed: Any = attrs.field(default=None, init=False)


@attrs.frozen
class JobCancelled:
    """Stop this job if you can. It must still end by `finish` or `fail`."""

    job: Job


@attrs.frozen
class HandlerFailed:
    """For the log: the peer is told only that there was an internal error."""

    method: str
    error: BaseException


Problem: TypeAlias = HandlerFailed | InvalidMessage | StrayResponse | Noise
"""What is reported for the log, while the connection goes on."""
Action: TypeAlias = Job | JobCancelled | CallSucceeded | CallFailed | Problem


class Route(NamedTuple):
    handler: Callable[..., Any]
    model: Any = None


def route(key: Any, handler: Callable[..., Any]) -> tuple[str, Route]:
    """Return the method's name for a key of `handlers`, and its route."""
    if not callable(handler):
        raise TypeError(f"the handler of {key!r} must be a function, not {type(handler).__name__}")
    if isinstance(key, str):
        return key, Route(handler)
    if isinstance(key, Declared):
        return key.name, Route(handler, key)
    if isinstance(key, type) and issubclass(key, (Request, Notification)):
        return key.METHOD, Route(handler, key)
    raise TypeError(f"expected a name, a Method, or a Request or Notification class, not {key!r}")


def cancelled_error() -> RPCError:
    return RPCError(ErrorCode.REQUEST_CANCELLED, "request cancelled")


def no_such_method(method: str) -> RPCError:
    return RPCError(ErrorCode.METHOD_NOT_FOUND, f"method not found: {method[:200]}")
