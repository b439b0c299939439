"""The body of a `StreamResponse`, under every server.

A lone event is written by its sender, at once. Events that follow hard on each other gather in
`_unsent`, and go out together when there are enough of them, or when the sender next waits, which
is when the writer gets to run. The writer also takes whatever the client is too slow for.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import Any

from sansio import ConnectionClosed, LocalProtocolError
from sansio.http.server import StreamResponse
from sansio.http.server._stream import StreamBody

from .._waits import check_callback, until
from ._background import Background
from ._service import DISCONNECTED, SHUTTING_DOWN, SLICE, UNREAD, Exchange, logger, tell

_GAP = 0.0001  # Seconds after a send within which the next belongs to the same burst.
_TURN = 0.001  # Seconds for which a burst may gather, and keep an event loop to itself.
_LONE_TURN = 0.01  # The same for a producer whose events are apart, but which may never wait.
_THREAD_TURN = 0.005  # The GIL's switch interval. Each turn wakes a thread, which is slow.
_BATCH = 64 * 1024  # A send waits while this much is unsent.
_LAST_CALL = 0.1  # Seconds for what is unsent to go out when the server shuts down.
_NO_THREADS = "the server has no more threads"


def finite(seconds: float) -> float | None:
    return None if seconds == inf else max(seconds, 0.0)


class ResponseStream:
    """What a producer writes to. Any task or thread may send, and each send goes out whole.

    A lone send goes out at once, and a burst of them in one write. A send waits while the client
    is behind. When the client leaves or the server shuts down, an async producer is cancelled.
    A plain one gets `ConnectionClosed` from its next send, `sleep` or other wait of this library,
    and may let that through. Sends from elsewhere raise `ConnectionClosed` from then on.
    """

    def __init__(
        self,
        exchange: Exchange,
        response: StreamResponse,
        write: Callable[[bytes], Awaitable[None]] | None,
        try_write: Callable[[bytes], bool] | None = None,
    ) -> None:
        # Without `write`, a WSGI host fetches the bytes by calling `_next`. `try_write` returns
        # False if it could not send everything at once, and keeps the rest for the next `write`.
        self._rt = rt = exchange.rt
        self._service, self._tap, self._producer = exchange.service, exchange.tap, response.producer
        self._write, self._try_write, self._now = write, try_write, rt.now
        self._body = StreamBody(response, rt.now())
        self._unsent = bytearray()
        self._gathering = False  # The writer has been woken for `_unsent`, so more may join it.
        self._writing = False  # Bytes have left `_unsent`, and have not all gone out.
        self._behind = False  # `try_write` has kept bytes, which the writer has yet to send.
        self._has_writer = False
        self._last_send = self._turn_ends = self._gives_way = -inf
        self._reason: str | None = None  # Why it ended, which is "" for a clean end.
        self._given_up = False  # Nothing more can reach the client, so `_unsent` is dropped.
        self._filled, self._moved, self._ended = rt.signal(), rt.signal(), rt.signal()
        self._scope = rt.scope(error=self._closed_error)  # The producer's.
        self._helpers: list[Background] = []
        self._callbacks: list[Callable[[], object]] = []

    @property
    def closed(self) -> bool:
        """Whether the stream has ended for any reason, as when the client has left. Once it has,
        every send raises `ConnectionClosed`.
        """
        return self._reason is not None

    async def send(self, data: bytes) -> None:
        """Send bytes that are already framed, such as one encoded event or a batch of them.

        It waits while the client is behind, and raises `ConnectionClosed` if the stream has ended.
        A send that is cancelled has sent nothing.
        """
        if not self._offer(data):
            await self._send(data)

    async def send_event(
        self,
        data: str | None,
        *,
        event: str | None = None,
        id: str | None = None,
        retry: int | None = None,
    ) -> None:
        """Send one server-sent event, whose `data` may have several lines.

        `event` is its type, `id` is what a client sends back as Last-Event-ID, and `retry` is the
        milliseconds that a client should wait before it reconnects. It waits and raises as `send`
        does. On a stream that is not SSE, it raises `LocalProtocolError`.
        """
        if not self._offer(frame := self._body.encode_event(data, event=event, id=id, retry=retry)):
            await self._send(frame)

    async def send_json(
        self, value: Any, *, event: str | None = None, id: str | None = None
    ) -> None:
        """Send a value as JSON: as the data of one event on an SSE stream, and as one line on any
        other. `event` and `id` are for SSE only. It waits and raises as `send` does.
        """
        if not self._offer(frame := self._body.encode_json(value, event, id)):
            await self._send(frame)

    async def sleep(self, seconds: float = inf) -> None:
        """Wait for that many seconds, or by default until the stream ends. If the stream ends
        first, this raises as a send would. On threads, use it in place of `time.sleep`, which
        nothing wakes.
        """
        if self.closed or await self._ended.wait(finite(seconds)):
            await self._rt.check_cancelled()
            raise self._closed_error()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call a plain function once the stream ends for any reason, or now if it has ended.

        It must not block. Use it to wake a producer that waits for something of its own.
        """
        check_callback(self._rt, "an on_close callback", callback, awaited=False)
        with self._rt.lock:
            if not self.closed:
                self._callbacks.append(callback)
                return
        callback()

    def abort(self) -> None:
        """Cut the connection once all that was sent has gone out, so that the client sees an error
        and not a clean end. Nothing is logged.
        """
        with self._rt.lock:
            self._end("the producer aborted the stream")

    # Sending

    def _offer(self, data: bytes) -> bool:
        """Add to a burst that is gathering, or write a lone event, if that takes no wait."""
        if type(data) is not bytes:
            return False
        now = self._now()
        if self._gathering and now < self._turn_ends:
            self._unsent += data
            self._last_send = now
            self._gathering = len(self._unsent) < _BATCH
            return True
        return now < self._gives_way and self._write_alone(data, now)

    def _write_alone(self, data: bytes, now: float) -> bool:
        clear = self._reason is None and not (self._unsent or self._writing)
        if not (clear and self._try_write and now - self._last_send > _GAP and len(data) < _BATCH):
            return False
        self._write_now(self._try_write, data, now)
        self._last_send = self._now()
        return True

    async def _send(self, data: bytes) -> None:
        rt = self._rt
        if not isinstance(data, bytes):
            raise LocalProtocolError(
                f"send takes bytes, not {type(data).__name__}; use send_event or send_json"
            )
        began = self._now()
        await rt.check_cancelled()
        lone, turn_is_over = began - self._last_send > _GAP, began >= self._turn_ends
        if not self._write_alone(data, began):
            if len(self._unsent) >= _BATCH:
                self._flush()
                await self._until(lambda: len(self._unsent) < _BATCH or self.closed)
            if self._reason is not None:
                await rt.check_cancelled()
                raise self._closed_error()
            self._unsent += data
            if lone or turn_is_over:
                self._flush()
            if self._unsent:
                self._wake_writer()
                self._gathering = len(self._unsent) < _BATCH
        if turn_is_over or (lone and self._unsent):
            await rt.give_way(bool(self._unsent))
            self._turn_ends = self._now() + (_TURN if rt.suspends else _THREAD_TURN)
            self._gives_way = self._turn_ends + _LONE_TURN if rt.suspends else inf
        self._last_send = self._now()

    def _flush(self) -> None:
        """Write what can go without a wait."""
        if self._try_write and self._unsent and not self._writing:
            self._write_now(self._try_write, self._take(), self._now())
            self._moved.notify_all()

    def _write_now(self, try_write: Callable[[bytes], bool], data: bytes, now: float) -> None:
        self._body.sent(data, now)
        if self._tap and data:
            self._tap.sent(data)
        if not try_write(data):
            self._writing = self._behind = True
            self._wake_writer()

    def _take(self) -> bytes:
        data = bytes(self._unsent[:SLICE])
        del self._unsent[:SLICE]
        self._gathering = False
        return data

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if not await self._moved.wait(finite(self._service.limits.send_timeout)):
                self._lose(UNREAD)

    def _keep_alive(self) -> float | None:
        """Send a keep-alive if one is due. Return the seconds until the next may be."""
        data = self._body.keep_alive(now := self._now())
        if data and not (self._unsent or self._writing or self.closed):
            self._unsent += data
            self._flush()
            self._filled.notify_all()
        return finite(self._body.deadline - now)

    # The writer

    def _wake_writer(self) -> None:
        self._filled.notify_all()
        if self._write and not self._has_writer:
            self._has_writer = True
            if not self._start(partial(self._write_all, self._write)):
                self._lose(_NO_THREADS)

    async def _write_all(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        try:
            while (data := await self._next(None)) is not None:
                await write(data)
        except Exception as error:
            self._lose(UNREAD if isinstance(error, TimeoutError) else DISCONNECTED)

    async def _next(self, patience: float | None) -> bytes | None:
        """The last bytes have gone out. Return the next, or None at the end.

        After `patience` seconds with nothing to send, return b"".
        """
        if not self._behind:
            self._writing = False
            self._moved.notify_all()
        while not (self._unsent or self._behind or self.closed):
            wait = self._keep_alive()
            if patience is not None:
                wait = patience if wait is None else min(wait, patience)
            if not (self._unsent or self._behind or await self._filled.wait(wait)) and patience:
                return b""
        if self._given_up or not (self._unsent or self._behind):
            return None
        self._writing, self._behind = True, False
        self._body.sent(data := self._take(), self._now())
        if self._tap and data:
            self._tap.sent(data)
        return data

    # Ending

    async def _produce(self, departure: Callable[[], Awaitable[object]] | None = None) -> str:
        """Run the producer and send all that it wrote. Return why that was cut, or "" if not.

        `departure` waits for the client to leave.
        """
        with self._service.streaming(self._shut_down):
            try:
                if departure and not self._start(partial(self._watch, departure)):
                    self._lose(_NO_THREADS)
                await self._run_producer()
                self._flush()
                if self._reason == SHUTTING_DOWN:
                    await until(self._rt, self._moved, self._is_flushed, _LAST_CALL)
                else:
                    await self._until(self._is_flushed)
            except BaseException:
                self._flush()
                self._lose("the server cancelled the stream")
                raise
            finally:
                for helper in self._helpers:
                    helper.scope.cancel()
                while self._helpers:
                    await self._helpers.pop().join()
        return self._reason or ""

    async def _run_producer(self) -> None:
        try:
            with self._scope:
                if not self.closed:
                    await self._rt.call(self._producer, self._service.show(self))
        except Exception as error:
            # A producer may let the news that its stream has ended through.
            _, others = ExceptionGroup("", [error]).split(ConnectionClosed)
            if others or not self.closed:
                logger.error("a stream's producer failed", exc_info=error)
            self._end("the producer failed")
        self._end("")

    async def _watch(self, departure: Callable[[], Awaitable[object]]) -> None:
        await departure()
        self._lose(DISCONNECTED)

    def _shut_down(self) -> None:
        with self._rt.lock:
            self._end(SHUTTING_DOWN)

    def _is_flushed(self) -> bool:
        return self._given_up or not (self._unsent or self._writing)

    def _end(self, reason: str) -> None:
        """Take no more sends. What was sent still goes out."""
        if self._reason is None:
            self._reason, self._gathering = reason, False
            self._scope.cancel()
            for signal in self._filled, self._moved, self._ended:
                signal.notify_all()
            if self._callbacks and not self._start(partial(tell, self._rt, self._callbacks)):
                while self._callbacks:
                    self._callbacks.pop(0)()

    def _lose(self, reason: str) -> None:
        """End the stream, since nothing more can reach the client."""
        if self._reason == "" and not self._is_flushed():
            self._reason = reason
        self._given_up = True
        self._end(reason)
        self._moved.notify_all()

    def _closed_error(self) -> ConnectionClosed:
        return ConnectionClosed(self._reason or "the stream has ended")

    def _start(self, work: Callable[[], Awaitable[None]]) -> bool:
        try:
            self._helpers.append(Background(self._rt, work))
        except RuntimeError:  # No more threads.
            return False
        return True
