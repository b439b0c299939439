"""The ACP client."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack

from sansio import LocalProtocolError, RemoteProtocolError, acp
from sansio._framing import MAX_SIZE
from sansio.acp._base import Meta
from sansio.acp._endpoint import typed
from sansio.acp._inbox import Inbox
from sansio.acp._methods import AGENT_METHODS
from sansio.jsonrpc import Job, NotificationReceived

from .._batches import Batches
from .._runtime import Runtime
from .._waits import check_callback, deadline_after, time_left
from ..transports._adapters import adapt, stream_of
from ._client_driver import ClientDriver
from ._handlers import Caller, ContextBase, Handler, Handlers
from ._session import Session

if TYPE_CHECKING:
    import ssl
    from concurrent.futures import Executor

    import typing_extensions

    from sansio.http import HeadersLike
    from sansio.jsonrpc import Problem

    from ..._os.child import Stderr
    from ..._os.command import Text
    from ..._os.traffic import TrafficLog
    from ..._os.workspace import LocalFiles, LocalTerminals
    from ..transports import AnyTransport
    from ._local import Workspace

    Context = typing_extensions.TypeVar("Context", default="ClientContext")
else:
    Context = TypeVar("Context")


# The shares of `close_timeout`: for cancelled turns, for a child's last words, and for its end.
_FOR_TURNS, _FOR_LAST_WORDS, _FOR_THE_CHILD = 0.4, 0.1, 0.5


class SessionOptions(TypedDict, total=False):
    """The options of `new_session`, `load_session` and `resume_session`.

    `mcp_servers` are the MCP servers that the agent is to use, and `additional_directories` the
    folders that it works in besides `cwd`. Every agent takes stdio MCP servers and `meta`. The
    rest raise `acp.CapabilityError` unless the agent has advertised them.
    """

    mcp_servers: Sequence[acp.McpServer]
    additional_directories: Sequence[Text]
    system_prompt: acp.SystemPrompt | None
    meta: Meta


class ClientContextBase(ContextBase):
    def __init__(self, client: Client[Any], job: Job) -> None:
        self._job, self._interrupt = job, None
        self._client, self._rt = client, client._rt


class ClientContext(ClientContextBase):
    """The second argument of a client's handlers.

    It says which message is being handled and whether that has been cancelled, and its `peer`
    leads back to the client.
    """

    sleep = ContextBase._sleep

    @property
    def peer(self) -> Client:
        """The client that got the message, on which the handler may make calls of its own."""
        return self._client


class Client(Caller, Generic[Context]):
    """Drives an ACP agent. Use it in a `with` block, and open a session with `new_session`.

    Entering the block starts the agent and initializes it. Leaving it cancels the turns, gives the
    agent a moment to stop its commands, closes its stdin, and then ends its whole process group.

    A handler is called as `handler(params, context)`. On an event loop it is `async def`, or a
    plain function that never blocks. On threads it is a plain function, which may block, and any
    thread may use the client. The client advertises the capabilities that it has handlers for.

    Args:
        agent: A command as a list, a URL, or an open transport of bytes or of messages. A URL is
            `ws://` or `wss://` for WebSocket, or else streamable HTTP or an emulator's.
        on_update: Gets every `SessionNotification`, one at a time and before its turn's response.
            Later messages wait until it returns, or makes a call to the agent. With this handler,
            `take_updates` keeps nothing.
        on_permission: Gets each `RequestPermissionRequest`, and returns a bool or a response
            such as `request.allow()`. Without it, requests are rejected.
        on_elicitation: Gets each `CreateElicitationRequest`, and returns its response. It
            advertises forms and URLs, unless `capabilities` names one of them.
        handlers: Further handlers, by method name or by the class of their params.
        executor: Runs the handlers and the callbacks of futures. It is only for threads.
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

    _context: type[ClientContextBase] = ClientContext

    def __init__(
        self,
        rt: Runtime,
        agent: Sequence[Text] | str | AnyTransport,
        *,
        on_update: Handler[acp.SessionNotification, Context, object] = None,
        on_permission: Handler[
            acp.RequestPermissionRequest, Context, acp.RequestPermissionResponse | bool
        ] = None,
        on_elicitation: Handler[
            acp.CreateElicitationRequest, Context, acp.CreateElicitationResponse
        ] = None,
        handlers: Mapping[Any, Handler[Any, Context, object]] | None = None,
        executor: Executor | None = None,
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
        if not (0 < startup_timeout < 1e9 and 0 < close_timeout < 1e9):
            raise ValueError("startup_timeout and close_timeout must be finite, and above 0")
        if executor and rt.suspends:
            raise TypeError("executor is for the blocking runtime")
        check_callback(rt, "on_problem", on_problem, awaited=False)
        self._agent, self._meta, self._close_timeout = agent, meta, close_timeout
        self._startup_timeout, self._request_timeout = startup_timeout, request_timeout
        self._dial: Callable[[], Awaitable[object]] | None = None
        if isinstance(agent, str):
            from ._remote import connect

            if not agent.lower().startswith(("http://", "https://", "ws://", "wss://")):
                raise TypeError("give a command as a list, such as ['my-agent', '--acp'], or a URL")
            self._rt, framed = rt, False
            self._dial = partial(connect, rt, agent, headers, tls, max_size, startup_timeout)
        elif isinstance(agent, Sequence):
            from ..transports._process import spawn

            self._rt, framed = rt, True
            child: Any = {"cwd": cwd, "env": env, "inherit_env": inherit_env, "stderr": stderr}
            seconds = _FOR_THE_CHILD * close_timeout
            self._dial = partial(spawn, rt, agent, close_timeout=seconds, **child)
        else:
            stream = stream_of(rt, agent)
            self._rt, framed = stream._rt, not stream._messages
        named = {
            "session/update": on_update,
            "session/request_permission": on_permission,
            "elicitation/create": on_elicitation,
        }
        self._handlers = Handlers(rt, named, handlers)
        self._workspace: Workspace | None = None
        if files or terminals:
            from . import _local

            self._workspace = _local.Workspace(self, files, terminals)
        self._connection = acp.ClientConnection(
            [*(self._workspace.handlers if self._workspace else ()), *self._handlers.handled],
            capabilities=capabilities,
            info=info,
            framed=framed,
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
        self._opened = False

    @property
    def agent(self) -> acp.InitializeResponse:
        """The agent's answer to `initialize`: its name, its capabilities and its ways to log in.

        Before the client is open, this raises `LocalProtocolError`.
        """
        assert self._driver.acp.agent
        return self._driver.acp.agent

    @property
    def transport(self) -> Any:
        """The transport to the agent, once the client is open.

        For a command it is the `ChildProcess`, which has the agent's `pid` and its `stderr`.
        """
        return self._driver.transport

    @property
    def closed(self) -> bool:
        """Whether the connection has ended, from either side. To go on, make a new client."""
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
            transport = adapt(self._rt, await self._dial() if self._dial else self._agent)
        except BaseException:
            self._opened = False
            raise
        try:
            self._connected = driver = self._make_driver(self, transport)
            request = driver.acp._machine.initialize_request(meta=self._meta)
            await driver.call(request, None, time_left(self._rt, deadline))
        except BaseException as error:
            stderr = getattr(transport, "stderr", "").strip()[-2000:]
            await (self.__aexit__(None, error, None) if self._connected else transport.aclose())
            if not isinstance(error, TimeoutError):
                raise
            raise TimeoutError(
                f"{transport._peer_name} did not answer initialize within "
                f"{self._startup_timeout:g} s (startup_timeout); does it speak ACP?"
                + (stderr and f" Its stderr ends:\n{stderr}")
            ) from None
        return self

    async def aclose(self) -> None:
        """Cancel the turns, and end the agent and its terminals, as leaving the block does.

        Closing twice does no harm. If something will not end within `close_timeout`, this raises
        `TimeoutError`.
        """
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
        """Log in by the id of one of `agent.auth_methods`, and then open a session.

        A login may involve the user, so it has no deadline. This raises `RPCError` if the agent
        refuses it, and `LocalProtocolError` for a method that is unknown or needs a terminal.
        """
        await self._driver.call(acp.AuthenticateRequest(method_id, meta=meta))

    async def logout(self) -> None:
        """Have the agent forget its login, or raise `acp.CapabilityError` if it cannot."""
        await self._driver.request(acp.LogoutRequest())

    async def new_session(self, cwd: Text = ".", **options: Unpack[SessionOptions]) -> Session:
        """Begin a conversation that works in the folder `cwd`, and return its `Session`.

        `cwd` is made absolute, except that an agent at a URL gets it as you give it. Most agents
        raise `acp.AuthenticationRequired` until they are logged in: call `authenticate` with one
        of that error's `methods`, and try again. `SessionOptions` lists the options.
        """
        response = await self._driver.request(acp.NewSessionRequest(**self._fields(cwd, options)))
        return self.session(response.session_id)

    async def load_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen an earlier conversation, and have the agent replay its history.

        The history is then in the session's `take_updates`. The arguments are as for
        `new_session`. This raises `acp.CapabilityError` if the agent cannot load sessions, and
        `RPCError` if it does not know this one.
        """
        await self._driver.request(acp.LoadSessionRequest(session_id, **self._fields(cwd, options)))
        return self.session(session_id)

    async def resume_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen an earlier conversation, without a replay of its history.

        The arguments are as for `new_session`. This raises `acp.CapabilityError` if the agent
        cannot resume sessions, and `RPCError` if it does not know this one.
        """
        fields = self._fields(cwd, options)
        await self._driver.request(acp.ResumeSessionRequest(session_id, **fields))
        return self.session(session_id)

    async def list_sessions(self, cwd: Text | None = None) -> list[acp.SessionInfo]:
        """Return all the sessions that the agent has stored, or only those that work in `cwd`.

        This fetches every page of the agent's list. Pass an entry's `session_id` to `load_session`
        or `resume_session`. It raises `acp.CapabilityError` if the agent keeps no list.
        """
        sessions: list[acp.SessionInfo] = []
        folder, cursor, seen = None if cwd is None else self._path(cwd), None, set[str]()
        while True:
            page = await self._driver.request(acp.ListSessionsRequest(folder, cursor))
            sessions += page.sessions
            if not (cursor := page.next_cursor):
                return sessions
            if cursor in seen or len(seen) >= 10_000:
                raise RemoteProtocolError("the pages of session/list do not come to an end")
            seen.add(cursor)

    async def delete_session(self, session_id: str) -> None:
        """Have the agent drop a session from its list, whether or not the session is open.

        This raises `acp.CapabilityError` if the agent cannot delete sessions.
        """
        await self._driver.request(acp.DeleteSessionRequest(session_id))

    def session(self, session_id: str) -> Session:
        """Return a session that is open on this client, such as a subagent's, by its id.

        It sends nothing. For any other id it raises `LocalProtocolError`.
        """
        return self._driver.session(session_id)

    def _fields(self, cwd: Text, options: SessionOptions) -> dict[str, Any]:
        others = [self._path(each) for each in options.get("additional_directories", ())]
        return {**options, "additional_directories": others, "cwd": self._path(cwd)}

    def _path(self, path: Text) -> str:
        # Another machine's paths may follow other rules, so only "." is spelled out for it.
        text = os.fspath(path)
        return text if self._driver.transport._messages and text != "." else os.path.abspath(text)

    # Any message

    async def _call(self, request: Any, params: Any, timeout: float | None) -> Any:
        request, params = typed(request, params, AGENT_METHODS)
        if not isinstance(request, acp.PromptRequest):
            return await self._driver.call(request, params, timeout)
        stream = self.session(request.session_id).stream((), timeout=timeout)
        stream._request = request
        return await stream._response()

    def subscribe(self, *methods: str, max_items: int = 1024) -> Subscription:
        """Return an iterator over the notifications of these methods, or of all, from now on.

        Each has `method` and `params`, which are typed for the standard ones. Past `max_items`
        unread ones, the oldest are dropped. Use it in a `with` block, whose end unsubscribes.
        """
        return Subscription(self._driver, methods, max_items)


class Subscription(Batches[NotificationReceived]):
    """An iterator over notifications, from `Client.subscribe`. It ends with the connection.

    If it fell so far behind that some were dropped, it raises `acp.Overflow` at that place, and
    can then be read on.
    """

    def __init__(self, driver: ClientDriver, methods: Iterable[str], max_items: int) -> None:
        if max_items < 1:
            raise ValueError("max_items must be at least 1")
        self._driver, self._rt = driver, driver.rt
        self._inbox: Inbox[NotificationReceived] = Inbox(driver.max_buffered, max_items)
        driver.subscriptions[self._inbox] = frozenset(methods)

    async def _fill(self) -> bool:
        driver, inbox = self._driver, self._inbox
        await driver.wait_for(
            lambda: inbox.has_news or driver.drained() or inbox not in driver.subscriptions
        )
        self._items = iter(items := inbox.take())
        return bool(items)

    async def aclose(self) -> None:
        """Take no more notifications. Those that have already arrived can still be read."""
        self._driver.subscriptions.pop(self._inbox, None)
        self._driver.changed.notify_all()
