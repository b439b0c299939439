"""The built-in HTTP server: accepting connections, and shutting down."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Self, TypeAlias

from sansio import ConnectionClosed
from sansio.http.server import Limits, ServerRequest, ServerResponse, StreamResponse

from .._runtime import Runtime
from .._waits import outlast, until
from ..transports import Listener, Stream, listen_tcp
from ._background import GRACE
from ._response_stream import ResponseStream
from ._served import CURRENT, Served
from ._service import Service, Upgrade, logger, overran, peer_name

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog

Application: TypeAlias = Callable[
    [ServerRequest], Awaitable[ServerResponse | StreamResponse[ResponseStream] | Upgrade]
]

_MAX_REFUSED = 128  # Connections over the limit that are told so at one time; more are just closed.
_IDLE = 1.0  # Seconds without a request after which a connection may have to make room.


class Server:
    """A running HTTP server, which `serve` gives. Leaving its `with` block shuts it down.

    To serve on a listener of your own, give that to this class, with "https" as the `scheme` if
    the listener does TLS.

    Attributes:
        address: The host and port that it listens on.
        url: The same as a URL, with no last slash.
    """

    def __init__(
        self,
        rt: Runtime,
        app: Application,
        listener: Listener,
        *,
        scheme: str = "http",
        limits: Limits | None = None,
        log: TrafficLog | None = None,
    ) -> None:
        self.address: tuple[str, int] = listener.address
        host = peer_name(*self.address[:2]) if isinstance(self.address, tuple) else "localhost"
        self.url = f"{scheme}://{host}"
        self._rt, self._listener, self._scheme = rt, listener, scheme
        self._service = Service(rt, app, limits, log)
        self._served: dict[Served, None] = {}  # Oldest first.
        self._leaving: set[Served] = set()  # Those that were refused, or have made room.
        self._closers: set[Served] = set()  # Those whose handlers have closed the server.
        self._changed = rt.signal()
        self._accepting = True
        self._failure: BaseException | None = None
        self._block = rt.scope()  # That of `serve`.
        self._ending = rt.ending(bool, self._shut_down)
        rt.start(self._accept)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        try:
            await self.aclose()
        except TimeoutError as error:
            if kind is None:
                raise
            logger.warning("%s", error)  # The exception that is on its way out matters more.

    async def aclose(self) -> None:
        """Stop listening, cut open streams off, and wait for their producers to clean up.

        Handlers that are running get `Limits.close_timeout` to reply, even if the caller is
        cancelled. Then their connections are closed and they are cancelled, with a warning.

        Raises:
            TimeoutError: A handler or producer still runs a second after that.
            SystemExit: A handler or producer called `sys.exit()`, which closed the server.
        """
        self._ending.begin()
        if (own := CURRENT.get(None)) in self._served:  # It cannot wait for its own end.
            self._closers.add(own)
            self._changed.notify_all()
            await until(self._rt, self._changed, self._only_closers_are_left)
            return
        await self._ending.wait(shield=True)
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _only_closers_are_left(self) -> bool:
        return (
            self._service.stopping and not self._accepting and self._served.keys() <= self._closers
        )

    async def _accept(self) -> None:
        try:
            with suppress(ConnectionClosed):
                while True:
                    await self._admit(await self._listener.accept())
        except Exception:
            logger.exception("the server can accept no more connections")
        finally:
            self._accepting = False
            self._changed.notify_all()

    async def _admit(self, transport: Stream) -> None:
        admitted = len(self._served) < self._service.limits.max_connections or await self._evict()
        if not self._service.stopping and (admitted or len(self._leaving) < _MAX_REFUSED):
            connection = Served(self._service, transport, self._scheme, admitted)
            try:
                transport._rt.start(connection.run, self._forget)
            except RuntimeError as error:  # No more threads.
                logger.warning("a connection was closed unanswered: %s", error)
            else:
                if admitted:
                    self._served[connection] = None
                else:
                    self._leaving.add(connection)
                return
        await self._rt.call(transport.aclose)

    async def _evict(self) -> bool:
        """Close a connection that is doing nothing, so that idle ones cannot lock others out."""
        limit = self._rt.now() - _IDLE
        for connection in self._served:
            if connection.idle_since < limit and not (
                connection.busy or connection.machine.pending
            ):
                del self._served[connection]
                self._leaving.add(connection)
                await self._rt.call(connection.stop)
                return True
        return False

    async def _forget(self, connection: Served) -> None:
        self._served.pop(connection, None)
        self._leaving.discard(connection)
        if connection.exit:
            self._failure = connection.exit
            self._block.cancel()
            self._ending.begin()
        if self._service.stopping:
            self._changed.notify_all()

    async def _shut_down(self) -> None:
        def all_gone() -> bool:
            return not (self._served or self._leaving or self._accepting)

        rt, budget = self._rt, self._service.limits.close_timeout
        self._service.stopping = True
        await self._listener.aclose()
        for connection in [*self._served, *self._leaving]:
            await rt.call(connection.stop)
        await rt.handle(self._service.cut_streams)
        if await outlast(rt, self._changed, all_gone, budget):
            return
        late = [*self._served, *self._leaving]
        if count := sum(connection.busy for connection in late):
            logger.warning("%d replies were not finished within close_timeout", count)
        for connection in late:
            await rt.call(connection.cut)
        if not await outlast(rt, self._changed, all_gone, GRACE):
            self._failure = self._failure or overran(len(self._served), budget)


async def start(
    rt: Runtime,
    app: Application,
    host: str,
    port: int,
    tls: ssl.SSLContext | None,
    limits: Limits | None,
    log: TrafficLog | None,
) -> Server:
    listener = await listen_tcp(rt, host, port, tls=tls)
    return Server(rt, app, listener, scheme="https" if tls else "http", limits=limits, log=log)


@asynccontextmanager
async def serve(
    rt: Runtime,
    app: Application,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    limits: Limits | None = None,
    log: TrafficLog | None = None,
) -> AsyncIterator[Server]:
    """Serve `app` while the block runs, and give the `Server`. Port 0 picks a free one.

    `tls` is a server's context, and `log` records the traffic. Leaving the block, by cancellation
    too, shuts the server down as `Server.aclose` does. An address that cannot be bound raises
    `OSError`.
    """
    async with await start(rt, app, host, port, tls, limits, log) as server:
        with server._block:
            yield server
