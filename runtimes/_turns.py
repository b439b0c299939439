"""Prompt turns for any protocol: a queue from the wire to a reader, with back-pressure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from sansio import LocalProtocolError

from ._peer import BasePeer, timeout_error
from ._steps import BaseDriver, Steps, until

Item = TypeVar("Item")
Result = TypeVar("Result")

_HIGH_WATER = 1024 * 1024


class TurnQueue:
    """One turn's unread items, then its outcome."""

    __slots__ = ("ended", "error", "items", "result", "size")

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.size = 0
        self.ended = False
        self.result: Any = None
        self.error: Exception | None = None

    def put(self, item: Any, size: int) -> None:
        """`size` is from the peer's `_charge`."""
        self.items.append(item)
        self.size += size

    def end(self, result: Any, error: Exception | None) -> None:
        self.result, self.error, self.ended = result, error, True


class BaseTurnPeer(BasePeer, BaseDriver):
    """A peer that stops reading while a turn in `_queues` is far behind.

    What someone else waits for may be stuck behind that turn's items. So while anyone waits in
    `_expect`, reading goes on up to `max_buffered_bytes`.
    """

    _dispatch_soon: Callable[[], Any]  # The step that starts the jobs whose time has come.

    def __init__(
        self, transport: Any, *, max_buffered_bytes: int = 64 * 1024 * 1024, **options: Any
    ) -> None:
        self._queues: set[TurnQueue] = set()
        self._max_buffered = max_buffered_bytes
        self._uncharged = 0
        self._expecting = 0
        self._held = False
        super().__init__(transport, **options)

    def _work(self, handler: Callable[..., Any], *args: Any) -> Any:
        """The value for a context's `_work` that runs a user's handler."""
        raise NotImplementedError

    def _feed(self, data: bytes) -> None:
        self._uncharged += len(data)
        super()._feed(data)

    def _charge(self) -> int:
        """The bytes received since the last call: on the whole, the size of each message."""
        size, self._uncharged = self._uncharged, 0
        return size

    def _wants_input(self) -> bool:
        limit = self._max_buffered if self._expecting else min(_HIGH_WATER, self._max_buffered)
        self._held = False
        if not (self._broken or self._ended):
            for queue in self._queues:
                if queue.size > limit and not queue.ended:
                    self._held = True
                    return False
        return super()._wants_input()

    def _expect(self, condition: Callable[[], object], timeout: float | None = None) -> Steps[bool]:
        """Wait for something that the peer has to send, which the caller must not hold up."""
        if self._dispatcher._head is not None and not condition() and self._step_aside():
            yield self._dispatch_soon
        self._expecting += 1
        if self._held:
            self._resume()
        try:
            return (yield from until(condition, timeout))
        finally:
            self._expecting -= 1

    def _can_call(self) -> bool:
        return self._has_room(calling=True)

    def _calling(
        self,
        request: Any,
        params: Any = None,
        timeout: float | None = None,
        *,
        settle: Callable[[Any, Exception | None], tuple[Any, Exception | None]] | None = None,
        interrupted: Callable[[], bool] = bool,
    ) -> Steps[Any]:
        """Make a call. `settle` gets its outcome exactly once, in wire order, and may change it."""
        call, call_id = TurnQueue(), None

        def end(result: Any, error: Exception | None) -> None:
            self._charge()
            call.end(*(settle(result, error) if settle else (result, error)))

        try:
            if self._can_call() or (yield from self._expect(self._can_call, timeout)):
                call_id = self._start(request, params, lambda _: end)
                yield from self._expect(lambda: call.ended or interrupted(), timeout)
        finally:
            if not call.ended:
                if call_id is not None:
                    self._abandon(call_id)
                end(None, timeout_error(request, timeout))
        if call.error:
            raise call.error
        return call.result

    def _reading(self, queue: TurnQueue, timeout: float | None = None) -> Steps[list[Any]]:
        """Return a turn's next items, or none at its end, or raise what it ended in."""
        ready = queue.items or queue.ended
        if not ready and not (yield from self._expect(lambda: queue.items or queue.ended, timeout)):
            raise TimeoutError("the turn did not end in time")
        items, queue.items, queue.size = queue.items, [], 0
        if self._held:
            self._resume()
        if not items and queue.error:
            raise queue.error
        return items


class BaseTurnStream(Generic[Item, Result]):
    """An iterator over a turn. A protocol gives it `_starting` and `_leave`."""

    def __init__(self, peer: BaseTurnPeer) -> None:
        self._peer = peer
        self._queue = TurnQueue()
        self._items: Iterator[Item] = iter(())
        self._started = self._closed = False

    @property
    def result(self) -> Result:
        """How the turn ended."""
        if not self._queue.ended:
            raise LocalProtocolError("the turn has not ended; iterate to its end first")
        if self._queue.error:
            raise self._queue.error
        return self._queue.result  # type: ignore[no-any-return]

    def _starting(self) -> Steps[None]:
        """Send the prompt, so that items and the end come to `_queue`."""
        raise NotImplementedError

    def _leave(self, unread: list[Item]) -> None:
        """The reader is gone. Stop the turn, if it has not ended."""
        raise NotImplementedError

    def _time_left(self) -> float | None:
        return None

    def _opening(self) -> Steps[None]:
        if not self._started and not self._closed:
            yield from self._starting()
            self._started = True
            self._peer._queues.add(self._queue)

    def _exhausted(self) -> bool:
        """Close at a clean end that is already known, which spares a round of `_filling`."""
        queue = self._queue
        if queue.ended and not queue.items and queue.error is None:
            self._close()
        return self._closed

    def _filling(self) -> Steps[bool]:
        """Fetch more `_items`. Return False at the end."""
        if not self._started:
            yield from self._opening()
        if self._closed:
            return False
        try:
            items = yield from self._peer._reading(self._queue, self._time_left())
        except Exception:
            self._close()
            raise
        self._items = iter(items)
        if not items:
            self._close()
        return bool(items)

    def _close(self) -> None:
        with self._peer._lock:
            if self._started and not self._closed:
                self._closed = True
                self._peer._queues.discard(self._queue)
                unread, self._queue.items = [*self._items, *self._queue.items], []
                self._leave(unread)
                if self._peer._held:
                    self._peer._resume()
            self._closed = True

    def __del__(self) -> None:
        if not self._closed and not self._peer._ended:  # As after a `break` with no `with`.
            self._close()
