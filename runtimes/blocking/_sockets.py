"""TCP and Unix sockets."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from typing import TYPE_CHECKING, Any, Self

from sansio import ConnectionClosed

from .. import _network
from .._link import Link, Poller, Waker, deadline_after, time_left
from .._network import Acceptor, Path, Target
from ._channel import Channel
from ._transport import Stream, turn

if TYPE_CHECKING:
    from ssl import SSLContext


def connect_tcp(
    host: str,
    port: int,
    *,
    tls: SSLContext | bool | None = None,
    server_hostname: str | None = None,
    timeout: float | None = 30,
) -> Stream:
    """Connect to the first of the host's addresses that answers, or raise `OSError`.

    `tls` is a context, or True for the system's defaults. The certificate must be for
    `server_hostname`, by default `host`. `timeout` covers the handshake too, but cannot cut
    the look-up of a name short.
    """
    deadline = deadline_after(timeout)
    try:
        stream = _dial_any(_network.resolve(host, port), deadline)
    except OSError as error:
        raise _network.failure("connect to", (host, port), error) from None
    if not tls:
        return stream
    from ._tls import start_tls

    name = server_hostname or host
    return start_tls(stream, tls, server_hostname=name, timeout=time_left(deadline))


def connect_unix(path: Path, *, timeout: float | None = 30) -> Stream:
    """Connect to a Unix socket, or raise `OSError`."""
    try:
        return _dial(_network.unix_target(path), timeout)
    except OSError as error:
        raise _network.failure("connect to", path, error) from None


def listen_tcp(
    host: str = "127.0.0.1", port: int = 0, *, tls: SSLContext | None = None
) -> Listener:
    """Listen on `port`, or on a free one. With `tls`, a connection shakes hands at first use."""
    if tls is not None:
        from .._tls import check_server_context

        check_server_context(tls)
    try:
        return Listener(Acceptor.tcp(_network.resolve(host, port, socket.AI_PASSIVE)), tls)
    except OSError as error:
        raise _network.failure("listen on", (host, port), error) from None


def listen_unix(path: Path) -> Listener:
    """Listen on a socket file, which replaces a dead server's and is removed at close."""
    try:
        return Listener(Acceptor(_network.unix_target(path)), None)
    except OSError as error:
        raise _network.failure("listen on", path, error) from None


class Listener:
    """Made by `listen_tcp` or `listen_unix`. `address` is (host, port), or the path."""

    def __init__(self, acceptor: Acceptor, tls: SSLContext | None) -> None:
        self.address: Any = acceptor.address
        self._acceptor = acceptor
        self._tls = tls
        try:
            self._waker = Waker()
        except OSError:
            acceptor.close()
            raise
        self._poller = Poller(acceptor.fd, self._waker)
        self._accept_lock = threading.RLock()
        self._close_lock = threading.RLock()
        self._closed = False

    def accept(self, *, timeout: float | None = None) -> Stream:
        """Wait for a client, even through a lack of descriptors. Closing ends the wait."""
        deadline = deadline_after(timeout)
        with turn(self._accept_lock, deadline):
            link = self._next_link(deadline)
        if self._tls is None:
            return Channel(link)
        from ._tls import TLSStream

        return TLSStream(Channel(link), self._tls, None)

    def _next_link(self, deadline: float | None) -> Link:
        while not self._closed:
            outcome = self._acceptor.accept()
            if isinstance(outcome, Link):
                return outcome
            if outcome:
                time.sleep(outcome)
            if time_left(deadline) == 0 or not self._poller.wait(time_left(deadline)):
                raise TimeoutError("timed out waiting for a client")
        raise ConnectionClosed("the listener is closed")

    def close(self) -> None:
        """Stop listening. Connections that were accepted stay open."""
        with self._close_lock:
            if not self._closed:
                self._closed = True
                self._waker.wake()
                with self._accept_lock:
                    self._waker.close()
                    self._acceptor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _dial_any(targets: list[Target], deadline: float | None) -> Stream:
    while len(targets) > 1:
        timeout = _network.share_of(time_left(deadline), len(targets))
        with contextlib.suppress(OSError):
            return _dial(targets.pop(0), timeout)
    return _dial(targets[0], time_left(deadline))


def _dial(target: Target, timeout: float | None) -> Stream:
    family, address = target
    deadline = deadline_after(timeout)
    sock = socket.socket(family)
    try:
        while not _network.start_connecting(sock, address):
            if time_left(deadline) == 0:
                raise TimeoutError("timed out")
            time.sleep(_network.RETRY_DELAY)
        if not Poller(sock.fileno(), writing=True).wait(time_left(deadline)):
            raise TimeoutError("timed out")
        return Channel(_network.finish_connecting(sock, address))
    except BaseException:
        sock.close()
        raise
