"""Lets each scene of the demo be written once, for the public names of `aio` and `blocking`.

A scene is a coroutine. It passes every result through `await rt(...)`, which awaits it only if it
is awaitable. So with the blocking names the coroutine never suspends, and needs no event loop.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import anyio


class Runtime:
    def __init__(self, name: str) -> None:
        self.name = name
        self._blocking = name == "blocking"
        self.api = self.module("")

    def module(self, suffix: str) -> Any:
        package = "blocking" if self._blocking else "aio"
        return importlib.import_module(f"sansio.runtimes.{package}{suffix}")

    def run(self, scene: Callable[[Runtime], Coroutine[Any, Any, str]]) -> str:
        if self._blocking:
            return str(self.handler(scene)(self))
        return anyio.run(scene, self, backend=self.name)

    def handler(self, function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
        def plain(*args: Any) -> Any:
            try:
                function(*args).send(None)
            except StopIteration as stop:
                return stop.value
            raise RuntimeError("a coroutine waited on the blocking runtime")

        return plain if self._blocking else function

    async def __call__(self, value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value

    @asynccontextmanager
    async def enter(self, manager: Any) -> AsyncIterator[Any]:
        if self._blocking:
            with manager as value:
                yield value
        else:
            async with manager if hasattr(manager, "__aenter__") else await manager as value:
                yield value

    async def next(self, items: Any) -> Any:
        return next(items) if self._blocking else await anext(items)

    async def collect(self, items: Any) -> list[Any]:
        return list(items) if self._blocking else [item async for item in items]
