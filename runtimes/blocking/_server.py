"""A JSON-RPC peer for each connection to a listener."""

from __future__ import annotations

import threading
from concurrent.futures import Executor
from typing import Any, Self, Unpack

from .._peer import LOGGER, PeerOptions, check_options
from ._peer import Peer
from ._sockets import Listener
from ._tasks import Tasks


class Server:
    """Serves JSON-RPC on `listener`, which it owns, in the background. `options` are `Peer`'s.

    At `max_connections`, further clients wait to be accepted.
    """

    def __init__(
        self,
        listener: Listener,
        *,
        max_connections: int = 1024,
        executor: Executor | None = None,
        **options: Unpack[PeerOptions],
    ) -> None:
        check_options(options)
        self.address: Any = listener.address
        self._listener = listener
        self._max_connections = max_connections
        self._executor = executor
        self._options = options
        self._peers: set[Peer] = set()
        self._closed = False
        self._changed = threading.Condition()
        self._tasks = Tasks()
        self._acceptor = threading.Thread(target=self._accept, name="sansio", daemon=True)
        self._acceptor.start()

    @property
    def peers(self) -> list[Peer]:
        """The open connections."""
        with self._changed:
            return list(self._peers)

    def close(self) -> None:
        """Stop listening, and close every connection."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._listener.close()
        self._acceptor.join()
        for peer in self.peers:
            with peer._lock:
                peer._stop()
        self._tasks.close()
        with self._changed:
            self._changed.wait_for(lambda: not self._peers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _accept(self) -> None:
        while True:
            with self._changed:
                while len(self._peers) >= self._max_connections and not self._closed:
                    self._changed.wait()
            try:
                peer = Peer(self._listener.accept(), executor=self._executor, **self._options)
            except OSError as error:
                if not self._closed:
                    LOGGER.error("the server accepts no more connections: %s", error)
                return
            with self._changed:
                self._peers.add(peer)
            self._tasks.start(self._watch, peer)

    def _watch(self, peer: Peer) -> None:
        peer._finished.wait()
        peer._log_ending()
        with self._changed:
            self._peers.remove(peer)
            self._changed.notify_all()
