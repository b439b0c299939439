"""The HTTP client, on asyncio and trio."""

from __future__ import annotations

import socket
from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, Self, Unpack, overload

import anyio

from sansio import jsonrpc
from sansio.http import Request, Response, flows
from sansio.http._steps import Connect, Lookup, Pause, Receive, Send, StartTLS, Wait
from sansio.sse import Event

from ..._http_client import (
    BaseClient,
    BaseStream,
    BodyOptions,
    CallOptions,
    EventOptions,
    Item,
    Result,
    RPCOptions,
    bind,
)
from .. import connect_tcp


class ClientStream(BaseStream[Item]):
    """An iterator over what a flow emits. It starts when it is entered or first read.

    Leaving its `async with` block closes it, as do its end, an error, and dropping it. Inside
    that block, a read that is cancelled while it waits for the server may be tried again.
    """

    _entered = False
    _scope: anyio.CancelScope | None = None
    _interrupted: tuple[Wait, float] | None = None  # A cancelled wait, and its deadline.

    async def __aenter__(self) -> Self:
        if not self._started:
            await self._fill()
        self._entered = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        while True:
            for item in self._items:
                return item
            if not await self._fill():
                raise StopAsyncIteration

    async def aclose(self) -> None:
        """End the stream, from any task. To its reader, that is a clean end."""
        self._close()

    def _wake(self) -> None:
        if self._scope is not None:
            self._scope.cancel()

    async def _fill(self) -> bool:
        if not self._claim():
            return False
        try:
            step, deadline = self._interrupted or (self._advance(), None)
            self._interrupted = None
            while step is not None:
                if deadline is None:
                    deadline = inf if step.timeout == inf else anyio.current_time() + step.timeout
                try:
                    if deadline == inf and type(step) is Receive:
                        outcome = await step.transport.receive()  # A scope costs more than this.
                    else:
                        outcome = await self._wait_until(deadline, step)
                except Exception as error:
                    step = self._advance(error=error)
                except BaseException:
                    if self._entered and isinstance(step, (Receive, Pause)):
                        self._interrupted = step, deadline
                    raise
                else:
                    step = self._advance(outcome)
                deadline = None
        except BaseException as error:
            if self._interrupted is None:
                self._finish(error)
            raise
        finally:
            self._busy = False
        return True

    async def _wait_until(self, deadline: float, step: Wait) -> Any:
        try:
            with anyio.CancelScope(deadline=deadline) as self._scope:
                return await self._wait(step)
        finally:
            self._scope = None
        if isinstance(step, Pause):
            return None
        raise TimeoutError

    async def _wait(self, step: Wait) -> Any:
        match step:
            case Receive():
                return await step.transport.receive()
            case Send(transport, data):
                return await transport.send(data)
            case Connect(host, port, name):
                tls = self._client._context() if name else None
                return self._keep(
                    await connect_tcp(host, port, tls=tls, server_hostname=name, timeout=None)
                )
            case StartTLS(transport, name):
                from .._tls import start_tls

                tls = self._client._context()
                return self._keep(await start_tls(transport, tls, server_hostname=name))
            case Lookup(host):
                found = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
                return list(dict.fromkeys(entry[4][0] for entry in found))
            case Pause():
                return await anyio.sleep_forever()


class Client(BaseClient):
    """An HTTP/1.1 client with a small pool of connections. Tasks may share it.

    `tls` replaces the default context, which verifies servers against the system's authorities.
    `proxies`, with the keys "http", "https" and "no", replaces the environment's variables.
    `idle_timeout` bounds any one silence, and `total_timeout` a whole call or stream.

    Where a method takes a URL, it takes a `Request` too. Its options are those of `Request` and
    of the flow of the same name in `sansio.http.flows`.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._close()

    async def aclose(self) -> None:
        """Close every connection. Calls and streams in progress raise ConnectionClosed."""
        self._close()

    async def fetch(self, url: str | Request, **options: Unpack[BodyOptions]) -> Response:
        """Return a 2xx reply with its whole body, or raise HTTPError."""
        flow, total_timeout = bind(flows.fetch, url, options)
        return await self.run(flow, total_timeout=total_timeout)

    def events(self, url: str | Request, **options: Unpack[EventOptions]) -> ClientStream[Event]:
        """Follow an event stream. A GET is resumed whenever it ends or breaks, until a 204."""
        return ClientStream(self, *bind(flows.events, url, options))

    def ndjson(self, url: str | Request, **options: Unpack[BodyOptions]) -> ClientStream[Any]:
        """Stream the JSON value on each line of the reply."""
        return ClientStream(self, *bind(flows.ndjson, url, options))

    def chunks(self, url: str | Request, **options: Unpack[BodyOptions]) -> ClientStream[bytes]:
        """Stream the bytes of the reply as they arrive."""
        return ClientStream(self, *bind(flows.chunks, url, options))

    @overload
    async def call(
        self,
        url: str | Request,
        method: jsonrpc.Request[Result],
        *,
        on_notification: Callable[[jsonrpc.NotificationReceived], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result: ...
    @overload
    async def call(
        self,
        url: str | Request,
        method: str,
        params: Any = None,
        *,
        on_notification: Callable[[jsonrpc.NotificationReceived], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Any: ...
    async def call(
        self, url: Any, method: Any, params: Any = None, *, on_notification: Any = None, **rest: Any
    ) -> Any:
        """Make a JSON-RPC call, whose reply may stream notifications ahead of the result."""
        flow, total_timeout = bind(flows.call, url, rest, method, params)
        return await self.run(flow, on_item=on_notification, total_timeout=total_timeout)

    async def notify(
        self,
        url: str | Request,
        method: jsonrpc.Notification | str,
        params: Any = None,
        **options: Unpack[RPCOptions],
    ) -> None:
        """Send a JSON-RPC notification."""
        flow, total_timeout = bind(flows.notify, url, options, method, params)
        await self.run(flow, total_timeout=total_timeout)

    def stream(
        self, flow: flows.Flow[Any], *, total_timeout: float | None = None
    ) -> ClientStream[Any]:
        """Stream what a flow emits."""
        return ClientStream(self, flow, total_timeout)

    async def run(
        self,
        flow: flows.Flow[Result],
        *,
        on_item: Callable[[Any], object] | None = None,
        total_timeout: float | None = None,
    ) -> Result:
        """Run a flow to its end and return its result.

        What it emits goes to `on_item`, which may be an async function.
        """
        async with self.stream(flow, total_timeout=total_timeout) as stream:
            async for item in stream:
                if on_item is not None and isinstance(outcome := on_item(item), Awaitable):
                    await outcome
        return stream.result  # type: ignore[no-any-return]
