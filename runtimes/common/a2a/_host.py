"""The one interpreter of the A2A server's effects."""

from __future__ import annotations

import logging
import os
import random
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from sansio.a2a.server._effects import ATTEND, GIVE_WAY, Call, Compute, Query, Send, Wait, Work
from sansio.a2a.server.storage import Store, StoreError
from sansio.http.server import RequestRejected, ServerRequest

from .._runtime import Runtime, Scope, Signal
from .._runtime import Work as Job
from .._waits import outlast, until
from ..http import Client, ResponseStream
from . import _observing

logger = logging.getLogger("sansio.a2a.server")

T = TypeVar("T")

_STORE_CALLS = 16  # At one time, each of which takes a thread. The lease's never waits.
_LEAST_PATIENCE = 3.0


class Host:
    """Gives an engine its clock, its store, its background work and its HTTP clients."""

    def __init__(self, rt: Runtime, store: Store, lease: float, **push_options: Any) -> None:
        self._rt, self._store, self._blocks = rt, store, store.blocks
        self.wall_time, self.monotonic, self.random = time.time, rt.now, random.random
        self.note_call, self.note_failed_push = _observing.note_call, _observing.note_failed_push
        self.new_signal: Callable[[], Any] = rt.signal
        self._patience = max(lease, _LEAST_PATIENCE)
        self._push_options = push_options
        self._clients: dict[bool, Client] = {}  # By whether it calls webhooks.
        self._scopes: set[Scope] = set()
        self._ids: list[str] = []
        self._querying: set[Signal] = set()
        self._queued: OrderedDict[Signal, None] = OrderedDict()
        self._finished, self._computing = rt.signal(), threading.Lock()

    def new_id(self) -> str:
        # In batches: on threads, drawing lets go of the GIL while the lock is held.
        if not self._ids:
            data = os.urandom(4096)
            blocks = (data[start : start + 16] for start in range(0, len(data), 16))
            self._ids = [str(uuid.UUID(bytes=block, version=4)) for block in blocks]
        return self._ids.pop()

    def report(self, message: str, error: BaseException | None = None) -> None:
        logger.log(logging.ERROR if error else logging.WARNING, "%s", message, exc_info=error)

    async def drive(
        self,
        work: Work[T],
        stream: ResponseStream | None = None,
        request: ServerRequest | None = None,
    ) -> T:
        """Do a piece of the core's work. It may write to `stream`, and attend to `request`."""
        rt = self._rt
        step: Callable[[Any], Any] = work.send
        outcome: Any = None
        try:
            while True:
                try:
                    effect = step(outcome)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                step, outcome, kind = work.send, None, type(effect)
                if effect is ATTEND:
                    assert request is not None
                    return await self._attend(work, request)
                try:
                    if kind is Wait:
                        await effect.signal.wait(effect.timeout)
                    elif kind is Query and not self._blocks:
                        outcome = effect.method(*effect.args)
                    elif kind is Query:
                        outcome = await self._query(effect)
                    elif kind is Send:
                        assert stream is not None
                        await rt.call(stream.send, effect.data)
                    elif effect is GIVE_WAY:
                        await rt.give_way()
                    elif kind is Compute:
                        outcome = await rt.threaded(self._compute, effect)
                    elif kind is Call:
                        outcome = await rt.handle(effect.function, *effect.args)
                    else:
                        outcome = await rt.call(self._client(effect.to_webhook).run, effect.flow)
                except Exception as error:
                    step, outcome = work.throw, error
                del effect
        finally:
            outcome = None  # An error and its traceback would keep each other alive.
            work.close()

    def _compute(self, effect: Compute) -> Any:
        with self._computing:  # Several busy threads would leave the event loop no turn at the GIL.
            return effect.function(*effect.args)

    async def _attend(self, work: Work[T], request: ServerRequest) -> T:
        with self._rt.scope() as scope:
            request.on_disconnect(self._rt.from_thread(scope.cancel))
            return await self.drive(work)
        raise RequestRejected(499, "the client left")  # As nginx logs it. The task runs on.

    async def _query(self, query: Query) -> Any:
        """Call the store in a thread. One that has frozen must not hold the caller for ever."""
        rt = self._rt
        if query.patient:
            return await rt.threaded(query.method, *query.args)
        turn = rt.signal()
        try:
            if len(self._querying) < _STORE_CALLS or query.method == self._store.renew:
                self._querying.add(turn)
            else:
                self._queued[turn] = None
                if not await until(rt, turn, lambda: turn in self._querying, self._patience):
                    raise TimeoutError
            return await rt.threaded(query.method, *query.args, timeout=self._patience)
        except TimeoutError:
            raise StoreError(f"it did not answer within {self._patience:g} s") from None
        finally:
            self._queued.pop(turn, None)
            self._querying.discard(turn)
            if self._queued and len(self._querying) < _STORE_CALLS:
                self._querying.add(turn := self._queued.popitem(last=False)[0])
                turn.notify_all()

    def _client(self, to_webhook: bool) -> Client:
        if to_webhook not in self._clients:
            options = self._push_options if to_webhook else {"total_timeout": self._patience}
            self._clients[to_webhook] = Client(self._rt.new(), **options)
        return self._clients[to_webhook]

    def spawn(self, work: Work[None]) -> None:
        self.start(self._rt.scope(shield=True), self.drive, work)

    def start(self, scope: Scope, job: Job, *args: Any) -> None:
        """Run a job in the background, in a scope that `aclose` cancels."""
        self._rt.start(self._supervise, scope, job, args)
        self._scopes.add(scope)

    async def _supervise(self, scope: Scope, job: Job, args: tuple[Any, ...]) -> None:
        try:
            with scope:
                await job(*args)
        except Exception as error:
            self.report("the server's background work failed", error)
        finally:
            self._scopes.remove(scope)
            self._finished.notify_all()

    async def aclose(self, timeout: float) -> None:
        """Cancel what is left, and wait for it for that long."""
        for scope in list(self._scopes):
            scope.cancel()
        if not await outlast(self._rt, self._finished, lambda: not self._scopes, timeout):
            logger.warning("%d handlers still run after they were cancelled", len(self._scopes))
        for client in self._clients.values():
            await self._rt.call(client.aclose)
