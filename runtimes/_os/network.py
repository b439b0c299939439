"""The steps of dialling and listening that need no waiting."""

from __future__ import annotations

import contextlib
import errno
import itertools
import logging
import os
import socket
import stat
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

from .link import POSIX, Link, Poller, discard

Target: TypeAlias = tuple[int, Any]  # An address family, and an address in it.
Path: TypeAlias = str | os.PathLike[str]

RETRY_DELAY = 0.05
_BACKLOG = 16384  # The kernel lowers it to its own limit.
# macOS calls the first of these by the second name.
_PROBE_OPTIONS = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}
_PROBES = [
    (getattr(socket, name), value)
    for name, value in _PROBE_OPTIONS.items()
    if hasattr(socket, name)
]
_EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, 10024}  # WSAEMFILE
_UNUSABLE = {errno.EBADF, errno.EINVAL, errno.ENOTSOCK, 10022}  # WSAEINVAL


def describe(address: Any) -> str:
    if not isinstance(address, tuple):
        return os.fsdecode(address).replace("\0", "@")
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextlib.contextmanager
def failing_to(action: str, address: Any) -> Iterator[None]:
    """Make an `OSError` of the block say what was tried, and at which address."""
    try:
        yield
    except OSError as error:
        message = f"cannot {action} {describe(address)}: {error.strerror or error}"
        raise (type(error)(error.errno, message) if error.errno else type(error)(message)) from None


def _words(code: int) -> str:
    if sys.platform == "win32":  # Its strerror() knows no socket's errors.
        import ctypes

        return ctypes.FormatError(code)
    return os.strerror(code)


def resolve(host: str, port: int, flags: int = 0) -> list[Target]:
    if not 0 <= port <= 65535:  # getaddrinfo() would wrap it around.
        raise ValueError(f"a port is a number from 0 to 65535, not {port!r}")
    try:
        if "\0" in host:
            raise UnicodeError
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=flags)
    except UnicodeError:
        raise socket.gaierror(socket.EAI_NONAME, "not a valid host name") from None
    return [(family, address) for family, *_, address in found]


def unix_target(path: Path) -> Target:
    if not hasattr(socket, "AF_UNIX"):
        raise OSError(errno.EAFNOSUPPORT, "this platform has no Unix sockets")
    return socket.AF_UNIX, os.fspath(path)


def interleave(targets: list[Target]) -> list[Target]:
    """Take the address families by turns, each in the system's order (RFC 8305 §4)."""
    families: dict[int, list[Target]] = {}
    for target in dict.fromkeys(targets):
        families.setdefault(target[0], []).append(target)
    return [target for row in itertools.zip_longest(*families.values()) for target in row if target]


class Dial:
    """One attempt to connect. Call `advance` at once, and again when the socket is writable."""

    def __init__(self, target: Target) -> None:
        self._family, self._address = target
        self._socket: socket.socket | None = None
        self.started = False
        """False while a Unix listener's backlog is full, whose end nothing announces."""

    def fileno(self) -> int:
        assert self._socket
        return self._socket.fileno()

    def advance(self) -> SocketLink | None:
        """Return the connection if it is made, or raise `OSError` if it has failed."""
        sock = self._socket = self._socket or socket.socket(self._family)
        if not self.started:
            sock.setblocking(False)
            try:
                sock.connect(self._address)
            except BlockingIOError as error:
                if error.errno == errno.EAGAIN and not isinstance(self._address, tuple):
                    return None
            self.started = True
        if not Poller(sock.fileno(), writing=True).wait(0):
            return None
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, _words(code))
        self._socket = None
        return SocketLink(sock, describe(self._address))

    def close(self) -> None:
        if self._socket:
            self._socket.close()


class SocketLink(Link):
    """A connected socket."""

    _probed = False

    def __init__(self, sock: socket.socket, name: str) -> None:
        super().__init__(sock, sock, name)
        self._socket = sock
        sock.setblocking(False)
        if sock.family in (socket.AF_INET, socket.AF_INET6):
            with contextlib.suppress(OSError):  # macOS refuses once the peer has reset.
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                # A stream has no deadline, so only probes notice a peer that vanished.
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
                for option, value in _PROBES:
                    sock.setsockopt(socket.IPPROTO_TCP, option, value)

    def end_output(self) -> None:
        with contextlib.suppress(OSError):  # A peer that has gone needs no telling.
            self._socket.shutdown(socket.SHUT_WR)

    def output_open(self) -> bool:
        # TCP tells a close from a half-close only to a writer. A closed peer answers this byte
        # with a reset, and an open one never sees it, since urgent data is not in the stream.
        if self._socket.family in (socket.AF_INET, socket.AF_INET6) and not self._probed:
            self._probed = True
            with contextlib.suppress(OSError):
                self._socket.send(b"\n", socket.MSG_OOB)
        try:
            self._socket.send(b"")  # It sends nothing, and raises if there has been a reset.
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return super().output_open()

    def undelivered(self) -> int:
        if self._socket.family not in (socket.AF_INET, socket.AF_INET6):
            return 0
        if sys.platform != "linux":
            # Here only the peer's own end shows that it has read everything, so ask for that.
            self.end_output()
            try:
                ended = not self._socket.recv(1, socket.MSG_PEEK)
            except OSError as error:
                ended = not isinstance(error, BlockingIOError)
            return 0 if ended else self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
        import fcntl
        import termios

        unacknowledged = fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4))
        return int.from_bytes(unacknowledged, sys.byteorder) if super().output_open() else 0

    def prepare_close(self) -> None:
        # Closing on unread input resets the connection, which drops what is still unsent. This
        # precedes a shutdown, after which Linux would not tell a blocked peer of the new room.
        discard(self._socket, 128)


class Acceptor:
    """A listening socket."""

    def __init__(self, target: Target) -> None:
        family, address = target
        self._file: tuple[str, os.stat_result] | None = None
        self._exhausted = False
        self._pid = os.getpid()  # Forked workers may accept too, but the file is not theirs.
        self._socket = sock = socket.socket(family)
        try:
            sock.setblocking(False)
            if isinstance(address, tuple):
                # On Windows the option would let two servers share the port.
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, POSIX)
                sock.bind(address)
                address = sock.getsockname()[:2]
            elif address.startswith("\0"):
                sock.bind(address)
            else:
                _remove_if_stale(target)
                sock.bind(address)
                self._file = os.path.abspath(address), os.stat(address)
            sock.listen(_BACKLOG)
        except BaseException:
            self.close()
            raise
        self.address: Any = address
        self.fileno = sock.fileno

    def accept(self) -> SocketLink | float:
        """Return a connection, or the seconds to pause before waiting for the next."""
        try:
            sock, address = self._socket.accept()
        except OSError as error:
            if error.errno in _UNUSABLE:
                raise
            if error.errno not in _EXHAUSTED:
                return 0  # Nobody is waiting, or the fault is of one connection only.
            if not self._exhausted:
                message = "cannot accept on %s: %s; clients wait meanwhile"
                logging.getLogger("sansio").warning(message, describe(self.address), error.strerror)
            self._exhausted = True
            return RETRY_DELAY
        self._exhausted = False
        return SocketLink(sock, describe(address or self.address))

    def close(self) -> None:
        if self._file and self._pid == os.getpid():
            path, created = self._file
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(path), created):
                    os.unlink(path)
        self._socket.close()


def _remove_if_stale(target: Target) -> None:
    """Remove the socket file of a server that has died."""
    family, path = target
    with contextlib.suppress(OSError), socket.socket(family) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)
