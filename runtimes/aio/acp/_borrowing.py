"""Running a quick handler in the task that read its request."""

from __future__ import annotations

import types
from collections.abc import Coroutine, Generator
from typing import Any

import anyio

from .._turns import TurnPeer


class BorrowingPeer(TurnPeer):
    """A new task, and the turn of the loop that starts it, cost as much as a short turn does.

    So the reader runs the handler itself. At the handler's first real wait the task becomes its
    own for good, and a new reader starts.
    """

    async def _read(self) -> None:
        while True:
            while not self._wants_input():
                await self._changed.wait()
            try:
                data = await self._transport.receive()
            except OSError as error:
                return await self._lose(error)
            if not data:
                return await self._lose(None)
            self._feed(data)
            if (context := self._advance()) and await self._lend(self._handle(context)):
                return None

    @types.coroutine
    def _lend(self, work: Coroutine[Any, Any, None]) -> Generator[Any, Any, bool]:
        """Await `work`, with context variables of its own. Return whether it waited."""
        run = self._tasks._variables.copy().run
        # On asyncio a handler can end in a cancellation of its own, which is not the reader's.
        over = StopIteration, self._tasks.cancelled
        try:
            waiting_for = run(work.send, None)
        except over:
            return False
        scope = anyio.CancelScope(shield=True)
        self._loops.add(scope)
        self._tasks.start(self._run_loop, self._read, scope)
        try:
            while True:
                try:
                    outcome = yield waiting_for
                except BaseException as error:
                    waiting_for = run(work.throw, error)
                else:
                    waiting_for = run(work.send, outcome)
        except over:
            return True
