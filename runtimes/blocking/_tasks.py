"""The threads of one connection."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

_IDLE_SECONDS = 10


class Tasks:
    """Runs each function at once, on an idle thread or a new one, in the context of its making.

    A ThreadPoolExecutor would do, but that its threads hold up the interpreter's exit.
    The thread that has idled least goes first, so that light work lets a burst's threads expire.
    """

    def __init__(self) -> None:
        self._variables = contextvars.copy_context()
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._idle: dict[queue.SimpleQueue[Any], None] = {}  # Their inboxes, newest last.
        self._closed = False

    def start(self, function: Callable[..., object], *args: Any) -> None:
        with self._lock:
            if self._idle:
                self._idle.popitem()[0].put((function, args))
                return
        # In a list that the thread empties, or its first arguments would live as long as it does.
        threading.Thread(
            target=self._serve, args=[[(function, args)]], name="sansio", daemon=True
        ).start()

    def close(self) -> None:
        """Let each thread end when its function does."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.popitem()[0].put(None)

    def join(self, timeout: float) -> None:
        deadline = monotonic() + timeout
        with self._lock:
            threads = self._threads - {threading.current_thread()}
        for thread in threads:
            thread.join(max(0, deadline - monotonic()))

    def _serve(self, first: list[Any]) -> None:
        with self._lock:
            self._threads.add(threading.current_thread())
        work, inbox = first.pop(), queue.SimpleQueue[Any]()
        while work:
            self._variables.copy().run(work[0], *work[1])
            del work
            work = self._next(inbox)
        with self._lock:
            if not self._closed:  # Else it stays, for `join`.
                self._threads.remove(threading.current_thread())

    def _next(self, inbox: queue.SimpleQueue[Any]) -> Any:
        with self._lock:
            if self._closed:
                return None
            self._idle[inbox] = None
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                self._idle.pop(inbox, None)
                return None if inbox.empty() else inbox.get()
