"""The calls that wait for an answer: their deadlines, and which of them an error is about."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

# The method, what reads the result, and the id of the first call in the same frame.
PendingCall: TypeAlias = tuple[str, Callable[[Any], Any] | None, int]


class Deadlines:
    """A heap, in which the entries of calls that have ended stay until they are in the way."""

    def __init__(self, pending: dict[int, PendingCall]) -> None:
        self._pending = pending
        self._heap: list[tuple[float, int]] = []

    def add(self, call_id: int, deadline: float) -> None:
        if len(self._heap) > 2 * len(self._pending) + 64:
            self._heap = sorted(entry for entry in self._heap if entry[1] in self._pending)
        heapq.heappush(self._heap, (deadline, call_id))

    def next(self) -> float | None:
        while self._heap and self._heap[0][1] not in self._pending:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def due(self, now: float) -> Iterator[int]:
        while (deadline := self.next()) is not None and deadline <= now:
            yield heapq.heappop(self._heap)[1]


class Suspects:
    """Matches errors with a null id to calls, once nothing else can have caused them.

    Such an error is about one of the frames that had been sent and not answered when it came.
    When no more of those frames are left than there are errors, each of them was refused.
    """

    def __init__(self) -> None:
        self.errors: list[Any] = []
        self._last_suspect = 0

    def add(self, error: Any, last_id: int) -> None:
        self.errors.append(error)
        self._last_suspect = last_id

    def convict(self, pending: dict[int, PendingCall]) -> list[tuple[int, Any]]:
        """Return the calls that are now known to have been refused, each with its error."""
        frames: dict[int, list[int]] = {}
        for call_id, (_, _, frame) in pending.items():  # In the order of their ids.
            if call_id > self._last_suspect:
                break
            frames.setdefault(frame, []).append(call_id)
            if len(frames) > len(self.errors):
                return []
        errors, self.errors = self.errors, []
        pairs = zip(frames.values(), errors, strict=False)
        return [(call_id, error) for call_ids, error in pairs for call_id in call_ids]


class Outline(NamedTuple):
    """What can be told of a message without parsing it."""

    id: int | str | None
    is_response: bool


_TOKEN = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?(\s*+:\s*+)?|([\[{]++)|([\]}]++)', re.DOTALL)
_ID = re.compile(rb'(-?\d{1,18})\s*+(?:[,}]|\Z)|"([ !#-\[\]-~]{0,200})"')
_MOST_OUTLINES = 100_000


def outline(frame: bytes) -> list[Outline]:
    """Find the envelopes in a frame that is too large, too deep or not quite JSON.

    Someone is waiting for each of them, or for its answer, and would otherwise wait for ever.
    """
    level = 2 if frame.lstrip().startswith(b"[") else 1
    found: list[Outline] = []
    depth, its_id, members = 0, None, set[bytes]()

    def conclude() -> None:
        if members:
            found.append(Outline(its_id, b"method" not in members))

    for token in _TOKEN.finditer(frame):
        name, colon, opening, closing = token.groups()
        depth += len(opening or b"") - len(closing or b"")
        if closing and depth < level:
            conclude()
            its_id, members = None, set()
            if len(found) >= _MOST_OUTLINES:
                break
        elif colon and depth == level:
            if name in (b"method", b"result", b"error"):
                members.add(name)
            elif name == b"id" and (value := _ID.match(frame, token.end())):
                its_id = int(value[1]) if value[1] else value[2].decode()
    conclude()
    return found
