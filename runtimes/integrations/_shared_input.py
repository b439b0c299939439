"""Letting a Starlette route read its request's body while the response listens for a disconnect.

ASGI delivers both through one `receive`, so whoever listens would take the body away.
"""

from __future__ import annotations

import inspect
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.types import Message, Receive, Scope

from sansio import LocalProtocolError

from ..common._runtime import Runtime
from ..common._waits import until

_ROOM = 1024 * 1024  # Bytes of the body that are read ahead of the route.
_PATIENCE = 30.0  # Seconds after which a body that fills the room is taken to be unwanted.


@contextmanager
def share_input(rt: Runtime, scope: Scope, receive: Receive) -> Iterator[Receive]:
    """Give a `receive` for the response, which keeps each message for the route's `Request`."""
    kept, changed = deque[Message](), rt.signal()
    size, listening, dropped = 0, True, False

    async def listen() -> Message:
        nonlocal size, dropped
        # A disconnect would go unnoticed behind a body that nobody reads.
        dropped = dropped or not await until(rt, changed, lambda: size < _ROOM, _PATIENCE)
        message = await receive()
        if not dropped:
            kept.append(message)
            size += len(message.get("body", b""))
            changed.notify_all()
        return message

    async def replay() -> Message:
        nonlocal size
        if dropped:
            raise LocalProtocolError(
                f"the request's body lay unread for {_PATIENCE:g} s, and is gone"
            )
        await until(rt, changed, lambda: kept or not listening)
        if not kept:
            return await receive()
        size -= len(kept[0].get("body", b""))
        changed.notify_all()
        return kept.popleft()

    # A response is not given the request, but the function that calls it has that.
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if isinstance(request := frame.f_locals.get("request"), Request) and request.scope is scope:
            request._receive = replay
            break
    try:
        yield listen
    finally:
        listening = False
        changed.notify_all()
