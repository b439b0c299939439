"""Where notifications wait for their reader."""

from __future__ import annotations

from collections import deque
from math import inf
from typing import Generic, TypeVar

from ._errors import Overflow

T = TypeVar("T")


class Inbox(Generic[T]):
    """A queue that knows its size in bytes. Past a bound it drops its oldest, and says so."""

    __slots__ = ("_max_bytes", "_max_items", "_sizes", "dropped", "items", "size")

    def __init__(self, max_bytes: float = inf, max_items: float = inf) -> None:
        self._max_bytes, self._max_items = max_bytes, max_items
        self.items: deque[T] = deque()
        self._sizes: deque[int] = deque()
        self.size = self.dropped = 0

    @property
    def has_news(self) -> bool:
        """Whether `take` would return or raise anything."""
        return bool(self.items or self.dropped)

    def put(self, item: T, size: int) -> bool:
        """Return True if this began an overflow."""
        self.items.append(item)
        self._sizes.append(size)
        self.size += size
        was_whole = not self.dropped
        while self.items and (self.size > self._max_bytes or len(self.items) > self._max_items):
            self.items.popleft()
            self.size -= self._sizes.popleft()
            self.dropped += 1
        return was_whole and self.dropped > 0

    def take(self) -> list[T]:
        """Return all that waits. After an overflow, raise `Overflow` once first."""
        if self.dropped:
            dropped, self.dropped = self.dropped, 0
            limit = f"{self._max_bytes} bytes (max_buffered_bytes)"
            if len(self.items) >= self._max_items:
                limit = f"{self._max_items} (max_items)"
            raise Overflow(dropped, limit)
        items = list(self.items)
        self.items.clear()
        self._sizes.clear()
        self.size = 0
        return items
