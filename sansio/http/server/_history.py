"""The recent events of a broadcast, and what a subscriber has yet to be sent of them."""

from __future__ import annotations

import re

from ... import _json, sse

_BATCH = 64 * 1024


class History:
    """Numbers events from 1. A subscriber is only a position: the number of its last event.

    Each id starts with `epoch`, so that one from before a restart is not taken for one of ours.
    """

    def __init__(self, epoch: str, max_events: int, max_bytes: int) -> None:
        self.last = 0
        self._epoch, self._max_events, self._room = epoch, max_events, max_bytes
        self._frames: dict[int, bytes] = {}

    def add(self, data: str, event: str | None) -> str:
        """Return the event's id. The newest is kept whatever its size."""
        frame = sse.encode(data, event=event, id=(its_id := self._id(self.last + 1)))
        self.last += 1
        self._frames[self.last] = frame
        self._room -= len(frame)
        while len(self._frames) > (self._max_events if self._room >= 0 else 1):
            self._room += len(self._frames.pop(self._dropped + 1))
        return its_id

    def start(
        self, last_event_id: str | None, replay: bool, retry: int | None
    ) -> tuple[bytes, int]:
        """Return what a subscriber is sent first, and its position."""
        opening = b"" if retry is None else sse.encode(None, retry=retry)
        if not last_event_id:
            # With an id from the start, a cut ahead of the first event loses nothing either.
            position = self._dropped if replay else self.last
            return opening + sse.encode(None, id=self._id(position)), position
        match = re.fullmatch(rf"{self._epoch}-([0-9]{{1,18}})", last_event_id)
        if match and int(match[1]) <= self.last:
            return opening, int(match[1])
        return opening + self._gap(None), self._dropped

    def after(self, position: int) -> tuple[bytes, int]:
        """Return some of what follows a position, and the position after that."""
        if position < self._dropped:
            return self._gap(self._dropped - position), self._dropped
        batch = bytearray()
        while position < self.last and len(batch) < _BATCH:
            position += 1
            batch += self._frames[position]
        return bytes(batch), position

    @property
    def _dropped(self) -> int:
        return self.last - len(self._frames)

    def _id(self, number: int) -> str:
        return f"{self._epoch}-{number}"

    def _gap(self, missed: int | None) -> bytes:
        data = _json.dumps({"missed": missed}).decode()
        return sse.encode(data, event="gap", id=self._id(self._dropped))
