"""A store's tasks, opened by one process: what a server and a worker elsewhere have in common."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Self, cast

from sansio import LocalProtocolError
from sansio.a2a.server import TaskLimits, TaskStopped
from sansio.a2a.server._effects import query
from sansio.a2a.server._engine import CLOSING_TIME, Engine
from sansio.a2a.server._run import Run
from sansio.a2a.server._taking import leave, take

from ...stores import Store, open_store
from .._runtime import Ending, Runtime, Scope
from ._context import TaskContext
from ._host import Host, logger
from ._observing import holding


class StoredTasks:
    """The tasks in an agent's store, for work that runs outside its servers.

    A worker process opens it in a `with` block, and calls `take` for the tasks that handlers have
    handed off. An `AgentApp` has the same methods, so a server needs no object of this class.

    Args:
        store: A URL for `open_store`, or an open store that stays yours to close.
        limits: What tasks are allowed. Give the same as the servers have.

    Raises:
        StoreError: On entering the block, the store cannot be used.
    """

    def __init__(
        self, rt: Runtime, store: Store | str, *, limits: TaskLimits | None = None
    ) -> None:
        self._rt, self._store, self._limits = rt, store, limits or TaskLimits()
        self._open: tuple[Host, Engine, Ending] | None = None
        self._context: Callable[[Run, Host], Any] = TaskContext
        self._entered = False
        self._process = 0

    async def __aenter__(self) -> Self:
        if self._entered:
            raise LocalProtocolError(f"this {type(self).__name__} is running already")
        self._entered, self._process = True, os.getpid()
        rt, store = self._rt, self._store
        async with AsyncExitStack() as opened:
            opened.callback(self._closed)
            if isinstance(store, str):
                store = cast(Store, await _shielded(rt, open_store, store))
                opened.push_async_callback(_shielded, rt, store.close)
            host, engine = await self._assemble(store)
            store.watch(_relay(rt, engine))
            opened.push_async_callback(_shielded, rt, store.watch, None)
            await host.drive(engine.open())
            shut_down = partial(_shut_down, host, engine, opened.pop_all())
            self._open = host, engine, rt.ending(engine.hurry, shut_down)
        return self

    def _closed(self) -> None:
        self._open, self._entered = None, False

    async def _assemble(self, store: Store) -> tuple[Host, Engine]:
        host = Host(self._rt, store, self._limits.lease)
        return host, Engine(host, store, self._limits, None)

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.aclose(graceful=kind is None)

    async def aclose(self, *, graceful: bool = True) -> None:
        """Refuse new messages, give running tasks the `grace_period`, and fail the rest.

        Tasks that wait for input or have been handed off stay as they are. There is no grace period
        unless `graceful`, and a cancel or Ctrl-C cuts it short. Leaving the `with` block calls
        this, gracefully unless that is by an exception.
        """
        if self._open is None or self._process != os.getpid():
            return
        _, engine, ending = self._open
        try:
            if graceful:
                ending.begin()
                await ending.wait()
        finally:
            engine.hurry()
            ending.begin()
            await ending.wait(shield=True)

    def _running(self) -> tuple[Host, Engine]:
        if self._open is None or self._process != os.getpid():
            raise LocalProtocolError(f"a {type(self).__name__} works inside its `with` block")
        return self._open[:2]

    def _scope_for(self, run: Run) -> Scope:
        scope = self._rt.scope(error=TaskStopped)  # type: ignore[arg-type]
        run.when_cancelled(scope.cancel)
        return scope

    @asynccontextmanager
    async def take(
        self, task_id: str, *, timeout: float | None = None, wait: float | None = None
    ) -> AsyncIterator[TaskContext]:
        """Hold a task for the length of a `with` block, which gets a context as a handler does.

        The task must have been handed off, or be in auth-required, which this ends. If it waits for
        its caller's input, or a handler has it, this waits until it is handed off again. The
        earlier holder can add nothing more. Each write returns once it is stored. Unless the block
        ends the task or asks, the task stays handed off, for the next step or a retry.

        Args:
            task_id: The `ctx.task_id` of the handler.
            timeout: Seconds until a new deadline. By default it stays, or is a day after a sign-in.
            wait: Seconds to wait for the task to be handed off, and then raise `TimeoutError`.

        Raises:
            TaskGoneError: The task has ended or does not exist. The block is stopped, and raises
                this too, when the task is canceled, passes its deadline, or is taken again.
            ServerError: The store is away or has lost events, or this object is closing. The step
                can be retried, as after a `StoreError`.
        """
        host, engine = self._running()
        run = await host.drive(take(engine, task_id, timeout, wait))
        try:
            with holding(run), self._scope_for(run):
                yield self._context(run, host)
        except TaskStopped:
            if not run.over:  # It is another task's.
                raise
        finally:
            run.let_go()
        await host.drive(leave(run))

    async def delete_task(self, task_id: str) -> bool:
        """Delete a task with its events and webhooks, whoever's it is. Return whether it existed.

        On every server, its handler is stopped and whoever follows it gets an error. Raises
        `StoreError` if the store fails.
        """
        host, engine = self._running()
        found = await host.drive(query(engine.store.delete, task_id))
        engine.changed([task_id])
        return found


async def _shielded(rt: Runtime, function: Callable[..., Any], *args: Any) -> Any:
    with rt.scope(shield=True):
        return await rt.threaded(function, *args)


async def _shut_down(host: Host, engine: Engine, opened: AsyncExitStack) -> None:
    try:
        async with opened:
            await host.drive(engine.close())
            await host.aclose(CLOSING_TIME)
    except Exception:
        logger.exception("the agent did not close cleanly")


def _relay(rt: Runtime, engine: Engine) -> Callable[[Collection[str] | None], None]:
    """Return a function by which the store's thread tells the engine of changes."""
    # At the limit the oldest are dropped. The next renewal of the lease makes up for them.
    changes: deque[Collection[str] | None] = deque(maxlen=1024)

    def deliver() -> None:
        while changes:
            engine.changed(changes.popleft())

    schedule = rt.from_thread(deliver)

    def relay(task_ids: Collection[str] | None) -> None:
        changes.append(task_ids)
        schedule()

    return relay
