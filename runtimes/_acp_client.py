"""An ACP client's connection, for both runtimes: everything that is not an `await`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from sansio import LocalProtocolError, acp
from sansio.acp import _methods as methods
from sansio.acp._chunks import read_update
from sansio.acp._client import ClientMachine, SessionState, salvage_update
from sansio.acp._inbox import Inbox
from sansio.jsonrpc import InvalidMessage, Job, NotificationReceived, ValidationError
from sansio.jsonrpc._model import message_reader

from ._acp_peer import LOGGER, ACPPeer, Route, typed
from ._peer import BaseContext
from ._steps import Steps, until
from ._turns import TurnQueue


class Line:
    """Where a session's updates go: to the turn's reader, or else to the backlog."""

    __slots__ = ("asks", "backlog", "reader", "response", "state")

    def __init__(self, state: SessionState, max_bytes: int) -> None:
        self.state = state
        self.response: acp.NewSessionResponse | acp.LoadSessionResponse | None = None
        self.backlog: Inbox[acp.SessionUpdate] = Inbox(max_bytes)
        self.reader: TurnQueue | None = None
        self.asks = False  # Whether the reader takes the permission requests too.


class ClientPeer(ACPPeer):
    def __init__(
        self,
        transport: Any,
        routes: dict[str, Route],
        machine: ClientMachine,
        timeout: float | None,
        **options: Any,
    ) -> None:
        self._machine = machine
        self._timeout = timeout
        self._lines: dict[str, Line] = {}
        self._early: Inbox[tuple[acp.SessionNotification, int]] | None = None
        self._permissions: dict[int, BaseContext[Any]] = {}  # By the identity of the request.
        self._subscriptions: dict[Inbox[NotificationReceived], Collection[str]] = {}
        self._on_session_end: Callable[[str], object] | None = None
        super().__init__(transport, routes, lenient=True, **options)

    def _line(self, session_id: str) -> Line:
        state, line = self._machine.session(session_id), self._lines.get(session_id)
        if line is None or line.state is not state:
            line = self._lines[session_id] = Line(state, self._max_buffered)
        return line

    # What the agent sends

    def _receive(self, job: Job) -> BaseContext[Any] | None:
        method, params, size = job.method, job.params, self._charge()
        route = self._routes.get(method)
        if method == "session/update" and job.request is None:
            try:
                params = read_update(params)
            except ValidationError as error:
                params = salvage_update(params, error)
                self._report(InvalidMessage(f"an update is off the schema: {error}"))
            self._deliver(params, size)
        elif model := methods.model_of(method) if method in methods.CLIENT_METHODS else None:
            if not self._fits(job, model):
                return None
            params = message_reader(model)(params)
        elif route and route.model:
            if not self._fits(job, route.model):
                return None
            params, job._typed = message_reader(route.model)(params), True
        job.params = params
        if job.request is not None:
            return self._serve(job, route)
        for inbox, wanted in self._subscriptions.items():
            if not wanted or method in wanted:
                inbox.put(NotificationReceived(method, params), size)
        if route is None:
            self._dispatcher.finish(job)
            return None
        context = self._context_class(self, job)
        return self._employ(context, route.handler, params, context)  # type: ignore[no-any-return]

    def _deliver(self, notification: acp.SessionNotification, size: int) -> None:
        state = self._machine.receive_update(notification)
        if state is None:
            self._early = self._early or Inbox(self._max_buffered)
            if self._early.put((notification, size), size):
                LOGGER.warning("dropping updates of sessions that the agent has not named")
            return
        line = self._lines.get(state.id) or self._line(state.id)
        if line.reader is not None:
            line.reader.put(notification.update, size)
        else:
            self._keep(line, notification.update, size)

    def _keep(self, line: Line, update: acp.SessionUpdate, size: int) -> None:
        if "session/update" not in self._routes and line.backlog.put(update, size):
            LOGGER.warning("the session %.80r drops its oldest unread updates", line.state.id)

    def _serve(self, job: Job, route: Route | None) -> BaseContext[Any] | None:
        request, standard = job.params, job.method in methods.CLIENT_METHODS
        response = self._machine.receive_request(request) if standard else None
        context = self._context_class(self, job)
        if response is None and job.method == "session/request_permission":
            self._permissions[id(request)] = context
            if line := self._asking(request.session_id):
                assert line.reader
                self._defer(context)
                context._interrupt = partial(self._answer, request, request.cancel())
                line.reader.put(request, 0)
                return None
            response = None if route else request.reject()
        if response is not None:
            self._settle(context, response)
            return None
        if route is None:
            raise methods.no_such_method(job.method)
        return self._employ(context, route.handler, request, context)  # type: ignore[no-any-return]

    def _asking(self, session_id: str) -> Line | None:
        """The line whose reader answers for this session: its own, or a subagent's parent's."""
        state = self._machine.sessions.get(session_id)
        while state:
            if (line := self._lines.get(state.id)) and line.reader and line.asks:
                return line
            state = state.parent
        return None

    def _settle(self, context: BaseContext[Any], outcome: Any) -> None:
        job = context._job
        request = job.params
        if job.request is not None and job.method in methods.CLIENT_METHODS:
            self._machine.answered(request)
            if self._permissions.pop(id(request), None) and isinstance(outcome, bool):
                outcome = request.allow() if outcome else request.reject()
            try:
                if not isinstance(outcome, Exception):
                    outcome = methods.as_response(request, outcome)
            except (TypeError, ValidationError) as error:
                outcome = error
        self._respond(context, outcome)

    def _answer(self, request: acp.RequestPermissionRequest, response: Any) -> bool:
        """Answer a permission request now, even if its handler goes on. False if it was over."""
        context = self._permissions.get(id(request))
        if context is None:
            return False
        self._settle(context, response)
        if context._work is not None:
            context._job.request = None  # So that the handler's own result goes nowhere.
            self._active[context._job] = context
            context._cancel()
        self._push()
        return True

    # What the client sends

    def _check(self, message: Any) -> None:
        if getattr(message, "METHOD", None) in methods.AGENT_METHODS:
            cancelled = self._machine.send(message)
            if message.METHOD == "session/cancel":
                self._post(message)  # Ahead of the answers, so that the agent knows their cause.
            for request in cancelled:
                self._answer(request, request.cancel())

    def _notifying(self, notification: Any, params: Any = None) -> Steps[None]:
        notification, params = typed(notification, params, methods.AGENT_METHODS)
        if isinstance(notification, acp.CancelNotification):
            self._has_room()
            self._check(notification)
            return
        yield from until(self._has_room)
        self._post(notification, params)

    def _cancel_turn(self, state: SessionState) -> None:
        if state.prompting and not state.cancelled and not self._ended:
            self._check(acp.CancelNotification(state.id))

    def _asking_agent(self, request: Any, params: Any, timeout: float | None) -> Steps[Any]:
        request, params = typed(request, params, methods.AGENT_METHODS)
        if isinstance(request, acp.PromptRequest):
            return (yield from self._prompting(request, timeout))
        self._check(request)
        settle = partial(self._conclude_call, request)
        return (yield from self._calling(request, params, timeout, settle=settle))

    def _conclude_call(self, request: Any, result: Any, error: Exception | None) -> tuple[Any, Any]:
        method = getattr(request, "METHOD", None)
        if error:
            error = self._machine.receive_error(request, error)
        elif method in methods.AGENT_METHODS:
            try:
                self._machine.receive_result(request, result)
            except Exception as refusal:
                return None, refusal
        if method in ("session/close", "session/delete", *methods.OPENING[1:]):
            for session_id in self._lines.keys() - self._machine.sessions.keys():
                del self._lines[session_id]
                if self._on_session_end:
                    self._on_session_end(session_id)
        if self._early and not error and method in methods.OPENING:
            early, self._early = self._early, None
            for notification, size in early.items:
                self._deliver(notification, size)
            session_id = getattr(request, "session_id", None) or result.session_id
            self._line(session_id).backlog.dropped += early.dropped
        return result, error

    def _beginning(
        self, request: acp.PromptRequest, queue: TurnQueue, *, read: bool, asks: bool = False
    ) -> Steps[None]:
        """Start a turn, which ends in `queue`."""
        line = self._line(request.session_id)
        if line.state.cancelled:  # Its response must not be taken for the next turn's.
            ended = yield from self._expect(lambda: not line.state.cancelled, self._timeout)
            if not ended:
                raise TimeoutError(f"the agent did not end a cancelled turn in {self._timeout} s")
        if not self._can_call():
            yield from self._expect(self._can_call)

        def end(result: Any, error: Exception | None) -> None:
            line.reader = None
            queue.end(*self._conclude_call(request, result, error))

        self._machine.send(request)
        try:
            self._start(request, None, lambda _: end)
        except LocalProtocolError as error:
            self._machine.receive_error(request, error)
            raise
        line.reader, line.asks = queue if read else None, asks

    def _prompting(
        self, request: acp.PromptRequest, timeout: float | None
    ) -> Steps[acp.PromptResponse]:
        queue, state = TurnQueue(), self._machine.session(request.session_id)
        yield from self._beginning(request, queue, read=False)
        try:
            yield from self._reading(queue, timeout)
        finally:
            if not queue.ended:
                self._cancel_turn(state)
        return queue.result  # type: ignore[no-any-return]

    def _taking(self, inbox: Inbox[Any], timeout: float | None) -> Steps[list[Any]]:
        def ready() -> object:
            return inbox.items or inbox.dropped or self._drained()

        if timeout != 0:
            yield from self._expect(ready, timeout)
            if not inbox.items and not inbox.dropped and self._drained():
                raise self._connection._closed_error()
        return inbox.take()

    def _drained(self) -> bool:
        return self._stopped or (self._ended and not self._dispatcher._queue)

    def _parting(self, seconds: float) -> Steps[None]:
        """Cancel the turns, end a child's input, and take in whatever it still has to say."""
        for state in list(self._machine.sessions.values()):
            self._cancel_turn(state)
        if hasattr(self._transport, "pid") and (yield from until(self._flushed, seconds / 2)):
            try:
                yield self._transport.send_eof
            except OSError:
                return
            yield from self._expect(self._drained, seconds / 2)
