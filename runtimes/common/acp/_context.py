"""What an agent's handlers get: a way to the client, and for a prompt the turn."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from sansio import acp
from sansio.jsonrpc import Job
from sansio.jsonrpc._jobs import cancelled_error

from ._handlers import Caller, ContextBase

if TYPE_CHECKING:
    from ._agent_driver import AgentDriver


class ToolFields(TypedDict, total=False):
    """The fields of a tool call, as in `acp.ToolCall`. `content` may also be plain text."""

    name: str
    kind: acp.ToolKind
    status: acp.ToolCallStatus
    content: str | Sequence[acp.ToolCallContent]
    locations: Sequence[acp.ToolCallLocation]
    raw_input: Any
    raw_output: Any


def _converted(fields: ToolFields) -> dict[str, Any]:
    if isinstance(text := fields.get("content"), str):
        return {**fields, "content": [acp.ToolContent(acp.TextContent(text))]}
    return dict(fields)


class AgentContextBase(ContextBase):
    """The state of a context. The methods of `AgentContext` use nothing else of theirs."""

    def __init__(self, driver: AgentDriver, job: Job, exchange: acp.Exchange) -> None:
        self._job, self._interrupt = job, None
        self._driver, self._rt, self._session = driver, driver.rt, exchange.session

    @property
    def session(self) -> acp.AgentSession:
        """The session that the request is about, with its `id`, its `cwd` and your own `data`.

        This raises `LookupError` if the request is about no open session, as `authenticate` is.
        """
        if self._session is None:
            raise LookupError(f"this {self.method} is about no open session")
        return self._session

    @property
    def client(self) -> acp.InitializeRequest:
        """The client's `initialize` request, which has its name and its capabilities.

        Look here before you use something that a client may lack, such as its files.
        """
        return self._driver.acp.client  # type: ignore[return-value]

    async def _update(self, update: acp.SessionUpdate) -> None:
        """Send an update, for when the driver is not `ready`."""
        driver, session = self._driver, self.session
        self._stop_helpers()
        await driver.make_room()
        driver.update(session, update)
        await driver.pause()

    async def _call(self, request: Any, params: Any = None, timeout: float | None = None) -> Any:
        self._stop_helpers()
        return await self._driver.call(request, params, timeout)

    def _stop_helpers(self) -> None:
        """A cancel's scope reaches only the handler, and not a thread that it has handed work."""
        crew = self._driver.crew
        if self._job in crew.cancelled and crew.own_job() is None:
            raise cancelled_error()

    def _path(self, path: str | os.PathLike[str]) -> str:
        return os.path.join(self.session.cwd, path)


class TurnBase(AgentContextBase):
    @property
    def request(self) -> acp.PromptRequest:
        """The whole prompt as the client sent it, with its content blocks and its `meta`."""
        return self._job.params  # type: ignore[no-any-return]

    @property
    def text(self) -> str:
        """The prompt's text, with the URI of each file that it mentions in its place.

        Images and the contents of embedded files are only in `request`.
        """
        return self._job.params.text  # type: ignore[no-any-return]


class AgentContext(AgentContextBase, Caller):
    """The second argument of an agent's handlers, through which they talk to the client.

    It stays usable after the handler has returned. Whatever the client did not advertise raises
    `acp.CapabilityError`.

    A cancel ends the handler at its next wait or send. On threads it is raised there as an
    `RPCError`, which you let through. Updates that you send after that, as from an `except` or a
    `finally`, still go out ahead of the response.
    """

    async def update(self, update: acp.SessionUpdate) -> None:
        """Send any update of the session, such as an `acp.UsageUpdate`.

        This waits only while the client is behind with its reading. `say`, `think` and `plan` are
        short ways to send the commonest updates.
        """
        if self._driver.ready():
            self._driver.update(self._session or self.session, update)
        else:
            await self._update(update)

    async def say(self, text: str) -> None:
        """Add `text` to the agent's answer. Call it for each piece, as the pieces come.

        This waits only while the client is behind with its reading.
        """
        update = acp.AgentMessageChunk(acp.TextContent(text))
        if self._driver.ready():
            self._driver.update(self._session or self.session, update)
        else:
            await self._update(update)

    async def think(self, text: str) -> None:
        """Add `text` to the agent's reasoning, which clients show apart from the answer.

        This waits only while the client is behind with its reading.
        """
        await self.update(acp.AgentThoughtChunk(acp.TextContent(text)))

    async def plan(self, entries: Iterable[str | acp.PlanEntry]) -> None:
        """Show the agent's plan, which replaces the one before, so give every step each time.

        A string stands for a pending step. To give a step another status, use an `acp.PlanEntry`.
        """
        steps = [acp.PlanEntry(each) if isinstance(each, str) else each for each in entries]
        await self._update(acp.Plan(steps))

    async def start_tool_call(self, title: str, **fields: Unpack[ToolFields]) -> str:
        """Tell the client that the agent is going to use a tool, and return the call's id.

        Pass the id to `request_permission`, and last to `update_tool_call`. The options are the
        fields of `acp.ToolCall`, such as `kind`, and `content` may be plain text.
        """
        call_id = self.session.new_tool_call_id()
        if self.session.request.METHOD != "session/new":  # Its history has the plain numbers.
            call_id += f"-{os.urandom(4).hex()}"
        await self._update(acp.ToolCall(call_id, title, **_converted(fields)))
        return call_id

    async def update_tool_call(self, tool_call_id: str, **fields: Unpack[ToolFields]) -> None:
        """Report a tool call's progress or its end, with only the fields that have changed.

        End each call with `status="completed"` or `status="failed"`. New `content` replaces the
        old.
        """
        await self._update(acp.ToolCallUpdate(tool_call_id, **_converted(fields)))

    async def request_permission(self, tool_call_id: str, **fields: Unpack[ToolFields]) -> bool:
        """Ask the user whether a tool call may run, and return True if they allow it.

        The wait has no deadline. If the client answers that the turn was cancelled, the handler is
        cancelled. To offer other choices than allow and reject, `call` an
        `acp.RequestPermissionRequest`.
        """
        allow = acp.PermissionOption("allow", "Allow", "allow_once")
        reject = acp.PermissionOption("reject", "Reject", "reject_once")
        call = acp.ToolCallPatch(tool_call_id, **_converted(fields))
        request = acp.RequestPermissionRequest(self.session.id, call, [allow, reject])
        response = await self._call(request)
        if isinstance(response.outcome, acp.CancelledOutcome):
            self._driver.crew.cancel(self._job)
            await self._rt.check_cancelled()
            raise cancelled_error()
        return request.chosen(response) is allow

    async def read_text_file(
        self, path: str | os.PathLike[str], *, line: int | None = None, limit: int | None = None
    ) -> str:
        """Read a file as the client has it, or `limit` lines of it from `line`, counted from 1.

        A relative path starts at the session's `cwd`.
        """
        request = acp.ReadTextFileRequest(self.session.id, self._path(path), line, limit)
        return (await self._call(request)).content  # type: ignore[no-any-return]

    async def write_text_file(self, path: str | os.PathLike[str], content: str) -> None:
        """Have the client create or replace a text file, so that its editor sees the change.

        A relative path starts at the session's `cwd`. This raises `RPCError` if the client refuses.
        """
        await self._call(acp.WriteTextFileRequest(self.session.id, self._path(path), content))

    async def run_command(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        max_bytes: int | None = None,
        timeout: float | None = None,
        tool_call_id: str | None = None,
    ) -> acp.TerminalOutputResponse:
        """Run a command in a terminal of the client's, and return its output and exit status.

        The terminal is shown in the tool call `tool_call_id`, and keeps the last `max_bytes` of
        output. After `timeout` seconds the command is killed. The terminal is always released.
        """
        if isinstance(argv, str) or not argv:
            raise TypeError("argv is a list of arguments, such as ['git', 'status']")
        where = None if cwd is None else self._path(cwd)
        variables = [acp.EnvVariable(*pair) for pair in (env or {}).items()]
        request = acp.CreateTerminalRequest(
            self.session.id, argv[0], argv[1:], variables, where, max_bytes
        )
        ids = self.session.id, (await self._call(request)).terminal_id
        try:
            if tool_call_id is not None:
                shown = [acp.TerminalReference(ids[1])]
                await self._update(acp.ToolCallUpdate(tool_call_id, content=shown))
            try:
                await self._call(acp.WaitForTerminalExitRequest(*ids), None, timeout)
            except TimeoutError:
                await self._call(acp.KillTerminalRequest(*ids))
                await self._call(acp.WaitForTerminalExitRequest(*ids))
            return await self._call(acp.TerminalOutputRequest(*ids))  # type: ignore[no-any-return]
        finally:
            if not self._driver.ended:  # It is owed even after a cancel, so it is not awaited.
                self._driver.start(acp.ReleaseTerminalRequest(*ids), None, lambda *_: None)

    sleep = ContextBase._sleep


class Turn(TurnBase, AgentContext):
    """What a prompt handler gets: the user's prompt, and the means to answer it.

    Read the prompt from `text` or `request`, and stream the answer with `say`. It has all the
    methods of `AgentContext`. The turn ends when the handler returns.
    """
