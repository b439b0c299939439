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
    """The action that starts the session's child, with the command line `argv`.

    It runs in `cwd`, or else in the session's directory, and its stderr goes to the bridge's. A
    session has one child at a time, so wait for `receive_exit` before you spawn another. If the
    child cannot start, `receive_exit` is told why.
    """

    argv: Sequence[str] = attrs.field(repr=False)
    cwd: str | None = None


@attrs.frozen
class Write:
    """The action that writes bytes to the child's stdin.

    If there is no child, open requests fail.
    """

    data: bytes


@attrs.frozen
class EndInput:
    """The action that closes the child's stdin, once all earlier writes have gone out."""


@attrs.frozen
class Terminate:
    """The action that ends the child and its process group.

    The bridge then calls `receive_exit`.
    """


@attrs.frozen
class Answer:
    """The action that answers one of the client's requests.

    `request` must be the very object that the adapter was given. `outcome` is a response, an
    `RPCError`, a stop reason for a prompt, or None for the plainest response. A cancelled turn ends
    with "cancelled" whatever its outcome, and a late or second answer is ignored.
    """

    request: Request[Any]
    outcome: Any = None


@attrs.frozen
class Withdraw:
    """The action that takes back a request of the adapter's which the client has yet to answer.

    The client is told to cancel it, and `receive_response` is not called for it.
    """

    request: Request[Any]


@attrs.frozen(eq=False)
class Timer:
    """The action that has the bridge call `receive_timer` with this very object, after `seconds`.

    `token` is for your own use, such as to tell what the timer was for.
    """

    seconds: float
    token: Any = None


@attrs.frozen(eq=False)
class ReadFiles:
    """The action that reads the files that match a glob, and gives them to `receive_files`.

    They come newest first, and only the first `max_bytes` of each are read. The newest `skip` are
    left out, and at most `count` follow. What is not a regular file, or cannot be read, is passed
    over.
    """

    pattern: str
    max_bytes: int = MAX_SIZE
    count: int = 1
    skip: int = 0


@attrs.frozen
class File:
    """A file that the bridge has read for `ReadFiles`.

    `modified` is in Unix seconds. `size` is that of the whole file, so it is more than the length
    of `data` if the file was cut at `max_bytes`.
    """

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
    """The base class of a translator between one ACP session and another program. It does no I/O.

    Override at least `prompt` and `receive_data`, and give the class to a `Bridge`. Each method
    returns or yields the actions that the bridge is to carry out, such as `Spawn`, `Write` and
    `Answer`. An update or a notification is an action too, and goes to the client. So does a
    request such as `RequestPermissionRequest`, whose outcome comes to `receive_response`.

    The methods never run at the same time, and must not wait. If one raises, the child is ended and
    the open requests fail.

    A message that is about no open session, such as `session/list` or `authenticate`, gets an
    adapter of its own. That one's `session.id` is empty, its `open` is not called, and it is closed
    once it has answered.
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
        """Begin the session. By default this answers at once.

        Start a long-lived child here, and answer once it is ready. A request to load or resume a
        session comes only if the bridge's `methods` lists it. Before you answer a load, yield the
        session's history as updates.
        """
        return [Answer(request)]

    def prompt(self, request: PromptRequest) -> Iterable[Action]:
        """Begin a turn, as by writing the prompt to the child. You must override this.

        The turn lasts until an `Answer` to `request`, which any method may give. Turns never
        overlap.
        """
        raise NotImplementedError

    def cancel(self) -> Iterable[Action]:
        """Stop the running turn. By default this ends the child.

        If you ask the child to stop instead, answer the prompt once it has. The bridge ends a child
        whose turn is still open after its `cancel_timeout`.
        """
        return [Terminate()]

    def receive_request(self, request: Request[Any]) -> Iterable[Action]:
        """Take any other request that the bridge's `methods` lists, and answer it now or later.

        By default it is refused with "method not found".
        """
        return [Answer(request, no_such_method(request.METHOD))]

    def receive_notification(self, notification: Notification) -> Iterable[Action]:
        """Take a notification of an extension that the bridge's `methods` lists.

        The default ignores it.
        """
        return ()

    def receive_response(self, request: Request[Any], outcome: Any) -> Iterable[Action]:
        """Take the client's answer to a request that the adapter has made.

        `outcome` is the response, or the exception that the call ended in. The default ignores it.
        """
        return ()

    def receive_data(self, data: bytes) -> Iterable[Action]:
        """Translate bytes from the child's stdout into updates and answers. You must override this.

        The bytes may be cut anywhere, so feed them to a decoder.
        """
        raise NotImplementedError

    def receive_exit(self, cause: ConnectionClosed) -> Iterable[Action]:
        """Take the news that the child has exited, or could not start.

        The requests that are still open afterwards fail with `cause`, which has the exit status. If
        you spawn another child here, they stay open.
        """
        return ()

    def receive_timer(self, timer: Timer) -> Iterable[Action]:
        """Take a `Timer` whose time has passed.

        A timer cannot be stopped before the session ends, so ignore one that you no longer need.
        """
        return ()

    def receive_files(self, action: ReadFiles, files: Sequence[File]) -> Iterable[Action]:
        """Take the files that a `ReadFiles` action asked for. There are none if nothing matched."""
        return ()

    def close(self) -> Iterable[Action]:
        """Ask the child to exit, because the session is over. By default this closes its stdin.

        The bridge ends a child that does not exit in time.
        """
        return [EndInput()]


class CommandAdapter(Adapter):
    """An adapter that runs the command `argv` for each turn, with the further variables `env`.

    The prompt is the command's stdin, and what it prints is the agent's message. A link in the
    prompt adds its URI, and an embedded text its text, each on a line of its own. An exit status
    other than 0 fails the turn.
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
        """Start the command, and write the prompt to it.

        A prompt with an image or audio is refused.
        """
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
        """Pass on what the command has printed, as a chunk of the agent's message.

        It is read as UTF-8.
        """
        if text := self._decoder.decode(data, final=not data):
            yield AgentMessageChunk(TextContent(text))

    def receive_exit(self, cause: ConnectionClosed) -> Iterable[Action]:
        """End the turn if the command's exit status is 0.

        Otherwise the bridge fails it with `cause`.
        """
        yield from self.receive_data(b"")
        if self._turn and cause.returncode == 0:
            yield Answer(self._turn)
        self._turn = None

    def close(self) -> Iterable[Action]:
        """End the command if it is still running, together with its process group."""
        return [Terminate()]
