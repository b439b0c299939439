"""Threads that make a socket of what cannot be waited on: a file, a terminal, a Windows pipe."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import operator
import select
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .link import CHUNK, PIPE_CAPACITY, POSIX, socket_pair

_FLUSH_TIMEOUT = 5


class Pump(socket.socket):
    """Owns a blocking descriptor, and is the socket for its one direction."""

    def __init__(self, fd: int, mode: str) -> None:
        near, self._far = socket_pair()
        super().__init__(near.family, fileno=near.detach())
        self.setblocking(False)
        self._far.setblocking(True)
        self._fd = fd
        self._failure: OSError | None = None
        self._moved = 0
        self._busy_since: float | None = None  # When the present call on the descriptor began.
        # A daemon that holds no lock: a read that never returns cannot hold up the exit.
        self._thread = threading.Thread(target=self._run, args=[mode], name="sansio", daemon=True)
        if mode == "w":
            atexit.register(self._flush)
        self._thread.start()

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(size, flags)
        if not data and self._failure:
            raise self._failure
        return data

    def end_when_dry(self, patience: float, stop: threading.Event) -> None:
        """End the input after what a dead writer left, though another process holds the pipe."""
        most = self._moved + PIPE_CAPACITY
        while self._thread.is_alive() and self._moved < most and not stop.wait(0.02):
            if (since := self._busy_since) and time.monotonic() - since > patience:
                break
        with contextlib.suppress(OSError):
            self._far.shutdown(socket.SHUT_WR)

    def has_reader(self) -> bool:
        """Whether what is sent may still be read."""
        if sys.platform == "win32" and self._thread.is_alive() and not self._busy_since:
            from .windows import pipe_has_reader

            with contextlib.suppress(OSError):
                return pipe_has_reader(self._fd)
        return self._thread.is_alive()

    def _flush(self) -> None:
        self.close()
        self._thread.join(_FLUSH_TIMEOUT)

    def _run(self, mode: str) -> None:
        try:
            # Unlike os.read and os.write, this speaks UTF-8 to a Windows console.
            with open(self._fd, mode + "b", buffering=0) as file, _real_thread() as call:
                if mode == "r":
                    self._copy_in(partial(call, file.read))
                else:
                    self._copy_out(partial(call, file.write))
        except OSError as error:
            self._failure = error
        finally:
            self._far.close()
            atexit.unregister(self._flush)

    def _copy_in(self, read: Callable[[int], bytes | None]) -> None:
        far = self._far
        # `far` turns readable at close, so the pump does not stay to eat a terminal's next line.
        while not (POSIX and far.fileno() in _readable(self._fd, far.fileno())):
            self._busy_since = time.monotonic()
            data = read(CHUNK)
            self._busy_since = None
            if data == b"":
                break
            if data:  # None, if another process has made it non-blocking and read first.
                far.sendall(data)
                self._moved += len(data)

    def _copy_out(self, write: Callable[[bytes], int | None]) -> None:
        while data := self._far.recv(CHUNK):
            self._busy_since = time.monotonic()
            while data:
                data = data[write(data) :]
            self._busy_since = None


@contextlib.contextmanager
def _real_thread() -> Iterator[Callable[..., Any]]:
    """Give a way to make a blocking call. Under gevent, our "thread" would stop all the others."""
    monkey = sys.modules.get("gevent.monkey")
    if not (monkey and monkey.is_module_patched("threading")):
        yield operator.call
        return
    with importlib.import_module("gevent.threadpool").ThreadPoolExecutor(1) as executor:
        yield lambda *call: executor.submit(*call).result()


def _readable(*fds: int) -> list[int]:
    if max(fds) < 1024:  # The poll() of macOS does not work on terminals.
        return select.select(fds, [], [])[0]
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll()]
