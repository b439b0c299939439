"""What an async handler is given."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import anyio
import anyio.lowlevel

from sansio.a2a import TaskState
from sansio.a2a._models import Metadata
from sansio.a2a.server import TaskStopped
from sansio.a2a.server._run import Content, Run

from ..._a2a_server import BaseContext, call_back

if TYPE_CHECKING:
    from ._host import Host

_TURN = 0.002  # Seconds for which a handler that never has to wait may keep the event loop.


class TaskContext(BaseContext):
    """One message to the agent, and the ways to answer it.

    Content is a string, a `Part`, or several. The task begins with the first event. The methods
    that never return end the handler, by raising `TaskStopped`. A cancel cancels the handler.
    """

    def __init__(self, run: Run, host: Host) -> None:
        super().__init__(run)
        self._host = host
        self._turn_ends = time.monotonic() + _TURN

    async def working(self, content: Content | None = None, *, metadata: Metadata = None) -> None:
        """Say that the task is under way, and perhaps how far."""
        self._run.status(TaskState.WORKING, content, metadata)
        await self._pace()

    async def write(
        self,
        content: Content,
        *,
        artifact_id: str | None = None,
        name: str = "",
        description: str = "",
        last: bool = False,
        metadata: Metadata = None,
    ) -> str:
        """Add a chunk to an artifact, which the first one creates. Return the artifact's id.

        Without an id, chunks go to the same artifact until one is `last`.
        """
        id = self._run.chunk(content, artifact_id, name, description, metadata, False, last)
        await self._pace()
        return id

    async def artifact(
        self,
        content: Content,
        *,
        artifact_id: str | None = None,
        name: str = "",
        description: str = "",
        metadata: Metadata = None,
    ) -> str:
        """Give a whole artifact, in place of any that has this id. Return the id."""
        id = self._run.chunk(content, artifact_id, name, description, metadata, True, True)
        await self._pace()
        return id

    async def reply(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Answer with a bare Message or, if a task has begun, complete it with that message."""
        self._run.answer(content, metadata)
        raise TaskStopped

    async def ask(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Leave the task in input-required. The answer calls the handler again."""
        self._run.end(TaskState.INPUT_REQUIRED, content, metadata)

    async def ask_auth(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Leave the task in auth-required. The answer calls the handler again."""
        self._run.end(TaskState.AUTH_REQUIRED, content, metadata)

    async def complete(
        self, content: Content | None = None, *, metadata: Metadata = None
    ) -> NoReturn:
        self._run.end(TaskState.COMPLETED, content, metadata)

    async def fail(self, content: Content | None = None, *, metadata: Metadata = None) -> NoReturn:
        self._run.end(TaskState.FAILED, content, metadata)

    async def reject(
        self, content: Content | None = None, *, metadata: Metadata = None
    ) -> NoReturn:
        """Decline to do the task."""
        self._run.end(TaskState.REJECTED, content, metadata)

    async def cancel(
        self, content: Content | None = None, *, metadata: Metadata = None
    ) -> NoReturn:
        """End the task as canceled, when the work that it stands for was canceled elsewhere."""
        self._run.end(TaskState.CANCELED, content, metadata)

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)
        self._run.check()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Call a plain function, which must not block, once `cancelled` is true."""
        self._run.when_cancelled(lambda: call_back(callback))

    async def _pace(self) -> None:
        if self._run.congested:
            await self._host.drive(self._run.drain())
        elif time.monotonic() > self._turn_ends:
            await anyio.lowlevel.checkpoint()
        else:
            return
        self._turn_ends = time.monotonic() + _TURN
