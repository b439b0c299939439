"""The messages that wait for a handler's place, in order and counted in bytes."""

from __future__ import annotations

from collections import OrderedDict, deque
from typing import Any, NamedTuple

from .._json import dumps
from ._events import NotificationReceived, RequestReceived

_OVERHEAD = 400  # About what the objects of the smallest message take.


class Waiting(NamedTuple):
    event: Any
    number: int  # Its place among all that have waited.
    size: int
    last_call: int  # The id of this side's latest call when it began to wait.


class Backlog:
    """Requests are kept apart from the rest, since responses pass them and cancels remove them."""

    def __init__(self, max_depth: int) -> None:
        self.requests: OrderedDict[int, Waiting] = OrderedDict()  # By the request's identity.
        self.size = 0
        self.overtaking = False  # Whether notifications pass the requests too.
        self._others: deque[Waiting] = deque()
        self._count = 0
        self._max_depth = max_depth

    def __len__(self) -> int:
        return len(self.requests) + len(self._others)

    def add(self, event: Any, last_call: int) -> None:
        # Measuring by writing again is slow, but only overload pays for it.
        parts = [getattr(event, name, None) for name in ("id", "method", "params")]
        size = len(dumps(parts, self._max_depth)) + _OVERHEAD
        self._count += 1
        self.size += size
        entry = Waiting(event, self._count, size, last_call)
        if type(event) is RequestReceived:
            self.requests[id(event)] = entry
        else:
            self._others.append(entry)

    def remove(self, request: RequestReceived) -> RequestReceived:
        self.size -= self.requests.pop(id(request)).size
        return request

    def outcomes(self) -> list[Any]:
        """Remove and return the outcomes of calls."""
        found = [entry for entry in self._others if type(entry.event) is not NotificationReceived]
        self._others = deque(e for e in self._others if type(e.event) is NotificationReceived)
        self.size -= sum(entry.size for entry in found)
        return [entry.event for entry in found]

    def next(self, request_fits: bool, notification_fits: bool) -> Any:
        """Take the first event that may go now, or return None."""
        request = next(iter(self.requests.values()), None)
        other = self._others[0] if self._others else None
        ahead = request is not None and (other is None or request.number < other.number)
        if request and ahead and request_fits:
            self.overtaking = False
            return self.remove(request.event)
        if other is None:
            return None
        held = not notification_fits or (ahead and not self.overtaking)
        if held and type(other.event) is NotificationReceived:
            return None
        self.size -= self._others.popleft().size
        return other.event
