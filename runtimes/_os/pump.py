"""Threads that make a socket of what cannot be waited on: a file, a terminal, a Windows pipe."""

from __future__ import annotations

import atexit
import os
import select
import socket
import threading

from .link import CHUNK, POSIX

_FLUSH_TIMEOUT = 5


class Pump:
    """Owns a blocking descriptor, as an `End` for one direction."""

    def __init__(self, fd: int, mode: str) -> None:
        self._near, far = socket.socketpair()
        self._near.setblocking(False)
        far.setblocking(True)
        self._failure: OSError | None = None
        self.fileno = self._near.fileno
        self.send = self._near.send
        self.close = self._near.close
        # A daemon that holds no lock: a read that never returns cannot hold up the exit.
        self._thread = threading.Thread(
            target=self._run, args=(fd, mode, far), name="sansio pump", daemon=True
        )
        if mode == "w":
            atexit.register(self._flush)
        self._thread.start()

    def recv(self, size: int, /) -> bytes:
        data = self._near.recv(size)
        if not data and self._failure:
            raise self._failure
        return data

    def _flush(self) -> None:
        self._near.close()
        self._thread.join(_FLUSH_TIMEOUT)

    def _run(self, fd: int, mode: str, far: socket.socket) -> None:
        try:
            (_copy_in if mode == "r" else _copy_out)(fd, far)
        except OSError as error:
            self._failure = error
        finally:
            os.close(fd)
            far.close()
            atexit.unregister(self._flush)


def _copy_in(fd: int, far: socket.socket) -> None:
    # `far` turns readable at close, so the pump does not stay to eat a terminal's next line.
    while not (POSIX and far.fileno() in _readable(fd, far.fileno())):
        if not (data := os.read(fd, CHUNK)):
            break
        far.sendall(data)


def _readable(*fds: int) -> list[int]:
    if max(fds) < 1024:  # The poll() of macOS does not work on terminals.
        return select.select(fds, [], [])[0]
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll()]


def _copy_out(fd: int, far: socket.socket) -> None:
    while data := far.recv(CHUNK):
        while data:
            data = data[os.write(fd, data) :]
