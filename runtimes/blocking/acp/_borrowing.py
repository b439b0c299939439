"""Running a quick handler on the thread that read its request."""

from __future__ import annotations

import threading
from time import sleep
from typing import TypeVar

from ..._steps import Steps
from .._turns import TurnPeer

T = TypeVar("T")

_TICK = 0.002  # A handler keeps the reading thread for one or two of these at most.


class _Relieved(Exception):
    """Unwinds the read loop of a thread whose place another has taken."""


class BorrowingPeer(TurnPeer):
    """Handing a request to another thread costs more than a short turn does.

    So the reader runs the handler itself, and a new reader starts as soon as the handler waits
    for the client, or is seen to take its time. The watcher ticks only while requests come.
    """

    _reader = 0  # The identity of the reading thread.
    _borrower: object = None
    _loans = 0
    _watching = False

    def _read(self) -> None:
        self._reader = threading.get_ident()
        try:
            super()._read()
        except _Relieved:
            pass

    def _dispatch(self, may_block: bool = False) -> None:
        if self._reader != threading.get_ident() or self._borrower or self._ended:
            super()._dispatch(may_block)
            return
        with self._lock:
            if len(self._dispatcher._queue) != 1:
                context = None
            elif context := self._advance():
                if context.is_request:
                    self._dispatcher.release(context._job)
                self._borrower, self._loans = context, self._loans + 1
                if not self._watching:
                    self._watching = True
                    self._tasks.start(self._watch)
        relieved = False
        if context:
            self._tasks._variables.copy().run(self._run, context)
            with self._lock:
                relieved = self._borrower is not context
                if not relieved:
                    self._borrower = None
        super()._dispatch()
        if relieved:
            raise _Relieved

    def _drive(self, steps: Steps[T]) -> T:
        if self._borrower:
            with self._lock:
                self._relieve()
        return super()._drive(steps)

    def _relieve(self) -> None:
        if self._borrower:
            self._borrower, self._reader = None, 0
            self._tasks.start(self._run_loop, self._read)

    def _watch(self) -> None:
        seen = -1
        while True:
            sleep(_TICK)
            with self._lock:
                if seen == self._loans:
                    self._watching = False
                    self._relieve()
                    return
                seen = self._loans
