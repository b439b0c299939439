"""A child process as a transport."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping, Sequence

from sansio import ConnectionClosed

from ..._os.child import Child, Stderr
from ..._os.command import Text
from ..._os.link import CHUNK
from .._runtime import Runtime
from .._waits import check_callback, outlast, until
from ._channel import FORKED, Channel
from ._stream import CLOSED

_EXITED = "it has exited"
_EXIT_TIMEOUT = 1  # Seconds to wait for the exit status, once a pipe has ended.


async def spawn(
    rt: Runtime,
    argv: Sequence[Text],
    *,
    cwd: Text | None = None,
    env: Mapping[str, str | None] | None = None,
    inherit_env: bool = True,
    stderr: Stderr = "keep",
    max_stderr: int = CHUNK,
    close_timeout: float = 5,
) -> ChildProcess:
    """Start a program, without a shell, and return a stream to its stdin and stdout.

    Use the result in a `with` block, which ends the program and all that it has started. If the
    program cannot be started, this raises an `OSError` that names it.

    Args:
        argv: The command and its arguments. The command is found through the child's `PATH`,
            or relative to `cwd` if it has a directory.
        cwd: The working directory, by default the parent's.
        env: Variables to set. None as a value unsets one.
        inherit_env: False starts from an empty environment.
        stderr: "keep" only keeps its end. "inherit" also copies it to our own stderr, with
            control characters spelled out if that is a terminal. A function is also called with
            each chunk, from a background thread. "stdout" merges it into the stream instead.
        max_stderr: How many of the last bytes of stderr are kept.
        close_timeout: The seconds that closing may take.
    """
    if callable(stderr):
        check_callback(rt, "stderr", stderr, awaited=False)
    await rt.check_cancelled()
    return ChildProcess(rt, Child(argv, cwd, env, inherit_env, stderr, max_stderr, close_timeout))


class ChildProcess(Channel):
    """A program that `spawn` has started: a `Stream` to its stdin and from its stdout.

    If it dies, `send` raises a `ConnectionClosed` with its status and the end of its stderr.
    Closing it ends it, and all that it has started. That also happens when the event loop or your
    program ends, and when a blocking one is dropped.
    """

    def __init__(self, rt: Runtime, child: Child) -> None:
        super().__init__(rt, child)
        self._child = child
        self._changed = rt.signal()
        self._exited = self._stopped = False
        self._failure: Exception | None = None
        try:
            child.watch(rt.from_thread(self._note_exit), rt.from_thread(self._note_silence))
        except BaseException:
            self._closed = CLOSED
            raise
        self._ending = rt.ending(bool, self._end, self.kill)

    @property
    def pid(self) -> int:
        """The id of the process. On POSIX it is also the id of its process group."""
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs, then its exit status, or minus the signal that killed it."""
        return self._child.returncode

    @property
    def stderr(self) -> str:
        """The last `max_stderr` bytes that the process has written to stderr, as text.

        It is complete once `wait` has returned.
        """
        return self._child.stderr

    async def wait(self, *, timeout: float | None = None) -> int:
        """Wait for the process to exit, and return its `returncode`.

        After `timeout` seconds this raises `TimeoutError`, and the process runs on. Keep reading
        its output meanwhile, or it may block on a full pipe and never exit.
        """
        if self._closed == FORKED:
            raise ConnectionClosed(FORKED)
        if not await until(self._rt, self._changed, lambda: self._exited, timeout):
            raise self._timed_out("waiting for")
        assert self.returncode is not None
        return self.returncode

    def terminate(self) -> None:
        """Ask the process, and all that it has started, to end, by SIGTERM.

        This returns at once, so call `wait` next. On Windows it is the same as `kill`.
        """
        self._child.group.signal(force=False)

    def kill(self) -> None:
        """End the process, and all that it has started, by SIGKILL.

        This returns at once, so call `wait` next. It does nothing if they have all exited.
        """
        self._child.group.signal(force=True)

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        try:
            await super().send(data, timeout=timeout)
        except ConnectionError as error:
            if self._closed or (isinstance(error, ConnectionClosed) and self._refusal != _EXITED):
                raise  # This side closed or ended the output, so the child is not the cause.
            raise await self._cause() from error

    def _note_exit(self) -> None:
        self._exited = True
        self._changed.notify_all()

    def _note_silence(self) -> None:
        if not self._child.ends_its_output:
            self._stop_waiting(_EXITED)
        elif self._watching:
            self._refusal = _EXITED
            self._output.close()

    async def _cause(self) -> ConnectionClosed:
        if self._closed == FORKED:
            return ConnectionClosed(FORKED)
        await until(self._rt, self._changed, lambda: self._exited, _EXIT_TIMEOUT)
        return self._child.cause()

    async def aclose(self) -> None:
        """End the process and all that it has started, within `close_timeout`.

        This closes its stdin, then sends SIGTERM, and at last SIGKILL, with a wait after each. It
        goes on through a cancel, and raises `TimeoutError` if a process survives.
        """
        if self._closed != FORKED:
            self._begin_closing()
            await self._ending.wait(shield=True)
            failure, self._failure = self._failure, None
            if failure:
                raise failure

    def _abort(self) -> None:
        with self._rt.lock:
            if self._closed != FORKED:
                self.kill()
                self._begin_closing()

    def _begin_closing(self) -> None:
        self._closed = CLOSED
        self._stop_waiting(CLOSED)
        self._changed.notify_all()
        self._ending.begin()

    async def _end(self) -> None:
        rt = self._rt
        if self._adopted:  # Its owner is closing too, and may still have messages to send.
            await outlast(rt, self._changed, lambda: self._closed, self._child.close_timeout)
        self._begin_closing()
        done = rt.from_thread(self._note_stop)
        try:
            # No daemon: it finishes even if the loop and the program end first.
            threading.Thread(target=self._stop, args=[done], name="sansio", daemon=False).start()
        except RuntimeError:
            self._stop(done)
        await outlast(rt, self._changed, lambda: self._stopped, math.inf)

    def _stop(self, done: Callable[[], None]) -> None:
        try:
            self._child.close(warn=self._warns_of_loss)
        except Exception as error:
            self._failure = error
        finally:
            done()

    def _note_stop(self) -> None:
        self._stopped = True
        self._changed.notify_all()
