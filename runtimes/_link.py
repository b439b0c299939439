"""Sockets and pipes as the operating system has them. Each runtime adds its way of waiting."""

from __future__ import annotations

import contextlib
import io
import os
import select
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

CHUNK = 64 * 1024
POSIX = sys.platform != "win32"
# The most that a pipe can hold on Linux, and more than elsewhere.
_PIPE_CAPACITY = 1024 * 1024

CLOSED = "the transport is closed"
ENDED = "nothing can be sent after send_eof()"
CUT = "an earlier send was interrupted part-way, which ended the transport's output"


def check_max_bytes(max_bytes: int) -> None:
    if max_bytes < 1:
        raise ValueError(f"max_bytes must be at least 1, not {max_bytes!r}")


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
        self._leftover = _PIPE_CAPACITY

    def read_leftover(self, size: int) -> bytes:
        """Read what a dead peer left behind, though another process may go on writing."""
        try:
            data = self.reader.recv(size) if self._leftover > 0 else b""
        except BlockingIOError:
            data = b""
        self._leftover = self._leftover - len(data) if data else 0
        return data

    def prepare_close(self) -> None:
        """Make sure that what was sent will still arrive."""

    def interrupt(self) -> None:
        """Wake the threads that wait on a socket. Those that wait on a pipe need a `Waker`."""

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


class Waker:
    """A descriptor that turns readable for good, to end the waits of other threads."""

    def __init__(self) -> None:
        self._reader: End
        self._writer: End
        if POSIX:
            reader, writer = os.pipe()
            self._reader, self._writer = Pipe(reader, "r"), Pipe(writer, "w")
        else:
            import socket

            self._reader, self._writer = socket.socketpair()
        self.fd = self._reader.fileno()

    def wake(self) -> None:
        # Closing the pipe would not do, as a forked process may hold a copy.
        self._writer.send(b"!")

    def close(self) -> None:
        self._writer.close()
        self._reader.close()


class Poller:
    """Lets one thread at a time wait until a descriptor is ready, or `waker` is woken."""

    def __init__(self, fd: int, waker: Waker | None = None, *, writing: bool = False) -> None:
        wakers = [waker.fd] if waker else []
        self._sets = (wakers, [fd], [fd]) if writing else ([fd, *wakers], [], [])
        # select() cannot take a descriptor past 1023, so it serves only where poll() is missing.
        self._poll = select.poll() if hasattr(select, "poll") else None
        if self._poll:
            self._poll.register(fd, select.POLLOUT if writing else select.POLLIN)
            if waker:
                self._poll.register(waker.fd, select.POLLIN)

    def wait(self, timeout: float | None = None) -> bool:
        """Return False if the time ran out."""
        if self._poll:
            return bool(self._poll.poll(None if timeout is None else timeout * 1000))
        return any(select.select(*self._sets, timeout))


def deadline_after(timeout: float | None) -> float | None:
    # poll() counts milliseconds in 32 bits, so 24 days and more are taken as no limit.
    return None if timeout is None or timeout > 2e6 else time.monotonic() + timeout


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - time.monotonic())
