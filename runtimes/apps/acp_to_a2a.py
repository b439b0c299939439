"""The host that serves an ACP agent over A2A, on asyncio or trio."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import anyio
import attrs

from sansio import ProtocolError, acp
from sansio.a2a import InvalidParamsError, Message, Part, Task, TaskState
from sansio.a2a.server import Agent, TaskLimits, bearer_auth
from sansio.bridges import acp_to_a2a as translation
from sansio.http.server import ServerRequest, ServerResponse, StreamResponse
from sansio.jsonrpc import RPCError

from ..aio import TrafficLog, http
from ..aio.a2a import AgentApp, TaskContext
from ..aio.acp import Client, PromptStream, Session, asking_variables
from ._acp_sessions import Conversation, Sessions

__all__ = ["serve"]

_logger = logging.getLogger("sansio.bridges")

_PUBLIC = ("/.well-known/agent-card.json", "/.well-known/agent.json", "/healthz")
_LOST = "The agent has lost this context's earlier turns, and starts afresh.\n"
_HIDDEN = "*****"
_DROPPED = "This question is no longer open, and was not granted. Send the prompt again."


@contextlib.asynccontextmanager
async def serve(
    command: Sequence[str],
    *,
    token_file: str | os.PathLike[str] | None,
    host: str = "127.0.0.1",
    port: int = 0,
    public_url: str | None = None,
    cwd: str = ".",
    auth_method: str | None = None,
    config: Mapping[str, str] | None = None,
    env: Mapping[str, str | None] | None = None,
    max_sessions: int = 256,
    idle_timeout: float = 600,
    log: TrafficLog | None = None,
) -> AsyncIterator[http.Server]:
    """Run `command`, and serve it while the block runs. Raise ValueError for a bad option.

    Callers need the token that is written to `token_file`; None, on loopback only, lets anyone in.
    Requests may name loopback, `host` or the host of `public_url`. Sessions work in `cwd`, and
    start with the settings in `config`. A mode there holds against callers; with none, a known
    agent is made to ask before it acts. `auth_method` is one of the agent's, to log it in with,
    and `env` is added to its environment. A session that has had no turn for `idle_timeout`
    seconds is closed, if the agent can reopen it.
    """
    if not os.path.isdir(cwd):
        raise ValueError(f"the sessions' directory {cwd!r} is not a directory")
    if max_sessions < 1 or not idle_timeout > 0:
        raise ValueError("max_sessions must be at least 1, and idle_timeout above 0")
    named = urlsplit(public_url or "")
    hosts = [host, named.hostname or ""] if public_url else [host]
    guard = http.Guard(auth=token_file is not None, hosts=hosts)
    if log and guard.token:
        log.mask(guard.token)
    info = acp.Implementation("sansio-acp-to-a2a", "1.0.0")
    env = {**(env or {}), **asking_variables(cwd, env)}
    make_client = partial(Client, command, info=info, env=env, stderr="inherit", log=log)
    sessions = Sessions(make_client, os.path.abspath(cwd), auth_method, max_sessions)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(sessions.aclose)
        bridge = _Bridge(sessions, (await sessions.client()).agent, config or {})
        agent = Agent(
            translation.card_for(bridge.agent),
            bridge.handle,
            on_cancel=bridge.on_cancel,
            redact=bridge.redact,
            # The guard has checked it by then. This puts the scheme on the card.
            authenticate=bearer_auth({guard.token: "owner"}) if guard.token else None,
        )
        # No time to drain: a coding agent must not go on acting once it is told to stop.
        app = AgentApp(agent, public_url=public_url, limits=TaskLimits(grace_period=0))
        await stack.enter_async_context(app)

        async def guarded(request: ServerRequest) -> ServerResponse | StreamResponse:
            path = request.path.removeprefix(named.path.rstrip("/"))
            guard.check(request, public=path in _PUBLIC)
            return await app(request)

        server = await stack.enter_async_context(http.serve(guarded, host=host, port=port, log=log))
        stack.push_async_callback(app.aclose)  # First, so that callers hear of their tasks' end.
        if token_file is not None:
            stack.enter_context(guard.token_file(token_file))
        failure = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(sessions.close_idle, idle_timeout)
            try:
                yield server
            except Exception as error:  # Kept apart, or it would come out in a group.
                failure = error
            tasks.cancel_scope.cancel()
        if failure:
            raise failure


class _Turn:
    """A task's hold on its context. It outlasts the handler that asks a question."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.translator = translation.TurnTranslator()
        self.has_gate = False
        self.stream: PromptStream[Any] | None = None
        self.question: acp.RequestPermissionRequest | None = None

    async def end(self) -> None:
        """Cancel the ACP turn if it still runs, and let the context's next task in."""
        if self.stream:
            with anyio.CancelScope(shield=True):
                await self.stream.aclose()
        if self.has_gate:
            self.conversation.gate.release()
        self.conversation.turns -= 1
        self.conversation.last_used = anyio.current_time()


class _Bridge:
    def __init__(
        self, sessions: Sessions, agent: acp.InitializeResponse, config: Mapping[str, str]
    ) -> None:
        self._sessions, self.agent, self._config = sessions, agent, config
        self._asking: dict[str, _Turn] = {}  # By task.
        self._warned: set[str] = set()

    async def handle(self, ctx: TaskContext) -> None:
        message, method = ctx.message, None
        if (turn := self._asking.pop(ctx.task_id, None)) is None:
            if ctx.resumed:
                login = translation.login_of(ctx.task, self.agent, ctx.message)
                first, method = login or await ctx.fail(_DROPPED)
                message = message if first.text == _HIDDEN else first
            prompt = translation.prompt_of(message, self.agent)
            settings = translation.settings_of(message.metadata, ctx.metadata)
            turn = _Turn(await self._sessions.enter(ctx.context_id))
        try:
            outcome: acp.PromptResponse | Exception
            try:
                if turn.stream is None:
                    await self._begin(turn, ctx, prompt, settings, method)
                outcome = await self._follow(turn, ctx)
            except (RPCError, ProtocolError, OSError) as error:
                outcome, turn.question = error, None
            if isinstance(outcome, acp.AuthenticationRequired):
                turn.conversation.logins.append(ctx.task_id)
            elif isinstance(outcome, acp.PromptResponse) and outcome.stop_reason != "cancelled":
                turn.conversation.expects_secret = outcome.expects_secret
            await _emit(ctx, turn.translator.finish(outcome))
        finally:
            if turn.question and not ctx.cancelled:
                self._asking[ctx.task_id] = turn
                turn.conversation.drop_question = partial(self._drop, ctx.task_id)
            else:
                await turn.end()

    def redact(self, message: Message) -> Message:
        """Keep the answer to a login, which may be a key, out of the task's history."""
        found = self._sessions.find(message.context_id)
        if found and (found.expects_secret or message.task_id in found.logins):
            return attrs.evolve(message, parts=(Part(text=_HIDDEN),), metadata=None)
        return message

    async def on_cancel(self, task: Task) -> None:
        await self._drop(task.id)

    async def _drop(self, task_id: str) -> None:
        if turn := self._asking.pop(task_id, None):
            turn.conversation.drop_question = None
            await turn.end()

    async def _begin(
        self,
        turn: _Turn,
        ctx: TaskContext,
        prompt: list[acp.ContentBlock],
        settings: dict[str, str],
        auth_method: str | None,
    ) -> None:
        conversation = turn.conversation
        await ctx.working()
        await conversation.gate.acquire()
        turn.has_gate = True
        client = await self._sessions.client()
        if auth_method is not None:
            await client.authenticate(auth_method)
        session, lost = await self._sessions.session(conversation, client)
        if lost:
            await ctx.working(_LOST)
        try:
            await self._configure(conversation, session, settings)
        except (InvalidParamsError, acp.SettingError) as error:
            await ctx.reject(getattr(error, "message", str(error)))
        turn.stream = await session.stream(prompt, permissions=True).__aenter__()
        await _unread(session)  # A replayed history, or the end of a cancelled turn.

    async def _configure(
        self, conversation: Conversation, session: Session, wanted: dict[str, str]
    ) -> None:
        state, is_new = session.state, conversation.configured is not session
        mode = translation.fixed_mode(state, self._config, wanted)
        conversation.mode_is_fixed = bool(mode)
        if mode and not is_new:  # The agent may have left it in a turn.
            await session.configure(acp.SessionSettings(mode))
        earlier = {**self._config, **conversation.settings} if is_new else {}
        settings = acp.SessionSettings(earlier | wanted, ask=is_new, environment_set=True)
        try:
            await session.configure(settings)
        except acp.SettingError as error:
            if error.name not in wanted:  # A new agent may lack what the last one had.
                conversation.settings.pop(error.name, None)
            raise
        conversation.settings |= wanted
        conversation.configured = session
        warning = settings.warning(self.agent, state, os.path.isdir)
        if warning and warning not in self._warned:
            self._warned.add(warning)
            _logger.warning("%s", warning)

    async def _follow(self, turn: _Turn, ctx: TaskContext) -> acp.PromptResponse:
        stream, session = turn.stream, turn.conversation.session
        assert stream and session
        if question := turn.question:
            turn.conversation.drop_question = None
            if (response := translation.permission_response(question, ctx.message)) is None:
                await _emit(ctx, [turn.translator.ask_again(question)])
            turn.question = None
            stream.answer(question, response or False)
            await ctx.working()
        async for item in stream:
            if isinstance(item, acp.RequestPermissionRequest):
                call = session.state.tool_calls.get(item.tool_call.tool_call_id, item.tool_call)
                if call.kind == "switch_mode" and turn.conversation.mode_is_fixed:
                    stream.answer(item, False)
                    continue
                turn.question = item
            await _emit(ctx, turn.translator.receive(item))
        for update in await _unread(session):  # Some agents send their last chunk too late.
            await _emit(ctx, turn.translator.receive(update))
        return stream.result


async def _unread(session: Session) -> list[acp.SessionUpdate]:
    try:
        return await session.take_updates()
    except acp.Overflow:
        return await session.take_updates()


async def _emit(ctx: TaskContext, outputs: Iterable[translation.Output]) -> None:
    """A status that settles the task ends the handler."""
    for output in outputs:
        if isinstance(output, translation.Chunk):
            await ctx.write(output.text, artifact_id="answer")
        elif isinstance(output, translation.File):
            await ctx.artifact(output.part, name=output.part.filename)
        else:
            setters: dict[TaskState, Callable[..., Awaitable[None]]] = {
                TaskState.WORKING: ctx.working,
                TaskState.INPUT_REQUIRED: ctx.ask,
                TaskState.AUTH_REQUIRED: ctx.ask_auth,
                TaskState.COMPLETED: ctx.complete,
                TaskState.REJECTED: ctx.reject,
                TaskState.CANCELED: ctx.cancel,
                TaskState.FAILED: ctx.fail,
            }
            await setters[output.state](output.parts or None, metadata=output.metadata)
