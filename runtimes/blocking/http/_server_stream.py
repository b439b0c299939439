"""Running a producer, for the built-in server and WSGI alike."""

from __future__ import annotations

import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from sansio.http.server import StreamResponse

from ..._http_server import DISCONNECTED, UNREAD, BaseStream, refuse_coroutine

if TYPE_CHECKING:
    from ..._os.traffic import Tap


class ResponseStream(BaseStream):
    """What a producer writes to. Any thread may send, and each send goes out whole and at once.

    A send waits while the client is behind. When the client leaves or the server shuts down,
    sends and `sleep` raise `ConnectionClosed`, which the producer may let through. A thread cannot
    be cancelled, so a producer that waits in any other way needs `on_close` to wake it.
    """

    def __init__(
        self, response: StreamResponse, write: Callable[[bytes], None], tap: Tap | None
    ) -> None:
        super().__init__(response, tap)
        self._write = write
        self._sending = threading.RLock()
        self._ending = threading.Lock()
        self._ended = threading.Event()

    def send(self, data: bytes) -> None:
        """Send bytes that are already framed: one event, or a batch of them."""
        with self._sending:
            self._admit(data)
            try:
                self._write(data)
            except OSError as error:
                self._end(UNREAD if isinstance(error, TimeoutError) else DISCONNECTED)
                raise self._closed_error() from error

    def send_event(
        self,
        data: str | None,
        *,
        event: str | None = None,
        id: str | None = None,
        retry: int | None = None,
    ) -> None:
        """Send one server-sent event, as `sansio.sse.encode` frames it."""
        self.send(self._body.encode_event(data, event, id, retry))

    def send_json(self, value: Any, *, event: str | None = None, id: str | None = None) -> None:
        """Send a value as one event of an SSE stream, or as one line of any other."""
        self.send(self._body.encode_json(value, event, id))

    def sleep(self, seconds: float = math.inf) -> None:
        """Wait for that long, or until the stream ends, which raises."""
        if self._ended.wait(finite(seconds)):
            raise self._closed_error()

    def _end(self, reason: str) -> None:
        with self._ending:
            if self._reason is not None:
                return
            self._reason = reason
        self._ended.set()
        self._run_callbacks()

    def _start(self, then: Callable[[str], None]) -> threading.Thread:
        """Produce the body in a new thread. `then` is told why it was cut, or "" if it is whole."""

        def produce() -> None:
            try:
                refuse_coroutine(self._producer(self))
            except BaseException as error:
                self._failed(error)
            with self._sending:  # Another thread may be in the middle of a send.
                self._end("")
            then(self._reason or "")

        context = contextvars.copy_context()
        thread = threading.Thread(
            target=context.run, args=[produce], name="sansio-http-producer", daemon=True
        )
        thread.start()
        return thread

    def _keep_alive(self) -> float:
        """Send a keep-alive if one is due. Return the seconds until it is worth asking again."""
        if self.closed or not self._sending.acquire(blocking=False):
            return max(self._body.deadline - time.monotonic(), 0.1)
        try:
            if data := self._body.keep_alive(time.monotonic()):
                self.send(data)
        except OSError:
            pass  # The stream has ended, and says why.
        finally:
            self._sending.release()
        return self._body.deadline - time.monotonic()


def finite(seconds: float) -> float | None:
    """Spell a wait as locks and sockets take it: `poll` overflows at about 25 days."""
    return None if seconds > 2e6 else max(seconds, 0.0)


def join_all(threads: Iterable[threading.Thread], budget: float) -> int:
    """Wait for the threads, `budget` seconds in all. Return how many still run."""
    deadline, running = time.monotonic() + budget, 0
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(finite(deadline - time.monotonic()))
            running += thread.is_alive()
    return running


def overran(count: int, budget: float) -> TimeoutError:
    return TimeoutError(
        f"{count} handlers or producers still run after {budget:g} s (close_timeout); "
        "a producer must wait with stream.sleep, or be woken by stream.on_close"
    )
