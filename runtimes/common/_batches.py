"""An iterator whose items arrive several at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

from ._runtime import Runtime

Item = TypeVar("Item")


class Batches(ABC, Generic[Item]):
    """Hands out `_items` with no wait, and with no lock on threads, and then awaits `_fill`."""

    _rt: Runtime
    _items: Iterator[Item] = iter(())

    @abstractmethod
    async def _fill(self) -> bool:
        """Wait for more, and put it in `_items`. Return False at the end."""

    @abstractmethod
    async def aclose(self) -> None:
        """Stop reading. Leaving the `with` block does the same."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        while True:
            for item in self._items:
                return item
            if not await self._fill():
                raise StopAsyncIteration
