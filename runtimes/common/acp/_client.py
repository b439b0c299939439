"""The ACP client."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from sansio import LocalProtocolError, RemoteProtocolError, acp
from sansio._framing import MAX_SIZE
from sansio.acp._base import Meta
from sansio.acp._endpoint import typed
from sansio.acp._methods import AGENT_METHODS
from sansio.jsonrpc import Job, Notification, Request

from .._runtime import Runtime
from .._waits import check_callback, deadline_after, time_left
from ..transports._adapters import adapt, stream_of
from ._client_driver import ClientDriver
from ._handlers import ContextBase, Handlers
from ._options import OnElicitation, OnPermission, OnUpdate, SessionOptions
from ._session import Session, Subscription

if TYPE_CHECKING:
    import ssl

    from sansio.http import HeadersLike
    from sansio.jsonrpc import Problem

    from ..._os.child import Stderr
    from ..._os.command import Text
    from ..._os.traffic import TrafficLog
    from ..._os.workspace import LocalFiles, LocalTerminals
    from ..transports import AnyTransport, Stream
    from ._local import Workspace

R = TypeVar("R")

_SCHEMES = ("http://", "https://", "ws://", "wss://")
# The shares of `close_timeout`: for cancelled turns, for a child's last words, and for its end.
_FOR_TURNS, _FOR_LAST_WORDS, _FOR_THE_CHILD = 0.4, 0.1, 0.5


class ClientContextBase(ContextBase):
    def __init__(self, client: Client, job: Job) -> None:
        self._job, self._interrupt = job, None
        self._client, self._rt = client, client._rt


class ClientContext(ClientContextBase):
    """The second argument of a client's handlers. It says what is being handled."""

    @property
    def peer(self) -> Client:
        """The client, on which the handler may call and notify in its turn."""
        return self._client

    async def sleep(self, seconds: float) -> None:
        """Wait. A cancel ends the wait, and the handler."""
        await self._sleep(seconds)


class Client:
    """Drives an ACP agent. Use it in a `with` block, and open a session with `new_session`.

    Entering the block starts the agent and initializes it. Leaving it cancels the turns, gives the
    agent a moment to stop its commands, closes its stdin, and then ends its whole process group.

    A handler is called as `handler(params, context)`. On an event loop it is `async def`, or a
    plain function that never blocks. The client advertises what it has handlers for.

    Args:
        agent: A command as a list, a URL, or an open transport of bytes or of messages. A URL is
            `ws://` or `wss://` for WebSocket, or else streamable HTTP or an emulator's.
        on_update: Gets every `SessionNotification`, one at a time and before its turn's response.
            `take_updates` then keeps none.
        on_permission: Gets each `RequestPermissionRequest`, and returns a bool or a response
            such as `request.allow()`. Without it, requests are rejected.
        on_elicitation: Gets each `CreateElicitationRequest`, and returns its response. It
            advertises forms and URLs, unless `capabilities` names one of them.
        handlers: Further handlers, by method name or by the class of their params.
        files: Offers the agent this machine's files.
        terminals: Runs the agent's commands on this machine.
        capabilities: Those that no handler implies, such as `plan` and `subagents`.
        info: The client's name and version, for `initialize`.
        meta: The `_meta` member of `initialize`.
        cwd: The command's working directory. This and the next three are as for `spawn`.
        env: Variables to set for the command. None as a value unsets one.
        inherit_env: False starts the command from an empty environment.
        stderr: What becomes of the command's stderr.
        headers: Sent to a URL.
        tls: The context for a URL, in place of the default.
        startup_timeout: Seconds until `initialize` is answered.
        request_timeout: Seconds for each session method. Turns, `authenticate` and `call` have
            no deadline unless you give them one.
        close_timeout: Seconds for leaving. If something will not end, that raises `TimeoutError`.
        max_size: The most bytes in a message.
        max_buffered_bytes: The most bytes of unread updates, for each session and subscription.
        on_problem: Gets junk and handlers' exceptions, which by default are logged.
        log: Records the traffic.
    """

    _context: Callable[[Any, Job], ContextBase] = ClientContext

    def __init__(
        self,
        rt: Runtime,
        agent: Sequence[Text] | str | AnyTransport,
        *,
        on_update: OnUpdate | None = None,
        on_permission: OnPermission | None = None,
        on_elicitation: OnElicitation | None = None,
        handlers: Mapping[Any, Callable[[Any, ClientContext], object]] | None = None,
        files: LocalFiles | None = None,
        terminals: LocalTerminals | None = None,
        capabilities: acp.ClientCapabilities | None = None,
        info: acp.Implementation | None = None,
        meta: Meta = None,
        cwd: Text | None = None,
        env: Mapping[str, str | None] | None = None,
        inherit_env: bool = True,
        stderr: Stderr = "keep",
        headers: HeadersLike = (),
        tls: ssl.SSLContext | None = None,
        startup_timeout: float = 30,
        request_timeout: float | None = 60,
        close_timeout: float = 5,
        max_size: int = MAX_SIZE,
        max_buffered_bytes: int = 64 * 1024 * 1024,
        on_problem: Callable[[Problem], object] | None = None,
        log: TrafficLog | None = None,
    ) -> None:
        if isinstance(agent, str) and not agent.lower().startswith(_SCHEMES):
            raise TypeError("give a command as a list, such as ['my-agent', '--acp'], or a URL")
        if not (0 < startup_timeout < 1e9 and 0 < close_timeout < 1e9):
            raise ValueError("startup_timeout and close_timeout must be finite, and above 0")
        check_callback(rt, "on_problem", on_problem, awaited=False)
        check_callback(rt, "on_output", terminals and terminals.on_output, awaited=False)
        named = {
            "session/update": on_update,
            "session/request_permission": on_permission,
            "elicitation/create": on_elicitation,
        }
        self._handlers = Handlers(rt, named, handlers)
        self._rt = rt if isinstance(agent, Sequence) else stream_of(rt, agent)._rt
        self._agent, self._meta, self._local = agent, meta, (files, terminals)
        self._startup_timeout, self._close_timeout = startup_timeout, close_timeout
        self._timeout = request_timeout
        self._for_child: Any = {
            "cwd": cwd,
            "env": env,
            "inherit_env": inherit_env,
            "stderr": stderr,
        }
        self._for_url: Any = {"headers": headers, "tls": tls, "max_size": max_size}
        self._make_connection = partial(
            acp.ClientConnection,
            capabilities=capabilities,
            info=info,
            max_size=max_size,
            max_buffered_bytes=max_buffered_bytes,
        )
        self._make_driver = partial(
            ClientDriver,
            max_buffered_bytes=max_buffered_bytes,
            grace_period=close_timeout,
            close_timeout=close_timeout,
            on_problem=on_problem,
            log=log,
        )
        self._connected: ClientDriver | None = None
        self._workspace: Workspace | None = None
        self._opened = False

    @property
    def agent(self) -> acp.InitializeResponse:
        """The agent's answer to `initialize`: its name, capabilities and ways to log in."""
        assert self._driver.acp.agent
        return self._driver.acp.agent

    @property
    def transport(self) -> Any:
        """The transport. For a command it is the `ChildProcess`, with `pid` and `stderr`."""
        return self._driver.transport

    @property
    def closed(self) -> bool:
        """Whether the connection has ended."""
        return self._connected is not None and self._connected.ended

    @property
    def _driver(self) -> ClientDriver:
        if self._connected is None:
            raise LocalProtocolError("the client is not open; use it in a with block")
        return self._connected

    # Opening and closing

    async def open(self) -> Self:
        """Do what entering the block does, and return the client. Close it yourself later.

        Raises:
            OSError: The agent could not be started or reached, or it ended.
            TimeoutError: It did not answer within `startup_timeout`.
            RemoteProtocolError: It speaks another version of ACP.
        """
        if self._opened:
            raise LocalProtocolError("a client is opened once; make another to reconnect")
        deadline, self._opened = deadline_after(self._rt, self._startup_timeout), True
        try:
            transport = await self._dial()
        except BaseException:
            self._opened = False
            raise
        try:
            self._connect(transport)
            request = self._driver.acp.initialize_request(meta=self._meta)
            try:
                await self._driver.ask(request, None, time_left(self._rt, deadline))
            except TimeoutError:
                raise self._no_answer() from None
        except BaseException as error:
            await (self.__aexit__(None, error, None) if self._connected else transport.aclose())
            raise
        return self

    async def _dial(self) -> Stream:
        rt, agent = self._rt, self._agent
        if isinstance(agent, str):
            from ._remote import connect

            agent = await connect(rt, agent, timeout=self._startup_timeout, **self._for_url)
        elif isinstance(agent, Sequence):
            from ..transports._process import spawn

            seconds = _FOR_THE_CHILD * self._close_timeout
            agent = await spawn(rt, agent, close_timeout=seconds, **self._for_child)
        return adapt(rt, agent)

    def _connect(self, transport: Stream) -> None:
        own: dict[str, Any] = {}
        if any(self._local):
            from ._local import Workspace

            self._workspace = Workspace(self._rt, *self._local)
            own = self._workspace.handlers
        connection = self._make_connection(
            [*own, *self._handlers.handled], framed=not transport._messages
        )
        self._connected = driver = self._make_driver(
            transport, connection, self._handlers, own, partial(self._context, self)
        )
        if self._workspace:
            self._workspace.connection = connection
            driver.on_session_end = self._workspace.end_session
            driver.closing.afterwards = partial(_close_terminals, driver, self._workspace)

    def _no_answer(self) -> TimeoutError:
        transport = self._driver.transport
        stderr = getattr(transport, "stderr", "").strip()[-2000:]
        return TimeoutError(
            f"{transport._peer_name} did not answer initialize within "
            f"{self._startup_timeout:g} s (startup_timeout); does it speak ACP?"
            + (stderr and f" Its stderr ends:\n{stderr}")
        )

    async def aclose(self) -> None:
        """End the agent and its terminals, as leaving the block does."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if driver := self._connected:
            try:
                with self._rt.scope(shield=True):
                    ended = await driver.end_turns(_FOR_TURNS * self._close_timeout)
                    if ended and error is None and hasattr(driver.transport, "pid"):
                        await driver.hear_out(_FOR_LAST_WORDS * self._close_timeout)
            finally:
                await driver.closing.close(error)

    # Sessions

    async def authenticate(self, method_id: str, *, meta: Meta = None) -> None:
        """Log in by one of `agent.auth_methods`. It may involve the user, so it has no deadline."""
        await self._driver.ask(acp.AuthenticateRequest(method_id, meta=meta))

    async def logout(self) -> None:
        """Have the agent forget its login."""
        await self._ask(acp.LogoutRequest())

    async def new_session(self, cwd: Text = ".", **options: Unpack[SessionOptions]) -> Session:
        """Begin a conversation that works in `cwd`.

        `cwd` is made absolute, but for an agent at a URL, which gets it as it is given. Most agents
        raise `acp.AuthenticationRequired` until they are logged in: call `authenticate` with one
        of its `methods`, and try again. An option that the agent did not advertise raises
        `acp.CapabilityError`.
        """
        response = await self._ask(acp.NewSessionRequest(**self._fields(cwd, options)))
        return self.session(response.session_id)

    async def load_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen a conversation. Its history is then in the session's `take_updates`."""
        await self._ask(acp.LoadSessionRequest(session_id, **self._fields(cwd, options)))
        return self.session(session_id)

    async def resume_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen a conversation, without its history."""
        await self._ask(acp.ResumeSessionRequest(session_id, **self._fields(cwd, options)))
        return self.session(session_id)

    async def list_sessions(self, cwd: Text | None = None) -> list[acp.SessionInfo]:
        """Return the agent's sessions, from every page of its list, or only those in `cwd`."""
        sessions: list[acp.SessionInfo] = []
        folder, cursor, seen = None if cwd is None else self._path(cwd), None, set[str]()
        while True:
            page = await self._ask(acp.ListSessionsRequest(folder, cursor))
            sessions += page.sessions
            if not (cursor := page.next_cursor):
                return sessions
            if cursor in seen or len(seen) >= 10_000:
                raise RemoteProtocolError("the pages of session/list do not come to an end")
            seen.add(cursor)

    async def delete_session(self, session_id: str) -> None:
        """Have the agent drop a session from its list."""
        await self._ask(acp.DeleteSessionRequest(session_id))

    def session(self, session_id: str) -> Session:
        """Return an open session by its id, such as a subagent's, or raise `LocalProtocolError`."""
        return Session(self, self._driver.lines.line(session_id))

    async def _ask(self, request: Request[R]) -> R:
        return await self._driver.ask(request, None, self._timeout)  # type: ignore[no-any-return]

    def _fields(self, cwd: Text, options: SessionOptions) -> dict[str, Any]:
        others = [self._path(each) for each in options.get("additional_directories", ())]
        return {**options, "additional_directories": others, "cwd": self._path(cwd)}

    def _path(self, path: Text) -> str:
        """Another machine's paths may follow other rules, so only "." is spelled out for it."""
        text = os.fspath(path)
        if self._driver.transport._messages and text != ".":
            return text
        return os.path.abspath(text)

    # Any message

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Make any call, and return its result: an extension's, or a standard one in full.

        It raises as `Peer.call` does, and `acp.CapabilityError` for what was not advertised.
        """
        driver = self._driver
        request, params = typed(request, params, AGENT_METHODS)
        if not isinstance(request, acp.PromptRequest):
            return await driver.ask(request, params, timeout)
        stream = self.session(request.session_id).stream((), timeout=timeout)
        stream._request = request
        return await stream._response()

    async def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification. This waits only while the agent is behind."""
        await self._driver.notify(notification, params)

    def subscribe(self, *methods: str, max_items: int = 1024) -> Subscription:
        """Return an iterator over these notifications, or all of them, from now on.

        Each has `method` and `params`, which are typed for the standard ones. Past `max_items`
        unread ones, the oldest are dropped.
        """
        return Subscription(self._driver, methods, max_items)


async def _close_terminals(driver: ClientDriver, workspace: Workspace) -> None:
    failure = await workspace.close()
    driver.failure = driver.failure or failure
