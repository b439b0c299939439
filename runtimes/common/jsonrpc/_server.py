"""A JSON-RPC peer for each connection to a listener."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack

from sansio.jsonrpc import Job
from sansio.jsonrpc._dialects import check_limits

from .._binding import options_of
from .._runtime import Runtime
from .._waits import check_callback, outlast, until
from ..transports._stream import Stream
from ._crew import Handling
from ._peer import ONLY_CHECK, Peer, PeerOptions
from ._problems import LOGGER

if TYPE_CHECKING:
    from ..transports._sockets import Listener

# While a client waits for a place, a connection is closed for it after it has been idle for this
# many seconds: the first if it has never sent a message, and the second otherwise.
_MUTE_SECONDS, _IDLE_SECONDS = 1, 10


P = TypeVar("P", bound=Peer)


class Server(Generic[P]):
    """Serves JSON-RPC on `listener`, which it owns, in the background.

    Each connection gets a `Peer`, with the `options` of one. Use the server in a `with` block,
    or close it yourself.

    Args:
        max_connections: With this many open, a new client waits. An idle connection is then
            closed to make room: after 1 s if it has never sent a message, and else after 10 s.
        on_connect: Called with each new `Peer`, for example to fill its `state`. That peer's
            handlers start when it has returned, or calls the client. If it raises, the connection
            is closed.
        on_disconnect: Called with each `Peer` whose connection has ended.
    """

    _peer_class: type[Any] = Peer

    @options_of(Peer)
    def __init__(
        self,
        rt: Runtime,
        listener: Listener,
        *,
        max_connections: int = 1024,
        on_connect: Callable[[P], object] | None = None,
        on_disconnect: Callable[[P], object] | None = None,
        **options: Unpack[PeerOptions[Any]],
    ) -> None:
        check_limits(1, max_connections=max_connections)
        check_callback(rt, "on_connect", on_connect)
        check_callback(rt, "on_disconnect", on_disconnect)
        Peer(rt, ONLY_CHECK, **options)  # Raises now what the first connection would.
        self.address: Any = listener.address
        """Where it listens: `(host, port)`, or a path."""
        self._rt = rt = listener._rt
        self._listener, self._options = listener, options
        self._max_connections = max_connections
        self._on_connect, self._on_disconnect = on_connect, on_disconnect
        self._peers: dict[P, tuple[object, float]] = {}  # Its progress, and since when.
        self._changed = rt.signal()
        self._scope = rt.scope()
        self._accepting = True
        self._ending = rt.ending(self._scope.cancel, self._close)
        rt.start(self._accept)

    @property
    def peers(self) -> list[P]:
        """A new list of the peers whose connections are open, for example to notify them all."""
        return list(self._peers)

    async def aclose(self) -> None:
        """Stop listening, and close every connection. In one of its handlers, do not wait."""
        self._scope.cancel()
        self._ending.begin()
        if not any([await self._rt.call(_stop, peer._rt, peer) for peer in self.peers]):
            await self._ending.wait(shield=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _accept(self) -> None:
        try:
            with self._scope:
                while True:
                    await self._admit(await self._listener.accept())
        except OSError as error:
            LOGGER.error("the server accepts no more connections: %s", error)
        finally:
            await self._listener.aclose()
            self._accepting = False
            self._changed.notify_all()

    async def _admit(self, transport: Stream) -> None:
        try:
            await self._make_room()
            await self._rt.call(_open, transport._rt, self, transport)
        except BaseException as error:
            transport._abort()
            if not isinstance(error, Exception):
                raise
            LOGGER.exception("cannot serve %s", transport._peer_name)

    async def _make_room(self) -> None:
        def has_room() -> bool:
            return len(self._peers) < self._max_connections

        while not has_room():
            if idle := self._find_idle():
                await self._rt.call(_stop, idle._rt, idle)
            await until(self._rt, self._changed, has_room, _MUTE_SECONDS / 4)

    def _find_idle(self) -> P | None:
        """Return the connection that is longest overdue. This looks only while a client waits."""
        found, earliest = None, self._rt.now()
        for peer, (seen, since) in list(self._peers.items()):
            driver, dispatcher = peer._driver, peer._driver.dispatcher
            spoken = dispatcher._moves > bool(self._on_connect)
            progress = dispatcher._moves, driver.outbox.writes
            working = len(driver.crew.active) > len(dispatcher._asked)
            due = since + (_IDLE_SECONDS if spoken else _MUTE_SECONDS)
            if working or (spoken and progress != seen):
                self._peers[peer] = progress, self._rt.now()
            elif due <= earliest:
                found, earliest = peer, due
        return found

    async def _close(self) -> None:
        await outlast(self._rt, self._changed, lambda: not self._accepting, math.inf)
        for peer in (peers := self.peers):
            await self._rt.call(_stop, peer._rt, peer)
        await outlast(self._rt, self._changed, lambda: not self._peers, math.inf)
        for peer in () if self._rt.suspends else peers:  # Their threads end too.
            await self._rt.call(peer._driver.closing.ending.wait)

    async def _forget(self, peer: P) -> None:
        del self._peers[peer]
        self._changed.notify_all()


# These run as the code of one connection, whose runtime they take first.


async def _open(rt: Runtime, server: Server[Any], transport: Stream) -> None:
    peer = object.__new__(server._peer_class)
    Peer.__init__(peer, rt, transport, **server._options)
    server._peers[peer] = None, rt.now()  # Its first handler may look at `peers`.
    peer._driver.closing.afterwards = partial(_see_off, rt, server, peer)
    if server._on_connect:
        job, crew = Job(server._on_connect, "on_connect", None, None), peer._driver.crew
        peer._driver.dispatcher.hold(job)
        crew.start(crew.run(Handling(job), _greet, rt, job.handler, peer))


async def _greet(rt: Runtime, hook: Callable[[Any], object], peer: Peer) -> None:
    try:
        await rt.handle(hook, peer._shown())
    except Exception:
        peer._driver.stop()
        raise


async def _stop(rt: Runtime, peer: Peer) -> bool:
    """Return whether the caller is one of the peer's handlers."""
    peer._driver.stop()
    return peer._driver.crew.own_job() is not None


async def _see_off(rt: Runtime, server: Server[Any], peer: Peer) -> None:
    if error := peer._driver.failure or peer._driver.fault:  # There is no caller to raise it to.
        name = peer._driver.transport._peer_name
        LOGGER.warning("the connection with %s failed: %s", name, error)
    try:
        if server._on_disconnect:
            await rt.handle(server._on_disconnect, peer._shown())
    except Exception:
        LOGGER.exception("on_disconnect raised")
    finally:
        await rt.call(server._forget, peer)
