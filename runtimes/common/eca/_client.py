"""An ECA client, and its `eca server` child."""

from __future__ import annotations

import contextlib
import errno
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack, overload

from sansio import LocalProtocolError, ProtocolError, eca
from sansio._framing import MAX_SIZE
from sansio.eca._session import checked
from sansio.jsonrpc import Job, Notification, Problem, Request, RPCError

from ..._os.child import Stderr
from ..._os.command import Text, arguments
from .._runtime import Runtime
from .._waits import check_callback
from ..jsonrpc._crew import Handling
from ..jsonrpc._peer import Context, Handler
from ..transports import ChildProcess, Stream, Transport, adapt, spawn
from ._driver import ECADriver, PromptStream

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ..._os.traffic import TrafficLog

C = TypeVar("C")
R = TypeVar("R")

_HOW_TO_GET_IT = (
    "Download ECA from https://github.com/editor-code-assistant/eca/releases/latest and put it "
    "on PATH, or set SANSIO_ECA to its path"
)


class TurnOptions(TypedDict, total=False):
    """The keyword arguments of `Client.stream` and `Client.prompt`. The first explains each."""

    contexts: Sequence[eca.ChatContext]
    chat_id: str | None
    model: str | None
    agent: str | None
    variant: str | None
    trust: bool | None
    timeout: float | None


class Client(Generic[C]):
    """Talks to an ECA server for the length of a `with` block, or from `open` until it is closed.

    It keeps `state` up to date with all that an editor draws. Opening raises `FileNotFoundError`
    if the server is not installed, and says where to get it.

    Args:
        command: The server's command line, or a transport to a server that is running. The
            default is `eca server`, where `$SANSIO_ECA` may give the program's path.
        args: Further arguments, such as `["--log-level", "debug"]`.
        workspace: One folder, or several.
        cwd: The server's working directory.
        env: Variables to set for it. None as a value unsets one.
        inherit_env: False starts from an empty environment.
        stderr: What becomes of its log, as for `spawn`.
        initialization_options: Settings to merge into its configuration. A section that holds
            names, which the server would turn into camelCase, goes to a child by `ECA_CONFIG`.
        capabilities: Further members of `codeAssistant`, for the methods that you handle.
        send_process_id: Whether the server exits when this process does. By default a child
            does. Turn it off for one in a container or behind ssh.
        handlers: Handlers for the server's other methods, such as `chat/askQuestion`, as for a
            `Peer`. Their `context.peer` is this client.
        executor: Runs the handlers and callbacks, as on an editor's own thread. It is only for the
            blocking client, which otherwise uses threads of its own.
        on_update: Gets what belongs to no turn, such as `ConfigUpdated`, `ShowMessage`, and
            content that a hook sends after a turn.
        on_problem: Gets malformed messages and handlers' exceptions, which are otherwise logged.
        state: A `State` with limits of your choice.
        log: A traffic log. Answers to a login are masked in it.
        max_size: The most bytes in a message.
        max_buffered_bytes: How much of a turn may go unread while you wait for something else.
        startup_timeout: The seconds that the server has to answer `initialize`.
        close_timeout: The seconds that it has to shut down and exit.
    """

    _context: Callable[[Any, Job], Handling] = Context

    def __init__(
        self,
        rt: Runtime,
        command: Sequence[Text] | Transport | None = None,
        *,
        args: Sequence[Text] = (),
        workspace: Text | Sequence[Text] = ".",
        cwd: Text | None = None,
        env: Mapping[str, str | None] | None = None,
        inherit_env: bool = True,
        stderr: Stderr = "keep",
        initialization_options: Mapping[str, Any] | None = None,
        capabilities: Mapping[str, Any] | None = None,
        send_process_id: bool | None = None,
        handlers: Mapping[Any, Handler[C]] | None = None,
        executor: Executor | None = None,
        on_update: Callable[[eca.Update], object] | None = None,
        on_problem: Callable[[Problem], object] | None = None,
        state: eca.State | None = None,
        log: TrafficLog | None = None,
        max_size: int = MAX_SIZE,
        max_buffered_bytes: int = MAX_SIZE,
        startup_timeout: float = 30,
        close_timeout: float = 5,
    ) -> None:
        for handler in (on_update, *(handlers or {}).values()):
            check_callback(rt, "on_update or a handler", handler)
        check_callback(rt, "on_problem", on_problem, awaited=False)
        if executor and rt.suspends:
            raise TypeError("executor is for the blocking runtime")
        if isinstance(args, str):
            raise TypeError("args is a list of arguments, such as ['--log-level', 'debug']")
        variables = {**(os.environ if inherit_env else {}), **(env or {})}
        if command is None:
            program = variables.get("SANSIO_ECA") or os.environ.get("SANSIO_ECA") or "eca"
            command = [os.path.expanduser(program), "server"]
        self._transport: Stream | None = None
        self._spawn: Callable[[], Any] | None = None
        half = close_timeout / 2  # One for `shutdown`, and one for the process.
        if isinstance(command, Sequence | os.PathLike):
            initialization_options, more = eca.split_options(
                initialization_options or {}, variables.get("ECA_CONFIG")
            )
            self._spawn = partial(
                spawn,
                rt,
                [*arguments(command), *args],
                cwd=cwd,
                env={**(env or {}), **more},
                inherit_env=inherit_env,
                stderr=stderr,
                close_timeout=half,
            )
        else:
            self._transport = adapt(rt, command)
        self._rt = self._transport._rt if self._transport else rt
        self.state = state or eca.State()
        """The chats, models and tool servers. It may be ahead of the update that you read."""
        self.chat_id = str(uuid.uuid4())
        """The chat that methods use unless they are given another."""
        with_parent = bool(self._spawn) if send_process_id is None else send_process_id
        self._initialize = eca.Initialize(
            workspace_folders=_folders(workspace),
            capabilities={"codeAssistant": {"chat": True, **(capabilities or {})}},
            process_id=os.getpid() if with_parent else None,
            initialization_options=initialization_options,
        )
        self._connect = partial(
            ECADriver,
            state=self.state,
            context=partial(self._context, self),
            handlers=handlers or {},
            on_update=on_update,
            on_problem=on_problem,
            log=log,
            max_size=max_size,
            max_buffered_bytes=max_buffered_bytes,
            close_timeout=half,
        )
        self._startup_timeout, self._close_timeout = startup_timeout, close_timeout
        self._driver: ECADriver | None = None

    @property
    def closed(self) -> bool:
        """Whether no server is running, as before `open`, after closing, or after its death."""
        return self._driver is None or self._driver.ended

    @property
    def pid(self) -> int | None:
        """The process id of the latest server.

        It is None before `open`, and if you gave a transport.
        """
        return self._transport.pid if isinstance(self._transport, ChildProcess) else None

    @property
    def stderr(self) -> str:
        """The last 64 KiB of the server's log, which stay after its death. A transport has none."""
        return self._transport.stderr if isinstance(self._transport, ChildProcess) else ""

    @property
    def chat(self) -> eca.Chat:
        """The chat that `chat_id` names, with its transcript, its usage and its selection."""
        return self.state._chat(self.chat_id)

    def new_chat(self) -> str:
        """Begin a new conversation: set `chat_id` to a new id, and return it.

        The server hears of the chat with its first prompt. The old chat stays in `state.chats`.
        """
        self.chat_id = str(uuid.uuid4())
        return self.chat_id

    # Its life

    async def open(self) -> Self:
        """Start the server, initialize it, and return the client. Entering the client calls this.

        This raises `FileNotFoundError` if the server is not installed, `TimeoutError` if it does
        not answer within `startup_timeout`, and `ConnectionClosed` if it exits. Close the client
        when you are done with it.
        """
        if not self.closed:
            raise LocalProtocolError("the server is running already; restart() replaces it")
        if self._driver:
            self._check_restartable()
            await self._driver.closing.close()
        try:
            transport = self._transport = await self._spawn() if self._spawn else self._transport
        except FileNotFoundError as error:
            raise FileNotFoundError(error.errno, f"{error.strerror}. {_HOW_TO_GET_IT}") from None
        assert transport
        driver = self._driver = self._connect(adapt(self._rt, transport))
        try:
            hello = partial(driver.session.initialize, self._initialize)
            if not await driver.wait_for_call(hello, self._startup_timeout):
                tail = self.stderr.strip()[-2000:]
                raise TimeoutError(
                    f"the server did not answer 'initialize' within {self._startup_timeout} s "
                    "(startup_timeout)" + (f"; its stderr ends:\n{tail}" if tail else "")
                )
        except BaseException as error:
            await driver.closing.close(error)
            raise
        return self

    async def restart(self) -> None:
        """End the server if it is alive, and start another.

        `state`, `chat_id` and your choices stay. This raises what `open` raises, or
        `LocalProtocolError` if the client was given a transport.
        """
        self._check_restartable()
        await self.aclose()
        await self.open()

    def _check_restartable(self) -> None:
        if not self._spawn:
            raise LocalProtocolError("a client that was given a transport cannot start it again")

    async def aclose(self) -> None:
        """Cancel the turns, ask the server to shut down, and end its process.

        Leaving the `with` block calls this. It takes at most about `close_timeout`, and finishes
        even if the caller is cancelled.
        """
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if driver := self._driver:
            try:
                # A server that is dead, slow or unwilling is ended all the same.
                with (
                    self._rt.scope(shield=True),
                    contextlib.suppress(OSError, RPCError, ProtocolError),
                ):
                    await driver.wait_for_call(driver.session.shutdown, self._close_timeout / 2)
            finally:
                await driver.closing.close(error)
        elif self._transport:
            await self._transport.aclose()

    @property
    def _started(self) -> ECADriver:
        if self._driver is None:
            raise LocalProtocolError("the client has not started; enter it, or call open()")
        return self._driver

    # Turns

    def stream(self, message: str, **options: Unpack[TurnOptions]) -> PromptStream:
        """Return an iterator over a new turn's content. It starts when it is entered or read.

        A turn that is running in the same chat is cancelled first. The server reads `@/path` in
        `message` as a file to attach. For text in which that is not meant, see `eca.verbatim`.

        Other Parameters:
            contexts: What to attach. Files and folders stay attached for the chat's later turns.
            chat_id: The chat, if it is not the current one.
            model: The model for this turn, as in "provider/name".
            agent: The agent for this turn. One that the server does not have raises `RPCError`.
            variant: The variant of the model.
            trust: Whether the server runs tools without asking, from now on in this chat.
            timeout: The seconds for the whole turn and any wait before it. Past them, the turn is
                cancelled and `TimeoutError` is raised.
        """
        fields: dict[str, Any] = dict(options)
        timeout = fields.pop("timeout", None)
        if fields.get("chat_id") is None:
            fields["chat_id"] = self.chat_id
        return PromptStream(self._started, eca.Prompt(message, **fields), timeout)

    async def prompt(
        self,
        message: str,
        *,
        on_update: Callable[[eca.ContentReceived], object] | None = None,
        **options: Unpack[TurnOptions],
    ) -> eca.TurnResult:
        """Run a turn to its end, and return how it went. It takes and raises what `stream` does.

        `on_update` gets each piece of the turn's content. If a piece `needs_approval`, the function
        has to approve or reject it, then or later. Without `on_update`, such calls are rejected.
        The answer is also in `chat.transcript`.
        """
        check_callback(self._rt, "on_update", on_update)
        return await self._follow(self.stream(message, **options), on_update)

    async def _follow(self, turn: PromptStream, on_update: Any) -> eca.TurnResult:
        async with turn:
            async for update in turn:
                if on_update:
                    await self._rt.handle(on_update, update)
                elif update.needs_approval:
                    await self.reject(update)
        return turn.result

    async def approve(
        self, call: eca.ToolCall | eca.ContentReceived, *, always: bool = False
    ) -> bool:
        """Let a tool call run. With `always`, the server allows calls like it until it exits.

        `call` is an update that `needs_approval`, or one of `state.waiting`. This returns False,
        and sends nothing, if the call was no longer waiting.
        """
        return self._started.session.decide(call, allow=True, always=always)

    async def reject(self, call: eca.ToolCall | eca.ContentReceived) -> bool:
        """Refuse a tool call, which usually ends the turn with the status "rejected".

        It takes what `approve` takes, and returns False if the call was no longer waiting.
        """
        return self._started.session.decide(call, allow=False, always=False)

    async def cancel(self, *, chat_id: str | None = None) -> None:
        """Ask the server to stop what the current chat, or the chat `chat_id`, is doing.

        Go on reading the turn, which ends with the status "cancelled". If the server ignores the
        request, the client ends the turn itself after 3 seconds.
        """
        self._started.session.cancel_chat(chat_id or self.chat_id)

    async def select(
        self, *, model: str | None = None, agent: str | None = None, variant: str | None = None
    ) -> None:
        """Choose the model, agent or variant of later prompts, in all chats.

        `state.models` and `state.agents` have the names. This raises `LocalProtocolError` for an
        agent that the server does not have, and for a variant without its model.
        """
        self._started.session.select(None, model, agent, variant)

    # Other methods

    async def query_context(
        self, query: str = "", *, chosen: Sequence[eca.ChatContext] = ()
    ) -> tuple[eca.ChatContext, ...]:
        """Return the contexts that complete `@query`, such as files and MCP resources.

        Those in `chosen` are left out. Pass the ones that the user picks to `stream` as `contexts`.
        """
        request = eca.QueryContext(query, chat_id=self.chat_id, contexts=chosen)
        return (await self.call(request)).contexts

    async def query_commands(self, query: str = "") -> tuple[eca.Command, ...]:
        """Return the slash commands that complete `/query`, or all of them for an empty query.

        To run one, send the prompt `/name arguments`.
        """
        return (await self.call(eca.QueryCommands(query, chat_id=self.chat_id))).commands

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Call any method of the server's, such as `chat/list`, and return its result.

        This raises `RPCError` if the server answers with an error, or with a result that holds one.
        It raises `TimeoutError` after `timeout` seconds, and `ConnectionClosed` if the server dies.
        """
        return await self._started.call(request, params, timeout, checked)

    async def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification, given as a model or as a method's name and `params`.

        It waits while the server is behind with its reading, and raises `ConnectionClosed` if the
        server has died.
        """
        driver = self._started
        await driver.wait_for(driver.has_room)
        await driver.notify(notification, params)


def _folders(workspace: Text | Sequence[Text]) -> list[eca.WorkspaceFolder]:
    folders = []
    for folder in [workspace] if isinstance(workspace, str | os.PathLike) else workspace:
        path = Path(os.path.abspath(folder))
        if not path.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, f"there is no workspace folder {str(path)!r}")
        folders.append(eca.WorkspaceFolder(path.as_uri(), path.name or str(path)))
    return folders
