"""Adapters: pure translators between ACP and another program's standard input and output."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, TypeAlias

import attrs

from .._errors import ConnectionClosed
from .._framing import MAX_SIZE
from ..jsonrpc import ErrorCode, Notification, Request, RPCError
from ._agent import AgentSession
from ._content import EmbeddedResource, ResourceLink, TextContent, TextResourceContents
from ._handshake import PROTOCOL_VERSION, InitializeRequest
from ._methods import no_such_method
from ._sessions import LoadSessionRequest, NewSessionRequest, PromptRequest, ResumeSessionRequest
from ._updates import AgentMessageChunk, SessionUpdate

Environment: TypeAlias = Mapping[str, str | None]
OpeningRequest: TypeAlias = NewSessionRequest | LoadSessionRequest | ResumeSessionRequest


@attrs.frozen
class Spawn:
    """Start the child, in `cwd` or else the session's. A session has one child at a time.

    If it cannot start, `receive_exit` is told why.
    """

    argv: Sequence[str] = attrs.field(repr=False)
    cwd: str | None = None


@attrs.frozen
class Write:
    """Write to the child's stdin."""

    data: bytes


@attrs.frozen
class EndInput:
    """Close the child's stdin, behind what has been written."""


@attrs.frozen
class Terminate:
    """End the child and its process group. `receive_exit` follows."""


@attrs.frozen
class Answer:
    """Settle the very object that the adapter was given. A late or second answer is ignored.

    `outcome` is a response, an `RPCError`, a stop reason for a prompt, or None for the plainest
    response. A cancelled turn ends with "cancelled", whatever its outcome.
    """

    request: Request[Any]
    outcome: Any = None


@attrs.frozen
class Withdraw:
    """Take back a request that the client has yet to answer. No response to it will come."""

    request: Request[Any]


@attrs.frozen(eq=False)
class Timer:
    """Have `receive_timer` called with this very object in `seconds`. `token` is for your use."""

    seconds: float
    token: Any = None


@attrs.frozen(eq=False)
class ReadFiles:
    """Read the first `max_bytes` of the files that match a glob, and pass them to `receive_files`.

    They come newest first: at most `count`, after leaving out `skip`. What is not a regular file,
    or cannot be read, does not count.
    """

    pattern: str
    max_bytes: int = MAX_SIZE
    count: int = 1
    skip: int = 0


@attrs.frozen
class File:
    """A file that was read. `modified` is in Unix seconds, and `size` is that of the whole."""

    path: str
    modified: float
    size: int
    data: bytes = attrs.field(repr=False)


Action: TypeAlias = (
    Spawn
    | Write
    | EndInput
    | Terminate
    | Answer
    | Withdraw
    | Timer
    | ReadFiles
    | SessionUpdate
    | Request[Any]
    | Notification
)


class Adapter:
    """Translates for one session. Each method returns, or yields, what the bridge is to do.

    An update or a notification goes to the client. So does a request, such as
    `RequestPermissionRequest`, whose outcome comes to `receive_response`. The methods never run
    at the same time, and never wait. If one raises, the child is ended and the open requests fail.

    A message that is about no open session, such as `session/list` or `authenticate`, gets an
    adapter of its own. That one's `session.id` is empty, its `open` is not called, and it is
    closed once it has answered.
    """

    pass_env: ClassVar[Sequence[str]] = ()
    """The variables, such as keys, that the child inherits beyond the baseline. `*` is wild."""
    default_env: ClassVar[Environment] = {}
    """What every child of this kind of adapter needs, over the baseline. None unsets."""
    env: Environment = MappingProxyType({})
    """This adapter's own values, over its defaults. The bridge's caller has the last word."""
    client: InitializeRequest = InitializeRequest(PROTOCOL_VERSION)
    """The client's name and capabilities. The bridge sets it before it calls any method."""
    child_env: Mapping[str, str] = MappingProxyType({})
    """The environment that a child would have had at that time, which the bridge sets too."""

    def __init__(self, session: AgentSession) -> None:
        self.session = session

    def open(self, request: OpeningRequest) -> Iterable[Action]:
        """Begin the session. Start a long-lived child here, and answer once it is ready.

        A request to load or resume comes only if the bridge's `methods` lists it. Before
        answering a load, yield the session's history as updates.
        """
        return [Answer(request)]

    def prompt(self, request: PromptRequest) -> Iterable[Action]:
        """Begin a turn, which lasts until `request` is answered. Turns never overlap."""
        raise NotImplementedError

    def cancel(self) -> Iterable[Action]:
        """Stop the running turn. If it is not answered in time, the bridge ends the child."""
        return [Terminate()]

    def receive_request(self, request: Request[Any]) -> Iterable[Action]:
        """Take any other request that the bridge's `methods` lists, and answer it now or later."""
        return [Answer(request, no_such_method(request.METHOD))]

    def receive_notification(self, notification: Notification) -> Iterable[Action]:
        """Take an extension's notification that the bridge's `methods` lists."""
        return ()

    def receive_response(self, request: Request[Any], outcome: Any) -> Iterable[Action]:
        """Take the client's response to `request`, or the exception that the call ended in."""
        return ()

    def receive_data(self, data: bytes) -> Iterable[Action]:
        """Take bytes from the child's stdout."""
        raise NotImplementedError

    def receive_exit(self, cause: ConnectionClosed) -> Iterable[Action]:
        """The child is gone. Unless this starts another, open requests then fail with `cause`."""
        return ()

    def receive_timer(self, timer: Timer) -> Iterable[Action]:
        """A timer's time has come. Timers end with the session, and cannot be stopped before."""
        return ()

    def receive_files(self, action: ReadFiles, files: Sequence[File]) -> Iterable[Action]:
        """Take the files that `action` asked for."""
        return ()

    def close(self) -> Iterable[Action]:
        """The session is over: ask the child to leave. It is ended if it does not."""
        return [EndInput()]


class CommandAdapter(Adapter):
    """Runs `argv` for each turn: the prompt is its stdin, and its stdout is the agent's message.

    A link adds its URI to the prompt, and an embedded text its text, each on its own line.
    An exit status other than 0 fails the turn.
    """

    default_env: ClassVar[Environment] = {"PYTHONUNBUFFERED": "1", "NO_COLOR": "1"}

    def __init__(
        self, session: AgentSession, argv: Sequence[str], *, env: Environment | None = None
    ) -> None:
        super().__init__(session)
        self.env = env or {}
        self._argv = argv
        self._turn: PromptRequest | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def prompt(self, request: PromptRequest) -> Iterable[Action]:
        text, apart = "", False
        for block in request.prompt:
            match block:
                case TextContent(part) | ResourceLink(part):
                    pass
                case EmbeddedResource(TextResourceContents(text=part)):
                    pass
                case _:
                    reason = "this agent takes only text, links and embedded text"
                    return [Answer(request, RPCError(ErrorCode.INVALID_PARAMS, reason))]
            was_apart, apart = apart, not isinstance(block, TextContent)
            if (apart or was_apart) and text and not text.endswith("\n"):
                text += "\n"
            text += part
        self._turn = request
        self._decoder.reset()
        return [Spawn(self._argv), Write(text.encode("utf-8", "replace")), EndInput()]

    def receive_data(self, data: bytes) -> Iterable[Action]:
        if text := self._decoder.decode(data, final=not data):
            yield AgentMessageChunk(TextContent(text))

    def receive_exit(self, cause: ConnectionClosed) -> Iterable[Action]:
        yield from self.receive_data(b"")
        if self._turn and cause.returncode == 0:
            yield Answer(self._turn)
        self._turn = None

    def close(self) -> Iterable[Action]:
        return [Terminate()]
