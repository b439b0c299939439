"""Doing the A2A server's effects on asyncio and trio."""

from __future__ import annotations

import inspect
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from sansio.a2a.server import Agent
from sansio.a2a.server._effects import Call, Query, Send, Wait, Work
from sansio.a2a.server._run import Run

from ..._a2a_server import BaseHost
from ...stores import Store
from .._tasks import Signal, Tasks
from ..http import Client, ResponseStream
from ._context import TaskContext

_STORE_THREADS = 8

_T = TypeVar("_T")


class Host(BaseHost):
    def __init__(self, agent: Agent, store: Store, tls: ssl.SSLContext | None, timeout: float):
        self._handler, self._blocks = agent.handler, store.blocks
        self.tasks = Tasks()
        self._client = Client(tls=tls, total_timeout=timeout)
        # Its own, so that handlers that use up anyio's threads cannot make the lease run out.
        self._threads = anyio.CapacityLimiter(_STORE_THREADS)
        self._scopes: set[anyio.CancelScope] = set()
        self._finished = self.new_signal()

    def new_signal(self) -> Signal:
        return Signal(self.tasks)

    async def drive(self, work: Work[_T], stream: ResponseStream | None = None) -> _T:
        step: Callable[[Any], Any] = work.send
        outcome: Any = None
        try:
            while True:
                try:
                    effect = step(outcome)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                step, outcome, kind = work.send, None, type(effect)
                try:
                    if kind is Wait:
                        await effect.signal.wait(effect.timeout)
                    elif kind is Query and not self._blocks:
                        outcome = effect.method(*effect.args)
                    elif kind is Query:
                        outcome = await anyio.to_thread.run_sync(
                            effect.method,
                            *effect.args,
                            abandon_on_cancel=True,
                            limiter=self._threads,
                        )
                    elif kind is Send:
                        assert stream is not None
                        await stream.send(effect.data)
                    elif kind is Call:
                        if inspect.isawaitable(outcome := effect.function(*effect.args)):
                            outcome = await outcome
                    else:
                        outcome = await self._client.run(effect.flow)
                except Exception as error:
                    step, outcome = work.throw, error
                del effect
        finally:
            outcome = None  # An error and its traceback would keep each other alive.
            work.close()

    def spawn(self, work: Work[None]) -> None:
        self._start(self._work, work)

    def start_handler(self, run: Run) -> None:
        run.when_cancelled(self._start(self._handle, run).cancel)

    def _start(
        self, function: Callable[[Any], Awaitable[None]], argument: Any
    ) -> anyio.CancelScope:
        scope = anyio.CancelScope()
        self._scopes.add(scope)
        self.tasks.start(self._supervise, scope, function, argument)
        return scope

    async def _supervise(
        self, scope: anyio.CancelScope, function: Callable[[Any], Awaitable[None]], argument: Any
    ) -> None:
        try:
            with scope:
                await function(argument)
        finally:
            self._scopes.remove(scope)
            self._finished.notify_all()

    async def _work(self, work: Work[None]) -> None:
        try:
            await self.drive(work)
        except Exception as error:
            self.report("the server's background work failed", error)

    async def _handle(self, run: Run) -> None:
        try:
            run.check()
            pending = self._handler(TaskContext(run, self))
            if not inspect.isawaitable(pending):
                raise TypeError("on asyncio and trio, a handler is an `async def`")
            result = await pending
        except BaseException as error:
            cancelled, rest = BaseExceptionGroup("", [error]).split(anyio.get_cancelled_exc_class())
            if cancelled is None or not run.over:
                run.raised(error)  # On asyncio, awaiting a cancelled future comes here too.
            elif rest is not None:
                run.raised(rest)
            if isinstance(error, GeneratorExit | KeyboardInterrupt):
                raise
        else:
            run.returned(result)

    async def aclose(self, timeout: float) -> int:
        """Cancel what is left. Return how much of it outlasts the timeout."""
        await self._client.aclose()
        for scope in self._scopes:
            scope.cancel()
        await self._finished.wait_for(lambda: not self._scopes, timeout)
        return len(self._scopes)
