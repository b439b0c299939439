"""Server-sent events from an ordinary route of FastAPI or Starlette."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable, Mapping
from contextlib import suppress

import anyio
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sansio import ConnectionClosed
from sansio.http import Headers
from sansio.http.server import StreamResponse
from sansio.sse import Event

from ..aio._runtime import EventLoop
from ..aio.http._asgi import reply
from ..aio.http._lookout import Lookout
from ..common.http._response_stream import ResponseStream
from ..common.http._service import Exchange, Service
from ._items import as_event
from ._shared_input import share_input

__all__ = ["EventSourceResponse"]

_CLEAN_UP = 0.5  # Seconds for which a response waits for its iterator to end.
_END = object()


class EventSourceResponse(Response):
    """A response that sends each item of `iterable` as a server-sent event.

    An item is a `sansio.sse.Event`, a string, which becomes the data, or any other JSON value or
    pydantic model, which is sent as JSON. Bytes are taken to be framed already, as by
    `sansio.sse.encode` or a `Broadcast`. A plain iterator is read in a worker thread.

    When the client leaves or uvicorn is told to stop, an async iterator is cancelled and closed.
    A plain one is closed when it next yields. If the iterator raises, the connection is cut, so
    that the client does not take a part for the whole, and the framework gets the exception.

    Args:
        keep_alive: After this many seconds of silence a comment is sent. None turns that off.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        iterable: AsyncIterable[object] | Iterable[object],
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        *,
        keep_alive: float | None = 15,
        background: BackgroundTask | None = None,
    ) -> None:
        single = isinstance(iterable, str | bytes | Mapping | Event)
        if single or not isinstance(iterable, AsyncIterable | Iterable):
            kind = type(iterable).__name__
            raise TypeError(f"expected an iterable of events, such as a generator, not {kind}")
        self.status_code, self.background = status_code, background
        self._iterable, self._keep_alive = iterable, keep_alive
        self._failure: Exception | None = None
        self._iterating = True
        self.init_headers(headers)
        self._response()  # A bad option raises in the route.

    def _response(self) -> StreamResponse:
        return StreamResponse.sse(
            self._produce,
            status=self.status_code,
            headers=Headers.from_bytes(self.raw_headers),
            keep_alive=self._keep_alive,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the response. The framework calls this once the route has returned."""
        service = Service(rt := EventLoop(), app=None)
        exchange = Exchange(rt, service, None)
        exchange.head_only = scope["method"] == "HEAD"
        with (
            Lookout.of(scope).watching(service.cut_streams),
            share_input(rt, scope, receive) as receive,
            suppress(OSError),  # The client has left.
        ):
            await reply(exchange, self._response(), scope, receive, send)
        if self._failure:
            raise self._failure
        if self.background is not None:
            await self.background()

    async def _produce(self, stream: ResponseStream) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # On trio, clean-up that awaits is shielded, as it is everywhere.
            loop = None
        if loop is None:
            return await self._relay(stream)
        # asyncio's own cancel comes once, so a generator may await in its `finally` clause.
        task = loop.create_task(self._relay(stream))
        try:
            await asyncio.shield(task)
        finally:
            if self._iterating:
                task.cancel()
            with anyio.move_on_after(_CLEAN_UP, shield=True):
                await asyncio.wait([task])

    async def _relay(self, stream: ResponseStream) -> None:
        source = self._iterable
        items = aiter(source) if isinstance(source, AsyncIterable) else _Plain(source)
        try:
            async for item in items:
                if isinstance(item, bytes):
                    await stream.send(item)
                else:
                    data, kind, its_id = as_event(item)
                    await stream.send_event(data, event=kind, id=its_id)
        except Exception as error:
            if not (stream.closed and isinstance(error, ConnectionClosed)):
                self._failure = error
                stream.abort()
        finally:
            self._iterating = False
            if aclose := getattr(items, "aclose", None):
                with anyio.CancelScope(shield=True):
                    await aclose()


class _Plain(AsyncIterator[object]):
    """Reads an iterator that may block."""

    def __init__(self, iterable: Iterable[object]) -> None:
        self._iterator, self._rt = iter(iterable), EventLoop()
        self._in_memory = isinstance(iterable, Collection)
        self._lock = threading.Lock()  # A generator cannot be closed while it runs.

    async def __anext__(self) -> object:
        item = self._next() if self._in_memory else await self._rt.threaded(self._next)
        if item is _END:
            raise StopAsyncIteration
        return item

    async def aclose(self) -> None:
        if hasattr(self._iterator, "close"):
            with suppress(TimeoutError):  # The thread goes on, and closes it when it can.
                await self._rt.threaded(self._close, timeout=_CLEAN_UP)

    def _next(self) -> object:
        with self._lock:
            return next(self._iterator, _END)

    def _close(self) -> None:
        with self._lock:
            self._iterator.close()  # type: ignore[attr-defined]
