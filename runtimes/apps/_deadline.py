"""Runs a function on a thread that is stopped when its time is up."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_GRACE = 0.25  # Seconds that clean-up code gets before it is interrupted too.
_TRIES = 2


class Interrupted(KeyboardInterrupt):
    """Raised in the thread. unittest and asyncio let a KeyboardInterrupt through."""

    def __del__(self) -> None:
        # If the code has caught and dropped this, as a retry loop with a bare `except` does,
        # another sent from outside would land in the same `try`. The next line is outside it.
        job = threading.current_thread()
        if isinstance(job, Job) and job._running:
            sys.settrace(lambda *_: None)
            frame: FrameType | None = sys._getframe(1)
            while frame and frame.f_code is not Job.run.__code__:
                frame.f_trace = _interrupt_line
                frame = frame.f_back


def _interrupt_line(frame: FrameType, event: str, argument: object) -> Any:
    if event == "line":
        raise Interrupted
    return _interrupt_line


class Job(threading.Thread, Generic[T]):
    """Start it, `wait` for it, and `stop` it if `result` is still None."""

    def __init__(self, function: Callable[[], T]) -> None:
        super().__init__(name="sansio-peer-job", daemon=True)
        self.result: T | None = None
        self._function = function
        self._gate = threading.Lock()
        self._running = False
        self._cancelled = False
        self._settled = threading.Event()

    def run(self) -> None:
        try:
            try:
                with self._gate:
                    self._running = not self._cancelled
                if self._running:
                    self.result = self._function()
            finally:
                self._leave()
        except Interrupted:
            self._leave()  # It may have landed in the first.
        finally:
            self._settled.set()

    def _leave(self) -> None:
        with self._gate:
            self._running = False
        for _ in range(2):  # A backward jump delivers one that is pending, before `threading` runs.
            pass

    def wait(self, timeout: float) -> None:
        """Return when the function has ended, `stop` is called, or the time is up."""
        self._settled.wait(min(timeout, threading.TIMEOUT_MAX))

    def stop(self) -> bool:
        """Interrupt the function. False if it is in a C call, and ends only when that returns."""
        self._settled.set()
        for _ in range(_TRIES):
            with self._gate:
                self._cancelled = True
                if self._running:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(self.ident or 0), ctypes.py_object(Interrupted)
                    )
            self.join(_GRACE)
        return not self.is_alive()
