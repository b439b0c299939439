"""A task that helps with one exchange, and is ended with it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from .._runtime import Runtime
from .._waits import outlast

GRACE = 1.0  # Seconds for what has been cancelled to end.


class Background:
    """Starts `work()` in a task. On threads, this raises RuntimeError if none can be started."""

    def __init__(self, rt: Runtime, work: Callable[[], Awaitable[object]]) -> None:
        self._rt, self.scope, self._ended = rt, rt.scope(), rt.signal()
        self.running = True
        rt.start(self._run, work)

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with self.scope:
                await work()
        finally:
            self.running = False
            self._ended.notify_all()

    async def join(self, timeout: float = GRACE) -> None:
        """Wait for the task to end, even if the caller is being cancelled."""
        if self.running:
            await outlast(self._rt, self._ended, lambda: not self.running, timeout)
