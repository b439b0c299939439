"""The parts of `Client`, `Session` and their iterators that both runtimes share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack

from sansio import LocalProtocolError, RemoteProtocolError, acp
from sansio.acp._base import Meta
from sansio.acp._client import TextCollector
from sansio.acp._content import blocks
from sansio.acp._inbox import Inbox
from sansio.acp._lines import Line
from sansio.jsonrpc import NotificationReceived
from sansio.jsonrpc._dispatch import Problem

from ._acp_client import ClientPeer
from ._acp_peer import Handler, Route, routes
from ._command import Text
from ._steps import Steps
from ._turns import BaseTurnStream

if TYPE_CHECKING:
    import ssl

    from sansio.http._headers import HeadersLike

    from ._acp_local import LocalFiles, LocalTerminals, Terminals
    from ._child import Stderr
    from ._os.traffic import TrafficLog

P = TypeVar("P", bound=ClientPeer)
Item = TypeVar("Item")
Asked: TypeAlias = "acp.SessionUpdate | acp.RequestPermissionRequest"


class ClientOptions(TypedDict, total=False):
    on_update: Handler | None
    on_permission: Handler | None
    on_elicitation: Handler | None
    handlers: Mapping[Any, Handler] | None
    files: LocalFiles | None
    terminals: LocalTerminals | None
    capabilities: acp.ClientCapabilities | None
    info: acp.Implementation | None
    meta: Meta
    cwd: Text | None
    env: Mapping[str, str | None] | None
    inherit_env: bool
    stderr: Stderr
    headers: HeadersLike
    tls: ssl.SSLContext | None
    startup_timeout: float
    request_timeout: float | None
    close_timeout: float
    max_size: int
    max_buffered_bytes: int
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None


class SessionOptions(TypedDict, total=False):
    mcp_servers: Sequence[acp.McpServer]
    additional_directories: Sequence[Text]
    system_prompt: acp.SystemPrompt | None
    meta: Meta


class BaseClient(Generic[P]):
    _peer_class: type[P]
    _blocking: bool

    def __init__(self, agent: Any, **options: Unpack[ClientOptions]) -> None:
        if unknown := options.keys() - ClientOptions.__optional_keys__:
            raise TypeError(f"Client() has no option {min(unknown)!r}")
        if isinstance(agent, str) and not agent.lower().startswith(("http://", "https://")):
            raise TypeError("give a command as a list, such as ['my-agent', '--acp'], or a URL")
        self._agent, self._options = agent, options
        self._startup_timeout = options.get("startup_timeout", 30)
        self._close_timeout = options.get("close_timeout", 5)
        self._timeout = options.get("request_timeout", 60)
        if not (0 < self._startup_timeout < 1e9 and 0 < self._close_timeout < 1e9):
            raise ValueError("startup_timeout and close_timeout must be finite, and above 0")
        named = {
            "session/update": options.get("on_update"),
            "session/request_permission": options.get("on_permission"),
            "elicitation/create": options.get("on_elicitation"),
        }
        self._routes = routes(named, options.get("handlers"), self._blocking)
        self._terminals: Terminals | None = None
        self._connected: P | None = None

    @property
    def agent(self) -> acp.InitializeResponse:
        """The agent's name, capabilities and authentication methods."""
        assert self._peer._machine.agent
        return self._peer._machine.agent

    @property
    def transport(self) -> Any:
        """For a command, the `ChildProcess`, with its `pid`, `stderr` and `returncode`."""
        return self._peer._transport

    @property
    def closed(self) -> bool:
        """Whether the connection has ended."""
        return self._connected is not None and self._connected.closed

    @property
    def _peer(self) -> P:
        if self._connected is None:
            raise LocalProtocolError("the client is not open; use it in a with block")
        return self._connected

    def _picked(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name in names}

    def _spawn_options(self) -> dict[str, Any]:
        if self._connected:
            raise LocalProtocolError("a client is opened once; make another to reconnect")
        options = self._picked("cwd", "env", "inherit_env", "stderr")
        return {**options, "close_timeout": 0.6 * self._close_timeout}

    def _threaded(self, function: Handler) -> Handler:
        """Make a handler of a function that blocks."""
        raise NotImplementedError

    def _connect(self, transport: Any) -> P:
        options, local = self._options, dict[str, Handler]()
        if files := options.get("files"):
            local |= files._handlers()
        if terminals := options.get("terminals"):
            self._terminals = terminals._open()
            local |= self._terminals.handlers()
        for method, function in local.items():
            self._routes.setdefault(method, Route(self._threaded(partial(self._local, function))))
        machine = acp.ClientMachine(
            self._routes, capabilities=options.get("capabilities"), info=options.get("info")
        )
        self._connected = peer = self._peer_class(
            transport,
            self._routes,
            machine,
            self._timeout,
            close_timeout=0.2 * self._close_timeout,
            grace_period=self._close_timeout,
            **self._picked("max_size", "max_buffered_bytes", "on_problem", "log"),
        )
        peer._on_session_end = self._terminals.end_session if self._terminals else None
        return peer

    def _local(self, function: Handler, request: Any, context: Any) -> Any:
        state = self._peer._machine.sessions.get(request.session_id)
        return function(request, state.roots if state else (), context)

    def _initializing(self) -> Steps[None]:
        peer = self._peer
        request = peer._machine.initialize_request(meta=self._options.get("meta"))
        try:
            yield from peer._asking_agent(request, None, self._startup_timeout)
        except TimeoutError:
            stderr = getattr(peer._transport, "stderr", "").strip()[-2000:]
            raise TimeoutError(
                f"{peer._transport._peer_name} did not answer initialize within "
                f"{self._startup_timeout:g} s (startup_timeout); does it speak ACP?"
                + (stderr and f" Its stderr ends:\n{stderr}")
            ) from None

    def _parting(self) -> Steps[None]:
        return self._peer._parting(0.2 * self._close_timeout)

    def _asking(self, request: Any) -> Steps[Any]:
        return self._peer._asking_agent(request, None, self._timeout)

    def _opening(
        self, kind: Any, session_id: str | None, cwd: Text, options: SessionOptions
    ) -> Steps[Line]:
        others = [os.path.abspath(path) for path in options.get("additional_directories", ())]
        fields = {**options, "additional_directories": others, "cwd": os.path.abspath(cwd)}
        request = kind(**fields) if session_id is None else kind(session_id, **fields)
        response = yield from self._asking(request)
        line = self._peer._lines.line(response.session_id if session_id is None else session_id)
        line.response = response
        return line

    def _listing(self, cwd: Text | None) -> Steps[list[acp.SessionInfo]]:
        sessions: list[acp.SessionInfo] = []
        cursor, seen = None, set[str]()
        while True:
            request = acp.ListSessionsRequest(None if cwd is None else os.path.abspath(cwd), cursor)
            page = yield from self._asking(request)
            sessions += page.sessions
            if not (cursor := page.next_cursor):
                return sessions
            if cursor in seen or len(seen) >= 10_000:
                raise RemoteProtocolError("the pages of session/list do not come to an end")
            seen.add(cursor)


class BaseSession(Generic[P]):
    def __init__(self, client: BaseClient[P], line: Line) -> None:
        self._client, self._peer, self._line = client, client._peer, line

    @property
    def id(self) -> str:
        return self._line.state.id

    @property
    def state(self) -> acp.SessionState:
        """Its modes, config options, commands, title, usage and unfinished tool calls."""
        return self._line.state

    @property
    def response(self) -> acp.NewSessionResponse | acp.LoadSessionResponse | None:
        """The response that opened it, unchanged. None for a subagent's."""
        return self._line.response

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    def _request(self, prompt: acp.Prompt, meta: Meta) -> acp.PromptRequest:
        return acp.PromptRequest(self.id, blocks(prompt), meta=meta)

    def _collecting(self, stream: BasePromptStream[Any], max_bytes: int) -> Steps[acp.PromptText]:
        collector = TextCollector(max_bytes)
        try:
            while (yield from stream._filling()):
                collector.add(list(stream._items))
        except BaseException:
            if text := collector.text:
                self._peer._keep(
                    self._line, acp.AgentMessageChunk(acp.TextContent(text)), len(text)
                )
            raise
        finally:
            stream._close()
        return acp.PromptText(collector.text, collector.truncated, stream.result)


class BasePromptStream(BaseTurnStream[Item, acp.PromptResponse]):
    _peer: ClientPeer

    def __init__(
        self,
        session: BaseSession[Any],
        request: acp.PromptRequest,
        asks: bool,
        timeout: float | None,
    ) -> None:
        super().__init__(session._peer)
        self._line, self._request, self._asks, self._timeout = session._line, request, asks, timeout
        self._deadline: float | None = None

    def answer(
        self, request: acp.RequestPermissionRequest, response: acp.RequestPermissionResponse | bool
    ) -> bool:
        """Answer a request that this turn yielded. Return False if a cancel came first."""
        if not isinstance(response, acp.RequestPermissionResponse | bool):
            raise TypeError("answer with a bool, or a response such as request.allow()")
        with self._peer._lock:
            return self._peer._answer(request, response)

    def _starting(self) -> Steps[None]:
        if self._timeout is not None:
            self._deadline = monotonic() + self._timeout
        return self._peer._beginning(self._request, self._queue, read=True, asks=self._asks)

    def _time_left(self) -> float | None:
        if self._deadline is None or self._queue.ended:
            return None
        if (left := self._deadline - monotonic()) <= 0:  # Though updates may never stop coming.
            raise TimeoutError("the turn did not end in time")
        return left

    def _leave(self, unread: list[Any]) -> None:
        size, self._queue.size = self._queue.size, 0
        for item in unread:
            if not isinstance(item, acp.RequestPermissionRequest):
                self._peer._keep(self._line, item, size // len(unread))
        if not self._queue.ended:
            self._line.reader = None
            self._peer._cancel_turn(self._line.state)


class BaseSubscription(Generic[P]):
    def __init__(self, peer: P, methods: Iterable[str], max_items: int) -> None:
        if max_items < 1:
            raise ValueError("max_items must be at least 1")
        self._peer = peer
        self._inbox: Inbox[NotificationReceived] = Inbox(peer._max_buffered, max_items)
        self._items: Iterator[NotificationReceived] = iter(())
        with peer._lock:
            peer._subscriptions[self._inbox] = frozenset(methods)

    def _filling(self) -> Steps[bool]:
        peer, inbox = self._peer, self._inbox
        yield from peer._expect(
            lambda: (
                inbox.items or inbox.dropped or peer._drained() or inbox not in peer._subscriptions
            )
        )
        items = inbox.take()
        self._items = iter(items)
        return bool(items)

    def _close(self) -> None:
        with self._peer._lock:
            self._peer._subscriptions.pop(self._inbox, None)
            self._peer._changed.notify_all()
