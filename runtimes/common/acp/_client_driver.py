"""Runs a `ClientConnection` over a transport, and takes its messages to whoever waits for them."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from sansio import acp
from sansio.acp._client import lineage
from sansio.acp._inbox import Inbox
from sansio.acp._methods import OPENING
from sansio.jsonrpc import Job, NotificationReceived

from .._waits import deadline_after, time_left
from ..jsonrpc._crew import Handling
from ..jsonrpc._driver import Callback
from ..jsonrpc._turns import TurnDriver, TurnQueue
from ..transports._stream import Stream
from ._session import Session

if TYPE_CHECKING:
    from ._client import Client

_REGROUPING = frozenset({"session/close", "session/delete", *OPENING})


class ClientDriver(TurnDriver):
    def __init__(self, client: Client[Any], transport: Stream, **options: Any) -> None:
        self.client, self.acp = client, client._connection
        self.subscriptions: dict[Inbox[NotificationReceived], Collection[str]] = {}
        self._handlers, self._workspace = client._handlers, client._workspace
        self.keeps_updates = "session/update" not in self._handlers
        self._sessions: dict[str, Session] = {}
        self._asked: dict[int, Handling] = {}  # Permission requests in streams, by identity.
        super().__init__(
            transport, self.acp.dispatcher, self._route, settle=self._settle, **options
        )
        if self._workspace:
            self.closing.afterwards = partial(self._workspace.close, self)

    def session(self, session_id: str) -> Session:
        """Return an open session, or raise `LocalProtocolError`."""
        if session_id not in self._sessions:
            self._sessions[session_id] = Session(self, self.acp.session(session_id))
        return self._sessions[session_id]

    # What the agent sends

    def _route(self, job: Job) -> Handling | None:
        size = self.charge()
        if not self.acp.route(job, size):
            return None
        method = job.method
        if job.request is None:
            if method == "session/update":
                self._deliver(job.params, size)
            if self.subscriptions:
                self._publish(job, size)
        elif method == "session/request_permission" and (stream := self._asker(job.params)):
            self._asked[id(job.params)] = waiting = Handling(job)
            waiting._interrupt = partial(self.answer, job.params, job.params.cancel())
            self.crew.keep_open(waiting)
            stream.put(job.params, 0)
            return None
        if handler := self._handlers.get(method):
            context = self.client._context(self.client, job)
            return self.crew.employ(context, handler, job.params, context)  # type: ignore[no-any-return]
        if job.request is None:
            self.dispatcher.finish(job)
        elif self._workspace and method in self._workspace.handlers:
            return self.crew.run(Handling(job), self._workspace.handlers[method], job.params)
        else:  # It asks for permission, and nobody can be asked.
            self.acp.settle(job, False)
        return None

    def _deliver(self, notification: acp.SessionNotification, size: int) -> None:
        if (session := self._sessions.get(notification.session_id)) is None:
            if notification.session_id not in self.acp.sessions:
                return  # The connection holds it until a response names its session.
            session = self.session(notification.session_id)
        if session._reader is None:
            session._keep([notification.update], size)
        else:
            session._reader.put(notification.update, size)

    def _publish(self, job: Job, size: int) -> None:
        for inbox, wanted in self.subscriptions.items():
            if not wanted or job.method in wanted:
                inbox.put(NotificationReceived(job.method, job.params), size)

    def _asker(self, request: acp.RequestPermissionRequest) -> TurnQueue | None:
        """Return the stream that is to yield a request: its session's, or a parent's."""
        states = lineage(self.acp.sessions.get(request.session_id))
        return next(filter(None, (self.session(each.id)._asker for each in states)), None)

    def _settle(self, context: Handling, result: Any, error: Exception | None) -> None:
        self.acp.settle(context._job, error or result)

    def answer(self, request: acp.RequestPermissionRequest, response: Any) -> bool:
        """Answer a permission request that a stream was given. Return False if it was over."""
        if waiting := self._asked.pop(id(request), None):
            self.crew.end(waiting, response, None)
            self.push()
        return waiting is not None

    def drained(self) -> bool:
        """Whether nothing more will be delivered."""
        return self.stopped or (self.ended and not self.dispatcher._queue)

    async def deliver_arrived_updates(self, timeout: float) -> None:
        """Wait while the next message that has been received is an update."""

        def done() -> bool:
            queue = self.dispatcher._queue
            return self.stopped or not queue or getattr(queue[0], "method", "") != "session/update"

        if not done():
            await self.wait_for(done, timeout)

    # What the client sends

    async def request(self, request: Any) -> Any:
        """Make a call that has the client's `request_timeout`."""
        return await self.call(request, None, self.client._request_timeout)

    def start(self, request: Any, params: Any, callback: Callback) -> int:
        call_id = self.acp.send_request(request, params)
        self.expect(call_id, partial(self._conclude, call_id, request, callback))
        self._send()
        return call_id

    def abandon(self, call_id: int) -> bool:
        self.acp.conclude(call_id, None, TimeoutError())
        self._forget_ended_sessions()
        return super().abandon(call_id)

    def post(self, notification: Any, params: Any = None) -> None:
        self.acp.send_notification(notification, params)
        self._send()

    def _send(self) -> None:
        # A cancel or a close may have withdrawn permission requests, whose handlers must stop.
        self.push() if self.dispatcher._urgent else self.flush()

    def _conclude(
        self, call_id: int, request: Any, callback: Callback, result: Any, error: Exception | None
    ) -> None:
        result, error = self.acp.conclude(call_id, result, error)
        if (method := getattr(request, "METHOD", None)) in _REGROUPING:
            if method != "session/new":  # That ends none, and there may be many to look through.
                self._forget_ended_sessions()
            if method in OPENING and error is None:
                self._open_session(
                    getattr(request, "session_id", None) or result.session_id, result
                )
        callback(result, error)

    def _open_session(self, session_id: str, response: Any) -> None:
        session = self.session(session_id)
        session._response = response
        named, dropped = self.acp.take_named()
        session._backlog.dropped += dropped if self.keeps_updates else 0
        for notification, size in named:
            self._deliver(notification, size)

    def _forget_ended_sessions(self) -> None:
        for session_id in self._sessions.keys() - self.acp.sessions.keys():
            del self._sessions[session_id]
        if self._workspace:
            self._workspace.end_orphans()

    # Leaving

    async def end_turns(self, seconds: float) -> bool:
        """Cancel every turn, and return whether they all ended within `seconds` of their cancel.

        Agents run commands in process groups of their own, which only they can stop, and some
        exit as soon as their input ends.
        """
        running = [each for each in self._sessions.values() if each.state.prompting]
        for session in running:
            session._cancel_turn()
        now = self.rt.now()
        deadline = max((each._cancelled_at or now for each in running), default=now) + seconds
        return await self.wait_for(
            lambda: self.ended or not any(each.state.prompting for each in running),
            time_left(self.rt, deadline),
        )

    async def hear_out(self, seconds: float) -> None:
        """End a child's input, and take in whatever it still has to say."""
        deadline = deadline_after(self.rt, seconds)
        if await self.wait_for(lambda: not self.outbox.unsent, seconds / 2):
            try:
                await self.transport.send_eof()
            except OSError:
                return
            await self.wait_for(self.drained, time_left(self.rt, deadline))
