"""The agent's side of ACP, as a machine that typed messages pass through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, get_args

import attrs

from .. import acp
from .._errors import LocalProtocolError
from ..jsonrpc import ErrorCode, Model, RPCError, ValidationError
from ..jsonrpc._model import message_reader
from . import _methods as methods
from ._errors import AuthenticationRequired, CapabilityError, not_found
from ._handshake import (
    PROTOCOL_VERSION,
    AgentCapabilities,
    AuthMethod,
    AuthMethodTerminal,
    Implementation,
    InitializeRequest,
    InitializeResponse,
)

_BASELINE = ("initialize", "session/new", "session/prompt")
_IN_LINE = ("session/prompt", "session/close", "session/delete")
_WITH_SERVERS = ("session/new", "session/load")  # The schema requires their `mcpServers`.
_MAX_HELD = 1024


class AgentSession:
    """One session as its agent sees it, which a handler has as `turn.session`.

    `id` is its id, and `request` is the request that opened it, with its MCP servers. `data` is a
    dict for your own use, which lasts as long as the session.
    """

    __slots__ = ("_calls", "_held", "_line", "data", "id", "request")

    def __init__(self, session_id: str, request: Any) -> None:
        self.id = session_id
        self.request: acp.OpeningRequest = request
        self.data: dict[str, Any] = {}
        self._calls = 0
        self._held: list[Any] | None = None  # Updates that wait for the session to be named.
        self._line: list[Exchange] = []  # The running turn, and what must follow it.

    @property
    def cwd(self) -> str:
        """The absolute path of the folder in which the client wants this session to work."""
        return self.request.cwd

    def new_tool_call_id(self) -> str:
        """Return an id for a new tool call, which this session has not given out before."""
        self._calls += 1
        return f"call-{self._calls}"


class Exchange:
    """A request of the client's that the agent has yet to answer.

    `request` has the params of `method`, typed where their class is known, and `session` is the
    session that they name. `cancelled` turns true once the client has cancelled it. `context` is
    for your own use. End it with `AgentConnection.answer`.
    """

    __slots__ = ("cancelled", "context", "method", "request", "session")

    def __init__(self, request: Any, session: AgentSession | None) -> None:
        self.method: str = getattr(request, "METHOD", "")
        self.request = request
        self.session = session
        self.cancelled = False
        self.context: Any = None

    @property
    def ready(self) -> bool:
        """Whether work on it may begin. It is false while an earlier turn of its session runs."""
        return self.session is None or self not in self.session._line[1:]


class AgentMachine:
    """The rules of ACP for an agent, for a program that has typed messages and no bytes.

    Most programs want `AgentConnection`, which wraps this. Pass a request to `receive_request`, run
    its handler once the exchange is `ready`, and get the response from `finish`. Pass what the
    agent sends by itself through `update` or `send`.

    `handled` names the methods that you serve, whose capabilities are added to `capabilities`. With
    `require_auth`, sessions are refused until an `authenticate` has succeeded. With None they are
    refused if the agent has a way to log in, except to a client that can log in through a terminal,
    which your `session/new` handler must then check.
    """

    def __init__(
        self,
        handled: Collection[str] = (),
        *,
        new_session_id: Callable[[], str],
        capabilities: AgentCapabilities | None = None,
        info: Implementation | None = None,
        auth_methods: Sequence[AuthMethod] = (),
        require_auth: bool | None = False,
        max_sessions: int = 100_000,
    ) -> None:
        gates = methods.AGENT_GATES
        paths = [gates[method] for method in gates if method in handled]
        self.capabilities = methods.advertise(capabilities or AgentCapabilities(), paths)
        self.client: InitializeRequest | None = None
        self.sessions: dict[str, AgentSession] = {}
        self._handled = {*handled, *_BASELINE}
        self._new_session_id = new_session_id
        self._info = info
        self._auth_methods = tuple(auth_methods)
        self._own_logins = tuple(m for m in auth_methods if type(m) is not AuthMethodTerminal)
        # After a terminal login a client reconnects, and never calls `authenticate`.
        handler_decides = require_auth is None and "session/new" in handled
        self._checks_terminal_login = handler_decides and self._own_logins != self._auth_methods
        if require_auth is None:
            require_auth = "authenticate" in handled and bool(auth_methods)
        self._require_auth = self._locked = require_auth
        self._max_sessions = max_sessions
        self._theirs: frozenset[str] = frozenset()

    def read(self, method: str, params: Any) -> Any:
        """Return a standard request as its typed class, ready for `receive_request`.

        This raises `RPCError` for a method that is not served, and `ValidationError` for params
        that do not fit.
        """
        self.check(method, params)
        return message_reader(methods.model_of(method))(params)

    def check(self, method: str, params: Any) -> None:
        """Raise the `RPCError` that refuses a request before its params are read, if there is one.

        `read` calls this. It refuses a method that is not served, and a new or loaded session with
        no `mcpServers`.
        """
        if method not in self._handled:
            raise methods.no_such_method(method)
        if method in _WITH_SERVERS and isinstance(params, dict) and "mcpServers" not in params:
            path = "$.mcpServers"
            reason = f"invalid params: {path}: it is missing"
            raise RPCError(ErrorCode.INVALID_PARAMS, reason, {"path": path})

    def receive_request(self, request: Any) -> Exchange:
        """Take a typed request, and return its exchange, or raise the `RPCError` that refuses it.

        If the request closes or deletes a session, call `cancel` next, and stop the turns that it
        returns.
        """
        method = request.METHOD
        if method == "initialize":
            self.client, self._theirs = request, methods.advertised(request.client_capabilities)
            if self._checks_terminal_login and "auth.terminal" in self._theirs:
                self._locked = False
            return Exchange(request, None)
        if self.client is None:
            raise RPCError(ErrorCode.INVALID_REQUEST, f"{method} must follow initialize")
        if method in ("authenticate", "logout"):
            ids = [each.id for each in self._own_logins]
            if method == "authenticate" and self._auth_methods and request.method_id not in ids:
                raise RPCError(ErrorCode.INVALID_PARAMS, f"methodId must be one of {ids}")
            return Exchange(request, None)
        if self._locked:
            raise AuthenticationRequired
        if method in methods.OPENING:
            return Exchange(request, self._open(request))
        if method == "session/list":
            return Exchange(request, None)
        session = self.sessions.get(request.session_id)
        if session and session._line and session._line[-1].request.METHOD != "session/prompt":
            session = None  # It is being closed.
        if session is None and method != "session/delete":
            raise not_found("session", request.session_id)
        exchange = Exchange(request, session)
        if session and method in _IN_LINE:
            session._line.append(exchange)
        return exchange

    def cancel(self, session_id: str) -> list[Exchange]:
        """Take the client's cancel of a session, and return the turns that you are to stop.

        Each must still go through `finish`, which gives it the stop reason "cancelled".
        """
        session = self.sessions.get(session_id)
        line = session._line if session else []
        turns = [each for each in line if each.request.METHOD == "session/prompt"]
        for turn in turns:
            turn.cancelled = True
        return turns

    def finish(self, exchange: Exchange, outcome: Any) -> Model | Exception:
        """Turn a handler's result or exception into the answer. Send that, then call `follow_up`.

        A turn's result may be a stop reason, and None stands for the plainest response.
        """
        request, session = exchange.request, exchange.session
        method = request.METHOD
        if session and exchange in session._line:
            session._line.remove(exchange)
        if method == "session/prompt" and (exchange.cancelled or outcome is None):
            if isinstance(outcome, acp.PromptResponse):
                return attrs.evolve(outcome, stop_reason="cancelled")
            return acp.PromptResponse("cancelled" if exchange.cancelled else "end_turn")
        if isinstance(outcome, Exception):
            return outcome
        try:
            response: Model = self._response(exchange, outcome)
        except (TypeError, ValidationError) as error:
            return error
        if method in ("authenticate", "logout"):
            self._locked = self._require_auth and method == "logout"
        elif session and method in methods.OPENING:
            session.id, session.request = getattr(response, "session_id", session.id), request
            self.sessions[session.id] = session
        elif session and method in ("session/close", "session/delete"):
            self.sessions.pop(session.id, None)
        return self._fitted(response)

    def follow_up(self, exchange: Exchange) -> tuple[list[Any], Exchange | None]:
        """Return what waited for an exchange's answer. Call it once you have sent that answer.

        That is a list of notifications to send now, and the session's next exchange, if there is
        one, whose handler is to start.
        """
        session = exchange.session
        if session is None:
            return [], None
        if session._held is not None:
            held, session._held = session._held, None
            named = self.sessions.get(session.id) is session
            return [acp.SessionNotification(session.id, each) for each in held if named], None
        was_in_line = exchange.request.METHOD in _IN_LINE
        return [], session._line[0] if was_in_line and session._line else None

    def update(self, session: AgentSession, update: Any) -> acp.SessionNotification | None:
        """Check an update, and return the notification that carries it.

        This returns None while the session's `session/new` has not been answered, and `follow_up`
        then gives the notification. It raises `CapabilityError` if the client cannot take this kind
        of update.
        """
        update = self._checked(update)
        if session._held is None:
            return acp.SessionNotification(session.id, update)
        if len(session._held) >= _MAX_HELD:
            raise LocalProtocolError(f"at most {_MAX_HELD} updates can precede a session's start")
        session._held.append(update)
        return None

    def send(self, message: Any) -> None:
        """Check a typed request or notification that the agent is about to send.

        This raises `CapabilityError` if the client did not advertise what the message needs.
        """
        method = message.METHOD
        if method == "session/update":
            self._checked(message.update)
        elif method == "elicitation/create":
            self._need(f"elicitation.{message.mode}", method)
        elif method in methods.CLIENT_GATES:
            self._need(methods.CLIENT_GATES[method], method)

    def _need(self, path: str, needed_by: str) -> None:
        if path not in self._theirs:
            raise CapabilityError(f"clientCapabilities.{path}", needed_by)

    def _checked(self, update: Any) -> Any:
        kind: Any = type(update)
        is_chunk, gate, has_options = _rules_of(kind)
        if is_chunk:  # Models are written unchecked, and an LLM's stream often has a None.
            block = update.content
            if not isinstance(block, acp.TextContent):
                if not isinstance(block, acp.ContentBlock):
                    name = type(block).__name__
                    raise TypeError(f"a chunk holds a block, such as TextContent, not {name}")
            elif not isinstance(block.text, str):
                raise TypeError(f"a chunk's text is a str, not {type(block.text).__name__}")
        if gate:
            self._need(gate, f"the update {kind.TAG[1]}")
        return self._fitted(update) if has_options else update

    def _fitted(self, model: Model) -> Model:
        """Leave out the config options of a type that the client cannot show."""
        options = getattr(model, "config_options", None)
        if not options or methods.TAG_GATES["type", "boolean"] in self._theirs:
            return model
        options = [each for each in options if not isinstance(each, acp.BooleanConfigOption)]
        return attrs.evolve(model, config_options=options)  # type: ignore[call-arg]

    def _open(self, request: Any) -> AgentSession:
        is_new = request.METHOD == "session/new"
        if not is_new and request.session_id in self.sessions:
            return self.sessions[request.session_id]
        if len(self.sessions) >= self._max_sessions:
            reason = f"{self._max_sessions} sessions are open, which is the limit (max_sessions)"
            raise RPCError(ErrorCode.TOO_MANY_REQUESTS, reason)
        session = AgentSession(self._new_session_id() if is_new else request.session_id, request)
        if is_new:
            session._held = []
        return session

    def _response(self, exchange: Exchange, result: Any) -> Any:
        method = exchange.request.METHOD
        if method == "session/prompt":
            if result in get_args(acp.StopReason):
                return acp.PromptResponse(result)
        elif method == "initialize":
            offers = self._auth_methods if "auth.terminal" in self._theirs else self._own_logins
            return InitializeResponse(PROTOCOL_VERSION, self.capabilities, offers, self._info)
        elif result is None and method == "session/new" and exchange.session:
            return acp.NewSessionResponse(exchange.session.id)
        elif result is None and method in ("session/list", "session/set_config_option"):
            raise TypeError(f"the handler of {method} must return a response")
        return methods.as_response(exchange.request, result)


@functools.cache
def _rules_of(kind: Any) -> tuple[bool, str | None, bool]:
    """Whether a class of update is a chunk, the capability it needs, and if it has options."""
    if not issubclass(kind, acp.SessionUpdate):
        raise TypeError(f"expected a session update, not {kind.__name__}")
    is_chunk = (kind.TAG or ("", ""))[1].endswith("_chunk")
    return is_chunk, methods.TAG_GATES.get(kind.TAG), issubclass(kind, acp.ConfigOptionUpdate)
