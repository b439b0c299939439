"""Noticing that uvicorn has been told to stop.

It waits for open responses before it tells an application anything, so for a stream it would wait
forever. ASGI has no earlier signal, so this finds uvicorn's `Server` and polls its `should_exit`.
Under any other host it does nothing.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

from anyio.lowlevel import RunVar

from .._runtime import EventLoop

_POLL = 0.2
_ABANDONED = "sansio.abandoned"
_LOOKOUTS = RunVar[dict[object, "Lookout"]]("sansio.lookouts")


def _servers() -> Iterator[Any]:
    """Find the servers that the tasks of this event loop are running."""
    with suppress(RuntimeError):  # This is trio.
        for task in asyncio.all_tasks():
            coroutine: Any = task.get_coro()
            while frame := getattr(coroutine, "cr_frame", None):
                in_server = frame.f_code.co_qualname.startswith("Server.")
                if in_server and hasattr(server := frame.f_locals.get("self"), "server_state"):
                    yield server
                coroutine = coroutine.cr_await


class Lookout:
    """Watches the uvicorn server that has connections on `port`. Get one from `of`."""

    def __init__(self, port: object) -> None:
        def has_port(server: Any) -> bool:
            addresses = (getattr(each, "server", None) for each in server.server_state.connections)
            return any(address and address[1] == port for address in addresses)

        self._server = max(_servers(), key=has_port, default=None)
        self._alarms = Counter[Callable[[], object]]()
        self._polling = self._has_abandoned = False

    @classmethod
    def of(cls, scope: MutableMapping[str, Any]) -> Lookout:
        """Return the lookout for the server of an ASGI request."""
        if (lookouts := _LOOKOUTS.get(None)) is None:
            _LOOKOUTS.set(lookouts := {})
        _, port = scope.get("server") or (None, None)
        if (
            port not in lookouts or lookouts[port].stopping
        ):  # A new server may have taken its place.
            lookouts[port] = cls(port)
        return lookouts[port]

    @property
    def stopping(self) -> bool:
        return bool(self._server and self._server.should_exit)

    @contextmanager
    def watching(self, alarm: Callable[[], object]) -> Iterator[None]:
        """Within the block, call `alarm` again and again once the server is stopping."""
        self._alarms[alarm] += 1
        self._start()
        try:
            yield
        finally:
            self._alarms[alarm] -= 1
            if not self._alarms[alarm]:
                del self._alarms[alarm]

    def abandon(self, scope: MutableMapping[str, Any]) -> None:
        """Drop a request's connection. uvicorn would wait for its client to read, maybe forever."""
        scope.get("state", scope)[_ABANDONED] = True  # Middleware that copies a scope keeps that.
        self._has_abandoned = True
        self._start()

    def _start(self) -> None:
        if self._server and not self._polling:
            self._polling = True
            EventLoop().start(self._poll)

    async def _poll(self) -> None:
        while self._alarms or self._has_abandoned:
            await asyncio.sleep(_POLL)
            for alarm in list(self._alarms) if self.stopping else ():
                alarm()
            if self._has_abandoned:
                self._has_abandoned = False
                self._drop_abandoned()
        self._polling = False

    def _drop_abandoned(self) -> None:
        for connection in list(self._server.server_state.connections):  # type: ignore[union-attr]
            scope = getattr(connection, "scope", None) or {}
            if _ABANDONED in scope.get("state", scope):
                connection.transport.abort()
