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
        """Stop reading, from any task or thread. To the reader, that is a clean end."""
        self._items = iter(())
        await self._stream.aclose()

    async def _fill(self) -> bool:
        while await self._stream._fill():
            if await self._take():
                return True
        return False

    async def _take(self) -> bool:
        items = list(self._stream._items)
        if items and type(pending := items[0]) is PendingSecret:
            try:
                pending.value = await self._secret(pending)
            except BaseException:
                await self.aclose()
                raise
            return False
        if items:
            self._items = iter(items)
        return bool(items)

    async def _secret(self, pending: PendingSecret) -> str:
        if self._rt.suspends:
            return await pending.awaitable
        if inspect.iscoroutine(pending.awaitable):
            pending.awaitable.close()
        raise LocalProtocolError("on the blocking runtime, a credential's callable cannot be async")


class TaskStream(Emitted[Event]):
    """The events of a task, each once, until the task is terminal or interrupted.

    The stream starts when you enter its `with` block or first read it, and it resumes by itself
    after a cut. Only the first event can be a `Task`. Leaving the block early lets the task run
    on. At the end, `result` has the task or the bare message.
    """

    def __init__(self, stream: ClientStream[Any], reducer: TaskReducer) -> None:
        super().__init__(stream)
        self._reducer = reducer

    @property
    def task(self) -> Task | None:
        """The task as far as it has been received, which may be past the last event read."""
        return self._reducer.task

    @property
    def task_id(self) -> str:
        """The task's id. It is empty until the first event, and for a bare message."""
        return self._reducer.task_id

    @property
    def context_id(self) -> str:
        """The id of the conversation, to pass with its next message."""
        return self._reducer.context_id or getattr(self.result, "context_id", "")

    @property
    def state(self) -> TaskState:
        """The task's state as far as it has been received."""
        return self._reducer.status.state

    @property
    def result(self) -> Task | Message | None:
        """What a waiting `send` would have returned, once the stream has been read to its end."""
        return self._stream.result  # type: ignore[no-any-return]
