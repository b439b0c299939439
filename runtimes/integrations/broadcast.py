"""Events for many subscribers, each of whom can resume where it was cut off."""

from __future__ import annotations

import secrets
import threading
from collections.abc import AsyncIterator, Callable, Iterator

from sansio import LocalProtocolError, sse
from sansio._framing import checked_limit
from sansio.http.server._history import History

from ..aio._runtime import EventLoop
from ..aio.http._lookout import Lookout
from ..blocking._runtime import Threads
from ..common._runtime import Runtime
from ._items import as_event

__all__ = ["Broadcast"]

_KEEP_ALIVE = sse.encode_comment("keep-alive")


class Broadcast:
    """Sends each event to every subscriber, and keeps the latest for those who reconnect.

    A subscriber that gives its `Last-Event-ID` gets exactly what it missed. If some of that is no
    longer kept, it first gets an event of the type `gap`, whose data is `{"missed": N}`, and then
    all that is kept. N is null for an id that is not this broadcast's, as after a restart. A slow
    subscriber holds up nobody and costs no memory: if it falls that far behind, it gets a gap too.

    Any thread or task may use it. It lives in one process, so run one worker, or have each worker
    publish what it reads from a shared queue. When uvicorn is told to stop, each subscription ends,
    so that none holds up the shutdown.

    Args:
        max_events: How many events are kept.
        max_bytes: How many bytes of events are kept. The newest is kept whatever its size.
        retry: The milliseconds that browsers are told to wait before they reconnect.
        keep_alive: After this many seconds of silence a subscriber gets a comment.
    """

    def __init__(
        self,
        *,
        max_events: int = 10_000,
        max_bytes: int = 16 * 1024 * 1024,
        retry: int | None = None,
        keep_alive: float | None = 15,
    ) -> None:
        sse.encode(None, retry=retry)  # A bad one raises now.
        if keep_alive is not None and not keep_alive > 0:
            raise ValueError(f"keep_alive must be above 0 or None, not {keep_alive!r}")
        limits = checked_limit("max_events", max_events), checked_limit("max_bytes", max_bytes)
        self._history = History(secrets.token_hex(6), *limits)
        self._retry, self._keep_alive = retry, keep_alive
        self._lock = threading.Lock()
        self._waiting: set[Callable[[], None]] = set()
        self._closed = False

    def publish(self, data: object, *, event: str | None = None) -> str:
        """Send a string as it is, or any other value as JSON. Return the event's id.

        An `Event` keeps its type and data, and gets an id of this broadcast's. This never waits.
        After `close` it raises `LocalProtocolError`.
        """
        text, kind, _ = as_event(data)
        with self._lock:
            if self._closed:
                raise LocalProtocolError("the broadcast is closed")
            its_id = self._history.add(text, event or kind)
        self._wake()
        return its_id

    def close(self) -> None:
        """Take no more events, and end each subscription once it has been sent all that was
        published. Any thread may call this.
        """
        with self._lock:
            self._closed = True
        self._wake()

    def subscribe(
        self, last_event_id: str | None = None, *, replay: bool = False
    ) -> AsyncIterator[bytes]:
        """Return the bytes of an event stream, for a response's body on asyncio or trio.

        It starts after `last_event_id`. Without one it starts now, or with `replay` at the oldest
        event that is kept.
        """
        return _Subscription(self, EventLoop(), last_event_id, replay)

    def subscribe_blocking(
        self, last_event_id: str | None = None, *, replay: bool = False
    ) -> Iterator[bytes]:
        """Return the bytes of an event stream as a plain iterator that blocks, for Flask or any
        other WSGI framework. The arguments are those of `subscribe`.
        """
        subscription = _Subscription(self, rt := Threads(), last_event_id, replay)
        return iter(lambda: rt.run(subscription.read()), b"")

    def _wake(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, set()
        for wake in waiting:
            wake()


class _Subscription(AsyncIterator[bytes]):
    """A position in the history. It is known to the broadcast only while it waits."""

    def __init__(
        self, broadcast: Broadcast, rt: Runtime, last_event_id: str | None, replay: bool
    ) -> None:
        self._broadcast, self._rt, self._signal = broadcast, rt, rt.signal()
        self._lookout: Lookout | None = None
        with broadcast._lock:
            start = broadcast._history.start(last_event_id, replay, broadcast._retry)
        # Something goes out at once, as many hosts send the head only with the first bytes.
        self._opening, self._position = start[0] or _KEEP_ALIVE, start[1]

    async def __anext__(self) -> bytes:
        self._lookout = self._lookout or Lookout.of({})
        with self._lookout.watching(self._signal.notify_all):
            if data := await self.read():
                return data
        raise StopAsyncIteration

    async def read(self) -> bytes:
        """Wait for more of the stream. Return b"" at its end."""
        data, self._opening = self._opening, b""
        broadcast, wake = self._broadcast, self._rt.from_thread(self._signal.notify_all)
        while not (data or (self._lookout and self._lookout.stopping)):
            with broadcast._lock:
                data, self._position = broadcast._history.after(self._position)
                if data or broadcast._closed:
                    break
                broadcast._waiting.add(wake)
            try:
                if not await self._signal.wait(broadcast._keep_alive):
                    data = _KEEP_ALIVE
            finally:
                with broadcast._lock:
                    broadcast._waiting.discard(wake)
        return data
