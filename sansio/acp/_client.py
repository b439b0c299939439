"""The client's side of ACP, as a machine that typed messages pass through."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs

from .. import acp
from .._errors import LocalProtocolError, RemoteProtocolError
from ..jsonrpc import ABSENT, ErrorCode, Model, RPCError, Unknown, ValidationError
from ..jsonrpc._model import message_reader
from . import _methods as methods
from ._base import Meta
from ._errors import AUTH_REQUIRED, AuthenticationRequired, CapabilityError
from ._handshake import PROTOCOL_VERSION
from ._joining import track
from ._updates import ContentChunk

_MAX_SUBAGENTS = 1024


@attrs.define(eq=False)
class SessionState:
    """What the agent has said about a session so far, which a client has as `session.state`.

    The library updates it as messages arrive, so it may be ahead of a stream that you read slowly.
    `prompting` is true while a turn runs.
    """

    id: str
    roots: tuple[str, ...]
    """The working directory, then the additional ones."""
    parent: SessionState | None = None
    """For a subagent, the session that announced it."""
    modes: acp.SessionModeState | None = None
    config_options: Sequence[acp.ConfigOption] = ()
    models: acp.SelectConfigOption | None = attrs.field(default=None, kw_only=True)
    """The models of an agent that lists them outside its config options, as Gemini CLI does."""
    available_commands: Sequence[acp.AvailableCommand] = ()
    title: str | None = None
    usage: acp.UsageUpdate | None = None
    tool_calls: dict[str, acp.ToolCall] = attrs.Factory(dict)
    """The current turn's unfinished tool calls, by id, with their updates applied."""
    prompting: bool = False
    cancelled: bool = False
    """Whether the running turn has been cancelled."""
    failed: bool = False
    """Whether the agent has marked its latest turn as failed, whatever its stop reason.

    codex-acp does so when its provider fails: it sends the error as text, and then `end_turn`.
    """

    @property
    def settings(self) -> list[acp.SelectConfigOption | acp.BooleanConfigOption]:
        """All that can be chosen in the session, in one form, as for a menu.

        First come the config options. Then come `modes` and `models`, as options with the ids
        "mode" and "model". `SessionSettings.choose` gives the call that changes any of them.
        """
        kinds = acp.SelectConfigOption, acp.BooleanConfigOption
        found = [each for each in self.config_options if isinstance(each, kinds)]
        if modes := self.modes:
            choices = [acp.ConfigChoice(m.id, m.name, m.description) for m in modes.available_modes]
            current = modes.current_mode_id
            found.append(acp.SelectConfigOption("mode", "Mode", current, choices, category="mode"))
        return [*found, self.models] if self.models else found


class ClientMachine:
    """The rules of ACP for a client, for a program that has typed messages and no bytes.

    Most programs want `ClientConnection`, which wraps this. Pass each outgoing message to `send`,
    and a request's outcome to `receive_result` or `receive_error`. Pass the agent's messages to
    `receive_update` and `receive_request`. `handled` names the methods that you serve, whose
    capabilities are added to `capabilities`.
    """

    def __init__(
        self,
        handled: Collection[str] = (),
        *,
        capabilities: acp.ClientCapabilities | None = None,
        info: acp.Implementation | None = None,
    ) -> None:
        gates = methods.CLIENT_GATES
        lacking = {gates[method] for method in gates if method not in handled}
        paths = set(gates.values()) - lacking - {"elicitation.url"}
        capabilities = capabilities or acp.ClientCapabilities()
        if "elicitation/create" in handled and capabilities.elicitation is None:
            paths |= {"elicitation.form", "elicitation.url"}
        self.capabilities = methods.advertise(capabilities, paths)
        self.agent: acp.InitializeResponse | None = None
        self.sessions: dict[str, SessionState] = {}
        self._info = info
        self._ours = methods.advertised(self.capabilities)
        self._theirs: frozenset[str] = frozenset()
        self._unconfirmed: set[str] = set()  # Sessions whose load is on its way.
        self._subagents = 0
        self._permissions: dict[int, acp.RequestPermissionRequest] = {}

    def initialize_request(self, *, meta: Meta = None) -> acp.InitializeRequest:
        """Return the request that opens the conversation, with this client's capabilities.

        Send it first, and pass its result to `receive_result` before you send anything else.
        """
        return acp.InitializeRequest(PROTOCOL_VERSION, self.capabilities, self._info, meta=meta)

    def send(self, message: Any) -> list[acp.RequestPermissionRequest]:
        """Note a typed message, or raise `LocalProtocolError` if it must not be sent.

        Return the permission requests that it cancels. Answer each with its `cancel()`.
        """
        method = message.METHOD
        if method == "initialize":
            return []
        if self.agent is None:
            raise LocalProtocolError(f"{method} must follow initialize")
        if method in methods.AGENT_GATES:
            self._need(methods.AGENT_GATES[method], method)
        if method == "session/prompt":
            self._begin_turn(message)
        elif method in methods.OPENING:
            self._open(message)
        elif method == "authenticate":
            self._check_auth(message.method_id, self.agent)
        elif method == "session/set_mode" and not self.session(message.session_id).modes:
            raise CapabilityError("the session's modes", method)
        elif method == "session/set_config_option":
            if not self.session(message.session_id).config_options:
                raise CapabilityError("the session's configOptions", method)
        elif method in ("session/cancel", "session/close"):
            return self._cancel(self.session(message.session_id))
        return []

    def session(self, session_id: str) -> SessionState:
        """Return the state of an open session, or raise `LocalProtocolError` for any other id."""
        if session_id not in self.sessions:
            raise LocalProtocolError(
                f"the session {session_id!r:.200} is not open; create, load or resume it first"
            )
        return self.sessions[session_id]

    def receive_result(self, request: Any, result: Any) -> None:
        """Take the result of a request, and update `agent` and `sessions` from it.

        This raises `RemoteProtocolError` if the agent answers `initialize` with a version of ACP
        that this library does not speak.
        """
        method = request.METHOD
        if method == "session/prompt":
            self._end_turn(request.session_id)
        elif method == "initialize":
            if result.protocol_version != PROTOCOL_VERSION:
                raise RemoteProtocolError(
                    f"the agent speaks ACP version {result.protocol_version!r:.40}, "
                    f"and this client only version {PROTOCOL_VERSION}"
                )
            self.agent, self._theirs = result, methods.advertised(result.agent_capabilities)
        elif method in methods.OPENING:
            session_id = (result if method == "session/new" else request).session_id
            self._unconfirmed.discard(session_id)
            session = self.sessions.setdefault(session_id, SessionState(session_id, ()))
            session.roots = (request.cwd, *request.additional_directories)
            session.modes = result.modes or session.modes
            session.config_options = result.config_options or session.config_options
            session.models = _models(result.extra.get("models")) or session.models
        elif method in ("session/close", "session/delete"):
            self._forget(request.session_id)
        elif method == "session/set_mode" and request.session_id in self.sessions:
            self._apply(self.sessions[request.session_id], acp.CurrentModeUpdate(request.mode_id))
        elif method == "session/set_config_option" and request.session_id in self.sessions:
            self.sessions[request.session_id].config_options = result.config_options
        elif type(request) is acp.SetSessionModelRequest and request.session_id in self.sessions:
            session = self.sessions[request.session_id]
            if session.models:
                session.models = attrs.evolve(session.models, current_value=request.model_id)

    def receive_error(self, request: Any, error: Exception) -> Exception:
        """Take the error that a request ended in, and return the one to raise to its caller.

        Call it too for a request that you gave up on. The error -32000 comes back as
        `AuthenticationRequired`, with the agent's ways to log in.
        """
        method = getattr(request, "METHOD", None)
        if method == "session/prompt":
            self._end_turn(request.session_id)
        elif method in methods.OPENING[1:] and request.session_id in self._unconfirmed:
            self._unconfirmed.remove(request.session_id)
            self._forget(request.session_id)
        if isinstance(error, RPCError) and error.code == AUTH_REQUIRED and self.agent:
            return AuthenticationRequired(error.message, error.data, self.agent.auth_methods)
        return error

    def receive_update(self, notification: acp.SessionNotification) -> SessionState | None:
        """Apply an update, and return its session.

        None means that no response has named the session yet. Keep such an update, and pass it
        again after the result of `session/new`.
        """
        session = self.sessions.get(notification.session_id)
        if session is not None and not isinstance(notification.update, ContentChunk):
            self._apply(session, notification.update)
        return session

    def receive_request(self, request: Any) -> Model | None:
        """Check a request of the agent's, and return its response if the rules already give one.

        That happens to a permission request of a cancelled turn. Otherwise this returns None:
        answer the request yourself, and then call `answered`. If it raises `RPCError`, send that as
        the answer.
        """
        if isinstance(request, acp.RequestPermissionRequest):
            session = self.sessions.get(request.session_id)
            if session:
                self._apply(session, request.tool_call)
                if any(each.cancelled for each in lineage(session)):
                    return request.cancel()  # It crossed our cancel on the wire.
            self._permissions[id(request)] = request
        is_elicitation = request.METHOD == "elicitation/create"
        if is_elicitation and f"elicitation.{request.mode}" not in self._ours:
            reason = f"the client did not advertise elicitation.{request.mode:.80}"
            raise RPCError(ErrorCode.INVALID_PARAMS, reason)
        return None

    def answered(self, request: Any) -> None:
        """Note that you have answered a request of the agent's, so that no cancel returns it."""
        self._permissions.pop(id(request), None)

    def _need(self, path: str, needed_by: str) -> None:
        if path not in self._theirs:
            raise CapabilityError(f"agentCapabilities.{path}", needed_by)

    def _need_for(self, items: Sequence[Any], what: str) -> None:
        for item in items:
            if (tag := getattr(item, "TAG", None)) in methods.TAG_GATES:
                self._need(methods.TAG_GATES[tag], f"{what} of type {tag[1]!r}")

    def _check_auth(self, method_id: str, agent: acp.InitializeResponse) -> None:
        offered = {method.id: method for method in agent.auth_methods}
        if method_id not in offered:
            raise LocalProtocolError(
                f"the agent has no authentication method {method_id!r}; "
                f"its authMethods are: {', '.join(offered) or 'none'}"
            )
        if isinstance(method := offered[method_id], acp.AuthMethodTerminal):
            raise LocalProtocolError(
                f"the method {method_id!r} needs a terminal: run the agent's command there with "
                f"the arguments {list(method.args)} added, then connect again"
            )

    def _open(self, request: Any) -> None:
        self._need_for(request.mcp_servers, "an MCP server")
        if request.additional_directories:
            self._need("sessionCapabilities.additionalDirectories", "additional_directories")
        if prompt := request.system_prompt:
            self._need("sessionCapabilities.systemPrompt", "system_prompt")
            if prompt.mode != "append":
                self._need(f"sessionCapabilities.systemPrompt.mode.{prompt.mode}", "system_prompt")
        if request.METHOD != "session/new" and request.session_id not in self.sessions:
            roots = (request.cwd, *request.additional_directories)
            self.sessions[request.session_id] = SessionState(request.session_id, roots)
            self._unconfirmed.add(request.session_id)

    def _forget(self, session_id: str) -> None:
        for session in list(self.sessions.values()):
            if any(each.id == session_id for each in lineage(session)):
                self._subagents -= self.sessions.pop(session.id).parent is not None

    def _begin_turn(self, request: Any) -> None:
        session = self.session(request.session_id)
        if session.prompting:
            raise LocalProtocolError(
                f"the session {session.id!r:.200} is in a turn; wait for its end, or cancel it"
            )
        self._need_for(request.prompt, "a content block")
        session.prompting, session.failed = True, False

    def _end_turn(self, session_id: str) -> None:
        if session := self.sessions.get(session_id):
            session.prompting = session.cancelled = False
            session.tool_calls = {}

    def _cancel(self, session: SessionState) -> list[acp.RequestPermissionRequest]:
        session.cancelled = session.prompting
        return [
            self._permissions.pop(key)
            for key, request in list(self._permissions.items())
            if session in lineage(self.sessions.get(request.session_id))
        ]

    def _apply(self, session: SessionState, update: Any) -> None:
        match update:
            case acp.ToolCall() | acp.ToolCallPatch():
                track(session.tool_calls, update)
            case acp.AvailableCommandsUpdate():
                session.available_commands = update.available_commands
            case acp.ConfigOptionUpdate():
                session.config_options = update.config_options
            case acp.CurrentModeUpdate(mode) if session.modes:
                session.modes = attrs.evolve(session.modes, current_mode_id=mode)
            case acp.SessionInfoUpdate(title):
                session.title = session.title if title is ABSENT else title
                session.failed |= update.marks_failure
            case acp.UsageUpdate():
                session.usage = update
            case acp.SubagentUpdate(child) if child not in self.sessions:
                if self._subagents < _MAX_SUBAGENTS:
                    self._subagents += 1
                    # The parent's roots: an agent cannot widen its reach by naming a directory.
                    self.sessions[child] = SessionState(child, session.roots, session)


def _models(models: Any) -> acp.SelectConfigOption | None:
    """Read the `models` member of an opening response, which is not standard."""
    match models:
        case {"currentModelId": str(current), "availableModels": list(available)}:
            choices = [
                acp.ConfigChoice(each["modelId"], str(each.get("name") or each["modelId"]))
                for each in available
                if isinstance(each, dict) and isinstance(each.get("modelId"), str)
            ]
            return acp.SelectConfigOption("model", "Model", current, choices, category="model")
    return None


def lineage(session: SessionState | None) -> list[SessionState]:
    """Return a session, and then the sessions whose subagent it is, innermost first."""
    sessions = []
    while session:
        sessions.append(session)
        session = session.parent
    return sessions


def salvage_update(params: Any, error: ValidationError) -> acp.SessionNotification:
    """Keep an update that is off the schema, as `Unknown`. Raise `error` if it is not one."""
    if isinstance(params, Mapping) and isinstance(update := params.get("update"), dict):
        if update.get("sessionUpdate") == "current_mode_update" and "modeId" in update:
            # The protocol's own prose spells it so.
            update = {"currentModeId": update["modeId"], **update}
            return message_reader(acp.SessionNotification)({**params, "update": update})  # type: ignore[no-any-return]
        if isinstance(session_id := params.get("sessionId"), str):
            return acp.SessionNotification(session_id, Unknown(extra=update))
    raise error
