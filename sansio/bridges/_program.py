"""What the adapters for ECA, Claude Code and Codex share: one long-lived child for a session."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from .. import acp
from .._errors import ConnectionClosed
from ..jsonrpc import ErrorCode, Request, RPCError

Actions: TypeAlias = Iterator[acp.Action]
Then: TypeAlias = Callable[[Any], Iterable[acp.Action]]
# By the name of each setting, its value and what else may be chosen. The mode comes first.
Choices: TypeAlias = dict[str, tuple[str, Sequence[acp.ConfigChoice]]]


class ProgramAdapter(acp.Adapter, abc.ABC):
    """Keeps one child for the session, and starts another for the prompt after its death.

    A subclass spawns the child in `_start`, calls `_started` once the child can take a prompt,
    and answers the prompt by `_end_turn`.
    """

    CAPABILITIES = acp.AgentCapabilities(
        prompt_capabilities=acp.PromptCapabilities(image=True, embedded_context=True),
        mcp_capabilities=acp.McpCapabilities(http=True, sse=True),
        session_capabilities=acp.SessionCapabilities(additional_directories=acp.Supported()),
    )
    """What the adapter can do. Give it to the bridge as `capabilities`."""
    METHODS: ClassVar[tuple[type[Request[Any]], ...]] = (
        acp.SetSessionModeRequest,
        acp.SetSessionConfigOptionRequest,
    )
    """The requests that the adapter takes. Give them to the bridge as `methods`."""
    _LABELS: ClassVar[Mapping[str, str]] = {}  # For the settings that do not go by their names.

    def __init__(self, session: acp.AgentSession, argv: Sequence[str]) -> None:
        super().__init__(session)
        self._argv = argv
        self._id = session.id  # The program's name for the session.
        self._servers: dict[str, dict[str, Any]] = {}
        self._settings: dict[str, str] = {}  # They outlast a child.
        self._shown: list[acp.SelectConfigOption] = []
        self._pending: Request[Any] | None = None  # It waits for the child to start.
        self._turn: acp.PromptRequest | None = None
        self._has_child = self._ready = self._dying = self._closed = self._cancelled = False
        self._calls: dict[int, Then] = {}  # What to do with each answer of the child's.
        self._asked: dict[int | str, tuple[Request[Any], Then]] = {}  # By the child's ids.
        self._tools: dict[str, Any] = {}  # The tool calls that have not ended.

    @abc.abstractmethod
    def _start(self) -> Actions:
        """Spawn the child, and begin its handshake."""

    @abc.abstractmethod
    def _send_prompt(self, request: acp.PromptRequest) -> Actions:
        """Give the child a prompt, or raise `RPCError` for one that it cannot take."""

    @abc.abstractmethod
    def _interrupt(self) -> Actions:
        """Ask the child to stop the turn."""

    @abc.abstractmethod
    def _choices(self) -> Choices:
        """Return the settings as they now stand."""

    def _open(self, request: acp.OpeningRequest) -> Actions:
        """Begin the session, or raise `RPCError`."""
        return self._start()

    def _apply(self, name: str, value: str, then: Then) -> Actions:
        """Tell the child of a setting, and pass its `RPCError` or anything else to `then`."""
        yield from then(None)

    # The client

    def open(self, request: acp.OpeningRequest) -> Actions:
        """Start the program, and answer with its modes and models once it is ready."""
        try:
            self._pending, self._servers = request, _mcp_servers(request)
            yield from self._open(request)
        except RPCError as error:
            yield acp.Answer(request, error)

    def prompt(self, request: acp.PromptRequest) -> Actions:
        """Begin a turn. If the program has died, it is first started again in the same session."""
        self._turn, self._cancelled = request, False
        if self._ready:
            yield from self._started()
        elif not self._has_child:
            yield from self._start()

    def cancel(self) -> Actions:
        """Ask the program to stop the turn. One that is still starting may be stuck, so end it."""
        self._cancelled = True
        yield from self._interrupt() if self._ready else self._give_up("cancelled")

    def receive_request(self, request: Request[Any]) -> Actions:
        """Change the mode or another setting. A value that is not on offer is refused."""
        if isinstance(request, acp.SetSessionModeRequest):
            yield from self._choose(request, "mode", request.mode_id)
        elif isinstance(request, acp.SetSessionConfigOptionRequest):
            yield from self._choose(request, request.config_id, str(request.value))
        else:
            yield from super().receive_request(request)

    def receive_response(self, request: Request[Any], outcome: Any) -> Actions:
        """Give the program the user's answer. A permission request that failed is a rejection."""
        for key, (asked, then) in self._asked.items():
            if asked is request:
                del self._asked[key]
                yield from then(outcome)
                return

    def close(self) -> Actions:
        """Close the program's stdin, so that it exits. The bridge ends one that does not."""
        self._closed = True
        yield acp.EndInput()

    # The child's life

    def receive_exit(self, cause: ConnectionClosed) -> Actions:
        """Fail the running turn with `cause`. The next prompt starts the program again."""
        was_dying, self._pending, self._calls = self._dying, None, {}
        self._has_child = self._ready = self._dying = False
        if was_dying and self._turn and not self._closed:
            # This prompt came while we were ending the child.
            yield from self._start()
        else:
            yield from self._end_turn(failure(cause))

    def _spawn(self, *args: str, cwd: str | None = None) -> acp.Spawn:
        self._has_child = True
        return acp.Spawn([*self._argv, *args], cwd)

    def _settle(self, call_id: int, outcome: Any) -> Actions:
        if then := self._calls.pop(call_id, None):
            yield from then(outcome)

    def _started(self) -> Actions:
        request, self._pending, self._ready = self._pending, None, True
        if request:
            options = self._shown = self._options()
            listed = [acp.SessionMode(m.value, m.name, m.description) for m in options[0].choices]
            modes = acp.SessionModeState(options[0].current_value, listed)
            if isinstance(request, acp.NewSessionRequest):
                yield acp.Answer(request, acp.NewSessionResponse(self._id, modes, options))
            else:
                yield acp.Answer(request, acp.LoadSessionResponse(modes, options))
        elif self._turn:
            try:
                yield from self._send_prompt(self._turn)
            except RPCError as error:
                yield from self._end_turn(error)

    def _give_up(self, outcome: str | RPCError) -> Actions:
        """End the child, and answer whatever waits for it."""
        request, self._pending, self._calls = self._pending, None, {}
        self._ready, self._dying = False, self._has_child
        yield acp.Terminate()
        if request:
            yield acp.Answer(request, outcome)
        yield from self._end_turn(outcome)

    def _end_turn(self, outcome: str | acp.PromptResponse | RPCError) -> Actions:
        request, self._turn, self._cancelled = self._turn, None, False
        if outcome != "end_turn":  # After a whole answer, work may go on in the background.
            for key in list(self._asked):
                yield from self._withdraw(key)
            while self._tools:
                yield acp.ToolCallUpdate(self._tools.popitem()[0], status="failed")
        if request:
            yield acp.Answer(request, outcome)

    # The child's questions

    def _ask_permission(
        self, key: int | str, call: acp.ToolCallPatch, always: str, then: Then
    ) -> Actions:
        """`always` labels that option, if there is one. `then` gets "allow", "always" or ""."""
        options = [acp.PermissionOption("allow", "Allow", "allow_once")]
        if always:
            options.append(acp.PermissionOption("always", always, "allow_always"))
        options.append(acp.PermissionOption("reject", "Reject", "reject_once"))
        request = acp.RequestPermissionRequest(self.session.id, call, options)

        def answered(outcome: Any) -> Iterable[acp.Action]:
            option = None if isinstance(outcome, Exception) else request.chosen(outcome)
            return then(option.option_id if option and option.kind != "reject_once" else "")

        self._asked[key] = request, answered
        yield request

    def _withdraw(self, key: int | str) -> Actions:
        if asked := self._asked.pop(key, None):
            yield acp.Withdraw(asked[0])

    # Settings

    def _options(self) -> list[acp.SelectConfigOption]:
        options = []
        for name, (current, choices) in self._choices().items():
            if all(choice.value != current for choice in choices):
                choices = [acp.ConfigChoice(current, current or "default"), *choices]
            label = self._LABELS.get(name, name.title())
            category = name if name in ("mode", "model") else "thought_level"
            options.append(acp.SelectConfigOption(name, label, current, choices, None, category))
        return options

    def _choose(self, request: Request[Any], name: str, value: str) -> Actions:
        def applied(outcome: Any) -> Actions:
            if not isinstance(outcome, RPCError):
                yield from self._set(name, value)
                is_mode = isinstance(request, acp.SetSessionModeRequest)
                outcome = None if is_mode else acp.SetSessionConfigOptionResponse(self._shown)
            yield acp.Answer(request, outcome)

        offers = {each.id: [choice.value for choice in each.choices] for each in self._options()}
        if value in offers.get(name, ()):
            yield from self._apply(name, value, applied)
        else:
            what = f"{name} {value!r:.200}" if name in offers else f"option {name!r:.200}"
            reason = f"there is no {what}; choose from {', '.join(offers.get(name, offers))}"
            yield acp.Answer(request, RPCError(ErrorCode.INVALID_PARAMS, reason))

    def _set(self, name: str, value: str) -> Actions:
        self._settings[name] = value
        return self._show_options()

    def _show_options(self) -> Actions:
        """Tell the client of any change since the session was opened."""
        if (before := self._shown) and (now := self._options()) != before:
            self._shown = now
            yield acp.ConfigOptionUpdate(now)
            if now[0].current_value != before[0].current_value:
                yield acp.CurrentModeUpdate(now[0].current_value)


def failure(cause: object) -> RPCError:
    """A program's own error codes mean other things in ACP, where -32000 would start a login."""
    return RPCError(ErrorCode.INTERNAL_ERROR, getattr(cause, "message", None) or str(cause))


def _mcp_servers(request: acp.OpeningRequest) -> dict[str, dict[str, Any]]:
    """The session's MCP servers by name, in the form that programs' configuration files have."""
    servers: dict[str, dict[str, Any]] = {}
    for server in request.mcp_servers:
        if isinstance(server, acp.McpServerStdio):
            env = {each.name: each.value for each in server.env}
            servers[server.name] = {"command": server.command, "args": [*server.args], "env": env}
        elif isinstance(server, acp.McpServerHttp | acp.McpServerSse):
            headers = {each.name: each.value for each in server.headers}
            servers[server.name] = {"url": server.url, "headers": headers}
        else:
            raise RPCError(ErrorCode.INVALID_PARAMS, "an MCP server is of an unknown type")
    return servers
