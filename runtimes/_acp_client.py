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
from sansio.acp._lines import REGROUPING, Line, Lines
from sansio.jsonrpc import InvalidMessage, Job, NotificationReceived, ValidationError
from sansio.jsonrpc._model import message_reader

from ._acp_peer import LOGGER, ACPPeer, Route, typed
from ._peer import BaseContext
from ._steps import Steps, until
from ._turns import TurnQueue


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
        self._permissions: dict[int, BaseContext[Any]] = {}  # By the identity of the request.
        self._subscriptions: dict[Inbox[NotificationReceived], Collection[str]] = {}
        self._on_session_end: Callable[[str], object] | None = None
        super().__init__(transport, routes, lenient=True, **options)
        self._lines = Lines(machine, routes, self._max_buffered)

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
            if warning := self._lines.deliver(params, size):
                LOGGER.warning("%s", warning)
        else:
            if model := methods.model_of(method) if method in methods.CLIENT_METHODS else None:
                if not self._fits(job, model):
                    return None
                params = message_reader(model)(params)
            elif route and route.model:
                if not self._fits(job, route.model):
                    return None
                params, job._typed = message_reader(route.model)(params), True
            if job.request is not None:
                job.params = params
                return self._serve(job, route)
        job.params = params
        for inbox, wanted in self._subscriptions.items():
            if not wanted or method in wanted:
                inbox.put(NotificationReceived(method, params), size)
        if route is None:
            self._dispatcher.finish(job)
            return None
        context = self._context_class(self, job)
        return self._employ(context, route.handler, params, context)  # type: ignore[no-any-return]

    def _keep(self, line: Line, update: acp.SessionUpdate, size: int) -> None:
        if warning := self._lines.keep(line, update, size):
            LOGGER.warning("%s", warning)

    def _serve(self, job: Job, route: Route | None) -> BaseContext[Any] | None:
        request, standard = job.params, job.method in methods.CLIENT_METHODS
        response, reader = self._lines.assign(request) if standard else (None, None)
        context = self._context_class(self, job)
        if response is not None:
            self._settle(context, response)
            return None
        if job.method == "session/request_permission":
            self._permissions[id(request)] = context
        if reader is not None:
            self._defer(context)
            context._interrupt = partial(self._answer, request, request.cancel())
            reader.put(request, 0)
            return None
        if route is None:
            raise methods.no_such_method(job.method)
        return self._employ(context, route.handler, request, context)  # type: ignore[no-any-return]

    def _settle(self, context: BaseContext[Any], outcome: Any) -> None:
        job = context._job
        if job.request is not None and job.method in methods.CLIENT_METHODS:
            self._permissions.pop(id(job.params), None)
            outcome = self._lines.finish(job.params, outcome)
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
        elif method is not None:
            try:
                self._machine.receive_result(request, result)
            except Exception as refusal:
                return None, refusal
        if method in REGROUPING:
            for session_id in self._lines.prune(request.METHOD):
                if self._on_session_end:
                    self._on_session_end(session_id)
            for warning in () if error else self._lines.release(request, result):
                LOGGER.warning("%s", warning)
        return result, error

    def _beginning(
        self, request: acp.PromptRequest, queue: TurnQueue, *, read: bool, asks: bool = False
    ) -> Steps[None]:
        """Start a turn, which ends in `queue`."""
        line = self._lines.line(request.session_id)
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
