"""Waiting on asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

import anyio

from ._native import Watcher


class _Watcher:
    """Stays registered between reads, and reads in the loop's callback.

    A message then costs one read and one wake-up, and no change to the selector.
    """

    __slots__ = ("_attempt", "_fd", "_loop", "_reader", "_writer")

    def __init__(self, loop: asyncio.AbstractEventLoop, fd: int) -> None:
        self._loop = loop
        self._fd = fd
        self._attempt: Callable[[], bool] = bool
        # Each is None when the loop does not watch that direction.
        self._reader: asyncio.Future[None] | None = None
        self._writer: asyncio.Future[None] | None = None

    def read(self, attempt: Callable[[], bool]) -> Awaitable[None]:
        if self._reader is None:
            self._loop.add_reader(self._fd, self._on_readable)
        self._attempt = attempt
        self._reader = asyncio.Future(loop=self._loop)
        return self._reader

    def _on_readable(self) -> None:
        future = self._reader
        if future is None or future.done():
            self._stop_reading()
        elif self._attempt():
            future.set_result(None)

    def _stop_reading(self) -> None:
        future, self._reader, self._attempt = self._reader, None, bool
        if future is not None:
            self._loop.remove_reader(self._fd)
            if not future.done():
                future.set_result(None)

    def writable(self) -> Awaitable[None]:
        self._loop.add_writer(self._fd, self._stop_writing)
        self._writer = asyncio.Future(loop=self._loop)
        return self._writer

    def _stop_writing(self) -> None:
        future, self._writer = self._writer, None
        if future is not None:
            self._loop.remove_writer(self._fd)
            if not future.done():
                future.set_result(None)

    def close(self) -> None:
        self._stop_reading()
        self._stop_writing()


class _ProactorWatcher:
    """The default loop of Windows cannot watch a socket, so anyio does, from a thread."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._scopes: set[anyio.CancelScope] = set()
        self._closed = False

    async def _wait(self, ready: Callable[[socket.socket | int], Awaitable[None]]) -> None:
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                await ready(self._fd)
            finally:
                self._scopes.remove(scope)

    async def read(self, attempt: Callable[[], bool]) -> None:
        await self._wait(anyio.wait_readable)
        while not self._closed and not attempt():
            await self._wait(anyio.wait_readable)

    async def writable(self) -> None:
        await self._wait(anyio.wait_writable)

    def close(self) -> None:
        self._closed = True
        for scope in self._scopes:
            scope.cancel()


def watch(fd: int) -> Watcher:
    loop = asyncio.get_running_loop()
    if isinstance(loop, getattr(asyncio, "ProactorEventLoop", ())):
        return _ProactorWatcher(fd)
    return _Watcher(loop, fd)


def from_thread(callback: Callable[[], None]) -> Callable[[], None]:
    loop = asyncio.get_running_loop()

    def schedule() -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(callback)

    return schedule


async def wait_shielded(event: anyio.Event) -> None:
    cancelled = None
    with anyio.CancelScope(shield=True):
        while not event.is_set():
            try:
                await event.wait()
            except asyncio.CancelledError as error:  # Task.cancel() goes through the shield.
                cancelled = error
    if cancelled:
        raise cancelled
