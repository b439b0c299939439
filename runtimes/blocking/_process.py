"""A child process as a transport."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence

from sansio import ConnectionClosed

from .._child import EXIT_TIMEOUT, Child, Stderr
from .._command import Text
from .._link import CHUNK, deadline_after, time_left
from ._channel import Channel


def spawn(
    argv: Sequence[Text],
    *,
    cwd: Text | None = None,
    env: Mapping[str, str | None] | None = None,
    inherit_env: bool = True,
    stderr: Stderr = "keep",
    max_stderr: int = CHUNK,
    close_timeout: float = 5,
) -> ChildProcess:
    """Start a program, without a shell, or raise an `OSError` that names it.

    `env` changes the inherited environment, or an empty one; None unsets a variable.
    The last `max_stderr` bytes of stderr are kept. `stderr` may also pass it on: "inherit"
    to our own, or to a function, which a background thread calls with each chunk. "stdout"
    merges it into the transport instead. Closing takes about `close_timeout` seconds at most.
    """
    return ChildProcess(Child(argv, cwd, env, inherit_env, stderr, max_stderr, close_timeout))


class ChildProcess(Channel):
    """Made by `spawn`. It sends to the child's stdin, and receives from its stdout."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._exited = threading.Event()
        super().__init__(child)
        child.watch(self._exited.set, lambda: self._stop_waiting("it has exited"))

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs, then its exit status, or minus the signal that killed it."""
        return self._child.returncode

    @property
    def stderr(self) -> str:
        """The end of what it has written to stderr so far."""
        return self._child.stderr

    def wait(self, *, timeout: float | None = None) -> int:
        """Wait for its exit, and return the status. A child whose output is unread may block."""
        if not self._exited.wait(time_left(deadline_after(timeout))):
            raise self._timed_out("waiting for")
        assert self.returncode is not None
        return self.returncode

    def terminate(self) -> None:
        """Send SIGTERM to its process group."""
        self._child.send_signal(force=False)

    def kill(self) -> None:
        """Send SIGKILL to its process group."""
        self._child.send_signal(force=True)

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        try:
            super().send(data, timeout=timeout)
        except ConnectionError as error:
            if self._closed or (self._refusal and self._watching):
                raise  # Our own doing.
            raise self._cause() from error

    def _abort(self) -> None:
        self.kill()
        super()._abort()

    def _cause(self) -> ConnectionClosed:
        self._exited.wait(EXIT_TIMEOUT)
        return self._child.cause()

    def close(self) -> None:
        """End its stdin, then terminate, then kill its process group.

        Raise `TimeoutError` if something survives.
        """
        super().close()
