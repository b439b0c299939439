"""An ACP agent's connection, for both runtimes: everything that is not an `await`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack

from sansio import ConnectionClosed, acp
from sansio.acp import _methods as methods
from sansio.acp._agent import AgentMachine, AgentSession, Exchange
from sansio.acp._turn import ToolFields, permission_request, terminal_request, tool_call
from sansio.jsonrpc import HandlerFailed, Job, RPCError
from sansio.jsonrpc._dispatch import Problem, cancelled_error
from sansio.jsonrpc._model import message_reader

from ._acp_peer import ACPPeer, Handler, Route, routes, typed
from ._peer import BaseContext
from ._steps import Steps, until

if TYPE_CHECKING:
    from ._os.traffic import TrafficLog

P = TypeVar("P", bound="AgentPeer")

_KEYWORDS = {
    "authenticate": "authenticate",
    "logout": "logout",
    "new_session": "session/new",
    "load_session": "session/load",
    "resume_session": "session/resume",
    "list_sessions": "session/list",
    "close_session": "session/close",
    "delete_session": "session/delete",
    "set_mode": "session/set_mode",
    "set_config_option": "session/set_config_option",
}
_LAST_TURNS_SECONDS = 1  # How long turns may go on after the client's last message.
_POURING = 1000  # Updates in that time.


class ServingOptions(TypedDict, total=False):
    info: acp.Implementation | None
    capabilities: acp.AgentCapabilities | None
    new_session_id: Callable[[], str]
    max_sessions: int
    max_size: int
    close_timeout: float
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None


class AgentOptions(ServingOptions, total=False):
    authenticate: Handler
    logout: Handler
    new_session: Handler
    load_session: Handler
    resume_session: Handler
    list_sessions: Handler
    close_session: Handler
    delete_session: Handler
    set_mode: Handler
    set_config_option: Handler
    handlers: Mapping[Any, Handler]
    auth_methods: Sequence[acp.AuthMethod]
    require_auth: bool


class BaseAgent(Generic[P]):
    _peer_class: type[P]
    _blocking: bool

    def __init__(self, prompt: Handler, /, **options: Unpack[AgentOptions]) -> None:
        if unknown := options.keys() - AgentOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__}() has no option {min(unknown)!r}")
        self._options: dict[str, Any] = dict(options)
        named = {method: self._options.get(keyword) for keyword, method in _KEYWORDS.items()}
        named["session/prompt"] = prompt
        self._routes = routes(named, options.get("handlers"), self._blocking)
        can_authenticate = "authenticate" in self._routes and bool(options.get("auth_methods"))
        if not self._options.setdefault("require_auth", can_authenticate) <= can_authenticate:
            raise TypeError("require_auth needs auth_methods and an authenticate handler")
        self._options.setdefault("new_session_id", lambda: os.urandom(12).hex())

    def _connect(self, transport: Any, **more: Any) -> P:
        options = self._options
        for_peer = ("max_size", "close_timeout", "on_problem", "log")
        for_machine = options.keys() - {*for_peer, *_KEYWORDS, "handlers"}
        machine = AgentMachine(self._routes, **{name: options[name] for name in for_machine})
        more |= {name: options[name] for name in for_peer if name in options}
        return self._peer_class(transport, self._routes, machine, **more)


class AgentPeer(ACPPeer):
    _context_class: type[BaseAgentContext]
    _turn_class: type[BaseAgentContext]

    def __init__(
        self, transport: Any, routes: dict[str, Route], machine: AgentMachine, **options: Any
    ) -> None:
        self._machine = machine
        self._updates = 0
        self._due: list[BaseAgentContext] = []
        super().__init__(transport, routes, **options)

    def _receive(self, job: Job) -> BaseContext[Any] | None:
        method, machine = job.method, self._machine
        if method not in methods.AGENT_METHODS:
            return self._receive_extension(job)
        if (method == "session/cancel") != (job.request is None):
            self._fits(job, None)
            return None
        if job.request is None:
            self._cancel_turns(message_reader(acp.CancelNotification)(job.params).session_id)
            self._dispatcher.finish(job)
            return None
        job.params = request = machine.read(method, job.params)
        exchange = machine.receive_request(request)
        context = (self._turn_class if method == "session/prompt" else self._context_class)(
            self, job
        )
        exchange.context, context._exchange, context._session = context, exchange, exchange.session
        if exchange.ready:
            return self._take_on(context)
        self._defer(context)
        if method != "session/prompt":
            self._cancel_turns(request.session_id)
        return None

    def _receive_extension(self, job: Job) -> BaseContext[Any] | None:
        route, params = self._routes.get(job.method), job.params
        if route is None or route.model:
            if not self._fits(job, route and route.model):
                return None
            assert route
            params, job._typed = message_reader(route.model)(params), True
        context = self._context_class(self, job)
        if isinstance(job.params, dict) and isinstance(name := job.params.get("sessionId"), str):
            context._session = self._machine.sessions.get(name)
        return self._employ(context, route.handler, params, context)  # type: ignore[no-any-return]

    def _take_on(self, context: BaseAgentContext) -> BaseContext[Any] | None:
        """Begin a standard request whose time has come."""
        job, route = context._job, self._routes.get(context._job.method)
        is_turn = job.method == "session/prompt"
        if route is None or (is_turn and job.cancelled):
            self._settle(context, None)
            return None
        arguments = (context,) if is_turn else (job.params, context)
        return self._employ(context, route.handler, *arguments)  # type: ignore[no-any-return]

    def _settle(self, context: BaseAgentContext, outcome: Any) -> None:
        exchange, job = context._exchange, context._job
        if exchange is None:
            self._respond(context, outcome)
            return
        exchange.cancelled |= job.cancelled
        answer = self._machine.finish(exchange, outcome)
        hidden = isinstance(outcome, Exception) and answer is not outcome
        if hidden and not isinstance(outcome, RPCError | ConnectionClosed):
            self._report(HandlerFailed(job.method, outcome))  # The client hears only "cancelled".
        self._respond(context, answer)
        exchange.context = None
        held, following = self._machine.follow_up(exchange)
        for notification in held:
            self._connection.send_notification(notification)
        self._push()
        if following:
            self._take_on_next(following.context)

    def _take_on_next(self, context: BaseAgentContext) -> None:
        """One that is settled at once brings on the next, and a long line must not recurse."""
        self._due.append(context)
        if len(self._due) > 1:
            return
        while self._due:
            try:
                if started := self._take_on(self._due[0]):
                    self._tasks.start(self._handle, started)  # type: ignore[attr-defined]
            except Exception as error:  # As when there are no more threads.
                self._settle(self._due[0], error)
            del self._due[0]

    @functools.cached_property
    def _write_update(self) -> Callable[[str, Any], bytes | None]:
        from sansio.acp._chunks import write_update  # Its models are not needed to start up.

        return write_update

    def _queue_update(self, session: AgentSession, update: Any) -> None:
        self._updates += 1
        if session._held is None and (message := self._write_update(session.id, update)):
            self._connection._queue(message)
        elif notification := self._machine.update(session, update):
            self._connection.send_notification(notification)

    def _cancel_turns(self, session_id: str) -> None:
        for exchange in self._machine.cancel(session_id):
            if exchange.context and not exchange.context.cancelled:
                exchange.context._cancel()

    def _end_input(self, cause: ConnectionClosed | None, error: Exception | None = None) -> None:
        if not self._ended and not self._dispatcher.idle:
            self._detach(self._winding_down())
        super()._end_input(cause, error)

    def _winding_down(self) -> Steps[None]:
        """ACP has no shutdown but the end of stdin, and an agent must not outlive it for long."""
        while True:
            self._updates = 0
            if (yield from until(lambda: self._stopped, _LAST_TURNS_SECONDS)):
                return
            # An answer that is ready, and only being poured out, is let through.
            if not self._writing and self._updates < _POURING:
                break
        for context in list(self._active.values()):
            context._cancel()


class BaseAgentContext(BaseContext[Any]):
    _exchange: Exchange | None = None
    _session: AgentSession | None = None

    @property
    def session(self) -> AgentSession:
        """The session that the request is about: its `id`, `cwd`, `request`, and your `data`."""
        if self._session is None:
            raise LookupError(f"this {self.method} is about no open session")
        return self._session

    @property
    def client(self) -> acp.InitializeRequest:
        """The client's name and capabilities."""
        return self.peer._machine.client  # type: ignore[no-any-return]

    def _post_update(self, update: acp.SessionUpdate) -> bool:
        """Send it whatever the room, so that last words get out. Return whether to pause."""
        peer = self.peer
        has_room = peer._has_room()
        peer._queue_update(self._session or self.session, update)
        peer._flush()
        return not has_room or self._job.cancelled

    def _pausing(self) -> Steps[None]:
        yield from until(lambda: self._must_stop() or self.peer._has_room())
        if self._must_stop():
            raise cancelled_error()

    def _must_stop(self) -> bool:
        # In an `except` or `finally`, the handler is on its way out already.
        return self._job.cancelled and self._job in self.peer._active and not sys.exception()

    def _calling(self, request: Any, params: Any, timeout: float | None) -> Steps[Any]:
        request, params = typed(request, params, methods.CLIENT_METHODS)
        if not isinstance(request, str):
            self.peer._machine.send(request)
        cleaning_up = self.cancelled and not self._must_stop()

        def interrupted() -> bool:
            return self.cancelled and not cleaning_up

        if interrupted():
            raise cancelled_error()
        try:
            return (
                yield from self.peer._calling(request, params, timeout, interrupted=interrupted)
            )
        except TimeoutError:
            if interrupted():
                raise cancelled_error() from None
            raise

    def _notifying(self, notification: Any, params: Any) -> Steps[None]:
        notification, params = typed(notification, params, methods.CLIENT_METHODS)
        if not isinstance(notification, str):
            self.peer._machine.send(notification)
        yield from until(self.peer._has_room)
        self.peer._post(notification, params)

    def _tool_call(self, title: str, fields: ToolFields) -> acp.ToolCall:
        with self.peer._lock:
            return tool_call(self.session, title, fields, lambda: os.urandom(4).hex())

    def _asking(self, tool_call_id: str, fields: ToolFields) -> Steps[bool]:
        request = permission_request(self.session.id, tool_call_id, fields)
        response = yield from self._calling(request, None, None)
        if isinstance(response.outcome, acp.CancelledOutcome):
            self._cancel()
            raise cancelled_error()
        return request.chosen(response) is request.options[0]

    def _path(self, path: str | os.PathLike[str]) -> str:
        return os.path.join(self.session.cwd, path)

    def _running(
        self,
        argv: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str] | None,
        max_bytes: int | None,
        timeout: float | None,
        tool_call_id: str | None,
    ) -> Steps[acp.TerminalOutputResponse]:
        where = None if cwd is None else self._path(cwd)
        request = terminal_request(self.session.id, argv, where, env, max_bytes)
        ids = self.session.id, (yield from self._calling(request, None, None)).terminal_id
        try:
            if tool_call_id is not None:
                shown = [acp.TerminalReference(ids[1])]
                self._post_update(acp.ToolCallUpdate(tool_call_id, content=shown))
            try:
                yield from self._calling(acp.WaitForTerminalExitRequest(*ids), None, timeout)
            except TimeoutError:
                yield from self._calling(acp.KillTerminalRequest(*ids), None, None)
                yield from self._calling(acp.WaitForTerminalExitRequest(*ids), None, None)
            return (yield from self._calling(acp.TerminalOutputRequest(*ids), None, None))  # type: ignore[no-any-return]
        finally:
            if not self.peer.closed:  # Owed even after a cancel, so its answer is not awaited.
                self.peer._start(acp.ReleaseTerminalRequest(*ids), None, lambda _: lambda *_: None)


class BaseTurn(BaseAgentContext):
    @property
    def request(self) -> acp.PromptRequest:
        """The prompt, with its content blocks and `meta`."""
        return self._job.params  # type: ignore[no-any-return]

    @property
    def text(self) -> str:
        """The prompt's text blocks, joined."""
        return self.request.text
