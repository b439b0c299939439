"""The agent's end of an ACP conversation, from bytes to events."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .. import acp
from .._errors import ConnectionClosed, LocalProtocolError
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
    RPCError,
    StrayResponse,
)
from ..jsonrpc._deferred import frozen
from . import _methods as methods
from ._agent import AgentMachine, AgentSession, Exchange
from ._endpoint import Endpoint, Handled, event_of, typed

_PROMPT = "session/prompt"


@frozen
class ExchangeCancelled:
    """The event which says that the client has cancelled an exchange.

    Stop its work, and then `answer` it all the same.
    """

    exchange: Exchange


AgentEvent: TypeAlias = (
    Exchange
    | ExchangeCancelled
    | Notification
    | NotificationReceived
    | CallSucceeded
    | CallFailed
    | HandlerFailed
    | InvalidMessage
    | StrayResponse
    | Noise
)
"""What `AgentConnection` reports."""


class AgentConnection(Endpoint[AgentEvent]):
    """The agent's end of an ACP conversation, with no I/O.

    Pass what the client writes to `receive_data`, and write out `data_to_send()`. Each prompt is
    reported as an `Exchange`. Stream with `send_update`, ask with `send_request`, and end it with
    `answer`. The connection itself answers `initialize` and `session/new`, refuses what breaks a
    rule, and holds a prompt back until its session's last one is answered.

    `handled` lists the other methods that you want reported, by name or by class. Their
    capabilities join `capabilities`. `new_session_id` gives each session its id; the default
    counts, so pass a random one if sessions outlast the connection. With `require_auth`, sessions
    are refused until an `authenticate` has succeeded; None is as for `AgentMachine`. With
    `framed=False`, whole messages go in by `receive_message` and out by `messages_to_send`.
    """

    def __init__(
        self,
        handled: Handled = (),
        *,
        new_session_id: Callable[[], str] | None = None,
        capabilities: acp.AgentCapabilities | None = None,
        info: acp.Implementation | None = None,
        auth_methods: Sequence[acp.AuthMethod] = (),
        require_auth: bool | None = False,
        max_sessions: int = 100_000,
        framed: bool = True,
        max_size: int = MAX_SIZE,
    ) -> None:
        handled = [_PROMPT, *handled]
        super().__init__(handled, framed=framed, lenient=False, max_size=max_size)
        self._machine = AgentMachine(
            self._models,
            new_session_id=new_session_id or map("session-{}".format, itertools.count(1)).__next__,
            capabilities=capabilities,
            info=info,
            auth_methods=auth_methods,
            require_auth=require_auth,
            max_sessions=max_sessions,
        )
        self._exchanges: dict[Job, Exchange] = {}
        self._jobs: dict[Exchange, Job] = {}

    @property
    def client(self) -> acp.InitializeRequest | None:
        """The client's `initialize` request, with its name and capabilities, or None before it."""
        return self._machine.client

    @property
    def sessions(self) -> Mapping[str, AgentSession]:
        """The open sessions by their ids. Pass one to `send_update` to send outside a turn."""
        return self._machine.sessions

    # Sending

    def send_update(self, session: AgentSession, update: acp.SessionUpdate) -> None:
        """Queue an update, or raise `CapabilityError` if the client cannot take its kind.

        One that is sent while `session/new` is being handled goes out behind the response.
        """
        if notification := self._machine.update(session, update):
            self.jsonrpc.send_notification(notification)

    def send_request(
        self, request: Request[Any] | str, params: Any = None, *, deadline: float | None = None
    ) -> int:
        """Queue a call, and return the id that its `CallSucceeded` or `CallFailed` will have.

        This raises `CapabilityError` for a call that the client did not advertise. `deadline` is
        a time on the clock that you pass to `handle_timeout`.
        """
        return self.jsonrpc.send_request(*self._checked(request, params), deadline=deadline)

    def send_notification(self, notification: Notification | str, params: Any = None) -> None:
        """Queue a notification, given as a typed one or as a method and params.

        This raises `CapabilityError` if the client did not advertise what it needs. For a session's
        updates, use `send_update`.
        """
        self.jsonrpc.send_notification(*self._checked(notification, params))

    def answer(self, exchange: Exchange, outcome: Any = None) -> list[AgentEvent]:
        """End an exchange, and return the events that waited for it, such as the next prompt.

        `outcome` is the response, an exception, a stop reason for a prompt, or None for the
        plainest response. A cancelled turn ends with "cancelled", whatever its outcome.
        """
        if exchange not in self._jobs:
            raise LocalProtocolError("the exchange has been answered, or is another connection's")
        self.settle(self._jobs[exchange], outcome)
        return self._events()

    def _checked(self, message: Any, params: Any) -> tuple[Any, Any]:
        message, params = typed(message, params, methods.CLIENT_METHODS)
        if hasattr(message, "METHOD"):
            self._machine.send(message)
        return message, params

    # For a runtime

    def route(self, job: Job) -> Exchange | None:
        """For a runtime: apply the rules to a job, and return its exchange if work is to begin.

        End such a job with `settle`. None means that the job has been dealt with, or that it waits
        behind a turn and will come from the dispatcher again.
        """
        exchange = self._exchanges.get(job) or self._admit(job)
        is_wanted = not job.cancelled if job.method == _PROMPT else job.method in self._models
        if exchange and not is_wanted:
            self.settle(job)
            return None
        return exchange

    def settle(self, job: Job, outcome: Any = None) -> None:
        """For a runtime: end a job that `route` passed, with its handler's result or exception.

        This queues the response, and hands the session's next request to the dispatcher.
        """
        exchange = self._exchanges.pop(job)
        del self._jobs[exchange]
        if job.method not in methods.AGENT_METHODS:
            self._respond(job, outcome)
            return
        exchange.cancelled |= job.cancelled
        answer = self._machine.finish(exchange, outcome)
        hidden = isinstance(outcome, Exception) and answer is not outcome
        if hidden and not isinstance(outcome, RPCError | ConnectionClosed):
            # The client hears only "cancelled", so the log must get the exception.
            self.dispatcher.push(HandlerFailed(job.method, outcome))
        self._respond(job, answer)
        held, following = self._machine.follow_up(exchange)
        for notification in held:
            self.jsonrpc.send_notification(notification)
        if following:
            self.dispatcher.push(self._jobs[following])

    def cancel_all(self) -> None:
        """Cancel every open exchange, as an agent does soon after its input has ended.

        Each one is reported as cancelled, and must still be answered.
        """
        self._cancel(self._exchanges)

    def _admit(self, job: Job) -> Exchange | None:
        """Return a new message's exchange, unless the message is over or must wait."""
        try:
            exchange = self._read_exchange(job)
        except Exception as error:
            self._refuse(job, error)
            return None
        if exchange is None:
            return None
        self._exchanges[job], self._jobs[exchange], exchange.method = exchange, job, job.method
        if exchange.ready:
            return exchange
        self.dispatcher.release(job)
        if job.method != _PROMPT:  # It closes or deletes the session.
            self._cancel_turns(job.params.session_id)
        return None

    def _read_exchange(self, job: Job) -> Exchange | None:
        method, params = job.method, job.params
        if method == "session/cancel":
            if self._read(job, acp.CancelNotification):
                self._cancel_turns(job.params.session_id)
                self._cancel_waiting(job.params.session_id)
                self.dispatcher.finish(job)
            return None
        self._machine.check(method, params)
        if method in methods.AGENT_METHODS:
            fits = self._read(job, methods.model_of(method))
            return self._machine.receive_request(job.params) if fits else None
        if (model := self._models[method]) and not self._read(job, model):
            return None
        name = params.get("sessionId") if isinstance(params, dict) else None
        return Exchange(job.params, self.sessions.get(name) if isinstance(name, str) else None)

    def _cancel_turns(self, session_id: str) -> None:
        self._cancel([self._jobs[exchange] for exchange in self._machine.cancel(session_id)])

    def _cancel(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if not job.cancelled:
                job.cancelled = True
                self.dispatcher.push(JobCancelled(job))

    def _cancel_waiting(self, session_id: str) -> None:
        """End the prompts that a cancel has passed while they waited for a place."""

        def is_meant(request: RequestReceived) -> bool:
            is_turn = request.method == _PROMPT and isinstance(request.params, dict)
            return is_turn and request.params.get("sessionId") == session_id

        for request in self.dispatcher.take_waiting(is_meant):
            self.jsonrpc.send_result(request, acp.PromptResponse("cancelled"))

    def _events_of(self, action: Any) -> Iterable[AgentEvent]:
        if type(action) is Job:
            if (exchange := self.route(action)) is None:
                return ()
            if action.request is not None:
                return [exchange]
            self.settle(action)
            return [event_of(action)]
        if not isinstance(action, JobCancelled):
            return [action]
        if (exchange := self._exchanges.get(action.job)) is None:
            return ()
        exchange.cancelled = True
        return [ExchangeCancelled(exchange)] if exchange.ready else ()
