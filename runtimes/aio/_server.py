"""A JSON-RPC peer for each connection to a listener."""

from __future__ import annotations

from typing import Any, Self, Unpack

import anyio

from .._peer import LOGGER, PeerOptions, check_options
from ._peer import Peer
from ._sockets import Listener
from ._tasks import Signal, Tasks


class Server:
    """Serves JSON-RPC on `listener`, which it owns, in the background. `options` are `Peer`'s.

    At `max_connections`, further clients wait to be accepted.
    """

    def __init__(
        self, listener: Listener, *, max_connections: int = 1024, **options: Unpack[PeerOptions]
    ) -> None:
        check_options(options)
        self.address: Any = listener.address
        self._listener = listener
        self._max_connections = max_connections
        self._options = options
        self._peers: set[Peer] = set()
        self._accepting = True
        self._scope = anyio.CancelScope()
        self._tasks = Tasks()
        self._changed = Signal(self._tasks)
        self._tasks.start(self._accept)

    @property
    def peers(self) -> list[Peer]:
        """The open connections."""
        return list(self._peers)

    async def aclose(self) -> None:
        """Stop listening, and close every connection."""
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._changed.wait_for(lambda: not self._accepting)
            await self._listener.aclose()
            for peer in self.peers:
                peer._stop()
            await self._changed.wait_for(lambda: not self._peers)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _accept(self) -> None:
        try:
            with self._scope:
                while True:
                    await self._changed.wait_for(lambda: len(self._peers) < self._max_connections)
                    peer = Peer(await self._listener.accept(), **self._options)
                    self._peers.add(peer)
                    self._tasks.start(self._watch, peer)
        except OSError as error:
            LOGGER.error("the server accepts no more connections: %s", error)
        finally:
            self._accepting = False
            self._changed.notify_all()

    async def _watch(self, peer: Peer) -> None:
        try:
            await peer._finished.wait()
            peer._log_ending()
        finally:
            self._peers.remove(peer)
            self._changed.notify_all()
