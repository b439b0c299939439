"""The program that an adapter has started: its input, its output and its end."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from sansio import ConnectionClosed, RemoteProtocolError
from sansio._framing import MAX_SIZE

from .._waits import until
from ..transports import ChildProcess

if TYPE_CHECKING:
    from ._bridge import BridgeDriver


class Child:
    """One run of the program. `on_data` gets its output, which is read only while `has_room()`."""

    def __init__(
        self,
        driver: BridgeDriver,
        on_data: Callable[[bytes], object],
        has_room: Callable[[], bool],
    ) -> None:
        self._driver, self._rt = driver, driver.rt
        self._on_data, self._has_room = on_data, has_room
        self._changed = self._rt.signal()
        self._writes: deque[bytes | None] = deque()
        self._unwritten = 0
        self._doomed = self._drained = False
        self.process: ChildProcess | None = None
        self.reason = ""  # Why the bridge ended it.
        self.unclean: OSError | None = None  # The error if it would not end.

    def write(self, data: bytes | None) -> None:
        """Queue bytes for its stdin, or None to close that."""
        if self._unwritten > MAX_SIZE:
            raise RemoteProtocolError(f"it has left over {MAX_SIZE} bytes of its input unread")
        self._writes.append(data)
        self._unwritten += len(data or b"")
        self._changed.notify_all()

    def doom(self, reason: str = "") -> None:
        """Have it ended, even if it is still starting."""
        self._doomed, self.reason = True, self.reason or reason
        self._changed.notify_all()

    async def run(self, spawn: Callable[[], Awaitable[ChildProcess]]) -> ConnectionClosed:
        """Start it and move its bytes until it exits or is doomed. Return how it ended."""
        try:
            process = self.process = await spawn()
        except (OSError, ValueError, TypeError) as error:
            return ConnectionClosed(getattr(error, "strerror", None) or str(error))
        try:
            self._driver.detach(self._read, process)
            self._driver.detach(self._write, process)
            await until(self._rt, self._changed, lambda: self._doomed or self._drained)
        finally:
            self._stop_moving()
            process.terminate()  # Whatever it left running goes with it.
            try:
                await process.aclose()
            except OSError as error:
                self.unclean = error
        return await process._cause()

    def _stop_moving(self) -> None:
        self._drained = True
        self._changed.notify_all()
        self._driver.changed.notify_all()

    async def _read(self, process: ChildProcess) -> None:
        driver = self._driver
        try:
            with suppress(OSError):  # Its exit says more.
                while (data := await process.receive()) and not self._doomed:
                    self._on_data(data)
                    driver.push()
                    await until(self._rt, driver.changed, lambda: self._drained or self._has_room())
                await process.wait()
        finally:
            self._stop_moving()

    async def _write(self, process: ChildProcess) -> None:
        with suppress(OSError):  # A child need not read its input, and its exit says the rest.
            while await until(self._rt, self._changed, lambda: self._writes or self._drained):
                if self._drained:
                    return
                data = self._writes.popleft()
                self._unwritten -= len(data or b"")
                await (process.send_eof() if data is None else process.send(data))
