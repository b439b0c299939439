"""Takes over the program's standard input and output, and gives them back."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import select
import stat
import sys
import threading
from typing import TYPE_CHECKING

from sansio import LocalProtocolError

from .link import POSIX, End, Link, Pipe, Poller

if TYPE_CHECKING:
    import socket

_taken = threading.Lock()


class StdioLink(Link):
    """Private copies of descriptors 0 and 1, which meanwhile are the null device and stderr.

    The shell and other processes share the originals' flags, so neither is made non-blocking.
    """

    def __init__(self) -> None:
        # The number of a stream that was closed at the start may be anyone's by now.
        if not sys.__stdin__ or not sys.__stdout__:
            raise OSError(errno.EBADF, "the program was started without a stdin or a stdout")
        if not _taken.acquire(blocking=False):
            raise LocalProtocolError("stdio() is in use; close that transport first")
        with contextlib.ExitStack() as undo:
            undo.callback(_taken.release)
            _fill_standard_descriptors()
            self._stdin = undo.enter_context(io.FileIO(os.dup(0), "r"))
            self._stdout = undo.enter_context(io.FileIO(os.dup(1), "w"))
            reader = undo.enter_context(contextlib.closing(_reader(_binary_copy(0))))
            writer = undo.enter_context(contextlib.closing(_writer(_binary_copy(1))))
            if POSIX:  # uvloop makes whatever it watches non-blocking.
                for fd in 0, 1:
                    undo.callback(os.set_blocking, fd, os.get_blocking(fd))
            undo.callback(self._restore)
            with open(os.devnull, "r+b") as null:
                os.dup2(null.fileno(), 0)
                os.dup2(2 if sys.__stderr__ else null.fileno(), 1)
            # A stray print then shows at once. One that was still buffered goes to stderr too.
            if isinstance(sys.stdout, io.TextIOWrapper):
                undo.callback(_buffer_lines, sys.stdout, sys.stdout.line_buffering)
                _buffer_lines(sys.stdout, True)
            super().__init__(reader, writer, "stdio")
            self._undo = undo.pop_all()

    def _restore(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if sys.__stdout__:
                sys.__stdout__.flush()
        os.dup2(self._stdin.fileno(), 0)
        if not self._stdout.closed:
            os.dup2(self._stdout.fileno(), 1)

    def end_output(self) -> None:
        # The peer sees the end only when no copy is left, so there is none to give back.
        if POSIX and not self._stdout.closed and _is(stat.S_IFSOCK, self._stdout.fileno()):
            import socket

            with contextlib.suppress(OSError), _socket(self._stdout.fileno()) as sock:
                sock.shutdown(socket.SHUT_WR)
        self.writer.close()
        self._stdout.close()

    def close(self) -> None:
        self._undo.close()

    def disown(self) -> None:
        self._stdin.close()
        self._stdout.close()
        super().disown()


def _buffer_lines(stream: io.TextIOWrapper, line_buffering: bool) -> None:
    with contextlib.suppress(OSError, ValueError):
        stream.reconfigure(line_buffering=line_buffering)  # This flushes.


def _fill_standard_descriptors() -> None:
    """Open the null device on any of 0 to 2 that is closed, or a private copy would land there."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def _binary_copy(fd: int) -> int:
    copy = os.dup(fd)  # Not inheritable.
    if sys.platform == "win32":
        import msvcrt

        msvcrt.setmode(copy, os.O_BINARY)
    return copy


def _is(kind: int, fd: int) -> bool:
    return stat.S_IFMT(os.fstat(fd).st_mode) == kind


def _socket(fd: int) -> socket.socket:
    """Return a socket on a copy of `fd`, with its flags as they were."""
    import socket

    blocking = os.get_blocking(fd)
    sock = socket.socket(fileno=os.dup(fd))
    sock.setblocking(blocking)  # Undoes socket.setdefaulttimeout().
    return sock


def _reader(fd: int) -> End:
    if POSIX and (_is(stat.S_IFIFO, fd) or _is(stat.S_IFSOCK, fd)):
        return Pipe(fd, "r")  # It may block, but is read only when it is ready.
    from .pump import Pump

    return Pump(fd, "r")


def _writer(fd: int) -> End:
    if not POSIX:
        from .pump import Pump

        return Pump(fd, "w")
    if _is(stat.S_IFREG, fd):
        return Pipe(fd, "w")
    if sys.platform == "linux" and _is(stat.S_IFSOCK, fd):
        return _SharedSocket(fd)
    if sys.platform == "linux" and (_is(stat.S_IFIFO, fd) or os.isatty(fd)):
        # Opened anew it has flags of its own, though a terminal's master would be a new terminal.
        path = f"/proc/self/fd/{fd}"
        with contextlib.suppress(OSError):
            if not os.readlink(path).endswith("/ptmx"):
                private = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
                os.close(fd)
                return Pipe(private, "w")
    return _SharedPipe(fd)


class _SharedSocket(Pipe):
    """What Node.js gives its children. Each send says by itself that it must not block."""

    def __init__(self, fd: int) -> None:
        import socket

        super().__init__(fd, "w")
        self._socket, flags = _socket(fd), int(socket.MSG_DONTWAIT)
        self.send = lambda data: self._socket.send(data, flags)
        self.close = self._close

    def _close(self) -> None:
        self._socket.close()
        self._file.close()


class _SharedPipe(Pipe):
    """A blocking descriptor, which takes PIPE_BUF bytes at once whenever it is writable."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd, "w")
        self._poller = Poller(fd, writing=True)
        self.send = self._send

    def _send(self, data: bytes | memoryview) -> int:
        if not self._poller.wait(0):
            raise BlockingIOError
        return os.write(self.fileno(), data[: select.PIPE_BUF])
