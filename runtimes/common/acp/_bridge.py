"""An agent that gives each session an adapter, and runs the child that it asks for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypedDict

from sansio import acp
from sansio._framing import MAX_SIZE
from sansio.acp._methods import OPENING
from sansio.jsonrpc import ErrorCode, Job, Notification, Problem, Request, RPCError

from ..._os.adapters import child_environment
from .._runtime import Runtime, Work
from .._waits import check_callback, outlast, until
from ..jsonrpc._crew import Handling
from ..jsonrpc._driver import Driver
from ..transports import Stream, Transport, adapt, stdio
from ._runner import LOGGER, Runner

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

_LAST_TURNS_SECONDS = 1  # How long turns may go on after the client's last message.
_POURING = 1000  # Updates in that time.


class BridgeOptions(TypedDict, total=False):
    """The options of `Bridge`."""

    methods: Iterable[type[Request[Any]] | type[Notification]]
    env: Mapping[str, str | None] | None
    inherit_env: bool
    info: acp.Implementation | None
    capabilities: acp.AgentCapabilities | None
    auth_methods: Sequence[acp.AuthMethod]
    require_auth: bool
    new_session_id: Callable[[], str] | None
    max_sessions: int
    max_size: int
    startup_timeout: float
    cancel_timeout: float
    close_timeout: float
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None


class Bridge:
    """An agent that gives each session a translator, `adapter(session)`, and runs its child.

    It stops reading a child while the client is behind. It ends one that misses a timeout, that
    stays after the adapter's `close`, or whose adapter raised.

    Args:
        adapter: Makes an `acp.Adapter`, as its class does.
        methods: The classes of the further messages that the adapters take, such as
            `acp.LoadSessionRequest` or an extension's. The standard ones are advertised.
        env: Variables for the children, over the adapter's. None as a value unsets one.
        inherit_env: Pass on every variable, and not only PATH, HOME, the locale and the like.
        info: The agent's name and version.
        capabilities: What else to advertise, such as images in prompts.
        auth_methods: The ways to log in. List `acp.AuthenticateRequest` in `methods` too.
        require_auth: Refuse sessions until an `authenticate` has succeeded.
        new_session_id: Gives each session its id, unless its adapter answers with another.
        max_sessions: The most sessions that a client may have open.
        max_size: The most bytes in a message.
        startup_timeout: The seconds in which an adapter must open a session, or answer another
            standard request that is neither a prompt nor a login.
        cancel_timeout: The seconds in which it must end a cancelled turn.
        close_timeout: The seconds that closing a session may take.
        on_problem: Gets invalid messages and stray responses, which are otherwise logged.
        log: A traffic log, which records what goes to and from the client.
    """

    def __init__(
        self,
        rt: Runtime,
        adapter: Callable[[acp.AgentSession], acp.Adapter],
        /,
        *,
        methods: Iterable[type[Request[Any]] | type[Notification]] = (),
        env: Mapping[str, str | None] | None = None,
        inherit_env: bool = False,
        info: acp.Implementation | None = None,
        capabilities: acp.AgentCapabilities | None = None,
        auth_methods: Sequence[acp.AuthMethod] = (),
        require_auth: bool = False,
        new_session_id: Callable[[], str] | None = None,
        max_sessions: int = 1024,
        max_size: int = MAX_SIZE,
        startup_timeout: float = 30,
        cancel_timeout: float = 5,
        close_timeout: float = 5,
        on_problem: Callable[[Problem], object] | None = None,
        log: TrafficLog | None = None,
    ) -> None:
        check_callback(rt, "adapter", adapter, awaited=False)
        check_callback(rt, "on_problem", on_problem, awaited=False)
        child_environment(None, env, False)  # A bad variable is an error now.
        methods = list(methods)
        if not all(isinstance(each, type) and hasattr(each, "METHOD") for each in methods):
            raise TypeError("methods lists the classes of messages, such as acp.LoadSessionRequest")
        if require_auth and not (auth_methods and acp.AuthenticateRequest in methods):
            raise TypeError("require_auth needs auth_methods, and AuthenticateRequest in methods")
        self._rt, self._make_adapter = rt, adapter
        self._env, self._inherit_env = env, inherit_env
        self._startup_timeout, self._cancel_timeout = startup_timeout, cancel_timeout
        self._close_timeout, self._on_problem, self._log = close_timeout, on_problem, log
        self._connection_options: dict[str, Any] = {
            "handled": ["session/new", "session/close", *methods],
            "new_session_id": new_session_id or (lambda: os.urandom(12).hex()),
            "capabilities": capabilities,
            "info": info,
            "auth_methods": auth_methods,
            "require_auth": require_auth,
            "max_sessions": max_sessions,
            "max_size": max_size,
        }

    async def serve(self, transport: Transport | None = None) -> None:
        """Serve one client until it leaves, on standard input and output by default.

        Then the children are ended. This raises `TimeoutError` if one will not end.
        """
        await self._serve(self._rt.new(), transport)

    async def _serve(self, rt: Runtime, transport: object) -> None:
        driver = BridgeDriver(self, adapt(rt, transport or await stdio(rt)))
        try:
            try:
                await driver.closing.wait()
            except BaseException as error:
                await driver.closing.close(error)
                raise
        finally:  # A client that loses patience sends a signal, which must leave nothing running.
            for runner in driver.runners.values():
                runner.kill()


class BridgeDriver(Driver):
    """One client's connection. No request has a task: each stays open until an adapter answers."""

    def __init__(self, bridge: Bridge, transport: Stream) -> None:
        self.bridge = bridge
        self.agent = acp.AgentConnection(
            **bridge._connection_options, framed=not transport._messages
        )
        self.runners: dict[acp.AgentSession, Runner] = {}
        self.updates = 0
        self.unclean: Exception | None = None
        super().__init__(
            transport,
            self.agent.dispatcher,
            self._take_job,
            settle=lambda handling, result, error: self.agent.settle(
                handling._job, error or result
            ),
            on_problem=bridge._on_problem,
            log=bridge._log,
            grace_period=_LAST_TURNS_SECONDS + bridge._cancel_timeout + 1,
            close_timeout=bridge._close_timeout,
        )
        self.closing.afterwards = self._close_sessions

    def detach(self, work: Work, *args: Any) -> None:
        """Run `work` in the background, and then send what it has queued."""
        self.rt.start(self._detached, work, args)

    async def _detached(self, work: Work, args: tuple[Any, ...]) -> None:
        try:
            with suppress(self.rt.cancelled):  # The event loop is ending.
                await work(*args)
            self.push()
        except Exception:
            LOGGER.exception("a task of the bridge failed")

    def _take_job(self, job: Job) -> None:
        if (exchange := self.agent.route(job)) is None:
            return
        self.crew.keep_open(handling := Handling(job))
        session = exchange.session
        if session in self.runners and job.method in ("session/close", *OPENING):
            self.detach(self._close_first, handling, session)
        else:
            self._pass_on(handling, session)

    def _pass_on(self, handling: Handling, session: acp.AgentSession | None) -> None:
        try:
            session = session or acp.AgentSession("", acp.NewSessionRequest(os.getcwd()))
            if session not in self.runners:
                self.runners[session] = Runner(self, session)
        except Exception as error:
            self.crew.end(handling, None, error)
        else:
            self.runners[session].receive(handling)

    async def _close_first(self, handling: Handling, session: acp.AgentSession) -> None:
        """Close a session, for good or so that a new adapter can open it again."""
        runner = self.runners.get(session)
        failure = await runner.close() if runner else None
        if failure or handling.method == "session/close" or self.stopped:
            self.crew.end(
                handling, None, failure and RPCError(ErrorCode.INTERNAL_ERROR, str(failure))
            )
        else:
            session.request = handling._job.params
            self._pass_on(handling, session)

    def _end(self) -> None:
        if not (self.stopped or self.dispatcher.idle):
            self.detach(self._wind_down)
        super()._end()

    async def _wind_down(self) -> None:
        """ACP has no shutdown but the end of stdin, and an agent must not outlive it for long."""
        while True:
            self.updates = 0
            if await until(self.rt, self.changed, lambda: self.stopped, _LAST_TURNS_SECONDS):
                return
            # An answer that is ready, and only being poured out, is let through.
            if not self.outbox.writing and self.updates < _POURING:
                break
        for job in list(self.crew.active):
            self.crew.cancel(job)

    async def _close_sessions(self) -> None:
        for runner in self.runners.values():
            self.detach(runner.close)
        limit = 3 * self.bridge._close_timeout + 2
        await outlast(self.rt, self.changed, lambda: not self.runners, limit)
        self.failure = self.failure or self.unclean
