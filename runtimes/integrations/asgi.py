"""ASGI middleware that keeps any framework's event streams from holding up uvicorn's shutdown."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from sansio.http._headers import Headers, media_type

from ..aio.http._lookout import Lookout

__all__ = ["EndStreamsAtShutdown"]


class EndStreamsAtShutdown:
    """Wraps an ASGI application, and disconnects its event streams when uvicorn is told to stop.

    uvicorn waits for every open response before it exits, and an event stream may never end. With
    this around Django, or any other framework, each `text/event-stream` response ends as if its
    client had left, even if that client has stopped reading. Other responses may still finish.
    `EventSourceResponse` and `ASGIApp` do this by themselves.
    """

    def __init__(self, app: Callable[[Any, Any, Any], Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """Pass one request on to the application."""

        async def watch_and_send(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = list(message.get("headers", ()))
                if media_type(Headers._parsed(message["headers"])) == "text/event-stream":
                    lookout = Lookout.of(scope)
                    stack.enter_context(lookout.watching(partial(lookout.abandon, scope)))
            await send(message)

        with ExitStack() as stack:
            await self._app(scope, receive, watch_and_send)
