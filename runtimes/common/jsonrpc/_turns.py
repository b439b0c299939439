"""Prompt turns for any protocol: a queue from the wire to a reader, with back-pressure."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from sansio import LocalProtocolError

from .._batches import Batches
from .._runtime import Signal
from .._waits import deadline_after, time_left, until
from ._driver import Driver

Item = TypeVar("Item")
Result = TypeVar("Result")

_HIGH_WATER = 1024 * 1024


class TurnQueue:
    """One turn's unread items, then its outcome."""

    __slots__ = ("ended", "error", "items", "reader", "result", "size")

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.size = 0
        self.ended = False
        self.result: Any = None
        self.error: Exception | None = None
        self.reader: Signal | None = None  # Its own, so that one turn's news wakes no other's.

    def put(self, item: Any, size: int) -> None:
        """`size` is from the driver's `charge`."""
        if not self.items and self.reader:
            self.reader.notify_all()
        self.items.append(item)
        self.size += size

    def end(self, result: Any, error: Exception | None) -> None:
        self.result, self.error, self.ended = result, error, True
        if self.reader:
            self.reader.notify_all()


class TurnDriver(Driver):
    """A driver that stops reading while a turn in `queues` is far behind.

    What someone else waits for may be stuck behind that turn's items. So while anyone is in
    `call` or `wait_for`, reading goes on up to `max_buffered_bytes`.
    """

    def __init__(self, *args: Any, max_buffered_bytes: int = 64 * 1024 * 1024, **options: Any):
        self.queues: set[TurnQueue] = set()
        self.max_buffered = max_buffered_bytes
        self._largest = 0  # No queue holds more bytes, which spares most reads a look at each.
        super().__init__(*args, **options)

    def charge(self) -> int:
        """The bytes received since the last call: on the whole, the size of each message."""
        size, self.received = self.received, 0
        self._largest += size
        return size

    def wants_input(self) -> bool:
        limit = self.max_buffered if self.expecting else min(_HIGH_WATER, self.max_buffered)
        self.held = False
        if self._largest > limit and not (self.outbox.broken or self.ended):
            self._largest = max((each.size for each in self.queues if not each.ended), default=0)
            self.held = self._largest > limit
        return not self.held and super().wants_input()

    def resume(self) -> None:
        """Call it after a queue has shrunk."""
        if self.held:
            self.changed.notify_all()

    async def wait_for(
        self,
        condition: Callable[[], object],
        timeout: float | None = None,
        signal: Signal | None = None,
    ) -> bool:
        """Wait for something that the peer has to send, which the caller must not hold up."""
        signal = signal or self.changed
        if self.dispatcher._head is not None and not condition():
            self.step_aside()
        self.expecting += 1
        self.resume()
        try:
            if timeout is None and self.outbox.burst_ends and not condition():  # No input yet.
                await self.rt.wait_for_reply(signal)
            while timeout is None and not condition():
                await signal.wait()
            return timeout is None or await until(self.rt, signal, condition, timeout)
        finally:
            self.expecting -= 1

    async def prepare_call(self, timeout: float | None = None) -> bool:
        """Wait until `start` may be called. Return False if the time ran out."""
        if self.may_call():
            return True
        self.expecting += 1  # The peer may read no more until we have.
        self.resume()
        try:
            return await self.make_room(timeout, calling=True)
        finally:
            self.expecting -= 1

    async def read_turn(self, queue: TurnQueue, timeout: float | None = None) -> list[Any]:
        """Return a turn's next items, or none at its end, or raise what it ended in."""
        if not (queue.items or queue.ended):
            queue.reader = queue.reader or self.rt.signal()
            if not await self.wait_for(lambda: queue.items or queue.ended, timeout, queue.reader):
                raise TimeoutError("the turn did not end in time")
        items, queue.items, queue.size = queue.items, [], 0
        self.resume()
        if not items and queue.error:
            raise queue.error
        return items


class TurnStream(Batches[Item], Generic[Item, Result]):
    """An iterator over a turn. A protocol gives it `_start` and `_leave`."""

    def __init__(self, driver: TurnDriver, timeout: float | None = None) -> None:
        self._driver, self._rt = driver, driver.rt
        self._queue = TurnQueue()
        self._timeout = timeout
        self._deadline: float | None = None
        self._started = self._closed = False

    @property
    def result(self) -> Result:
        """How the turn ended. Iterate to its end first."""
        if not self._queue.ended:
            raise LocalProtocolError("the turn has not ended; iterate to its end first")
        if self._queue.error:
            raise self._queue.error
        return self._queue.result  # type: ignore[no-any-return]

    async def __aenter__(self) -> Self:
        if not self._started and not self._closed:
            self._deadline = deadline_after(self._rt, self._timeout)
            await self._start(self._timeout)
            self._started = True
            self._driver.queues.add(self._queue)
        return self

    async def aclose(self) -> None:
        """Stop reading, and cancel the turn if it has not ended."""
        self._close()

    @abstractmethod
    async def _start(self, timeout: float | None) -> None:
        """Send the prompt within `timeout`, so that items and the end come to `_queue`."""

    @abstractmethod
    def _leave(self, unread: list[Item]) -> None:
        """The reader is gone. Stop the turn, if it has not ended."""

    async def _fill(self) -> bool:
        if not self._started:
            await self.__aenter__()
        if self._queue.ended and not (self._queue.items or self._queue.error):
            self._close()
        if self._closed:
            return False
        try:
            left = None if self._queue.ended else time_left(self._rt, self._deadline)
            if left == 0:  # Though items may never stop coming.
                raise TimeoutError("the turn did not end in time")
            items = await self._driver.read_turn(self._queue, left)
        except Exception:
            self._close()
            raise
        self._items = iter(items)
        if not items:
            self._close()
        return bool(items)

    def _close(self) -> None:
        with self._rt.lock:
            if self._started and not self._closed:
                self._closed = True
                self._driver.queues.discard(self._queue)
                unread, self._queue.items = [*self._items, *self._queue.items], []
                self._leave(unread)
                self._driver.resume()
            self._closed = True

    def __del__(self) -> None:
        if not self._closed and not self._driver.ended:  # As after a `break` with no `with`.
            self._close()
