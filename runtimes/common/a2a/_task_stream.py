"""What an A2A client's flows emit, as an iterator."""

from __future__ import annotations

import inspect
from typing import Any, Self

from sansio import LocalProtocolError
from sansio.a2a import Event, Message, Task, TaskReducer, TaskState
from sansio.a2a.flows import PendingSecret

from .._batches import Batches, Item
from ..http import ClientStream


class Emitted(Batches[Item]):
    """The items of a flow, but for its requests to await a credential, which are met here."""

    def __init__(self, stream: ClientStream[Any]) -> None:
        self._stream, self._rt = stream, stream._rt
        self._entered = False

    async def __aenter__(self) -> Self:
        if not self._entered:
            self._entered = True
            await self._stream.__aenter__()
            if not await self._take():
                await self._fill()
        return self

    async def aclose(self) -> None:
        """Stop reading and let go of the connection, as leaving the `with` block does. Any task or
        thread may call it, and the reader then sees a clean end. The agent's task runs on."""
        self._items = iter(())
        await self._stream.aclose()

    async def _fill(self) -> bool:
        while await self._stream._fill():
            if await self._take():
                return True
        return False

    async def _take(self) -> bool:
        if not (items := list(self._stream._items)):
            return False
        if type(pending := items[0]) is not PendingSecret:
            self._items = iter(items)
            return True
        try:
            if not self._rt.suspends:
                if inspect.iscoroutine(pending.awaitable):
                    pending.awaitable.close()
                raise LocalProtocolError("on threads, a credential's callable cannot be async")
            pending.value = await pending.awaitable
        except BaseException:
            await self.aclose()
            raise
        return False


class TaskStream(Emitted[Event]):
    """An iterator over the events of a task, which a client's `stream` and `subscribe` return.

    Each event comes once, and the stream ends when the task is terminal or interrupted. It starts
    when you enter its `with` block or first read it, and resumes by itself if its connection
    breaks. Only the first event can be a `Task`. Leaving the block early lets the task run on. At
    the end, `result` has the task or the bare message.
    """

    def __init__(self, stream: ClientStream[Any], reducer: TaskReducer) -> None:
        super().__init__(stream)
        self._reducer = reducer

    @property
    def task(self) -> Task | None:
        """The whole task as far as it has been received, which may be past the last event that you
        have read. It is None before the first event, and for a bare message."""
        return self._reducer.task

    @property
    def task_id(self) -> str:
        """The task's id, with which you can cancel it, answer it or subscribe to it again. It is
        empty until the first event, and for a bare message."""
        return self._reducer.task_id

    @property
    def context_id(self) -> str:
        """The id of the conversation. Pass it as `context_id` with your next message, so that the
        agent sees what was said before."""
        return self._reducer.context_id or getattr(self.result, "context_id", "")

    @property
    def state(self) -> TaskState:
        """The task's state as far as it has been received. Look at it when the stream has ended, to
        see whether the task completed, failed or asks a question."""
        return self._reducer.status.state

    @property
    def result(self) -> Task | Message | None:
        """The task or the bare message that a waiting `send` would have returned. It is None until
        the stream has been read to its end."""
        return self._stream.result  # type: ignore[no-any-return]
