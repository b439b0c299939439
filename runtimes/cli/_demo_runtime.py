"""Lets each scene of the demo be written once, as a coroutine that on `blocking` never waits."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any


class Runtime:
    def __init__(self, name: str) -> None:
        self.name = name
        self._blocking = name == "blocking"
        self.api = self.module("")

    def module(self, suffix: str) -> Any:
        package = "blocking" if self._blocking else "aio"
        return importlib.import_module(f"sansio.runtimes.{package}{suffix}")

    def run(self, scene: Callable[[Runtime], Coroutine[Any, Any, str]]) -> str:
        if not self._blocking:
            import anyio

            return anyio.run(scene, self, backend=self.name)
        return str(self.handler(scene)(self))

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

    async def collect(self, items: Any) -> list[Any]:
        return list(items) if self._blocking else [item async for item in items]
