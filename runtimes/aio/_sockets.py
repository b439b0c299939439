"""TCP and Unix sockets."""

from __future__ import annotations

import contextlib
import math
import socket
from typing import TYPE_CHECKING, Any, Self

import anyio
import anyio.to_thread

from sansio import ConnectionClosed, LocalProtocolError

from .. import _network
from .._link import Link
from .._network import Acceptor, Path, Target
from ._channel import Channel
from ._native import native
from ._transport import Stream

if TYPE_CHECKING:
    from ssl import SSLContext


async def connect_tcp(
    host: str,
    port: int,
    *,
    tls: SSLContext | bool | None = None,
    server_hostname: str | None = None,
    timeout: float | None = 30,
) -> Stream:
    """Connect to the first of the host's addresses that answers, or raise `OSError`.

    `tls` is a context, or True for the system's defaults. The certificate must be for
    `server_hostname`, by default `host`. `timeout` covers the handshake too.
    """
    with anyio.move_on_after(timeout) as limit:
        try:
            stream = await _dial_any(await _resolve(host, port), limit.deadline)
        except OSError as error:
            raise _network.failure("connect to", (host, port), error) from None
        if not tls:
            return stream
        from ._tls import start_tls

        return await start_tls(stream, tls, server_hostname=server_hostname or host)
    raise _network.failure("connect to", (host, port), TimeoutError("timed out"))


async def connect_unix(path: Path, *, timeout: float | None = 30) -> Stream:
    """Connect to a Unix socket, or raise `OSError`."""
    try:
        return await _dial(_network.unix_target(path), timeout)
    except OSError as error:
        raise _network.failure("connect to", path, error) from None


async def listen_tcp(
    host: str = "127.0.0.1", port: int = 0, *, tls: SSLContext | None = None
) -> Listener:
    """Listen on `port`, or on a free one. With `tls`, a connection shakes hands at first use."""
    if tls is not None:
        from .._tls import check_server_context

        check_server_context(tls)
    try:
        return Listener(Acceptor.tcp(await _resolve(host, port, socket.AI_PASSIVE)), tls)
    except OSError as error:
        raise _network.failure("listen on", (host, port), error) from None


async def listen_unix(path: Path) -> Listener:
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
        self._watcher = native().watch(acceptor.fd)
        self._accepting = False
        self._closed = False

    async def accept(self) -> Stream:
        """Wait for a client, even through a lack of descriptors. Closing ends the wait."""
        if self._accepting:
            raise LocalProtocolError("another task is already accepting from this listener")
        self._accepting = True
        try:
            link = await self._next_link()
        finally:
            self._accepting = False
        if self._tls is None:
            return Channel(link)
        from ._tls import TLSStream

        return TLSStream(Channel(link), self._tls, None)

    async def _next_link(self) -> Link:
        await anyio.sleep(0)
        while not self._closed:
            outcome = self._acceptor.accept()
            if isinstance(outcome, Link):
                return outcome
            await (anyio.sleep(outcome) if outcome else self._watcher.read(lambda: True))
        raise ConnectionClosed("the listener is closed")

    async def aclose(self) -> None:
        """Stop listening. Connections that were accepted stay open."""
        if not self._closed:
            self._closed = True
            self._watcher.close()
            self._acceptor.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


async def _resolve(host: str, port: int, flags: int = 0) -> list[Target]:
    with contextlib.suppress(socket.gaierror):
        return _network.resolve(host, port, flags | socket.AI_NUMERICHOST)
    return await anyio.to_thread.run_sync(
        _network.resolve, host, port, flags, abandon_on_cancel=True
    )


async def _dial_any(targets: list[Target], deadline: float) -> Stream:
    while len(targets) > 1:
        left = None if deadline == math.inf else deadline - anyio.current_time()
        timeout = _network.share_of(left, len(targets))
        with contextlib.suppress(OSError):
            return await _dial(targets.pop(0), timeout)
    return await _dial(targets[0], None)


async def _dial(target: Target, timeout: float | None) -> Stream:
    family, address = target
    sock = socket.socket(family)
    try:
        with anyio.move_on_after(timeout):
            while not _network.start_connecting(sock, address):
                await anyio.sleep(_network.RETRY_DELAY)
            with contextlib.closing(native().watch(sock.fileno())) as watcher:
                await watcher.writable()
            return Channel(_network.finish_connecting(sock, address))
        raise TimeoutError("timed out")
    except BaseException:
        sock.close()
        raise
