"""ACP agents."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack

from sansio import acp
from sansio._framing import MAX_SIZE
from sansio.jsonrpc import Job

from .._binding import options_of
from .._runtime import Runtime
from .._waits import check_callback
from ..jsonrpc._crew import Handling
from ..transports._adapters import adapt
from ..transports._stream import Stream
from ._agent_driver import AgentDriver
from ._context import AgentContext, AgentContextBase, Turn
from ._handlers import Handler, Handlers

if TYPE_CHECKING:
    import typing_extensions

    from sansio.jsonrpc import Problem

    from ..._os.traffic import TrafficLog
    from ..transports import AnyTransport

    C = typing_extensions.TypeVar("C", default=AgentContext)
    T = typing_extensions.TypeVar("T", default=Turn)
else:
    C, T = TypeVar("C"), TypeVar("T")

# These are quoted so that an agent answers `initialize` before it loads the other models.
Stop: TypeAlias = "acp.StopReason | acp.PromptResponse | None"
Stopping: TypeAlias = "Stop | Awaitable[Stop]"
Done: TypeAlias = "acp.EmptyResponse | None"


class ServingOptions(TypedDict, total=False):
    """The options that `Agent` and `Bridge` pass on to `Servable`."""

    info: acp.Implementation | None
    capabilities: acp.AgentCapabilities | None
    auth_methods: Sequence[acp.AuthMethod]
    new_session_id: Callable[[], str] | None
    max_size: int
    close_timeout: float
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None


class Servable(ABC):
    """What `Agent` and `Bridge` share. `handled` has the methods that reach `_serve`'s driver."""

    def __init__(
        self,
        rt: Runtime,
        handled: Collection[Any],
        require_auth: bool | None,
        max_sessions: int,
        *,
        info: acp.Implementation | None = None,
        capabilities: acp.AgentCapabilities | None = None,
        auth_methods: Sequence[acp.AuthMethod] = (),
        new_session_id: Callable[[], str] | None = None,
        max_size: int = MAX_SIZE,
        close_timeout: float = 5,
        on_problem: Callable[[Problem], object] | None = None,
        log: TrafficLog | None = None,
    ) -> None:
        check_callback(rt, "on_problem", on_problem, awaited=False)
        check_callback(rt, "new_session_id", new_session_id, awaited=False)
        authenticates = any(getattr(each, "METHOD", each) == "authenticate" for each in handled)
        if require_auth and not (authenticates and auth_methods):
            raise TypeError("require_auth needs auth_methods and an authenticate handler")
        self._rt = rt
        self._make_connection = partial(
            acp.AgentConnection,
            handled,
            new_session_id=new_session_id or (lambda: os.urandom(12).hex()),
            capabilities=capabilities,
            info=info,
            auth_methods=auth_methods,
            require_auth=require_auth,
            max_sessions=max_sessions,
            max_size=max_size,
        )
        self._close_timeout, self._on_problem, self._log = close_timeout, on_problem, log

    async def serve(self, transport: AnyTransport | None = None) -> None:
        """Serve one client until it leaves, on a transport or else on standard input and output.

        While it serves on standard output, `print` and other stray output go to stderr. When the
        input ends, running turns get one more second and are then cancelled. A turn that is only
        sending a finished answer, as fast as the client reads it, is allowed to end.
        """
        rt = self._rt.new()
        if transport is None:
            from ..transports._stdio import stdio

            transport = await self._rt.call(stdio, rt)
        stream = adapt(rt, transport)
        await self._rt.call(serve_on, stream._rt, self, stream)

    @abstractmethod
    async def _serve(self, stream: Stream) -> None:
        """Serve one client. This runs as the stream's own code, and so uses `stream._rt`."""

    @abstractmethod
    def _take_on(self, driver: Any, job: Job, exchange: acp.Exchange) -> Handling | None:
        """Begin on an exchange whose time has come, as `Driver`'s `begin` does on a job."""


async def serve_on(rt: Runtime, agent: Any, stream: Stream) -> None:
    """For `Runtime.call`, which runs it under the lock of `rt`, the stream's own."""
    await agent._serve(stream)


class Agent(Servable, Generic[C, T]):
    """An ACP agent, made of a prompt handler. Call `serve` to run it.

    The library answers `initialize`, keeps the sessions, and applies the rules of cancellation.
    Sessions run side by side, and prompts that overlap in one session run one after the other.
    An `RPCError` that a handler raises goes to the client. Any other exception is logged, and the
    client hears only of an internal error.

    On an event loop a handler is `async def`. On threads it is a plain function, which may block.
    Every handler but the first is called as `handler(request, context)`, and giving one advertises
    its capability. It may return None where its response has nothing to say.

    Args:
        prompt: Called as `prompt(turn)`. It answers by `turn.say`, and returns nothing, a stop
            reason or a `PromptResponse`.
        authenticate: Logs the client in. To refuse, it raises `acp.AuthenticationRequired`.
        logout: Logs the client out.
        new_session: May return modes, config options or another id. Its updates are held until
            just behind the response.
        load_session: Replays the history as updates. For an unknown id it raises
            `RPCError(acp.RESOURCE_NOT_FOUND, ...)`.
        resume_session: The same, with no replay.
        list_sessions: Returns a page of sessions.
        close_session: Frees a session, whose turns have been cancelled and have ended.
        delete_session: The same, and drops it from the list.
        set_mode: Takes a session's new mode.
        set_config_option: Takes an option's new value, and returns all the options.
        handlers: The handlers of extensions, by method name or by the class of their params.
        require_auth: Whether sessions are refused until `authenticate` has succeeded. By default
            they are, if the agent has `auth_methods` and that handler. There is one exception,
            since a client that logs in through a terminal never calls `authenticate`: if the
            client and the agent both support that, a `new_session` handler must check the login.
        max_sessions: The most sessions that a client may have open.
        info: The agent's name and version.
        capabilities: Those that no handler implies, such as images in prompts.
        auth_methods: The ways to log in.
        new_session_id: Gives each session its id, which by default is random.
        max_size: The most bytes in a message.
        close_timeout: Seconds for the clean-up.
        on_problem: Gets junk and handlers' exceptions, which by default are logged.
        log: Records the traffic.
    """

    _contexts: tuple[type[AgentContextBase], type[AgentContextBase]] = AgentContext, Turn

    @options_of(Servable)
    def __init__(
        self,
        rt: Runtime,
        prompt: Callable[[T], Stopping],
        /,
        *,
        authenticate: Handler[acp.AuthenticateRequest, C, Done] = None,
        logout: Handler[acp.LogoutRequest, C, Done] = None,
        new_session: Handler[acp.NewSessionRequest, C, acp.NewSessionResponse | None] = None,
        load_session: Handler[acp.LoadSessionRequest, C, acp.LoadSessionResponse | None] = None,
        resume_session: Handler[acp.ResumeSessionRequest, C, acp.LoadSessionResponse | None] = None,
        list_sessions: Handler[acp.ListSessionsRequest, C, acp.ListSessionsResponse] = None,
        close_session: Handler[acp.CloseSessionRequest, C, Done] = None,
        delete_session: Handler[acp.DeleteSessionRequest, C, Done] = None,
        set_mode: Handler[acp.SetSessionModeRequest, C, Done] = None,
        set_config_option: Handler[
            acp.SetSessionConfigOptionRequest, C, acp.SetSessionConfigOptionResponse
        ] = None,
        handlers: Mapping[Any, Handler[Any, C, object]] | None = None,
        require_auth: bool | None = None,
        max_sessions: int = 100_000,
        **options: Unpack[ServingOptions],
    ) -> None:
        if not callable(prompt):
            raise TypeError(f"prompt must be a function, not {type(prompt).__name__}")
        named = {
            "session/prompt": prompt,
            "authenticate": authenticate,
            "logout": logout,
            "session/new": new_session,
            "session/load": load_session,
            "session/resume": resume_session,
            "session/list": list_sessions,
            "session/close": close_session,
            "session/delete": delete_session,
            "session/set_mode": set_mode,
            "session/set_config_option": set_config_option,
        }
        self._handlers = Handlers(rt, named, handlers)
        super().__init__(rt, self._handlers.handled, require_auth, max_sessions, **options)

    async def _serve(self, stream: Stream) -> None:
        await AgentDriver(self, stream).serve()

    def _take_on(self, driver: AgentDriver, job: Job, exchange: acp.Exchange) -> Handling | None:
        is_turn = job.method == "session/prompt"
        context = self._contexts[is_turn](driver, job, exchange)
        arguments = (context,) if is_turn else (job.params, context)
        return driver.crew.employ(context, self._handlers[job.method], *arguments)  # type: ignore[no-any-return]
