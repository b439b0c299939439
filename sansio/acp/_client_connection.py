"""The client's end of an ACP conversation, from bytes to events."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from .. import acp
from .._framing import MAX_SIZE, Noise
from ..jsonrpc import (
    CallFailed,
    CallSucceeded,
    HandlerFailed,
    InvalidMessage,
    Job,
    JobCancelled,
    Notification,
    NotificationReceived,
    Request,
    RequestReceived,
    StrayResponse,
    ValidationError,
)
from ..jsonrpc._deferred import frozen
from ..jsonrpc._jobs import cancelled_error
from ..jsonrpc._model import message_reader
from . import _methods as methods
from ._base import Meta
from ._client import ClientMachine, SessionState, salvage_update
from ._endpoint import Endpoint, Handled, event_of, typed
from ._inbox import Inbox

_PERMISSION = "session/request_permission"


@frozen
class RequestWithdrawn:
    """A request of the agent's needs no answer any more, so take its question off the screen.

    Either the agent gave it up, or you cancelled its turn. The connection has answered it.
    """

    request: Request[Any] | RequestReceived


ClientEvent: TypeAlias = (
    Notification
    | Request[Any]
    | NotificationReceived
    | RequestReceived
    | RequestWithdrawn
    | CallSucceeded
    | CallFailed
    | HandlerFailed
    | InvalidMessage
    | StrayResponse
    | Noise
)
"""What `ClientConnection` reports. A message whose class is known comes as that class."""


class ClientConnection(Endpoint[ClientEvent]):
    """The client's end of an ACP conversation, with no I/O.

    Call `initialize`, write out `data_to_send()`, and pass what the agent prints to
    `receive_data`. Its events are each `SessionNotification`, the agent's requests, which you
    `answer`, and a `CallSucceeded` or `CallFailed` for each of your calls. Lines that are not
    JSON-RPC are reported as `Noise`. An update that is off the schema is reported as an
    `InvalidMessage`, and still delivered, as `Unknown`. Updates that precede the response which
    names their session are delivered just behind it, up to `max_buffered_bytes` of them.

    `handled` lists the methods that you serve besides permissions, by name or by class. Their
    capabilities join `capabilities`, and any other request is refused for you. With
    `framed=False`, whole messages go in by `receive_message` and out by `messages_to_send`.
    """

    def __init__(
        self,
        handled: Handled = (),
        *,
        capabilities: acp.ClientCapabilities | None = None,
        info: acp.Implementation | None = None,
        framed: bool = True,
        max_size: int = MAX_SIZE,
        max_buffered_bytes: int = 64 * 1024 * 1024,
    ) -> None:
        super().__init__(handled, framed=framed, lenient=True, max_size=max_size)
        self._machine = ClientMachine(self._models, capabilities=capabilities, info=info)
        self._calls: dict[int, Any] = {}  # The typed requests that await their response.
        self._open: dict[int, Job] = {}  # The agent's requests, by the identity of their event.
        # The updates of sessions that no response has named yet, each with its size.
        self._early: Inbox[tuple[acp.SessionNotification, int]] = Inbox(max_buffered_bytes)
        self._read_update = message_reader(acp.SessionNotification)

    @property
    def agent(self) -> acp.InitializeResponse | None:
        """The agent's answer to `initialize`, or None until that has come.

        It has the agent's name, its capabilities and its ways to log in.
        """
        return self._machine.agent

    @property
    def sessions(self) -> Mapping[str, SessionState]:
        """What the agent has said so far about each open session, by the session's id.

        The sessions of subagents are among them.
        """
        return self._machine.sessions

    def session(self, session_id: str) -> SessionState:
        """Return the state of an open session, or raise `LocalProtocolError` for any other id."""
        return self._machine.session(session_id)

    # Sending

    def initialize(self, *, meta: Meta = None, deadline: float | None = None) -> int:
        """Queue the call that opens the conversation, and return its id.

        Send nothing else until its `CallSucceeded` has come. `deadline` is as for `send_request`.
        """
        return self.send_request(self._machine.initialize_request(meta=meta), deadline=deadline)

    def send_request(
        self, request: Request[Any] | str, params: Any = None, *, deadline: float | None = None
    ) -> int:
        """Queue a call, and return the id that its `CallSucceeded` or `CallFailed` will have.

        This raises `LocalProtocolError` for a call that breaks a rule, such as a second prompt in
        one session, and `CapabilityError` for one that the agent did not advertise. `deadline`
        is a time on the clock that you pass to `handle_timeout`.
        """
        request, params = typed(request, params, methods.AGENT_METHODS)
        is_standard = getattr(request, "METHOD", None) in methods.AGENT_METHODS
        if is_standard and (cancelled := self._machine.send(request)):
            self._withdraw(cancelled)
        try:
            call_id = self.jsonrpc.send_request(request, params, deadline=deadline)
        except Exception as error:
            self._machine.receive_error(request, error)
            raise
        if isinstance(request, Request):
            self._calls[call_id] = request
        return call_id

    def send_notification(self, notification: Notification | str, params: Any = None) -> None:
        """Queue a notification, given as a typed one or as a method and params.

        To cancel a turn, prefer `cancel`, which also tells you which questions to take off the
        screen.
        """
        notification, params = typed(notification, params, methods.AGENT_METHODS)
        is_cancel = isinstance(notification, acp.CancelNotification)
        cancelled = self._machine.send(notification) if is_cancel else []
        self.jsonrpc.send_notification(notification, params)
        self._withdraw(cancelled)  # Behind the cancel, so that the agent knows their cause.

    def cancel(self, session_id: str) -> list[ClientEvent]:
        """Ask the agent to end a session's turn, and return a `RequestWithdrawn` for each question.

        The permission requests of the session and of its subagents are answered as cancelled,
        those that are still on their way too. Updates go on until the prompt's result.
        """
        self.send_notification(acp.CancelNotification(session_id))
        return self._events()

    def answer(self, request: Request[Any] | RequestReceived, outcome: Any = None) -> bool:
        """Answer the very object that was reported. Return False if it needed no answer any more.

        `outcome` is the response, None for an empty one, or an `RPCError`. For a permission
        request it may be a bool. Anything else raises `TypeError`, and the answer is still owed.
        """
        job = self._open.get(id(request))
        if job is not None:
            self.settle(job, self._response(job, outcome))
        return job is not None

    # For a runtime

    def route(self, job: Job, size: int = 0) -> bool:
        """For a runtime: apply the rules to a job, and return whether you are to handle it.

        If so, `job.params` is typed where its class is known, and you end the job with `settle`.
        `size` is the message's size in bytes. An update whose session is not yet in `sessions` is
        held, and comes again from `take_named`.
        """
        method = job.method
        if method == "session/update" and job.request is None:
            return self._route_update(job, size)
        standard = method in methods.CLIENT_METHODS
        model = methods.model_of(method) if standard else self._models.get(method)
        if job.request is not None and method not in self._models and method != _PERMISSION:
            return self._refuse(job, methods.no_such_method(method))
        if model and not self._read(job, model):
            return False
        if job.request is None:
            return True
        try:
            if standard and (response := self._machine.receive_request(job.params)):
                self._respond(job, response)
                return False
        except Exception as error:
            return self._refuse(job, error)
        self._open[id(event_of(job))] = job
        return True

    def settle(self, job: Job, outcome: Any = None) -> None:
        """For a runtime: end a job that `route` passed, with its handler's result or exception.

        If a cancel has answered the request in the meantime, this does nothing.
        """
        if job.request is not None:
            if self._open.pop(id(event_of(job)), None) is None:
                return
            self._machine.answered(job.params)
            try:
                outcome = self._response(job, outcome)
            except (TypeError, ValidationError) as error:
                outcome = error
        self._respond(job, outcome)

    def conclude(
        self, call_id: int, result: Any, error: Exception | None
    ) -> tuple[Any, Exception | None]:
        """For a runtime: take a call's outcome, and return the result and error for its caller.

        This updates `agent` and `sessions`. Call it too, with an error, for a call that you give up
        on.
        """
        request = self._calls.pop(call_id, None)
        if error is not None:
            return None, self._machine.receive_error(request, error)
        try:
            if request is not None:
                self._machine.receive_result(request, result)
        except Exception as refusal:
            return None, refusal
        return result, None

    def take_named(self) -> tuple[list[tuple[acp.SessionNotification, int]], int]:
        """For a runtime: return the held updates whose sessions are now open, each with its size.

        Call it when a call has opened a session. It also returns how many held updates were dropped
        for lack of room.
        """
        dropped, self._early.dropped = self._early.dropped, 0
        named = []
        for notification, size in self._early.take():
            if self._machine.receive_update(notification):
                named.append((notification, size))
            else:
                self._hold(notification, size)
        return named, dropped

    def _route_update(self, job: Job, size: int) -> bool:
        try:
            job.params = self._read_update(job.params)
        except ValidationError as error:
            try:
                job.params = salvage_update(job.params, error)
            except ValidationError:
                return self._read(job, acp.SessionNotification)  # Which reports it.
            self.dispatcher.push(InvalidMessage(f"an update is off the schema: {error}"))
        if self._machine.receive_update(job.params) is None:
            self._hold(job.params, size)
        return True

    def _hold(self, notification: acp.SessionNotification, size: int) -> None:
        if self._early.put((notification, size), size):
            reason = "dropping updates of sessions that the agent has not named"
            self.dispatcher.push(InvalidMessage(reason))

    def _response(self, job: Job, outcome: Any) -> Any:
        if isinstance(outcome, BaseException) or job.method not in methods.CLIENT_METHODS:
            return outcome
        if job.method == _PERMISSION and isinstance(outcome, bool):
            return job.params.allow() if outcome else job.params.reject()
        return methods.as_response(job.params, outcome)

    def _withdraw(self, requests: list[acp.RequestPermissionRequest]) -> None:
        for request in requests:
            job = self._open[id(request)]
            self.settle(job, request.cancel())
            job.cancelled = True
            self.dispatcher.push(JobCancelled(job))

    def _events_of(self, action: Any) -> Iterable[ClientEvent]:
        if type(action) is Job:
            size, self._uncharged = self._uncharged, 0
            if not self.route(action, size):
                return ()
            if action.request is None:
                self.settle(action)
            if action.method == "session/update":
                return [action.params] if action.params.session_id in self.sessions else ()
            return [event_of(action)]
        if isinstance(action, JobCancelled):
            job = action.job
            outcome = job.params.cancel() if job.method == _PERMISSION else cancelled_error()
            self.settle(job, outcome)
            return [RequestWithdrawn(event_of(job))]
        if isinstance(action, CallSucceeded | CallFailed):
            return self._outcome(action)
        return [action]

    def _outcome(self, action: CallSucceeded | CallFailed) -> list[ClientEvent]:
        method = getattr(self._calls.get(action.id), "METHOD", None)
        outcome = getattr(action, "result", None), getattr(action, "error", None)
        result, error = self.conclude(action.id, *outcome)
        if error is not None:
            return [CallFailed(action.id, error)]
        named = self.take_named()[0] if method in methods.OPENING else []
        return [CallSucceeded(action.id, result), *(notification for notification, _ in named)]
