"""Running steps, and iterating over turns, with threads."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from .._steps import BaseDriver, Steps
from .._turns import BaseTurnPeer, BaseTurnStream, Item, Result
from ._peer import Peer, _Condition
from ._tasks import Tasks

T = TypeVar("T")

_LONGEST_WAIT = 0.5  # A signal that lands on another thread does not end the main one's wait.


class Driver(BaseDriver):
    _changed: _Condition
    _tasks: Tasks
    _lock: threading.RLock

    def _drive(self, steps: Steps[T]) -> T:
        outcome: Any = None
        failure: Exception | None = None
        try:
            while True:
                with self._lock:
                    step = steps.throw(failure) if failure else steps.send(outcome)
                    while not callable(step):
                        self._changed.wait(min(step or _LONGEST_WAIT, _LONGEST_WAIT))
                        step = next(steps)
                try:
                    outcome, failure = step(), None
                except Exception as error:
                    failure = error
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        except BaseException:
            with self._lock:
                steps.close()
            raise

    def _detach(self, steps: Steps[None]) -> None:
        self._tasks.start(self._drive_alone, steps)

    def _drive_alone(self, steps: Steps[None]) -> None:
        try:
            self._drive(steps)
        except Exception:
            logging.getLogger("sansio").exception("a background thread failed")
        with self._lock:
            self._changed.notify_all()

    def _closing_of(self, thing: Any) -> Callable[[], Any]:
        return thing.close  # type: ignore[no-any-return]

    def _next_of(self, iterator: Any) -> Callable[[], Any]:
        return partial(next, iterator, None)


class TurnPeer(BaseTurnPeer, Driver, Peer):
    _changed: _Condition
    _lock: threading.RLock

    def _dispatch_soon(self) -> None:
        self._dispatch()

    def _work(self, handler: Callable[..., Any], *args: Any) -> Any:
        return partial(handler, *args)


class TurnStream(BaseTurnStream[Item, Result]):
    _peer: TurnPeer

    def __enter__(self) -> Self:
        self._peer._drive(self._opening())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        while True:
            for item in self._items:
                return item
            if self._exhausted() or not self._peer._drive(self._filling()):
                raise StopIteration

    def close(self) -> None:
        """Stop reading, and cancel the turn if it has not ended."""
        self._close()
