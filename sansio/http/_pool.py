"""The idle connections of one client."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._errors import RemoteProtocolError
from ._exchange import Exchange
from ._steps import Clock, Disconnect, Probe, Receive, Steps

# Node and uvicorn close an idle connection after 5 s. A POST that crossed such a close could
# not be sent again, so the pool lets go first.
_KEEP_ALIVE = 4.0
_SIZE = 16
LAST_CHUNK = 0.25  # Seconds by which the end of a body may follow its last message.
_LAST_READS = 16  # A body that takes more reads than this is not ending.


class Idle(NamedTuple):
    route: object  # Only a request with an equal route may use the connection.
    since: float
    unfinished: Exchange | None = None  # Its caller left at "[DONE]", ahead of the body's end.


class Pool(dict[Any, Idle]):
    """Transports, the oldest first. Whoever pops one owns it, so threads need no lock."""

    def put(self, transport: Any, idle: Idle) -> list[Any]:
        """Add a transport. Return those that have made room for it, to be closed."""
        self[transport] = idle
        return [old for old in list(self)[:-_SIZE] if self.pop(old, None) is not None]

    def take(self, route: object, now: float, held: set[Any]) -> Steps[Any]:
        """Return a live transport of this route, after adding it to `held`, or else None."""
        for transport, idle in self.copy().items():
            if now >= idle.since + _KEEP_ALIVE and self.pop(transport, None) is not None:
                yield Disconnect(transport)
        for transport, idle in reversed(self.copy().items()):
            if idle.route == route and (taken := self.pop(transport, None)):
                held.add(transport)
                if (yield from _finish(transport, taken)) and not (yield Probe(transport)):
                    return transport
                yield Disconnect(transport)
        return None


def _finish(transport: Any, idle: Idle) -> Steps[bool]:
    """Read the rest of a reply that was left on a connection. Return whether that is now free."""
    if (exchange := idle.unfinished) is None:
        return True
    try:
        for _ in range(_LAST_READS):
            if (rest := exchange.read()) == b"":
                return exchange.reusable
            if rest is None:
                left = max(idle.since + LAST_CHUNK - (yield Clock()), LAST_CHUNK / 10)
                exchange.receive((yield Receive(transport, left)))
    except (OSError, RemoteProtocolError):
        pass
    return False
