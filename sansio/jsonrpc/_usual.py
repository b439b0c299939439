"""The short way for a connection's usual messages, which is in C (`_c/envelope.c`).

A usual message is a well-formed notification, request or result, on its own and within the
limits. For any other, and for all where there is no C, these functions return None.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

from .._framing import ACCELERATED
from ._events import CallSucceeded, NotificationReceived, RequestReceived

Reader = Callable[[Any], Any]
"""From a frame to its event. A `CallSucceeded` is yet to be matched with a call."""
Writer = Callable[[Any, Any, Any], bytes | None]
"""From an id, a method and params to a frame. A result has no method, a notification no id."""

_FRAMINGS = (None, "ndjson", "content-length")


class Usual(NamedTuple):
    framing: int
    max_size: int
    max_depth: int
    cancel_method: str | None
    notification: type = NotificationReceived
    request: type = RequestReceived
    success: type = CallSucceeded


def never(*_: object) -> None:
    return None


def short_ways(
    framing: object, marked: bool, max_size: float, max_depth: float, cancel_method: str | None
) -> tuple[Reader, Writer]:
    """`marked` is whether messages have the member "jsonrpc"."""
    if not (ACCELERATED and marked) or framing not in _FRAMINGS:
        return never, never
    from .._speedups import read_usual, write_usual

    limits = int(min(max_size, sys.maxsize)), int(min(max_depth, sys.maxsize))
    usual = Usual(_FRAMINGS.index(framing), *limits, cancel_method)
    return MethodType(read_usual, usual), MethodType(write_usual, usual)  # Cheaper than a partial.
