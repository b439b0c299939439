"""The threads of one connection."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import Any

_IDLE_SECONDS = 10


class Pool:
    """Runs each function at once, on an idle thread or a new one.

    A ThreadPoolExecutor would do, but that its threads hold up the interpreter's exit.
    The thread that has idled least goes first, so that light work lets a burst's threads expire.
    When the last function ends, so does every thread: there is nothing to close.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A finalizer may start work from inside `start`.
        self._threads: set[threading.Thread] = set()
        self._idle: dict[queue.SimpleQueue[Any], None] = {}  # Their inboxes, newest last.
        self._busy = 0
        self._drained = threading.Event()
        self._drained.set()

    def start(self, function: Callable[..., object], *args: Any) -> None:
        """Raise RuntimeError if there are no more threads."""
        with self._lock:
            if self._idle:
                self._idle.popitem()[0].put((function, args))
            else:
                if not self._busy:
                    self._threads.clear()
                # In a list that the thread empties, or the arguments would live as long as it.
                thread = threading.Thread(
                    target=self._serve, args=[[(function, args)]], name="sansio", daemon=True
                )
                thread.start()
                self._threads.add(thread)
                self._drained.clear()
            self._busy += 1

    def join(self, timeout: float) -> None:
        """Wait for the threads to end, if their work does within `timeout`."""
        if threading.current_thread() not in self._threads and self._drained.wait(timeout):
            for thread in list(self._threads):
                thread.join(_IDLE_SECONDS)

    def _serve(self, first: list[Any]) -> None:
        work, inbox = first.pop(), queue.SimpleQueue[Any]()
        while work:
            try:
                work[0](*work[1])
            except BaseException:
                self._next(None)
                raise
            del work
            work = self._next(inbox)
        with self._lock:
            if self._busy:  # Else it stays, for `join`.
                self._threads.discard(threading.current_thread())

    def _next(self, inbox: queue.SimpleQueue[Any] | None) -> Any:
        with self._lock:
            self._busy -= 1
            if not self._busy:
                self._drained.set()
                while self._idle:
                    self._idle.popitem()[0].put(None)
            if inbox is None or not self._busy:
                return None
            self._idle[inbox] = None
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                self._idle.pop(inbox, None)
                return None if inbox.empty() else inbox.get()
