"""Doing the A2A server's effects on threads. One lock guards the core, and no effect holds it."""

from __future__ import annotations

import inspect
import os
import ssl
import threading
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from sansio import ConnectionClosed
from sansio.a2a.server import Agent
from sansio.a2a.server._effects import Call, Query, Send, Wait, Work
from sansio.a2a.server._run import Run

from ..._a2a_server import BaseHost
from ...common.http._service import DISCONNECTED
from ...stores import Store
from .._tasks import Tasks
from ..http import Client, ResponseStream
from ._context import TaskContext

_T = TypeVar("_T")


def refuse_coroutine(result: object) -> None:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"{result.__qualname__} is async, and nothing awaits it")


class Host(BaseHost):
    def __init__(self, agent: Agent, store: Store, tls: ssl.SSLContext | None, timeout: float):
        self._handler, self._blocks = agent.handler, store.blocks
        self.lock = threading.RLock()
        self._tasks = Tasks()
        self._client = Client(tls=tls, total_timeout=timeout)
        self._active = 0
        self._ids: list[str] = []
        self._finished = self.new_signal()

    def new_signal(self) -> threading.Condition:
        return threading.Condition(self.lock)

    def new_id(self) -> str:
        # Drawing one lets go of the GIL while the lock is held, and every thread then queues.
        with self.lock:
            if not self._ids:
                self._ids = [str(uuid.UUID(bytes=each, version=4)) for each in _random_blocks()]
            return self._ids.pop()

    def drive(self, work: Work[_T], stream: ResponseStream | None = None) -> _T:
        step: Callable[[Any], Any] = work.send
        outcome: Any = None
        effect: Any = None

        def wake() -> None:
            with self.lock:
                if type(effect) is Wait:
                    effect.signal.notify_all()

        if stream is not None:
            stream.on_close(wake)
        with self.lock:
            try:
                while True:
                    try:
                        effect = step(outcome)
                    except StopIteration as end:
                        return end.value  # type: ignore[no-any-return]
                    try:
                        step, outcome = work.send, self._perform(effect, stream)
                    except Exception as error:
                        step, outcome = work.throw, error
            finally:
                effect = outcome = None
                work.close()

    def _perform(self, effect: Any, stream: ResponseStream | None) -> Any:
        kind = type(effect)
        if kind is Wait:
            if stream is not None and stream.closed:
                raise ConnectionClosed(DISCONNECTED)
            return effect.signal.wait(effect.timeout)
        if kind is Query and not self._blocks:
            return effect.method(*effect.args)
        self.lock.release()
        try:
            if kind is Query:
                return effect.method(*effect.args)
            if kind is Send:
                assert stream is not None
                return stream.send(effect.data)
            if kind is Call:
                refuse_coroutine(result := effect.function(*effect.args))
                return result
            return self._client.run(effect.flow)
        finally:
            self.lock.acquire()

    def spawn(self, work: Work[None]) -> None:
        self.start(self.drive, work)

    def start_handler(self, run: Run) -> None:
        try:
            self.start(self._handle, run)
        except RuntimeError as error:  # There is no thread to be had.
            run.raised(error)

    def start(self, function: Callable[..., object], *args: Any) -> None:
        """Call it with the lock held."""
        self._tasks.start(self._supervise, function, args)
        self._active += 1

    def _supervise(self, function: Callable[..., object], args: tuple[Any, ...]) -> None:
        try:
            function(*args)
        except Exception as error:
            self.report("the server's background work failed", error)
        finally:
            with self.lock:
                self._active -= 1
                self._finished.notify_all()

    def _handle(self, run: Run) -> None:
        try:
            run.check()
            refuse_coroutine(result := self._handler(TaskContext(run, self)))
        except BaseException as error:
            with self.lock:
                run.raised(error)
        else:
            with self.lock:
                run.returned(result)

    def close(self, timeout: float) -> int:
        """Wait for what is left. Return how much of it outlasts the timeout."""
        self._client.close()
        with self.lock:
            self._finished.wait_for(lambda: not self._active, timeout)
            left = self._active
        self._tasks.close()
        self._tasks.join(0 if left else 1)
        return left


def _random_blocks() -> list[bytes]:
    data = os.urandom(4096)
    return [data[start : start + 16] for start in range(0, len(data), 16)]
