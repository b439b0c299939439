"""Where an agent's updates and permission requests go within a client."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from . import _methods as methods
from ._client import SessionState, _lineage
from ._inbox import Inbox

if TYPE_CHECKING:
    from .. import acp

REGROUPING = frozenset({"session/close", "session/delete", *methods.OPENING})


class Reader(Protocol):
    def put(self, item: Any, size: int) -> None: ...


class Line:
    """Where a session's updates go: to the turn's reader, or else to the backlog."""

    __slots__ = ("asks", "backlog", "cancelled_at", "cancels", "reader", "response", "state")

    def __init__(self, state: SessionState, max_bytes: int) -> None:
        self.state = state
        self.response: acp.NewSessionResponse | acp.LoadSessionResponse | None = None
        self.backlog: Inbox[acp.SessionUpdate] = Inbox(max_bytes)
        self.reader: Reader | None = None
        self.asks = False  # Whether the reader takes the permission requests too.
        self.cancels = 0  # How often its user has cancelled, which a turn yet to start must see.
        self.cancelled_at: float | None = None


class Lines(dict[str, Line]):
    """A line for each session that has needed one. With `keeps`, unread updates are kept."""

    def __init__(
        self,
        connection: acp.ClientConnection,
        max_bytes: int,
        *,
        keeps: bool,
        warn: Callable[[str], object],
    ) -> None:
        self._connection, self._max_bytes = connection, max_bytes
        self._keeps, self._warn = keeps, warn

    def line(self, session_id: str) -> Line:
        """Return an open session's line, or raise `LocalProtocolError`."""
        state, line = self._connection.session(session_id), self.get(session_id)
        if line is None or line.state is not state:
            line = self[session_id] = Line(state, self._max_bytes)
        return line

    def deliver(self, notification: acp.SessionNotification, size: int) -> None:
        """Put a routed update on its line, unless the connection holds it for later."""
        if (line := self.get(notification.session_id)) is None:
            if notification.session_id not in self._connection.sessions:
                return
            line = self.line(notification.session_id)
        if line.reader is None:
            self.keep(line, notification.update, size)
        else:
            line.reader.put(notification.update, size)

    def keep(self, line: Line, update: acp.SessionUpdate, size: int) -> None:
        if self._keeps and line.backlog.put(update, size):
            self._warn(f"the session {line.state.id!r:.80} drops its oldest unread updates")

    def regroup(self, request: Any, result: Any) -> set[str]:
        """Follow a call in `REGROUPING`, and return the ids of the sessions that have ended."""
        ended = set[str]()
        if request.METHOD != "session/new":  # It ends none, and there may be many to look through.
            ended = self.keys() - self._connection.sessions.keys()
        for session_id in ended:
            del self[session_id]
        if result is not None and request.METHOD in methods.OPENING:
            line = self.line(getattr(request, "session_id", None) or result.session_id)
            named, dropped = self._connection.take_named()
            line.response = result
            line.backlog.dropped += dropped if self._keeps else 0
            for notification, size in named:
                self.deliver(notification, size)
        return ended

    def asker(self, request: acp.RequestPermissionRequest) -> Reader | None:
        """Return the reader who is to be asked: the session's, or a subagent's parent's."""
        for state in _lineage(self._connection.sessions.get(request.session_id)):
            if (line := self.get(state.id)) and line.reader and line.asks:
                return line.reader
        return None
