"""A JSON-RPC peer for each connection to a listener."""

from __future__ import annotations

from typing import Any, Self, Unpack

import anyio

from .._peer import check_options
from .._peer_options import LOGGER, PeerOptions
from ._native import native
from ._peer import Peer
from ._sockets import Listener
from ._tasks import Signal, Tasks
from ._transport import Stream


class Server:
    """Serves JSON-RPC on `listener`, which it owns, in the background. `options` are `Peer`'s.

    At `max_connections`, further clients wait to be accepted.
    """

    def __init__(
        self, listener: Listener, *, max_connections: int = 1024, **options: Unpack[PeerOptions]
    ) -> None:
        check_options(max_connections, options)
        self.address: Any = listener.address
        self._listener = listener
        self._max_connections = max_connections
        self._options = options
        self._peers: set[Peer] = set()
        self._scope = anyio.CancelScope()
        self._tasks = Tasks()
        self._changed = Signal(self._tasks)
        self._accepting = True
        self._finished = self._tasks.new_event()
        self._tasks.start(self._accept)

    @property
    def peers(self) -> list[Peer]:
        """The open connections."""
        return list(self._peers)

    async def aclose(self) -> None:
        """Stop listening, and close every connection. In one of its handlers, do not wait."""
        self._scope.cancel()
        for peer in self.peers:
            peer._stop()
        if not any(peer._own_job() for peer in self._peers):
            await native().wait_shielded(self._finished)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _accept(self) -> None:
        try:
            with self._scope:
                while True:
                    await self._changed.wait_for(lambda: len(self._peers) < self._max_connections)
                    await self._admit(await self._listener.accept())
        except OSError as error:
            LOGGER.error("the server accepts no more connections: %s", error)
        finally:
            await self._listener.aclose()
            self._accepting = False
            self._note_change()

    async def _admit(self, transport: Stream) -> None:
        try:
            peer = Peer(transport, **self._options)
        except Exception:
            LOGGER.exception("cannot serve %s", transport._peer_name)
            await transport.aclose()
            return
        self._peers.add(peer)
        self._tasks.start(self._watch, peer)
        if self._scope.cancel_called:
            peer._stop()

    async def _watch(self, peer: Peer) -> None:
        try:
            await native().wait_shielded(peer._finished)
        finally:
            peer._log_ending()
            self._peers.remove(peer)
            self._note_change()

    def _note_change(self) -> None:
        self._changed.notify_all()
        if not self._accepting and not self._peers:
            self._finished.set()
