"""Running steps, and iterating over turns, on asyncio and trio."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from .._steps import BaseDriver, Steps
from .._turns import BaseTurnPeer, BaseTurnStream, Item, Result
from ._peer import Peer
from ._tasks import Signal, Tasks

T = TypeVar("T")


class Driver(BaseDriver):
    _changed: Signal
    _tasks: Tasks
    _lock = contextlib.nullcontext()

    async def _drive(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                if not callable(step):
                    await self._changed.wait(step)
                    step = next(steps)
                    continue
                try:
                    outcome = await step()
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            steps.close()

    def _detach(self, steps: Steps[None]) -> None:
        self._tasks.start(self._drive_alone, steps)

    async def _drive_alone(self, steps: Steps[None]) -> None:
        try:
            await self._drive(steps)
        except Exception:
            logging.getLogger("sansio").exception("a background task failed")
        self._changed.notify_all()

    def _closing_of(self, thing: Any) -> Callable[[], Any]:
        return thing.aclose  # type: ignore[no-any-return]

    def _next_of(self, iterator: Any) -> Callable[[], Any]:
        return partial(anext, iterator, None)


class TurnPeer(BaseTurnPeer, Driver, Peer):
    _changed: Signal

    async def _work(self, handler: Callable[..., Any], *args: Any) -> Any:
        result = handler(*args)
        return await result if hasattr(result, "__await__") else result


class TurnStream(BaseTurnStream[Item, Result]):
    _peer: TurnPeer

    async def __aenter__(self) -> Self:
        await self._peer._drive(self._opening())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        while True:
            for item in self._items:
                return item
            if self._exhausted() or not await self._peer._drive(self._filling()):
                raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop reading, and cancel the turn if it has not ended."""
        self._close()
