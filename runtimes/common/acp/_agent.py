"""ACP agents."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Unpack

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
from ._handlers import Handlers
from ._options import AgentOptions, PromptHandler

if TYPE_CHECKING:
    from sansio.jsonrpc import Problem

    from ..._os.traffic import TrafficLog
    from ..transports import AnyTransport

_KEYWORDS = {
    "authenticate": "authenticate",
    "logout": "logout",
    "new_session": "session/new",
    "load_session": "session/load",
    "resume_session": "session/resume",
    "list_sessions": "session/list",
    "close_session": "session/close",
    "delete_session": "session/delete",
    "set_mode": "session/set_mode",
    "set_config_option": "session/set_config_option",
}


def _handler_options() -> None:
    """Its signature tells `help()` of the handlers."""


_handler_options.__signature__ = Signature(  # type: ignore[attr-defined]
    [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in (*_KEYWORDS, "handlers")]
)


class Servable(ABC):
    """What `Agent` and `Bridge` share. `handled` has the methods that reach `_serve`'s driver."""

    def __init__(
        self,
        rt: Runtime,
        handled: Collection[Any],
        *,
        info: acp.Implementation | None = None,
        capabilities: acp.AgentCapabilities | None = None,
        auth_methods: Sequence[acp.AuthMethod] = (),
        require_auth: bool | None = None,
        new_session_id: Callable[[], str] | None = None,
        max_sessions: int = 100_000,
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
        """Serve one client until it leaves, on a transport or on standard input and output.

        Meanwhile `print` and stray output go to stderr. When the input ends, running turns get one
        more second and are then cancelled, unless they are only pouring out a ready answer.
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


async def serve_on(rt: Runtime, agent: Any, stream: Stream) -> None:
    """For `Runtime.call`, which runs it under the lock of `rt`, the stream's own."""
    await agent._serve(stream)


class Agent(Servable):
    """An ACP agent, made of a prompt handler. Call `serve` to run it.

    The library answers `initialize`, keeps the sessions, and applies the rules of cancellation.
    Sessions run side by side, and prompts that overlap in one session run one after the other.
    An `RPCError` that a handler raises goes to the client. Any other exception is logged, and the
    client hears only of an internal error.

    Every handler but the first is called as `handler(request, context)`, and its capability is
    advertised because it exists. It may return None where its response has nothing to say.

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
        info: The agent's name and version.
        capabilities: Those that no handler implies, such as images in prompts.
        auth_methods: The ways to log in.
        require_auth: Whether sessions are refused until `authenticate` has succeeded. By default
            they are, if there are `auth_methods` and that handler. But a client that can use a
            terminal method never has to call it, so for that one `new_session` decides, if given.
        new_session_id: Gives each session its id, which by default is random.
        max_sessions: The most sessions that a client may have open.
        max_size: The most bytes in a message.
        close_timeout: Seconds for the clean-up.
        on_problem: Gets junk and handlers' exceptions, which by default are logged.
        log: Records the traffic.
    """

    _contexts: tuple[type[AgentContextBase], type[AgentContextBase]] = AgentContext, Turn

    @options_of(_handler_options, Servable)
    def __init__(
        self, rt: Runtime, prompt: PromptHandler, /, **options: Unpack[AgentOptions]
    ) -> None:
        if not callable(prompt):
            raise TypeError(f"prompt must be a function, not {type(prompt).__name__}")
        rest: dict[str, Any] = dict(options)
        named = {method: rest.pop(keyword, None) for keyword, method in _KEYWORDS.items()}
        self._handlers = Handlers(rt, {"session/prompt": prompt}, named, rest.pop("handlers", None))
        super().__init__(rt, self._handlers.handled, **rest)

    async def _serve(self, stream: Stream) -> None:
        await _HandlerDriver(self, stream).serve()


class _HandlerDriver(AgentDriver):
    def __init__(self, agent: Agent, transport: Stream) -> None:
        self._handlers, self._contexts = agent._handlers, agent._contexts
        super().__init__(agent, transport)

    def _take_on(self, job: Job, exchange: acp.Exchange) -> Handling | None:
        is_turn = job.method == "session/prompt"
        context = self._contexts[is_turn](self, job, exchange)
        arguments = (context,) if is_turn else (job.params, context)
        return self.crew.employ(context, self._handlers[job.method], *arguments)  # type: ignore[no-any-return]
