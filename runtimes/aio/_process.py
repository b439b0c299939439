"""A child process as a transport."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence

import anyio
from anyio.lowlevel import checkpoint

from sansio import ConnectionClosed

from .._child import EXIT_TIMEOUT, Child, Stderr
from .._command import Text
from .._link import CHUNK, CLOSED
from ._channel import Channel
from ._native import native


async def spawn(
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
    await checkpoint()
    return ChildProcess(Child(argv, cwd, env, inherit_env, stderr, max_stderr, close_timeout))


class ChildProcess(Channel):
    """Made by `spawn`. It sends to the child's stdin, and receives from its stdout."""

    def __init__(self, child: Child) -> None:
        super().__init__(child)
        self._child = child
        self._exited = anyio.Event()
        self._stopped = anyio.Event()
        self._failure: Exception | None = None
        from_thread = native().from_thread
        child.watch(
            from_thread(self._exited.set), from_thread(lambda: self._stop_waiting("it has exited"))
        )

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

    async def wait(self) -> int:
        """Wait for its exit, and return the status. A child whose output is unread may block."""
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    def terminate(self) -> None:
        """Send SIGTERM to its process group."""
        self._child.send_signal(force=False)

    def kill(self) -> None:
        """Send SIGKILL to its process group."""
        self._child.send_signal(force=True)

    async def send(self, data: bytes) -> None:
        try:
            await super().send(data)
        except OSError as error:
            if self._closed or (self._refusal and self._watching):
                raise  # Our own doing.
            raise await self._cause() from error

    async def _cause(self) -> ConnectionClosed:
        if not self._exited.is_set():
            with anyio.move_on_after(EXIT_TIMEOUT):
                await self._exited.wait()
        return self._child.cause()

    async def aclose(self) -> None:
        """End its stdin, then terminate, then kill its process group, even if cancelled.

        Raise `TimeoutError` if something survives.
        """
        if not self._closed:
            self._closed = True
            self._stop_waiting(CLOSED)
            done = native().from_thread(self._stopped.set)
            # No daemon: it finishes even if the loop and the program end first.
            thread = threading.Thread(target=self._stop, args=[done], name="sansio close")
            try:
                thread.start()
            except RuntimeError:
                self._stop(done)
        await native().wait_shielded(self._stopped)
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _stop(self, done: Callable[[], None]) -> None:
        try:
            self._child.close()
        except Exception as error:
            self._failure = error
        finally:
            done()
