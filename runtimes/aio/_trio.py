"""Waiting on trio."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import anyio
import trio
from trio.lowlevel import notify_closing, wait_readable, wait_writable

from ._native import Watcher


class _Watcher:
    __slots__ = ("_closed", "_fd")

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._closed = False

    async def read(self, attempt: Callable[[], bool]) -> None:
        try:
            await wait_readable(self._fd)
            while not self._closed and not attempt():
                await wait_readable(self._fd)
        except trio.ClosedResourceError:
            pass

    async def writable(self) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            await wait_writable(self._fd)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with contextlib.suppress(RuntimeError):  # The run is over, and its waits too.
                notify_closing(self._fd)


def watch(fd: int) -> Watcher:
    return _Watcher(fd)


def from_thread(callback: Callable[[], None]) -> Callable[[], None]:
    token = trio.lowlevel.current_trio_token()

    def schedule() -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(callback)

    return schedule


async def wait_shielded(event: anyio.Event) -> None:
    with trio.CancelScope(shield=True):
        await event.wait()
