"""The sending half of a connection: writes, their gathering, and the line of those who wait."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from sansio import content_length
from sansio.jsonrpc import Connection

from .._runtime import Signal
from .._waits import until
from ..transports._stream import Stream

if TYPE_CHECKING:
    from ..._os.traffic import Tap

# A write goes out at once unless it follows another within this many seconds, with no input
# between them. The writer gathers such a burst.
BURST = 0.001
BURST_BYTES = 64 * 1024


class Outbox:
    """Takes what `connection` has queued to the transport. `on_progress` follows each write."""

    def __init__(
        self,
        transport: Stream,
        connection: Connection,
        limit: int,
        tap: Tap | None,
        on_progress: Callable[[], object],
    ) -> None:
        self._rt = transport._rt
        self._transport = transport
        self._connection = connection
        self._tap = tap
        self._on_progress = on_progress
        self._pieces: deque[bytes] = deque()  # Taken from the connection, and left for the writer.
        self._work = self._rt.signal()
        self.limit = min(limit, transport._max_unsent)
        self.line: OrderedDict[Signal, None] = OrderedDict()  # Senders that wait for room.
        self.writing = 0  # The bytes that the writer has yet to get out.
        self.writes = 0
        self.burst_ends = 0.0
        self.gathering = False  # The writer has been told of what is queued, and will take it.
        self.broken = False  # Nothing more can be written.

    @property
    def unsent(self) -> int:
        return self.writing + self._connection._unsent

    async def wait_for_room(self, fits: Callable[[], bool], timeout: float | None) -> bool:
        """Wait behind earlier senders until `fits()`, which may raise. False if time ran out.

        Only the first in line is woken, so a thousand waiting senders cost no more each than one.
        """
        place = self._rt.signal()
        self.line[place] = None
        try:
            return await until(
                self._rt, place, lambda: fits() and next(iter(self.line)) is place, timeout
            )
        finally:
            del self.line[place]
            self.wake_line()

    def wake_line(self) -> None:
        if self.line:
            next(iter(self.line)).notify_all()

    def flush(self) -> bool:
        """Write what is queued, or leave it to the writer. Return whether it was taken."""
        unsent = self._connection._unsent
        if not unsent or self.writing:
            return False
        if self.broken:
            self._connection.messages_to_send()
            return True
        now = self._rt.now()
        if now <= self.burst_ends and unsent <= BURST_BYTES:
            self.gathering = True
            self._work.notify_all()
            return False
        self.burst_ends = now + BURST
        self.writes += 1
        if self._transport._messages:
            self._take()
            while self._pieces and self._transport._try_send(self._pieces[0]):
                self.writing -= len(self._pieces.popleft())
        else:
            data = self._connection.data_to_send()
            if self._tap:
                self._tap.sent(data)
            # An error is left for the writer to find.
            if (sent := self._transport._try_send(data)) < unsent:
                self._pieces.append(data[sent:])
                self.writing = unsent - sent
        if self.writing:
            self._work.notify_all()
        elif self.line:
            self.wake_line()
        return True

    def _take(self) -> None:
        connection, whole = self._connection, self._transport._messages
        self.writing += connection._unsent
        for data in connection.messages_to_send() if whole else [connection.data_to_send()]:
            self._pieces.append(data)
            if self._tap:
                self._tap.sent(content_length.encode(data) if whole else data)

    async def write(self) -> None:
        """Be the writer until the output breaks. After a cancel it can be awaited again."""
        while not self.broken:
            self.gathering = False
            if self._pieces:
                # Trying again is safe: a transport refuses what follows a send that was cut.
                await self._transport.send(self._pieces[0])
                if self._pieces:
                    self.writing -= len(self._pieces.popleft())
                self.writes += 1
                self.wake_line()
                self._on_progress()
            elif self._connection._unsent:
                self._take()
            else:
                await self._work.wait()

    def shut(self) -> None:
        """Drop what is unsent, and whatever is queued from now on."""
        self.broken, self.writing = True, 0
        self._pieces.clear()
        self._connection.messages_to_send()
        self._work.notify_all()
