"""An ECA server as an ACP agent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import acp, eca
from .._errors import ConnectionClosed, RemoteProtocolError
from ..eca._mentions import verbatim
from ..jsonrpc import CallFailed, CallSucceeded, ErrorCode, Request, RPCError
from . import _eca_prompt
from ._eca_updates import Updates, commands
from ._vendor import refusal

__all__ = ["ECAAdapter"]

_BUILT_IN_AGENTS = ("code", "plan")
_LISTING_SECONDS = 10  # How long a new session waits for the models that a client may choose from.
_OPTIONS = (
    acp.PermissionOption("allow", "Allow", "allow_once"),
    acp.PermissionOption("always", "Always allow", "allow_always"),
    acp.PermissionOption("reject", "Reject", "reject_once"),
)
_Actions = Iterator[acp.Action]


class ECAAdapter(acp.Adapter):
    """A session is one chat, on a server of its own whose workspace is the session's directories.

    `argv` starts the server in `cwd`, or else in the session's; after its death, the next prompt
    starts another. The server ends when `process_id` does. `on_message` is given each line that
    belongs in a log. Give the bridge `CAPABILITIES` and `METHODS`.
    """

    CAPABILITIES = acp.AgentCapabilities(
        prompt_capabilities=acp.PromptCapabilities(image=True, embedded_context=True),
        mcp_capabilities=acp.McpCapabilities(http=True, sse=True),
        session_capabilities=acp.SessionCapabilities(additional_directories=acp.Supported()),
    )
    METHODS: tuple[type[Request[Any]], ...] = (
        acp.SetSessionModeRequest,
        acp.SetSessionConfigOptionRequest,
    )

    def __init__(
        self,
        session: acp.AgentSession,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        process_id: int | None = None,
        on_message: Callable[[str], object] = bool,
    ) -> None:
        super().__init__(session)
        self._spawn, self._process_id, self._log = acp.Spawn(argv, cwd), process_id, on_message
        self._chat_id = session.id
        self._updates = Updates(session)
        # The client has its own transcript, so this one only has to hold the calls under way.
        self._state = eca.State(max_transcript_size=16 * 1024 * 1024)
        self._chosen: dict[str, str] = {}  # By the client, which outlasts a server.
        self._shown: list[acp.SelectConfigOption] = []
        self._commands: set[str] = set()
        self._has_child = self._ready = self._stopping = self._closing = False
        self._server: eca.ClientConnection | None = None
        self._calls: dict[int, Callable[[Any], _Actions]] = {}
        self._opening: acp.OpeningRequest | None = None
        self._request: acp.PromptRequest | None = None
        self._turn: int | None = None  # None while the request waits for a server.
        self._asked: dict[int, eca.ContentReceived] = {}  # By the identity of the request.

    # The client

    def open(self, request: acp.OpeningRequest) -> _Actions:
        try:
            config = self.child_env.get("ECA_CONFIG")
            self._initialize, self.env = _eca_prompt.initialize(request, self._process_id, config)
        except RPCError as error:
            yield acp.Answer(request, error)
            return
        self._opening = request
        yield from self._start()

    def prompt(self, request: acp.PromptRequest) -> _Actions:
        try:
            self._contexts = _eca_prompt.contexts(request)
        except RPCError as error:
            yield acp.Answer(request, error)
            return
        self._request, self._turn, self._stopping = request, None, False
        if self._ready:
            yield from self._send_prompt()
            yield from self._flush()
        elif not self._has_child:
            yield from self._start()

    def cancel(self) -> _Actions:
        if self._server and self._turn is not None:
            self._stopping = True
            self._server.cancel(self._turn)
            yield from self._take(self._server.take_events())
        else:
            self._server = None  # It is still starting, and may be stuck.
            yield acp.Terminate()
            yield from self._end_turn("cancelled")

    def receive_request(self, request: Request[Any]) -> _Actions:
        if isinstance(request, acp.SetSessionModeRequest):
            name, value = "mode", request.mode_id
        else:
            assert isinstance(request, acp.SetSessionConfigOptionRequest)
            name, value = request.config_id, str(request.value)
        if error := refusal(self._options(), name, value):
            yield acp.Answer(request, error)
            return
        if name == "model":
            self._chosen.pop("variant", None)
        self._chosen[name] = value
        if self._server and self._ready:
            choice = self._choice()
            if name == "mode":
                self._server.select(agent=value, chat_id=self._chat_id)
            elif choice.model:
                self._server.select(
                    model=choice.model, variant=choice.variant, chat_id=self._chat_id
                )
        yield from self._flush()
        yield from self._show_options()
        is_mode = isinstance(request, acp.SetSessionModeRequest)
        yield acp.Answer(
            request, None if is_mode else acp.SetSessionConfigOptionResponse(self._shown)
        )

    def receive_response(self, request: Request[Any], outcome: Any) -> _Actions:
        call = self._asked.pop(id(request), None)
        if call and self._server and isinstance(request, acp.RequestPermissionRequest):
            answered = isinstance(outcome, acp.RequestPermissionResponse)
            option = request.chosen(outcome) if answered else None
            if option and option.kind.startswith("allow"):
                self._server.approve(call, always=option.kind == "allow_always")
            else:
                self._server.reject(call)
            yield from self._flush()

    def close(self) -> _Actions:
        self._closing = True
        if self._server and self._ready:
            self._ready = False
            self._calls[self._server.shutdown()] = self._shut_down
            yield from self._flush()
        else:
            yield acp.Terminate()

    # The server

    def receive_data(self, data: bytes) -> _Actions:
        if self._server:
            try:
                events = self._server.receive_data(data)
            except RemoteProtocolError as error:
                events, self._server, self._ready = error.completed, None, False
                yield acp.Terminate()
            yield from self._take(events)

    def receive_exit(self, cause: ConnectionClosed) -> _Actions:
        server, self._server = self._server, None
        self._has_child = self._ready = False
        if server:
            try:
                events = server.receive_eof(cause)
            except RemoteProtocolError as error:
                events = error.completed
            yield from self._take(events)
        self._asked.clear()
        if self._request and not self._closing:  # It came while the last server was being ended.
            yield from self._start()

    def receive_timer(self, timer: acp.Timer) -> _Actions:
        if timer.token is None:
            yield from self._opened()
        elif self._server:
            yield from self._take(self._server.handle_timer(timer.token))

    def _start(self) -> _Actions:
        self._has_child, self._server = True, eca.ClientConnection(state=self._state, timers=True)
        self._calls = {self._server.initialize(self._initialize): self._initialized}
        yield self._spawn
        yield from self._flush()

    def _initialized(self, outcome: Any) -> _Actions:
        if isinstance(outcome, Exception):
            opening, self._opening, self._server = self._opening, None, None
            yield acp.Terminate()
            if opening:
                yield acp.Answer(opening, _failure(outcome))
            yield from self._end_turn(_failure(outcome))
        elif self._server:
            self._ready = True
            query = eca.QueryCommands(chat_id=self._chat_id)
            self._calls[self._server.send_request(query)] = self._listed
            yield from self._send_prompt()
            yield acp.Timer(_LISTING_SECONDS)

    def _opened(self) -> _Actions:
        opening, self._opening = self._opening, None
        if opening:
            self._shown = self._options()
            mode = self._shown[0]
            modes = [acp.SessionMode(each.value, each.name) for each in mode.choices]
            state = acp.SessionModeState(mode.current_value, modes)
            yield acp.Answer(opening, acp.NewSessionResponse(self.session.id, state, self._shown))

    def _listed(self, outcome: Any) -> _Actions:
        if isinstance(outcome, eca.QueryCommandsResult):
            self._commands = {each.name for each in outcome.commands}
            yield commands(outcome)

    def _shut_down(self, _: Any) -> _Actions:
        if self._server:
            yield from self._flush()
            self._server = None
            yield acp.EndInput()

    def _send_prompt(self) -> _Actions:
        if self._server and self._request:
            chosen, text = self._chosen, self._request.text
            # In ACP a mention is a block of its own, so none is meant in the text.
            message, more = (text, []) if self._is_for_server(text) else verbatim(text)
            prompt = eca.Prompt(
                message,
                chat_id=self._chat_id,
                contexts=[*self._contexts, *more],
                model=chosen.get("model"),
                agent=chosen.get("mode"),
                variant=chosen.get("variant") or None,
            )
            self._updates.begin_turn()
            try:
                self._turn = self._server.prompt(prompt)
            except RPCError as error:
                yield from self._end_turn(_failure(error))

    def _is_for_server(self, text: str) -> bool:
        """Whether it is a command or the answer to a login, which only a message can be."""
        chat = self._state.chats.get(self._chat_id)
        if chat and chat.logging_in:
            return True
        return text.startswith("/") and text.split(maxsplit=1)[0][1:] in self._commands

    def _flush(self) -> _Actions:
        if self._server and (data := self._server.data_to_send()):
            yield acp.Write(data)
        for timer in self._server.take_timers() if self._server else ():
            yield acp.Timer(timer.seconds, timer)

    def _take(self, events: Sequence[Any]) -> _Actions:
        for event in events:
            if isinstance(event, eca.UpdateReceived):
                yield from self._update(event)
            elif isinstance(event, eca.TurnEnded):
                self._chat_id = event.result.chat_id
                yield from self._end_turn(_outcome(event.result))
            elif isinstance(event, eca.TurnFailed):
                yield from self._end_turn(_failure(event.error))
            elif isinstance(event, CallSucceeded):
                yield from self._calls.pop(event.id)(event.result)
            elif isinstance(event, CallFailed):
                yield from self._calls.pop(event.id)(event.error)
            else:
                self._log(f"ignored: {event}")
        if self._server and self._ready and not self._server.starting:
            yield from self._opened()
        yield from self._flush()

    def _update(self, event: eca.UpdateReceived) -> _Actions:
        update = event.update
        if isinstance(update, eca.ShowMessage):
            self._log(f"{update.type}: {update.message}")
        elif isinstance(update, eca.ConfigUpdated):
            if update.chat and update.chat_id == self._chat_id:  # As after the command /model.
                for name, value in (
                    ("model", update.chat.select_model),
                    ("mode", update.chat.select_agent),
                ):
                    if value is not None:
                        self._chosen[name] = value
            if not self._opening:
                yield from self._show_options()
        elif isinstance(update, eca.ContentReceived) and not self._is_early(event, update):
            yield from self._updates.receive(event, stopping=self._stopping)
            if call := self._updates.to_approve(event):
                request = acp.RequestPermissionRequest(self.session.id, call, _OPTIONS)
                self._asked[id(request)] = update
                yield request

    def _is_early(self, event: eca.UpdateReceived, update: eca.ContentReceived) -> bool:
        """Whether it is for a chat that the server has not named yet. If ours, it comes again."""
        unclaimed = event.turn is None and self._turn is not None
        return unclaimed and self._chat_id not in (update.chat_id, update.parent_chat_id)

    def _end_turn(self, outcome: str | acp.PromptResponse | RPCError) -> _Actions:
        request, self._request, self._turn, self._stopping = self._request, None, None, False
        if request:
            yield from self._updates.end_turn(getattr(outcome, "message", ""))
            yield acp.Answer(request, outcome)

    # Agents, models and variants

    def _choice(self) -> eca.Selection:
        chat, chosen = self._state.chats.get(self._chat_id), self._chosen
        theirs = chat.selection if chat else self._state.selection
        model = chosen.get("model", theirs.model)
        variant = chosen.get("variant", theirs.variant if model == theirs.model else None)
        variant = variant or None  # "" stands for the model's default.
        return eca.Selection(model=model, agent=chosen.get("mode", theirs.agent), variant=variant)

    def _options(self) -> list[acp.SelectConfigOption]:
        """The server names its agents and models at its own pace, so the list can grow."""
        state, choice = self._state, self._choice()
        agents = state.agents or _BUILT_IN_AGENTS
        variants = ("", *state.variants) if state.variants else ()
        rows = [
            ("mode", "Agent", "mode", agents, choice.agent or agents[0]),
            ("model", "Model", "model", state.models, choice.model),
            ("variant", "Variant", "thought_level", variants, choice.variant),
        ]
        options = []
        for key, name, category, values, current in rows:
            if values:
                current = current or ""
                listed = values if current in values else (current, *values)
                choices = [acp.ConfigChoice(each, each or "default") for each in listed]
                options.append(acp.SelectConfigOption(key, name, current, choices, None, category))
        return options

    def _show_options(self) -> _Actions:
        before, self._shown = self._shown, self._options()
        if self._shown != before:
            yield acp.ConfigOptionUpdate(self._shown)
        if before and before[0].current_value != self._shown[0].current_value:
            yield acp.CurrentModeUpdate(self._shown[0].current_value)


def _outcome(result: eca.TurnResult) -> str | acp.PromptResponse | RPCError:
    if result.status == "failed":
        return RPCError(ErrorCode.INTERNAL_ERROR, result.reason)
    if result.status == "login":  # The next prompt may be a key, which a client should hide.
        return acp.PromptResponse("end_turn", meta={"sansio": {"secretInput": True}})
    return "cancelled" if result.status == "cancelled" else "end_turn"


def _failure(error: Exception) -> RPCError:
    # ECA's codes mean other things in ACP, where -32000 would start a login.
    return RPCError(ErrorCode.INTERNAL_ERROR, getattr(error, "message", None) or str(error))
