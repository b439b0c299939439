"""ACP agents, for threads."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, Unpack, overload

from sansio import acp
from sansio.jsonrpc import Request

from ...common._binding import options_of
from ...common.acp import _agent as common
from ...common.acp import _context as contexts
from ...common.acp._options import Params, Result, ServingOptions, Stopping
from .._face import Face, blocks
from .._runtime import Threads

if TYPE_CHECKING:
    from .._transport import AnyTransport

R = TypeVar("R")


class AgentContext(contexts.AgentContextBase):
    """A handler's way to the client. It stays usable after the handler has returned.

    After a cancel, its next update, call or `sleep` raises an `RPCError`, which you let through.
    Updates that it sends after that, as from an `except` or `finally`, still precede the response.
    Whatever the client did not advertise raises `acp.CapabilityError`.
    """

    _rt: Threads

    @property
    def _inner(self) -> Self:
        return self

    def _run(self, coroutine: Coroutine[Any, Any, R]) -> R:
        return self._rt.run(coroutine)

    plan = blocks(contexts.AgentContext.plan)
    start_tool_call = blocks(contexts.AgentContext.start_tool_call)
    update_tool_call = blocks(contexts.AgentContext.update_tool_call)
    request_permission = blocks(contexts.AgentContext.request_permission)
    read_text_file = blocks(contexts.AgentContext.read_text_file)
    write_text_file = blocks(contexts.AgentContext.write_text_file)
    run_command = blocks(contexts.AgentContext.run_command)
    notify = blocks(contexts.AgentContext.notify)
    sleep = blocks(contexts.AgentContext.sleep)

    def update(self, update: acp.SessionUpdate) -> None:
        """Send any update. This waits only while the client is behind."""
        with self._rt.lock:
            if self._driver.ready():
                self._driver.update(self._session or self.session, update)
                return
        self._run(self._update(update))

    def say(self, text: str) -> None:
        """Add to the agent's message."""
        self.update(acp.AgentMessageChunk(acp.TextContent(text)))

    def think(self, text: str) -> None:
        """Add to the agent's reasoning."""
        self.update(acp.AgentThoughtChunk(acp.TextContent(text)))

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        return self._run(self._call(request, params, timeout))

    call.__doc__ = contexts.AgentContext.call.__doc__


class Turn(contexts.TurnBase, AgentContext):
    """What a prompt handler gets: the prompt, and an `AgentContext` to answer it with."""


AgentHandler: TypeAlias = Callable[[Params, AgentContext], Result]


class AgentOptions(ServingOptions, total=False):
    """The options of `Agent`."""

    authenticate: AgentHandler[acp.AuthenticateRequest, acp.EmptyResponse | None]
    logout: AgentHandler[acp.LogoutRequest, acp.EmptyResponse | None]
    new_session: AgentHandler[acp.NewSessionRequest, acp.NewSessionResponse | None]
    load_session: AgentHandler[acp.LoadSessionRequest, acp.LoadSessionResponse | None]
    resume_session: AgentHandler[acp.ResumeSessionRequest, acp.LoadSessionResponse | None]
    list_sessions: AgentHandler[acp.ListSessionsRequest, acp.ListSessionsResponse]
    close_session: AgentHandler[acp.CloseSessionRequest, acp.EmptyResponse | None]
    delete_session: AgentHandler[acp.DeleteSessionRequest, acp.EmptyResponse | None]
    set_mode: AgentHandler[acp.SetSessionModeRequest, acp.EmptyResponse | None]
    set_config_option: AgentHandler[
        acp.SetSessionConfigOptionRequest, acp.SetSessionConfigOptionResponse
    ]
    handlers: Mapping[Any, AgentHandler[Any, object]]


class _ThreadAgent(common.Agent):
    _contexts = AgentContext, Turn


class Serves(Face):
    def serve(self, transport: AnyTransport | None = None) -> None:
        self._run(self._inner.serve(transport))

    serve.__doc__ = common.Agent.serve.__doc__


class Agent(Serves, of=common.Agent):
    """An ACP agent, made of a prompt handler. Call `serve` to run it.

    Its handlers are plain functions, which run in threads and may block. The rest is as for
    `sansio.runtimes.aio.acp.Agent`.
    """

    @options_of(common.Agent)
    def __init__(
        self, prompt: Callable[[Turn], Stopping], /, **options: Unpack[AgentOptions]
    ) -> None:
        self._wrap(_ThreadAgent(Threads(), prompt, **options), owned=False)  # type: ignore[arg-type]
