"""A child process: its start, its stderr, its exit and its end.

Two threads watch it, on every runtime, so its stderr is drained even while an event loop is
busy, and it needs no task group.
"""

from __future__ import annotations

import codecs
import contextlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

from sansio import ConnectionClosed

from .command import Text, arguments, environment, locate
from .link import CHUNK, POSIX, End, Link, Pipe, Poller, Waker, discard

if sys.platform == "win32":
    from .windows_job import Group
else:
    from .group import Group
from .terminal import harmless

Stderr: TypeAlias = Literal["keep", "inherit", "stdout"] | Callable[[bytes], object]

_LINGER = 0.25  # How long after the exit a process that inherited a pipe may still write to it.
_QUOTED = 2000  # The characters of stderr in an error's message.


class Child(Link):
    """A process in a group of its own. Call `watch` next; `close` blocks until it is gone."""

    def __init__(
        self,
        argv: Sequence[Text],
        cwd: Text | None,
        env: Mapping[str, str | None] | None,
        inherit_env: bool,
        stderr: Stderr,
        max_stderr: int,
        close_timeout: float,
    ) -> None:
        if not callable(stderr) and stderr not in ("keep", "inherit", "stdout"):
            raise ValueError(
                f"stderr must be 'keep', 'inherit', 'stdout' or a function, not {stderr!r}"
            )
        if max_stderr < 0 or not close_timeout >= 0:
            raise ValueError("max_stderr and close_timeout cannot be negative")
        args, variables = arguments(argv), environment(env, inherit_env)
        self._command = args[0]  # Its arguments may hold secrets.
        try:
            with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
                args = locate(args, cwd, variables)
                writer, stdin = _pipe("w", ours, theirs)
                reader, stdout = _pipe("r", ours, theirs)
                self._errors, errors = _pipe("r", ours, theirs)
                self._waker = ours.enter_context(contextlib.closing(Waker()))
                self.group = Group(
                    args,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout if stderr == "stdout" else errors,
                    cwd=cwd or None,
                    env=variables,
                )
                ours.pop_all()
        except OSError as error:
            message = f"cannot start {self._command!r}: {error.strerror or error}"
            raise OSError(error.errno, message) from None
        self._process = self.group.process
        self.pid = self._process.pid
        self.ends_its_output = hasattr(reader, "end_when_dry")
        """Whether the output comes to an end by itself, even if another process holds the pipe."""
        super().__init__(reader, writer, f"{os.path.basename(self._command)} (pid {self.pid})")
        self._forward = (
            stderr if callable(stderr) else _inheriting() if stderr == "inherit" else None
        )
        self._max_stderr = max_stderr
        self.close_timeout = close_timeout
        self._tail = b""
        self._reaped = threading.Event()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def watch(self, on_exit: Callable[[], None], on_silence: Callable[[], None]) -> None:
        """Start the threads.

        One calls `on_exit` when status and stderr are complete, and `on_silence` when no more
        output should be waited for, whoever still holds the pipes.
        """
        try:
            for target in self._drain, lambda: self._reap(on_exit, on_silence):
                thread = threading.Thread(target=target, name=f"sansio {self.name}", daemon=True)
                thread.start()
                self._threads.append(thread)
        except BaseException:
            self.group.signal(force=True)
            self._process.wait()
            self._reaped.set()
            self._release()
            raise

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    @property
    def stderr(self) -> str:
        # The cut may have fallen inside a character.
        return self._tail.lstrip(bytes(range(0x80, 0xC0))).decode(errors="replace")

    def cause(self) -> ConnectionClosed:
        code, stderr = self.returncode, self.stderr
        if code is None:
            what = "closed its pipe, but has not exited"
        elif code >= 0:
            what = f"exited with status {code}"
        else:
            names = {member.value: member.name for member in signal.Signals}
            what = f"was killed by {names.get(-code, f'signal {-code}')} (status {code})"
        message = f"{self._command!r} {what}"
        if quoted := stderr.strip()[-_QUOTED:]:
            message += f"; its stderr ends:\n{quoted}"
        return ConnectionClosed(message, returncode=code, stderr=stderr)

    def _drain(self) -> None:
        poller = Poller(self._errors.fileno(), self._waker)
        with contextlib.closing(self._errors), contextlib.suppress(OSError):
            while not self._closed.is_set():
                poller.wait()
                try:
                    data = self._errors.recv(CHUNK)
                except BlockingIOError:
                    continue
                if not data:
                    break
                self._tail = (self._tail + data)[-self._max_stderr :] if self._max_stderr else b""
                try:
                    if self._forward:
                        self._forward(data)
                except Exception:
                    self._forward = None
                    logging.getLogger("sansio").exception(
                        "the stderr of %s is no longer passed on", self.name
                    )

    def _reap(self, on_exit: Callable[[], None], on_silence: Callable[[], None]) -> None:
        self._process.wait()
        self.group.runs()  # Notes an empty group before its number can be reused.
        self._reaped.set()
        self._threads[0].join(_LINGER)
        on_exit()
        if not self._closed.wait(_LINGER):
            on_silence()
            if end_when_dry := getattr(self.reader, "end_when_dry", None):
                # If no process of the group is left, a stalled read is only slow, so wait longer.
                end_when_dry(2 * _LINGER if self.group.runs() else 5, self._closed)

    def disown(self) -> None:
        self.group.close()
        self._errors.close()
        super().disown()

    def _group_runs(self) -> bool:
        return not self._reaped.is_set() or self.group.runs()

    def close(self, *, warn: bool = True) -> None:
        """Two fifths of the budget follow the end of stdin, two SIGTERM, and one SIGKILL."""
        fifth = self.close_timeout / 5
        try:
            self.writer.close()
            fifths = 2 if self.group.can_be_asked else 4
            lingers = self._wait_while(lambda: not self._reaped.is_set(), fifths * fifth)
            if warn and lingers and (unread := _unread_input(self.pid)):
                logging.getLogger("sansio").warning(
                    "%s is ended with %d bytes of its stdin unread (close_timeout)",
                    self.name,
                    unread,
                )
            self.group.signal(force=False)
            self._wait_while(self._group_runs, 2 * fifth)
        finally:  # Ctrl-C cuts the waiting short, and leaves nothing running.
            try:
                self.group.signal(force=True)
                stuck = self._wait_while(self._group_runs, max(fifth, 1))
            finally:
                self._release()
        if stuck:
            raise TimeoutError(f"{self.name} or a process of its group still runs after SIGKILL")

    def _wait_while(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (holds := condition()) and time.monotonic() < deadline:
            discard(self.reader, 16)  # Or a child that writes as it ends would block on the pipe.
            if self._reaped.is_set():
                time.sleep(0.01)
            else:
                self._reaped.wait(0.005)
        return holds

    def _release(self) -> None:
        others = [thread for thread in self._threads if thread is not threading.current_thread()]
        if others:
            others[0].join(_LINGER)  # For the end of stderr.
        self._closed.set()
        self._waker.wake()
        for thread in others:
            thread.join(_LINGER)
        if not self._threads:
            self._errors.close()
        self._waker.close()
        self.group.close()
        super().close()


def _unread_input(pid: int) -> int:
    """Only Linux can tell, now that our own end of the pipe is closed."""
    if sys.platform == "linux":
        import fcntl
        import termios

        with contextlib.suppress(OSError):
            if os.readlink(path := f"/proc/{pid}/fd/0").startswith("pipe:"):
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
                    size = fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))
                return int.from_bytes(size, sys.byteorder)
    return 0


def _pipe(mode: str, ours: contextlib.ExitStack, theirs: contextlib.ExitStack) -> tuple[End, int]:
    """Return our end of a new pipe, and the child's."""
    near, far = os.pipe() if mode == "r" else reversed(os.pipe())
    theirs.callback(os.close, far)
    end: End
    if POSIX:
        os.set_blocking(near, False)
        end = Pipe(near, mode)
    else:
        from .pump import Pump

        end = Pump(near, mode)
    ours.callback(end.close)
    return end, far


def _inheriting() -> Callable[[bytes], None]:
    if not os.isatty(2):
        return _inherit
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda data: _inherit(harmless(decoder.decode(data)).encode())


def _inherit(data: bytes) -> None:
    with contextlib.suppress(OSError):  # The tail is kept all the same.
        while data:
            try:
                data = data[os.write(2, data) :]
            except BlockingIOError:
                Poller(2, writing=True).wait()
