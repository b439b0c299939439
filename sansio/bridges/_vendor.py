"""What the adapters for Claude Code and Codex share: a child that speaks JSON, a line at a time."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar

from .. import acp
from .._json import JSONError, dumps, loads
from ..jsonrpc import ErrorCode, Request, RPCError
from ..ndjson import NDJSONDecoder
from ._program import Actions, ProgramAdapter, Then

PROXY_VARIABLES = ("HTTP*_PROXY", "ALL_PROXY", "NO_PROXY", "http*_proxy", "all_proxy", "no_proxy")
_MAX_LINE = 256 * 1024 * 1024  # A whole history may come in one.


class VendorAdapter(ProgramAdapter):
    """The adapter of a program that keeps its sessions, and can list and resume them."""

    METHODS = (
        *ProgramAdapter.METHODS,
        acp.LoadSessionRequest,
        acp.ResumeSessionRequest,
        acp.ListSessionsRequest,
    )
    AUTH_METHODS: ClassVar[tuple[acp.AuthMethod, ...]] = ()
    """The ways in which a client can log in. Give them to the bridge as `auth_methods`."""

    def __init__(self, session: acp.AgentSession, argv: Sequence[str]) -> None:
        super().__init__(session, argv)
        # Whether the program has saved the session, so that a new child can resume it.
        self._saved = not isinstance(session.request, acp.NewSessionRequest)
        self._models: list[acp.ConfigChoice] = []
        self._last_call = 0

    @abc.abstractmethod
    def _list(self, request: acp.ListSessionsRequest) -> Actions:
        """Answer with a page of the program's saved sessions."""

    @abc.abstractmethod
    def _receive(self, message: dict[str, Any]) -> Actions:
        """Take one message of the child's."""

    def receive_request(self, request: Request[Any]) -> Actions:
        """List the program's saved sessions, or change the mode or another setting."""
        if isinstance(request, acp.ListSessionsRequest):
            return self._list(request)
        return super().receive_request(request)

    def receive_data(self, data: bytes) -> Actions:
        """Translate the program's output. A line that is not a JSON object is passed over."""
        for message in objects(self._lines.receive_data(data)):
            yield from self._receive(message)

    def _spawn(self, *args: str, cwd: str | None = None) -> acp.Spawn:
        self._lines = NDJSONDecoder(max_size=_MAX_LINE)
        return super()._spawn(*args, cwd=cwd)

    def _expect(self, then: Then) -> int:
        """Return the id for a call to the child, whose result or `RPCError` goes to `then`."""
        self._last_call += 1
        self._calls[self._last_call] = then
        return self._last_call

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

        self._asked[key] = request, answered
        yield request

    def _notice(self, text: str) -> Actions:
        session = self.client.client_capabilities.session
        if session and session.notices:
            yield acp.Notice("warning", text)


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


def model_choices(models: Iterable[dict[str, Any]], key: str) -> list[acp.ConfigChoice]:
    """Both programs describe a model alike, except for the `key` of its id."""
    return [
        acp.ConfigChoice(
            model[key], model.get("displayName") or model[key], model.get("description")
        )
        for model in models
    ]


def session_info(id: str, cwd: str, text: str, seconds: float) -> acp.SessionInfo:
    """A saved session, which is named for the start of `text` and last changed at `seconds`."""
    when = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
    return acp.SessionInfo(id, cwd, (), " ".join(text[:200].split()), when)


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
