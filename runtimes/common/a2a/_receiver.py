"""An HTTP application that receives push notifications."""

from __future__ import annotations

from collections.abc import Callable

from sansio.a2a import Task
from sansio.a2a.flows import PushReader
from sansio.http.server import ServerRequest, ServerResponse

from .._runtime import Runtime
from .._waits import check_callback


class PushReceiver:
    """An HTTP application for an agent's webhook. Give it to `http.serve`, or to ASGI or WSGI.

    It takes pushes of either version at any path, and calls `on_task` after each with the task so
    far. A push that is repeated adds nothing to the task, but is handed over again. If `on_task`
    raises, the agent gets a 500 and may try again. Tasks are kept in this process's memory, so
    all of one task's pushes must reach the same process.

    Args:
        on_task: Called with the task. On asyncio and trio it may be async.
        token: What the webhook's `token` or its bearer credentials must be. A push without it
            gets a 401. None lets anyone push.
        max_size: The limit in bytes for all the tasks that are kept. Past it, those that have
            ended are forgotten, and a push for a new task gets a 503 if that makes no room.
    """

    def __init__(
        self,
        rt: Runtime,
        on_task: Callable[[Task], object],
        *,
        token: str | None,
        max_size: int = PushReader.MAX_SIZE,
    ) -> None:
        check_callback(rt, "on_task", on_task)
        self._rt, self._on_task = rt, on_task
        self._reader = PushReader(token=token, max_size=max_size)

    async def __call__(self, request: ServerRequest) -> ServerResponse:
        """Take one push, call `on_task`, and return the 204 that answers it. For a bad push it
        raises `RequestRejected`, which the HTTP server turns into the reply."""
        await self._rt.handle(self._on_task, self._reader.receive(request))
        return ServerResponse(status=204)
