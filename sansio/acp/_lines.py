"""Where an agent's updates and requests go within a client."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Protocol

from ..jsonrpc import Model, ValidationError
from . import _methods as methods
from ._client import ClientMachine, SessionState, _lineage
from ._inbox import Inbox
from ._sessions import LoadSessionResponse, NewSessionResponse
from ._tools import RequestPermissionRequest
from ._updates import SessionNotification, SessionUpdate

REGROUPING = frozenset({"session/close", "session/delete", *methods.OPENING})


class Reader(Protocol):
    def put(self, item: Any, size: int) -> None: ...


class Line:
    """Where a session's updates go: to the turn's reader, or else to the backlog."""

    __slots__ = ("asks", "backlog", "reader", "response", "state")

    def __init__(self, state: SessionState, max_bytes: int) -> None:
        self.state = state
        self.response: NewSessionResponse | LoadSessionResponse | None = None
        self.backlog: Inbox[SessionUpdate] = Inbox(max_bytes)
        self.reader: Reader | None = None
        self.asks = False  # Whether the reader takes the permission requests too.


class Lines:
    """A line for each session. What begins to drop updates returns a warning for the log.

    `handled` has the methods that the host has handlers for.
    """

    def __init__(self, machine: ClientMachine, handled: Collection[str], max_bytes: int) -> None:
        self._machine, self._handled, self._max_bytes = machine, handled, max_bytes
        self._lines: dict[str, Line] = {}
        self._early: Inbox[tuple[SessionNotification, int]] | None = None

    def line(self, session_id: str) -> Line:
        state, line = self._machine.session(session_id), self._lines.get(session_id)
        if line is None or line.state is not state:
            line = self._lines[session_id] = Line(state, self._max_bytes)
        return line

    def deliver(self, notification: SessionNotification, size: int) -> str | None:
        """Put an update on its line, or hold it until a response names its session."""
        state = self._machine.receive_update(notification)
        if state is None:
            self._early = self._early or Inbox(self._max_bytes)
            if self._early.put((notification, size), size):
                return "dropping updates of sessions that the agent has not named"
            return None
        line = self._lines.get(state.id) or self.line(state.id)
        if line.reader is None:
            return self.keep(line, notification.update, size)
        line.reader.put(notification.update, size)
        return None

    def keep(self, line: Line, update: SessionUpdate, size: int) -> str | None:
        """Keep an update that no reader took, unless a handler sees them all."""
        if "session/update" not in self._handled and line.backlog.put(update, size):
            return f"the session {line.state.id!r:.80} drops its oldest unread updates"
        return None

    def prune(self, method: str) -> set[str]:
        """After a call in `REGROUPING`, drop the lines of ended sessions, and return their ids."""
        if method == "session/new":  # It ends none, and there may be many to look through.
            return set()
        ended = self._lines.keys() - self._machine.sessions.keys()
        for session_id in ended:
            del self._lines[session_id]
        return ended

    def release(self, request: Any, result: Any) -> list[str]:
        """Once a session has been opened, deliver the updates that came ahead of its name."""
        if self._early is None or request.METHOD not in methods.OPENING:
            return []
        early, self._early = self._early, None
        warnings = [warning for item in early.items if (warning := self.deliver(*item))]
        session_id = getattr(request, "session_id", None) or result.session_id
        self.line(session_id).backlog.dropped += early.dropped
        return warnings

    def assign(self, request: Any) -> tuple[Model | None, Reader | None]:
        """Return a standard request's response, or the reader to ask. Neither means its handler.

        A permission is for the session's reader, or a subagent's parent's. If nobody can be
        asked, it is refused.
        """
        response = self._machine.receive_request(request)
        if response is not None or not isinstance(request, RequestPermissionRequest):
            return response, None
        for state in _lineage(self._machine.sessions.get(request.session_id)):
            if (line := self._lines.get(state.id)) and line.reader and line.asks:
                return None, line.reader
        return None if request.METHOD in self._handled else request.reject(), None

    def finish(self, request: Any, outcome: Any) -> Any:
        """Turn the outcome of a standard request into its response, or the error to send."""
        self._machine.answered(request)
        if isinstance(request, RequestPermissionRequest) and isinstance(outcome, bool):
            outcome = request.allow() if outcome else request.reject()
        if isinstance(outcome, Exception):
            return outcome
        try:
            return methods.as_response(request, outcome)
        except (TypeError, ValidationError) as error:
            return error
