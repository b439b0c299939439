"""An agent that gives each session an adapter, and runs the child that it asks for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Unpack

from sansio import acp
from sansio.acp._methods import OPENING
from sansio.jsonrpc import ErrorCode, Job, Notification, Request, RPCError

from ..._os.adapters import child_environment
from .._binding import options_of
from .._runtime import Runtime, Work
from .._waits import check_callback, outlast
from ..jsonrpc._crew import Handling
from ..transports import Stream
from ._agent import Servable, ServingOptions
from ._agent_driver import AgentDriver
from ._handlers import LOGGER
from ._runner import Runner


class Bridge(Servable):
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

    @options_of(Servable)
    def __init__(
        self,
        rt: Runtime,
        adapter: Callable[[acp.AgentSession], acp.Adapter],
        /,
        *,
        methods: Iterable[type[Request[Any]] | type[Notification]] = (),
        env: Mapping[str, str | None] | None = None,
        inherit_env: bool = False,
        require_auth: bool | None = False,
        max_sessions: int = 1024,
        startup_timeout: float = 30,
        cancel_timeout: float = 5,
        **options: Unpack[ServingOptions],
    ) -> None:
        check_callback(rt, "adapter", adapter, awaited=False)
        child_environment(None, env, False)  # A bad variable is an error now.
        methods = list(methods)
        if not all(isinstance(each, type) and hasattr(each, "METHOD") for each in methods):
            raise TypeError("methods lists the classes of messages, such as acp.LoadSessionRequest")
        handled = ["session/new", "session/close", *methods]
        super().__init__(rt, handled, require_auth, max_sessions, **options)
        self._make_adapter, self._env, self._inherit_env = adapter, env, inherit_env
        self._startup_timeout, self._cancel_timeout = startup_timeout, cancel_timeout

    async def _serve(self, stream: Stream) -> None:
        driver = BridgeDriver(self, stream)
        try:
            await driver.serve()
        finally:  # A client that loses patience sends a signal, which must leave nothing running.
            for runner in driver.runners.values():
                runner.kill()

    def _take_on(self, driver: BridgeDriver, job: Job, exchange: acp.Exchange) -> None:
        driver.crew.keep_open(handling := Handling(job))
        session = exchange.session
        if session in driver.runners and job.method in ("session/close", *OPENING):
            driver.detach(driver.close_first, handling, session)
        else:
            driver.pass_on(handling, session)


class BridgeDriver(AgentDriver):
    """One client's connection. No request has a task: each stays open until an adapter answers."""

    def __init__(self, bridge: Bridge, transport: Stream) -> None:
        self.bridge = bridge
        self.runners: dict[acp.AgentSession, Runner] = {}
        self.unclean: Exception | None = None
        super().__init__(bridge, transport, cancel_seconds=bridge._cancel_timeout + 1)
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

    def pass_on(self, handling: Handling, session: acp.AgentSession | None) -> None:
        try:
            session = session or acp.AgentSession("", acp.NewSessionRequest(os.getcwd()))
            if session not in self.runners:
                self.runners[session] = Runner(self, session)
        except Exception as error:
            self.crew.end(handling, None, error)
        else:
            self.runners[session].receive(handling)

    async def close_first(self, handling: Handling, session: acp.AgentSession) -> None:
        """Close a session, for good or so that a new adapter can open it again."""
        runner = self.runners.get(session)
        failure = await runner.close() if runner else None
        if failure or handling.method == "session/close" or self.stopped:
            error = failure and RPCError(ErrorCode.INTERNAL_ERROR, str(failure))
            self.crew.end(handling, None, error)
        else:
            session.request = handling._job.params
            self.pass_on(handling, session)

    async def _close_sessions(self) -> None:
        for runner in self.runners.values():
            self.detach(runner.close)
        limit = 3 * self.bridge._close_timeout + 2
        await outlast(self.rt, self.changed, lambda: not self.runners, limit)
        self.failure = self.failure or self.unclean
