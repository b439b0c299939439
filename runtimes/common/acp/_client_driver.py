"""Runs a `ClientConnection` over a transport, and takes its messages to whoever waits for them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from sansio import acp
from sansio.acp._inbox import Inbox
from sansio.acp._lines import REGROUPING, Line, Lines
from sansio.jsonrpc import Job, NotificationReceived

from .._waits import deadline_after, time_left
from ..jsonrpc._crew import Handling
from ..jsonrpc._driver import Callback
from ..jsonrpc._turns import TurnDriver
from ..transports._stream import Stream
from ._handlers import LOGGER, Handlers


class ClientDriver(TurnDriver):
    """`context(job)` makes a handler's context. `own` has handlers that are the library's."""

    def __init__(
        self,
        transport: Stream,
        connection: acp.ClientConnection,
        handlers: Handlers,
        own: dict[str, Any],
        context: Callable[[Job], Handling],
        **options: Any,
    ) -> None:
        self.acp = connection
        self.subscriptions: dict[Inbox[NotificationReceived], Collection[str]] = {}
        self.on_session_end: Callable[[str], object] = bool
        self._handlers, self._own, self._context = handlers, own, context
        self._asked: dict[int, Handling] = {}  # Permission requests in streams, by identity.
        self.lines = Lines(
            connection,
            options["max_buffered_bytes"],
            keeps="session/update" not in handlers,
            warn=partial(LOGGER.warning, "%s"),
        )
        super().__init__(
            transport, connection.dispatcher, self._route, settle=self._settle, **options
        )

    # What the agent sends

    def _route(self, job: Job) -> Handling | None:
        size = self.charge()
        if not self.acp.route(job, size):
            return None
        method = job.method
        if job.request is None:
            if method == "session/update":
                self.lines.deliver(job.params, size)
            if self.subscriptions:
                self._publish(job, size)
        elif method == "session/request_permission" and (reader := self.lines.asker(job.params)):
            self._asked[id(job.params)] = waiting = Handling(job)
            waiting._interrupt = partial(self.answer, job.params, job.params.cancel())
            self.crew.keep_open(waiting)
            reader.put(job.params, 0)
            return None
        if handler := self._handlers.get(method):
            context = self._context(job)
            return self.crew.employ(context, handler, job.params, context)  # type: ignore[no-any-return]
        if job.request is None:
            self.dispatcher.finish(job)
        elif method in self._own:
            return self.crew.run(Handling(job), self._own[method], job.params)
        else:  # It asks for permission, and nobody can be asked.
            self.acp.settle(job, False)
        return None

    def _publish(self, job: Job, size: int) -> None:
        for inbox, wanted in self.subscriptions.items():
            if not wanted or job.method in wanted:
                inbox.put(NotificationReceived(job.method, job.params), size)

    def _settle(self, context: Handling, result: Any, error: Exception | None) -> None:
        self.acp.settle(context._job, error or result)

    def answer(self, request: acp.RequestPermissionRequest, response: Any) -> bool:
        """Answer a permission request that a stream was given. False if it was over."""
        if waiting := self._asked.pop(id(request), None):
            self.crew.end(waiting, response, None)
            self.push()
        return waiting is not None

    def drained(self) -> bool:
        """Whether nothing more will be delivered."""
        return self.stopped or (self.ended and not self.dispatcher._queue)

    # What the client sends

    def start(self, request: Any, params: Any, callback: Callback) -> int:
        call_id = self.acp.send_request(request, params)
        self.expect(call_id, partial(self._conclude, call_id, callback))
        self._send()
        return call_id

    def abandon(self, call_id: int) -> bool:
        self._conclude(call_id, lambda *_: None, None, TimeoutError())
        return super().abandon(call_id)

    def post(self, notification: Any, params: Any = None) -> None:
        self.acp.send_notification(notification, params)
        self._send()

    def _send(self) -> None:
        """A cancel or a close may have withdrawn permission requests, whose handlers must stop."""
        self.push() if self.dispatcher._urgent else self.flush()

    def _conclude(self, call_id: int, callback: Callback, result: Any, error: Any) -> None:
        request = self.acp.pending(call_id)
        result, error = self.acp.conclude(call_id, result, error)
        if getattr(request, "METHOD", None) in REGROUPING:
            for session_id in self.lines.regroup(request, result):
                self.on_session_end(session_id)
        callback(result, error)

    def cancel_turn(self, line: Line) -> None:
        """Cancel a session's turn, if it has one that is not cancelled yet. It needs no room."""
        if line.state.prompting and not line.state.cancelled and not self.ended:
            line.cancelled_at = self.rt.now()
            self.post(acp.CancelNotification(line.state.id))

    # Leaving

    async def end_turns(self, seconds: float) -> bool:
        """Cancel every turn, and return whether they all ended within `seconds` of their cancel.

        Agents run commands in process groups of their own, which only they can stop, and some
        exit as soon as their input ends.
        """
        running = [line for line in self.lines.values() if line.state.prompting]
        for line in running:
            self.cancel_turn(line)
        now = self.rt.now()
        deadline = max((line.cancelled_at or now for line in running), default=now) + seconds
        return await self.wait_for(
            lambda: self.ended or not any(line.state.prompting for line in running),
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
