"""Sockets and pipes as the operating system has them. Each runtime adds its way of waiting."""

from __future__ import annotations

import contextlib
import io
import os
import select
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import socket

CHUNK = 64 * 1024
POSIX = sys.platform != "win32"
# The most that a pipe can hold on Linux, and more than elsewhere.
PIPE_CAPACITY = 1024 * 1024


class End(Protocol):
    """The part of a socket's interface that a pipe can have too. Calls raise BlockingIOError."""

    def fileno(self) -> int: ...
    def recv(self, size: int, /) -> bytes: ...
    def send(self, data: bytes | memoryview, /) -> int: ...
    def close(self) -> None: ...


class Pipe:
    """Owns a descriptor, as an `End`."""

    def __init__(self, fd: int, mode: str) -> None:
        self._file = io.FileIO(fd, mode)
        self.fileno = self._file.fileno
        self.close: Callable[[], None] = self._file.close
        self.recv: Callable[[int], bytes] = partial(os.read, fd)
        self.send: Callable[[bytes | memoryview], int] = partial(os.write, fd)


class Link:
    """The two directions of one transport. For a socket, `reader` is `writer`."""

    def __init__(self, reader: End, writer: End, name: str) -> None:
        self.reader = reader
        self.writer = writer
        self.name = name
        self._leftover = PIPE_CAPACITY

    def read_leftover(self, size: int) -> bytes:
        """Read what a dead peer left behind, though another process may go on writing."""
        try:
            data = self.reader.recv(size) if self._leftover > 0 else b""
        except BlockingIOError:
            data = b""
        self._leftover = self._leftover - len(data) if data else 0
        return data

    def output_open(self) -> bool:
        """Whether anyone may still read what is written. Where that cannot be seen, say yes."""
        if not hasattr(select, "poll"):
            return getattr(self.writer, "has_reader", lambda: True)()
        poll = select.poll()
        poll.register(self.writer.fileno(), 0)  # Errors and hang-ups are reported unasked.
        return not poll.poll(0)

    def undelivered(self) -> int:
        """How many of the bytes that were written could be lost by closing now.

        Ask only when the last has been written, since asking may end the output.
        """
        return 0

    def prepare_close(self) -> None:
        """Make sure that what was sent will still arrive."""

    def disown(self) -> None:
        """Drop a forked process's copies of the descriptors, which the peer must not notice."""
        Link.close(self)

    def end_output(self) -> None:
        self.writer.close()

    def close(self) -> None:
        try:
            self.writer.close()
        finally:
            self.reader.close()


def discard(reader: End, chunks: int) -> None:
    """Throw away what has arrived."""
    with contextlib.suppress(OSError):
        for _ in range(chunks):
            if not reader.recv(CHUNK):
                break


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return two joined sockets that, like a pipe, pass small writes on at once and hold little."""
    import socket

    pair = socket.socketpair()
    if not POSIX:  # There they are TCP sockets, whose buffers grow to megabytes.
        for end in pair:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * CHUNK)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * CHUNK)
    return pair


class Waker:
    """A descriptor that any thread can make readable, to end another's wait."""

    def __init__(self) -> None:
        self._reader: End
        self._writer: End
        if sys.platform == "linux":
            self._reader = self._writer = Pipe(os.eventfd(0, os.EFD_CLOEXEC), "r+")
        else:
            self._reader, self._writer = socket_pair()
        self.fd = self._reader.fileno()
        self._lock = threading.RLock()  # A late wake must not write to a number that was reused.
        self._closed = False

    def wake(self) -> None:
        with self._lock:
            if not self._closed:
                self._writer.send((1).to_bytes(8, sys.byteorder))

    def reset(self) -> None:
        """Call this only when it is readable."""
        with self._lock:
            if not self._closed:
                self._reader.recv(CHUNK)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._writer.close()
            self._reader.close()


class Poller:
    """Lets one thread at a time wait until a descriptor is ready, or `waker` is woken."""

    def __init__(self, fd: int, waker: Waker | None = None, *, writing: bool = False) -> None:
        self._fd, self._waker = fd, waker
        wakers = [waker.fd] if waker else []
        self._sets = (wakers, [fd], [fd]) if writing else ([fd, *wakers], [], [])
        # select() cannot take a descriptor past 1023, so it serves only where poll() is missing.
        self._poll = select.poll() if hasattr(select, "poll") else None
        if self._poll:
            self._poll.register(fd, select.POLLOUT if writing else select.POLLIN)
            if waker:
                self._poll.register(waker.fd, select.POLLIN)

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether the descriptor is ready."""
        if self._poll:
            ready = dict(self._poll.poll(None if timeout is None else timeout * 1000))
        else:
            ready = {fd: 1 for each in select.select(*self._sets, timeout) for fd in each}
        if self._waker and self._waker.fd in ready:
            self._waker.reset()
        return self._fd in ready
