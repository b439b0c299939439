"""Noticing that uvicorn has been told to stop.

It waits for open responses before it tells an application anything, so for a stream it would wait
forever. Its server can be found as the owner of its signal handler.
"""

from __future__ import annotations

import signal
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from .._runtime import Runtime
from .._waits import sleep

_POLL = 0.2
_ABANDONED = "sansio.abandoned"


class Lookout:
    """Once it is posted, and for as long as it is `needed`, it awaits `alarm()` during a stop."""

    def __init__(self, needed: Callable[[], object], alarm: Callable[[], Awaitable[None]]) -> None:
        self._needed, self._alarm = needed, alarm
        self._server: Any = None
        self._watching = False

    @property
    def stopping(self) -> bool:
        return bool(self._server and self._server.should_exit)

    def find_server(self) -> None:
        """Call this for each request, as a process may run one server after another."""
        owner = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        self._server = owner if hasattr(owner, "should_exit") else None

    def post(self, rt: Runtime) -> None:
        if self._server and not self._watching:
            self._watching = True
            rt.start(self._watch, rt)

    def abandon(self, scope: MutableMapping[str, Any]) -> None:
        """Mark the connection of an ASGI request for `drop_stalled`."""
        scope.get("state", scope)[_ABANDONED] = True  # Middleware that copies a scope keeps that.

    def drop_stalled(self) -> None:
        """uvicorn closes a connection only once its client has read all, which may be never."""
        with suppress(AttributeError):  # There is no server, or it is laid out otherwise.
            for connection in list(self._server.server_state.connections):
                scope = getattr(connection, "scope", None) or {}
                abandoned = _ABANDONED in scope.get("state", scope)
                if abandoned and connection.transport.get_write_buffer_size():
                    connection.transport.abort()

    async def _watch(self, rt: Runtime) -> None:
        try:
            while self._needed():
                if self.stopping:
                    await self._alarm()
                await sleep(rt, _POLL)
        finally:
            self._watching = False
