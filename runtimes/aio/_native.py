"""For the classes that do not take a `Runtime` yet."""

from __future__ import annotations

from collections.abc import Callable

import anyio

from ._runtime import EventLoop


class native:
    def from_thread(self, callback: Callable[[], None]) -> Callable[[], None]:
        return EventLoop().from_thread(callback)

    async def wait_shielded(self, event: anyio.Event) -> None:
        cancelled = None
        with anyio.CancelScope(shield=True):
            while not event.is_set():
                try:
                    await event.wait()
                except anyio.get_cancelled_exc_class() as error:
                    cancelled = error
        if cancelled:
            raise cancelled
