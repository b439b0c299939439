"""Chooses between the asyncio and the trio module, which wait on descriptors without anyio."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio


class Watcher(Protocol):
    """Waits on one descriptor, for one reading and one writing task."""

    def read(self, attempt: Callable[[], bool], /) -> Awaitable[None]:
        """Call `attempt` whenever the descriptor is readable, until it returns True.

        It must not raise, and must store what it read, since the wait may yet be cancelled.
        """

    def writable(self) -> Awaitable[None]: ...

    def close(self) -> None:
        """End the waits, which return as usual. Call it before the descriptor is closed."""


class Native(Protocol):
    def watch(self, fd: int) -> Watcher: ...

    def from_thread(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Return a function by which any thread has the loop, if it still runs, call back."""

    async def wait_shielded(self, event: anyio.Event) -> None:
        """Wait, and put off any cancellation until afterwards."""


def native() -> Native:
    if trio := sys.modules.get("trio"):
        try:
            trio.lowlevel.current_task()
        except (RuntimeError, AttributeError):  # Another thread may be half-way into its import.
            pass
        else:
            from . import _trio

            return _trio
    from . import _asyncio

    return _asyncio
