"""Waiting for a socket or a pipe on trio."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable

import trio
from trio.lowlevel import notify_closing, wait_readable, wait_writable

from ..common._runtime import File, Watch


def watch(file: File) -> Watch:
    return TrioWatch(file.fileno())


class TrioWatch:
    __slots__ = ("_closed", "_fd")

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._closed = False

    def read(self, attempt: Callable[[], object], timeout: float | None = None) -> Awaitable[bool]:
        return self._wait(wait_readable, attempt, timeout)

    def writable(self, timeout: float | None = None) -> Awaitable[bool]:
        return self._wait(wait_writable, lambda: True, timeout)

    async def _wait(
        self,
        ready: Callable[[int], Awaitable[None]],
        attempt: Callable[[], object],
        timeout: float | None,
    ) -> bool:
        if timeout is not None:
            # A deadline that had passed already would keep trio from looking at all.
            with trio.move_on_after(max(timeout, 0.001)):
                return await self._wait(ready, attempt, None)
            return False
        try:
            while not self._closed:
                await ready(self._fd)
                if self._closed or attempt():
                    break
        except trio.ClosedResourceError:
            pass
        return True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with contextlib.suppress(RuntimeError):  # The run is over, and its waits too.
                notify_closing(self._fd)
