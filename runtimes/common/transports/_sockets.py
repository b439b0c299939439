"""Dialling and listening, on TCP and Unix sockets."""

from __future__ import annotations

import contextlib
import errno
import math
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from sansio import ConnectionClosed

from ..._os import network
from ..._os.forks import Claim
from ..._os.link import Link
from ..._os.network import Acceptor, Dial, Path, Target
from .._runtime import Runtime
from .._waits import deadline_after, sleep, time_left
from ._channel import Channel
from ._stream import Stream, Turns

if TYPE_CHECKING:
    from ssl import SSLContext

_HEAD_START = 0.25  # RFC 8305 §5: how long an address has before the next is tried beside it.
_GLANCE = 0.02  # The newest attempt is watched, and the slower ones are looked at this often.
_NO_ROUTE = {errno.ENETUNREACH, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT}


async def connect_tcp(
    rt: Runtime,
    host: str,
    port: int,
    *,
    tls: SSLContext | bool | None = None,
    server_hostname: str | None = None,
    addresses: Sequence[str] = (),
    timeout: float | None = 30,
) -> Stream:
    """Open a TCP connection, with TLS if `tls` is given, and return its `Stream`.

    The host's addresses are raced, and the first to answer is used. A failure is an `OSError` that
    names the host and port, and a bad certificate is an `ssl.SSLCertVerificationError`.

    Args:
        host: A name or an IP address.
        port: The port's number.
        tls: An `ssl.SSLContext`, or True to trust the system's authorities.
        server_hostname: The name that the certificate must have, by default `host`.
        addresses: IP addresses to try, in place of looking `host` up.
        timeout: The seconds for the look-up, the connection and the TLS handshake together.
    """
    deadline = deadline_after(rt, timeout)
    with network.failing_to("connect to", (host, port)):
        targets = [t for ip in addresses for t in network.resolve(ip, port, socket.AI_NUMERICHOST)]
        targets = targets or await _resolve(rt, host, port, 0, timeout)
        stream = Channel(rt, await _race(rt, network.interleave(targets), deadline))
    if not tls:
        return stream
    from ._tls import start_tls

    name = server_hostname or host
    return await start_tls(rt, stream, tls, server_hostname=name, timeout=time_left(rt, deadline))


async def connect_unix(rt: Runtime, path: Path, *, timeout: float | None = 30) -> Stream:
    """Connect to the Unix socket at `path`, and return its `Stream`.

    A failure is an `OSError` that names the path. After `timeout` seconds it is a `TimeoutError`.
    """
    deadline = deadline_after(rt, timeout)
    with network.failing_to("connect to", path):
        return Channel(rt, await _race(rt, [network.unix_target(path)], deadline))


async def listen_tcp(
    rt: Runtime, host: str = "127.0.0.1", port: int = 0, *, tls: SSLContext | None = None
) -> Listener:
    """Listen for TCP connections, and return a `Listener` to `accept` them from.

    Port 0 picks a free port, which `Listener.address` then tells. Of the host's addresses, the
    first IPv4 one is used if there is one. A failure is an `OSError` that names the address.

    `tls` is a server's context. A connection then shakes hands at its first use, for at most 30
    seconds, so a silent client never holds up `accept`.
    """
    if tls is not None:
        from ..._os.tls import check_server_context

        check_server_context(tls)
    with network.failing_to("listen on", (host, port)):
        targets = await _resolve(rt, host, port, socket.AI_PASSIVE, None)
        # IPv4 comes first, because every client can reach it.
        target = min(targets, key=lambda target: target[0] != socket.AF_INET)
        return Listener(rt, Acceptor(target), tls)


async def listen_unix(rt: Runtime, path: Path) -> Listener:
    """Listen on a Unix socket at `path`, and return a `Listener`, or raise `OSError`.

    The file of a server that has died is replaced, and closing the listener removes the file.
    """
    with network.failing_to("listen on", path):
        return Listener(rt, Acceptor(network.unix_target(path)), None)


async def look_up(rt: Runtime, host: str, *, timeout: float | None = 30) -> list[str]:
    """Return the IP addresses of `host`, in the system's order, or raise `OSError`.

    To connect only to addresses that you have checked, pass them to `connect_tcp` as `addresses`.
    """
    return list(dict.fromkeys(ip for _, (ip, *_) in await _resolve(rt, host, 0, 0, timeout)))


async def _resolve(
    rt: Runtime, host: str, port: int, flags: int, timeout: float | None
) -> list[Target]:
    with contextlib.suppress(socket.gaierror):
        return network.resolve(host, port, flags | socket.AI_NUMERICHOST)
    limit = math.inf if timeout is None else timeout  # With a limit, a cancel ends the wait too.
    return await rt.threaded(network.resolve, host, port, flags, timeout=limit)


async def _race(rt: Runtime, targets: list[Target], deadline: float | None) -> Link:
    """Try each address a little after the one before, or as soon as that fails (RFC 8305 §5)."""
    await rt.give_way(False)
    await rt.check_cancelled()
    dials: list[Dial] = []
    errors: list[OSError] = []
    next_start, end = -math.inf, math.inf if deadline is None else deadline
    try:
        while dials or targets:
            if targets and rt.now() >= next_start:
                dials.append(Dial(targets.pop(0)))
                next_start = rt.now() + _HEAD_START
            for dial in dials.copy():
                try:
                    if link := dial.advance():
                        return link
                except OSError as error:
                    errors.append(error)
                    dials.remove(dial)
                    dial.close()
                    next_start = -math.inf
            if dials:
                if rt.now() >= end:
                    raise TimeoutError("timed out")
                pause = max(0, min(end, next_start if targets else end) - rt.now())
                await _wait_for_any(rt, dials, pause)
        # That this machine has no route to one family of addresses says least about the host.
        raise min(errors, key=lambda error: error.errno in _NO_ROUTE)
    finally:
        for dial in dials:
            dial.close()


async def _wait_for_any(rt: Runtime, dials: list[Dial], pause: float) -> None:
    if not dials[-1].started:
        await sleep(rt, min(pause, network.RETRY_DELAY))
        return
    pause = min(pause, _GLANCE) if len(dials) > 1 else pause
    with contextlib.closing(rt.watch(dials[-1])) as watch:
        await watch.writable(None if pause == math.inf else pause)


class Listener:
    """A listening socket, which `listen_tcp` or `listen_unix` returns.

    Call `accept` for each client, or give it to a JSON-RPC `Server`. Leaving its `with` block
    closes it.
    """

    address: Any
    """Where it listens: (host, port), or the path of a Unix socket."""

    def __init__(self, rt: Runtime, acceptor: Acceptor, tls: SSLContext | None) -> None:
        self.address = acceptor.address
        self._rt = rt
        self._acceptor = acceptor
        self._tls = tls
        self._watch = rt.watch(acceptor)
        self._callers = Turns(rt, "another task is already accepting from this listener")
        self._closed = False

    async def accept(self, *, timeout: float | None = None) -> Stream:
        """Wait for the next client, and return a `Stream` to it, which you are to close.

        Closing the listener ends the wait with `ConnectionClosed`, and `timeout` seconds end it
        with `TimeoutError`. If the process runs out of file descriptors, this logs one warning and
        keeps trying.
        """
        deadline = deadline_after(self._rt, timeout)
        with await self._callers.take(deadline):
            link = await self._next_link(deadline)
        # An event loop's watch would be of no use in a forked process.
        stream = Channel(self._rt.new(), link, None if self._rt.suspends else Claim())
        if self._tls is None:
            return stream
        from ._tls import TLSStream

        return TLSStream(stream, self._tls, None)

    async def _next_link(self, deadline: float | None) -> Link:
        rt = self._rt
        await rt.give_way(False)
        await rt.check_cancelled()
        while not self._closed:
            outcome = self._acceptor.accept()
            if isinstance(outcome, Link):
                return outcome
            if (left := time_left(rt, deadline)) == 0:
                raise TimeoutError("timed out waiting for a client")
            await (sleep(rt, outcome) if outcome else self._watch.read(lambda: True, left))
        raise ConnectionClosed("the listener is closed")

    async def aclose(self) -> None:
        """Stop listening, and end any `accept` that waits.

        Connections that were already accepted stay open. It is safe to call this again.
        """
        if not self._closed:
            self._closed = True
            self._watch.close()
            self._acceptor.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
