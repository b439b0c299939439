"""Running a producer, for the built-in server and ASGI alike."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from sansio.http.server import StreamResponse

from ..._http_server import DISCONNECTED, UNREAD, BaseStream

if TYPE_CHECKING:
    from ..._os.traffic import Tap

_TURN = 0.001  # Seconds for which a producer that never has to wait may keep the event loop.


class ResponseStream(BaseStream):
    """What a producer writes to. Any task may send, and each send goes out whole and at once.

    A send waits while the client is behind. When the client leaves or the server shuts down,
    the producer is cancelled, and sends from other tasks raise `ConnectionClosed`.
    """

    def __init__(
        self, response: StreamResponse, write: Callable[[bytes], Awaitable[None]], tap: Tap | None
    ) -> None:
        super().__init__(response, tap)
        self._write = write
        self._lock = anyio.Lock(fast_acquire=True)
        self._scope = anyio.CancelScope()
        self._turn_ends = time.monotonic() + _TURN

    async def send(self, data: bytes) -> None:
        """Send bytes that are already framed: one event, or a batch of them.

        Cancelling a send that has begun cuts the stream off.
        """
        if time.monotonic() > self._turn_ends:
            await anyio.lowlevel.checkpoint()
            self._turn_ends = time.monotonic() + _TURN
        async with self._lock:
            self._admit(data)
            try:
                await self._write(data)
            except OSError as error:
                self._end(UNREAD if isinstance(error, TimeoutError) else DISCONNECTED)
                raise self._closed_error() from error
            except BaseException:
                self._end("a send was interrupted")
                raise

    async def send_event(
        self,
        data: str | None,
        *,
        event: str | None = None,
        id: str | None = None,
        retry: int | None = None,
    ) -> None:
        """Send one server-sent event, as `sansio.sse.encode` frames it."""
        await self.send(self._body.encode_event(data, event, id, retry))

    async def send_json(
        self, value: Any, *, event: str | None = None, id: str | None = None
    ) -> None:
        """Send a value as one event of an SSE stream, or as one line of any other."""
        await self.send(self._body.encode_json(value, event, id))

    async def sleep(self, seconds: float = math.inf) -> None:
        """Wait for that long, or until the stream ends, which raises."""
        ended = anyio.Event()
        self.on_close(ended.set)
        try:
            with anyio.move_on_after(seconds):
                await ended.wait()
        finally:
            if not self.closed:
                self._callbacks.remove(ended.set)
        if self.closed:
            raise self._closed_error()

    def _end(self, reason: str) -> None:
        if self._reason is None:
            self._reason = reason
            self._scope.cancel()
            self._run_callbacks()

    async def _run(self, *watchers: Callable[[ResponseStream], Coroutine[Any, Any, None]]) -> str:
        """Produce the body while `watchers` run. Return why it was cut, or "" if it is whole."""
        try:
            with self._scope:
                async with anyio.create_task_group() as tasks:
                    for watcher in watchers:
                        tasks.start_soon(watcher, self)
                    if self._body.deadline < math.inf:
                        tasks.start_soon(self._keep_alive)
                    try:
                        await self._producer(self)
                    except Exception as error:
                        self._failed(error)
                    else:
                        async with self._lock:  # Another task may be in the middle of a send.
                            self._end("")
        finally:
            self._end("the server cancelled the stream")
        return self._reason or ""

    async def _keep_alive(self) -> None:
        while not self.closed:
            await anyio.sleep(max(0, self._body.deadline - time.monotonic()))
            if (data := self._body.keep_alive(time.monotonic())) and not self._lock.locked():
                self._turn_ends = math.inf  # No other send may come between the check and this.
                try:
                    await self.send(data)
                except OSError:
                    return
                finally:
                    self._turn_ends = 0
