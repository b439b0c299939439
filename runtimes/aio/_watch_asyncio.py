"""Waiting for a socket or a pipe on asyncio."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable

from ..common._runtime import File, Watch


def watch(file: File) -> Watch:
    loop = asyncio.get_running_loop()
    if sys.platform == "win32" and isinstance(loop, asyncio.ProactorEventLoop):
        from ._watch_proactor import ProactorWatch

        return ProactorWatch(loop, file)
    return SelectorWatch(loop, file.fileno())


class SelectorWatch:
    """Stays registered between reads, and reads in the loop's callback.

    A message then costs one read and at most one wake-up, and no change to the selector.
    """

    __slots__ = ("_attempt", "_fd", "_loop", "_reader", "_writer")

    def __init__(self, loop: asyncio.AbstractEventLoop, fd: int) -> None:
        self._loop = loop
        self._fd = fd
        self._attempt: Callable[[], object] = bool
        # Each is None when the loop does not watch that direction.
        self._reader: asyncio.Future[bool] | None = None
        self._writer: asyncio.Future[bool] | None = None

    def read(self, attempt: Callable[[], object], timeout: float | None = None) -> Awaitable[bool]:
        if self._reader is None:
            self._loop.add_reader(self._fd, self._on_readable)
        self._attempt = attempt
        self._reader = asyncio.Future(loop=self._loop)
        return self._reader if timeout is None else within(self._reader, timeout)

    def _on_readable(self) -> None:
        future = self._reader
        if future is None or future.done():
            self._stop_reading()
        elif self._attempt() and not future.done():
            self._attempt = bool  # The loop must not keep its owner alive.
            future.set_result(True)

    def _stop_reading(self) -> None:
        future, self._reader, self._attempt = self._reader, None, bool
        if future is not None:
            self._loop.remove_reader(self._fd)
            settle(future, True)

    def writable(self, timeout: float | None = None) -> Awaitable[bool]:
        self._loop.add_writer(self._fd, self._stop_writing)
        self._writer = asyncio.Future(loop=self._loop)
        return self._writer if timeout is None else within(self._writer, timeout)

    def _stop_writing(self) -> None:
        future, self._writer = self._writer, None
        if future is not None:
            self._loop.remove_writer(self._fd)
            settle(future, True)

    def close(self) -> None:
        self._stop_reading()
        self._stop_writing()


def settle(future: asyncio.Future[bool], result: bool) -> None:
    if not future.done():
        future.set_result(result)


async def within(future: asyncio.Future[bool], timeout: float) -> bool:
    timer = future.get_loop().call_later(timeout, settle, future, False)
    try:
        return await future
    finally:
        timer.cancel()
