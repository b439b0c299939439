"""An agent as an HTTP application, for ACP's remote transports."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self

from sansio import ConnectionClosed, sse
from sansio.acp._streamable import CONNECTION_ID, Envelope
from sansio.acp._switchboard import Outlet, Switchboard, connection_id, read_post
from sansio.http.server import RequestRejected, ServerRequest, ServerResponse, StreamResponse

from .. import websocket
from .._runtime import Runtime
from .._waits import outlast, until
from ..http._mailbox import Mailbox
from ..transports._stream import CLOSED, Stream
from ._agent import Servable, serve_on
from ._handlers import LOGGER
from ._relay import Command

if TYPE_CHECKING:
    from ..._os.command import Text
    from ..http import Guard, Upgrade

    class Serves(Protocol):
        """An agent of the blocking runtime, whose face the blocking endpoint takes off."""

        def serve(self) -> None: ...


_ACCEPTED = ServerResponse(status=202)
# For the answer to `initialize`, for the client to open its stream, and for room in a stream.
_PATIENCE_SECONDS = 60
_CLOSE_SECONDS = 20


class AgentEndpoint:
    """An HTTP application that serves an agent at `path`, by streamable HTTP and by WebSocket.

    Give it to `http.serve`, inside its own `with` block, whose end closes every connection. Both
    transports are drafts of ACP's, and are as the official Python SDK has them. WebSocket needs
    the `ws` extra.

    Args:
        agent: An `Agent`, a `Bridge`, or a command that is started for each connection.
        guard: Checks each request's token, `Origin` and `Host`. Whoever gets past it can do all
            that the agent can, so pass None only for a harmless agent, or behind your own checks.
        path: The one path that is served.
        max_connections: Further clients are refused with 503.
    """

    def __init__(
        self,
        rt: Runtime,
        agent: Servable | Serves | Sequence[Text],
        *,
        guard: Guard | None,
        path: str = "/acp",
        max_connections: int = 256,
    ) -> None:
        self._agent = Command(agent) if isinstance(agent, Sequence) else agent
        if isinstance(self._agent, Servable) and self._agent._rt.suspends != rt.suspends:
            raise TypeError("the agent belongs to another runtime")
        self._rt, self._guard, self._path = rt, guard, path
        self._max_connections = max_connections
        self._clients: dict[str, Stream] = {}  # By the id of their connection.
        self._changed = rt.signal()
        self._closed = False

    async def __call__(
        self, request: ServerRequest
    ) -> ServerResponse | StreamResponse[Any] | Upgrade:
        """Answer one HTTP request, or raise `RequestRejected`. The server calls this for you."""
        if self._guard:
            self._guard.check(request)
        if request.path != self._path:
            raise RequestRejected(404, f"not found; the agent is at {request.prefix}{self._path}")
        if websocket.requested(request):
            name = self._admit()
            on_socket = partial(self._on_socket, name)
            return websocket.accept(request, on_socket, headers={CONNECTION_ID: name})
        if request.method not in ("GET", "POST", "DELETE"):
            raise RequestRejected(405, "not allowed", headers={"Allow": "GET, POST, DELETE"})
        message = read_post(request) if request.method == "POST" else None
        if message and message.is_request and message.method == "initialize":
            return await self._initialize(request, message)
        link = self._clients.get(connection_id(request))
        if not isinstance(link, _RemoteClient) or link.left:
            raise RequestRejected(404, f"the {CONNECTION_ID} names no open connection")
        if request.method == "GET":
            return StreamResponse.sse(_Pouring(link, link.board.open(request)).produce)
        if message is None:
            link.leave()
        else:
            link.board.receive(request, message)
            await link.post(request.body)
        return _ACCEPTED

    async def aclose(self) -> None:
        """End every connection, and wait until their handlers and children have ended.

        Leaving the `with` block does the same. New clients are then refused with 503.
        """
        self._closed = True
        for client in self._clients.values():
            self._rt.start(self._rt.call, client.aclose)  # type: ignore[arg-type]
        await outlast(self._rt, self._changed, lambda: not self._clients, _CLOSE_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _admit(self) -> str:
        """Return the id of a new connection, or refuse it."""
        if self._closed or len(self._clients) >= self._max_connections:
            why = "is closing" if self._closed else "has all the clients it may (max_connections)"
            raise RequestRejected(503, f"the server {why}")
        return os.urandom(16).hex()

    async def _initialize(self, request: ServerRequest, message: Envelope) -> ServerResponse:
        name = self._admit()
        link = self._clients[name] = _RemoteClient(self._rt, request.peer, message)
        self._rt.start(self._serve, name, link)
        try:
            await link.post(request.body)
            greeting = link.board.greeting
            if not await link.until(lambda: greeting.messages):
                raise RequestRejected(502, "the agent did not answer initialize")
        except BaseException:
            link.leave()
            raise
        self._rt.start(link.expect_listener)
        headers = {"Content-Type": "application/json", CONNECTION_ID: name}
        return ServerResponse(greeting.take()[0], headers=headers)

    def _on_socket(self, name: str, socket: Stream) -> Any:
        """On an event loop this returns a coroutine, and on threads it blocks."""
        serving = self._serve(name, socket)
        return serving if self._rt.suspends else self._rt.run(serving)  # type: ignore[attr-defined]

    async def _serve(self, name: str, client: Stream) -> None:
        """Run the agent for one client, until either of them ends."""
        self._clients[name] = client
        try:
            await self._rt.call(serve_on, client._rt, self._agent, client)
        except ConnectionClosed:
            pass  # On threads, this is how the server's stop cancels the wait.
        except Exception as error:
            LOGGER.warning("the connection with %s failed: %s", client._peer_name, error)
        finally:
            if isinstance(client, _RemoteClient):  # A WebSocket is closed by its server.
                await client.aclose()
            del self._clients[name]
            self._changed.notify_all()


class _RemoteClient(Mailbox):
    """The agent's transport to one client of streamable HTTP."""

    def __init__(self, rt: Runtime, name: str, initialize: Envelope) -> None:
        super().__init__(rt, name or "a client")
        self.board, self.moved = Switchboard(initialize), rt.signal()
        self.left = False

    async def post(self, body: bytes) -> None:
        await self._deliver(body.removeprefix(b"\xef\xbb\xbf"))

    async def until(self, condition: Any, timeout: float | None = _PATIENCE_SECONDS) -> bool:
        await until(self._rt, self.moved, lambda: self.left or condition(), timeout)
        return bool(condition())

    async def expect_listener(self) -> None:
        if not await self.until(lambda: self.board.main.is_open):
            self.leave()

    def leave(self) -> None:
        self.left = True
        self._hang_up(ConnectionClosed("the client has left"))
        self.moved.notify_all()

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        if self.left:
            raise ConnectionClosed(CLOSED)
        outlet = self.board.route(data)
        self.moved.notify_all()
        while outlet.is_full and not self.left:
            if not await self.until(lambda: not outlet.is_full) and not outlet.is_open:
                self.leave()

    async def aclose(self) -> None:
        self.leave()
        await super().aclose()


class _Pouring:
    """Takes an outlet's messages to the stream of a GET."""

    def __init__(self, link: _RemoteClient, outlet: Outlet) -> None:
        self._rt, self._link, self._outlet = link._rt, link, outlet

    async def produce(self, stream: Any) -> None:
        rt, link, outlet = self._rt, self._link, self._outlet
        if outlet.is_open:  # Two GETs have crossed.
            return
        outlet.is_open = True
        link.moved.notify_all()
        try:
            while await link.until(lambda: outlet.messages or outlet.ended, None):
                if not (messages := outlet.take()):
                    break
                link.moved.notify_all()
                events = b"".join([sse.encode(each.decode()) for each in messages])
                await rt.call(stream.send, events)
        finally:
            outlet.is_open = False
            if outlet is link.board.main:  # Nothing resumes a stream, so the connection is over.
                link.leave()
