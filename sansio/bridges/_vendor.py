"""What the adapters for vendors' programs share: a child that speaks a JSON object to a line."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar, TypeAlias

from .. import acp
from .._errors import ConnectionClosed
from .._json import JSONError, dumps, loads
from ..jsonrpc import ErrorCode, Request, RPCError
from ..ndjson import NDJSONDecoder

Actions: TypeAlias = Iterator[acp.Action]
Then: TypeAlias = Callable[[Any], Iterable[acp.Action]]

PROXY_VARIABLES = tuple(
    spelling
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
    for spelling in (name, name.lower())
)
_MAX_LINE = 256 * 1024 * 1024  # A whole history may come in one.


class VendorAdapter(acp.Adapter, abc.ABC):
    """Keeps one child for the session, and starts another for the prompt after its death.

    A subclass begins the child in `_start`, calls `_started` once it can take a prompt, and
    answers the prompt by `_end_turn`.
    """

    CAPABILITIES: ClassVar[acp.AgentCapabilities]
    METHODS: ClassVar[tuple[type[Request[Any]], ...]] = (
        acp.LoadSessionRequest,
        acp.ResumeSessionRequest,
        acp.ListSessionsRequest,
        acp.SetSessionModeRequest,
        acp.SetSessionConfigOptionRequest,
    )
    AUTH_METHODS: ClassVar[tuple[acp.AuthMethod, ...]] = ()
    _MODES: ClassVar[Sequence[acp.ConfigChoice]]

    def __init__(self, session: acp.AgentSession, argv: Sequence[str]) -> None:
        super().__init__(session)
        self._argv = argv
        self._id = ""  # The program's name for the session.
        self._settings = {"mode": "default"}
        self._models: list[acp.ConfigChoice] = []
        self._pending: Request[Any] | None = None  # What waits for the child to start.
        self._turn: acp.PromptRequest | None = None
        self._has_child = self._ready = self._cancelled = False
        self._lines = NDJSONDecoder()
        self._last_call = 0
        self._calls: dict[int | str, Then] = {}
        self._asked: dict[int | str, tuple[Request[Any], Then]] = {}  # By the child's ids.
        self._tools: set[str] = set()  # The calls that have not ended.

    @abc.abstractmethod
    def _start(self) -> Actions:
        """Spawn the child, and begin its handshake."""

    @abc.abstractmethod
    def _send_prompt(self, request: acp.PromptRequest) -> Actions: ...

    @abc.abstractmethod
    def _interrupt(self) -> Actions: ...

    @abc.abstractmethod
    def _list(self, request: acp.ListSessionsRequest) -> Actions: ...

    @abc.abstractmethod
    def _receive(self, message: dict[str, Any]) -> Actions: ...

    def _apply(self, name: str, value: str, then: Then) -> Actions:
        """Tell the child of a setting, and pass its error or anything else to `then`."""
        yield from then(None)

    # The client

    def open(self, request: acp.OpeningRequest) -> Actions:
        self._pending, self._id = request, getattr(request, "session_id", "")
        yield from self._start()

    def prompt(self, request: acp.PromptRequest) -> Actions:
        self._turn, self._cancelled = request, False
        if self._ready:
            yield from self._try_prompt(request)
        elif not self._has_child:
            yield from self._start()

    def cancel(self) -> Actions:
        self._cancelled = True
        yield from self._interrupt() if self._ready else self._end_turn("cancelled")

    def receive_request(self, request: Request[Any]) -> Actions:
        if isinstance(request, acp.ListSessionsRequest):
            yield from self._list(request)
        elif isinstance(request, acp.SetSessionModeRequest):
            yield from self._choose(request, "mode", request.mode_id)
        elif isinstance(request, acp.SetSessionConfigOptionRequest):
            yield from self._choose(request, request.config_id, str(request.value))
        else:
            yield from super().receive_request(request)

    def receive_response(self, request: Request[Any], outcome: Any) -> Actions:
        for key, (asked, then) in self._asked.items():
            if asked is request:
                del self._asked[key]
                yield from then(outcome)
                return

    # The child

    def receive_data(self, data: bytes) -> Actions:
        for message in objects(self._lines.receive_data(data)):
            yield from self._receive(message)

    def receive_exit(self, cause: ConnectionClosed) -> Actions:
        self._has_child = self._ready = False
        self._pending = None
        self._calls.clear()
        yield from self._end_turn(RPCError(ErrorCode.INTERNAL_ERROR, str(cause)))

    def _spawn(self, *args: str) -> acp.Spawn:
        self._has_child, self._lines = True, NDJSONDecoder(max_size=_MAX_LINE)
        return acp.Spawn([*self._argv, *args])

    def _expect(self, then: Then) -> int:
        """Return the id for a call to the child, whose result or `RPCError` goes to `then`."""
        self._last_call += 1
        self._calls[self._last_call] = then
        return self._last_call

    def _settle(self, call_id: int, outcome: Any) -> Actions:
        if then := self._calls.pop(call_id, None):
            yield from then(outcome)

    def _started(self) -> Actions:
        request, self._pending, self._ready = self._pending, None, True
        if request:
            options = self._options()
            listed = [acp.SessionMode(m.value, m.name, m.description) for m in options[0].choices]
            modes = acp.SessionModeState(self._settings["mode"], listed)
            if isinstance(request, acp.NewSessionRequest):
                yield acp.Answer(request, acp.NewSessionResponse(self._id, modes, options))
            else:
                yield acp.Answer(request, acp.LoadSessionResponse(modes, options))
        elif self._turn:
            yield from self._try_prompt(self._turn)

    def _failed_to_start(self, error: RPCError) -> Actions:
        request, self._pending = self._pending, None
        self._calls.clear()
        yield acp.Terminate()
        if request:
            yield acp.Answer(request, error)
        yield from self._end_turn(error)

    # Turns

    def _try_prompt(self, request: acp.PromptRequest) -> Actions:
        try:
            yield from self._send_prompt(request)
        except RPCError as error:
            yield from self._end_turn(error)

    def _end_turn(self, outcome: str | RPCError) -> Actions:
        request, self._turn, self._cancelled = self._turn, None, False
        if outcome != "end_turn":  # After a whole answer, work may go on in the background.
            for key in list(self._asked):
                yield from self._withdraw(key)
            while self._tools:
                yield acp.ToolCallUpdate(self._tools.pop(), status="failed")
        if request:
            yield acp.Answer(request, outcome)

    def _ask(self, key: int | str, request: Request[Any], then: Then) -> Actions:
        """Ask the client on the child's behalf. `then` gets the response, or an exception."""
        self._asked[key] = request, then
        yield request

    def _ask_permission(
        self, key: int | str, call: acp.ToolCallPatch, always: str, then: Then
    ) -> Actions:
        """`always` labels the option, if there is one. `then` gets the kind chosen, or ""."""
        options = [
            acp.PermissionOption("allow", "Allow", "allow_once"),
            *[acp.PermissionOption("always", always, "allow_always")] * bool(always),
            acp.PermissionOption("reject", "Reject", "reject_once"),
        ]
        request = acp.RequestPermissionRequest(self.session.id, call, options)

        def answered(outcome: Any) -> Iterable[acp.Action]:
            option = None if isinstance(outcome, Exception) else request.chosen(outcome)
            return then(option.kind if option else "")

        return self._ask(key, request, answered)

    def _ask_form(
        self, key: int | str, message: str, schema: acp.ElicitationSchema, then: Then
    ) -> Actions:
        """`then` gets the answers, or None if the user gave none or the client cannot ask."""
        request = acp.CreateElicitationRequest(
            message, "form", self.session.id, requested_schema=schema
        )

        def answered(outcome: Any) -> Iterable[acp.Action]:
            accepted = not isinstance(outcome, Exception) and outcome.action == "accept"
            return then((outcome.content or {}) if accepted else None)

        return self._ask(key, request, answered)

    def _withdraw(self, key: int | str) -> Actions:
        if asked := self._asked.pop(key, None):
            yield acp.Withdraw(asked[0])

    def _notice(self, text: str) -> Actions:
        session = self.client.client_capabilities.session
        if session and session.notices:
            yield acp.Notice("warning", text)

    # Settings

    def _choices(self) -> Mapping[str, Sequence[acp.ConfigChoice]]:
        return {"mode": self._MODES, "model": self._models}

    def _options(self) -> list[acp.SelectConfigOption]:
        options = []
        for name, choices in self._choices().items():
            if current := self._settings.get(name):
                if all(choice.value != current for choice in choices):
                    choices = [acp.ConfigChoice(current, current), *choices]
                category = "thought_level" if name == "effort" else name
                options.append(
                    acp.SelectConfigOption(name, name.title(), current, choices, None, category)
                )
        return options

    def _choose(self, request: Request[Any], name: str, value: str) -> Actions:
        def applied(outcome: Any) -> Actions:
            if not isinstance(outcome, RPCError):
                yield from self._set(name, value)
                is_mode = isinstance(request, acp.SetSessionModeRequest)
                outcome = None if is_mode else acp.SetSessionConfigOptionResponse(self._options())
            yield acp.Answer(request, outcome)

        if error := refusal(self._options(), name, value):
            yield acp.Answer(request, error)
        else:
            yield from self._apply(name, value, applied)

    def _set(self, name: str, value: str) -> Actions:
        if self._settings.get(name) != value:
            self._settings[name] = value
            if self._pending is None:
                yield acp.ConfigOptionUpdate(self._options())
                if name == "mode":
                    yield acp.CurrentModeUpdate(value)


def refusal(options: Sequence[acp.SelectConfigOption], name: str, value: str) -> RPCError | None:
    """The error for a choice that is not on offer."""
    offers = {each.id: [choice.value for choice in each.choices] for each in options}
    if value in offers.get(name, ()):
        return None
    what = f"{name} {value!r:.200}" if name in offers else f"option {name!r:.200}"
    reason = f"there is no {what}; choose from {', '.join(offers.get(name, offers))}"
    return RPCError(ErrorCode.INVALID_PARAMS, reason)


def line(**message: Any) -> acp.Write:
    return acp.Write(dumps(message) + b"\n")


def objects(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Parse lines, and pass over what is no JSON object, such as a launcher's banner."""
    for each in lines:
        try:
            message = loads(each)
        except JSONError:
            continue
        if isinstance(message, dict):
            yield message


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def parts(request: acp.PromptRequest) -> Iterator[str | acp.ImageContent]:
    """A prompt as the texts and images that both programs take."""
    for block in request.prompt:
        match block:
            case acp.TextContent(text):
                yield text
            case acp.ImageContent():
                yield block
            case acp.ResourceLink(uri, name):
                yield f"[@{name}]({uri})"
            case acp.EmbeddedResource(acp.TextResourceContents(uri, text)):
                yield f'<context ref="{uri}">\n{text}\n</context>'
            case acp.EmbeddedResource(acp.BlobResourceContents(_, blob, str(kind))) if (
                kind.startswith("image/")
            ):
                yield acp.ImageContent(blob, kind)
            case _:
                reason = "this agent takes only text, links, images and text files"
                raise RPCError(ErrorCode.INVALID_PARAMS, reason)
