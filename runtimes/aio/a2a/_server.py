"""The A2A server, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from sansio.a2a.server import Agent, TaskLimits
from sansio.http.server import Limits

from ...common import a2a as common
from ...common._binding import bind, options_of
from ...stores import Store
from .. import http
from .._runtime import EventLoop

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

_ASGI = Callable[[MutableMapping[str, Any], Any, Any], Awaitable[None]]


class StoredTasks(common.StoredTasks):
    __doc__ = common.StoredTasks.__doc__

    def __init__(self, store: Store | str, *, limits: TaskLimits | None = None) -> None:
        super().__init__(EventLoop(), store, limits=limits)


class AgentApp(common.AgentApp):
    __doc__ = common.AgentApp.__doc__

    @options_of(common.AgentApp)
    def __init__(
        self, agent: Agent[common.TaskContext], **options: Unpack[common.AppOptions]
    ) -> None:
        super().__init__(EventLoop(), agent, **options)

    async def __aenter__(self) -> Self:
        if not self._entered:
            self._rt = EventLoop()  # The last time, it may have run on the other kind.
        return await super().__aenter__()

    def asgi(self, *, limits: Limits | None = None, log: TrafficLog | None = None) -> _ASGI:
        """Return an ASGI application, which enters the block itself if it gets lifespan events.

        A mounted one gets none, so its host's own lifespan has to enter the block.
        """
        inner = http.ASGIApp(self, limits=limits, log=log, on_shutdown=self.aclose)

        async def application(scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
            if scope["type"] != "lifespan" or self._entered:
                return await inner(scope, receive, send)
            startup = [await receive()]
            try:
                await self.__aenter__()
            except Exception as error:
                return await send({"type": "lifespan.startup.failed", "message": str(error)})  # type: ignore[no-any-return]

            async def replay() -> Any:
                return startup.pop() if startup else await receive()

            try:
                return await inner(scope, replay, send)
            finally:
                await self.aclose(graceful=False)

        return application


serve = bind(common.serve, EventLoop)
