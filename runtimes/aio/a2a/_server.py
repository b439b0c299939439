"""The A2A server, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any, Self

from sansio.http.server import Limits

from ...common import a2a as common
from ...common._binding import bind, parameters_of
from .. import http
from .._runtime import EventLoop

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

_ASGI = Callable[[MutableMapping[str, Any], Any, Any], Awaitable[None]]


class StoredTasks(common.StoredTasks):
    __doc__ = common.StoredTasks.__doc__

    @parameters_of(common.StoredTasks)
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)


class AgentApp(common.AgentApp[common.TaskContext]):
    __doc__ = common.AgentApp.__doc__

    @parameters_of(common.AgentApp[common.TaskContext])
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)

    async def __aenter__(self) -> Self:
        if not self._entered:
            self._rt = EventLoop()  # The last time, it may have run on the other kind.
        return await super().__aenter__()

    def asgi(self, *, limits: Limits | None = None, log: TrafficLog | None = None) -> _ASGI:
        """Return an ASGI application that serves this agent, for uvicorn or for a mount.

        If it gets lifespan events, it enters the `async with` block itself. A mounted application
        gets none, so enter the block in its host's own lifespan. `limits` and `log` are as for
        `ASGIApp`.
        """
        inner = http.ASGIApp(self, limits=limits, log=log, on_shutdown=self.aclose)

        async def application(scope: MutableMapping[str, Any], receive: Any, send: Any) -> Any:
            if scope["type"] != "lifespan" or self._entered:
                return await inner(scope, receive, send)
            try:
                await self.__aenter__()
            except Exception as error:
                await receive()
                return await send({"type": "lifespan.startup.failed", "message": str(error)})
            try:
                await inner(scope, receive, send)
            finally:
                await self.aclose(graceful=False)

        return application


serve = bind(common.serve, EventLoop)
