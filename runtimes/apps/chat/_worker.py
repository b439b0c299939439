"""Runs the lines that the user sends, one after another, so that the terminal never waits."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from ._chat import Chat, Secret, parse_command


class Worker:
    """`on_idle` is called on the worker's thread, once no line is left."""

    def __init__(self, chat: Chat, on_idle: Callable[[], None]) -> None:
        self._chat, self._on_idle = chat, on_idle
        self.lock = threading.Lock()
        self.running = ""
        self.queue: list[str] = []
        self.since = 0.0
        """When the running line began, by the monotonic clock."""

    def submit(self, line: str) -> None:
        with self.lock:
            if not self.running:
                self._begin(line)
                threading.Thread(target=self._work, args=[line], daemon=True).start()
            elif self._chat.only_reads(line) and not self.queue:
                self._chat.view.echo(line)
                self._chat.in_background(self._chat.handle, line)
            elif parse_command(line)[0] == "restart":
                self.queue = []
                self._chat.in_background(self._break_off, line)
            else:
                self.queue.append(line)

    def _break_off(self, line: str) -> None:
        self._chat.view.withdraw()
        self._chat.abort()
        with self.lock:
            if self.running:
                self.queue.insert(0, line)
                return
        self.submit(line)

    def _begin(self, line: str) -> None:
        self.running, self.since = line, time.monotonic()
        self._chat.backend.stopping.clear()
        self._chat.view.activity = ""

    def _work(self, line: str) -> None:
        while line:
            self._chat.view.end_text()
            self._chat.view.echo(shown(line))
            self._chat.handle(line)
            with self.lock:
                self._begin(line := self.queue.pop(0) if self.queue else "")
        self._on_idle()


def shown(line: str) -> str:
    return "********" if isinstance(line, Secret) else line
