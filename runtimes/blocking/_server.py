"""A JSON-RPC peer for each connection to a listener."""

from __future__ import annotations

import threading
from concurrent.futures import Executor
from typing import Any, Self, Unpack

from .._peer import check_options
from .._peer_options import LOGGER, PeerOptions
from ._peer import Peer, refuse_async_handlers
from ._sockets import Listener
from ._tasks import Tasks
from ._transport import Stream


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
        check_options(max_connections, options)
        refuse_async_handlers(options)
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
        """Stop listening, and close every connection. In one of its handlers, do not wait."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._listener.close()
        self._acceptor.join()
        inside = False
        for peer in self.peers:
            inside |= peer._lock._is_owned()  # type: ignore[attr-defined]
            with peer._lock:
                peer._stop()
                inside |= peer._own_job() is not None
        self._tasks.close()
        with self._changed:
            self._changed.wait_for(lambda: inside or not self._peers)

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
                transport = self._listener.accept()
            except OSError as error:
                if not self._closed:
                    LOGGER.error("the server accepts no more connections: %s", error)
                return
            try:
                self._admit(transport)
            except Exception:  # As when there are no more threads.
                LOGGER.exception("cannot serve %s", transport._peer_name)
                transport.close()

    def _admit(self, transport: Stream) -> None:
        with self._changed:  # Its first handler may look at `peers`.
            peer = Peer(transport, executor=self._executor, **self._options)
            self._tasks.start(self._watch, peer)
            self._peers.add(peer)

    def _watch(self, peer: Peer) -> None:
        peer._wait_finished()
        peer._log_ending()
        with self._changed:
            self._peers.remove(peer)
            self._changed.notify_all()
