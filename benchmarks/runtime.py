"""Lets a benchmark be written once, as coroutines that on `blocking` never suspend."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from sansio.runtimes.cli import _demo_runtime

RUNTIMES = ("asyncio", "trio", "blocking")


class Runtime(_demo_runtime.Runtime):
    @property
    def blocking(self) -> bool:
        return self.name == "blocking"

    async def sleep(self, seconds: float) -> None:
        if self.blocking:
            time.sleep(seconds)
        else:
            import anyio

            await anyio.sleep(seconds)

    def iterate(self, items: Any) -> Any:
        """Return an async iterator over an iterable of either kind."""
        return _Iterator(iter(items)) if self.blocking else items

    async def close(self, thing: Any) -> None:
        await self(thing.close() if self.blocking else thing.aclose())

    @contextlib.asynccontextmanager
    async def group(self) -> AsyncIterator[Callable[..., None]]:
        """Give a function that starts a coroutine function in a task or thread. Wait for all."""
        if not self.blocking:
            import anyio

            async with anyio.create_task_group() as tasks:
                yield tasks.start_soon
            return
        threads: list[threading.Thread] = []

        def start(function: Any, *args: Any) -> None:
            thread = threading.Thread(target=partial(self.handler(function), *args), daemon=True)
            threads[:] = [*filter(threading.Thread.is_alive, threads), thread]
            thread.start()

        yield start
        for thread in threads:
            thread.join()

    @contextlib.contextmanager
    def interrupted(self, seconds: float, stop: Callable[[], object]) -> Iterator[None]:
        """After that long, cancel the block or, on `blocking`, call `stop` in another thread."""
        if self.blocking:
            timer = threading.Timer(seconds, stop)
            timer.start()
            try:
                yield
            finally:
                timer.cancel()
                timer.join()
        else:
            import anyio

            with anyio.move_on_after(seconds):
                yield


class _Iterator:
    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __aiter__(self) -> _Iterator:
        return self

    async def __anext__(self) -> Any:
        for item in self._iterator:
            return item
        raise StopAsyncIteration
