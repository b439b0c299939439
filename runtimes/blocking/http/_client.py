"""The HTTP client, on blocking sockets."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from math import inf
from typing import Any, Self, Unpack, overload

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

    Leaving its `with` block closes it, as do its end, an error, and dropping it.
    """

    def __init__(
        self, client: BaseClient, flow: flows.Flow[Any], total_timeout: float | None
    ) -> None:
        self._woken = threading.Event()
        super().__init__(client, flow, total_timeout)

    def __enter__(self) -> Self:
        if not self._started:
            self._fill()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        while True:
            for item in self._items:
                return item
            if not self._fill():
                raise StopIteration

    def close(self) -> None:
        """End the stream, from any thread. To its reader, that is a clean end."""
        self._close()

    def _wake(self) -> None:
        self._woken.set()

    def _fill(self) -> bool:
        if not self._claim():
            return False
        try:
            step = self._advance()
            while step is not None:
                try:
                    outcome = self._wait(step)
                except Exception as error:
                    step = self._advance(error=error)
                else:
                    step = self._advance(outcome)
        except BaseException as error:
            self._finish(error)
            raise
        finally:
            self._busy = False
        return True

    def _wait(self, step: Wait) -> Any:
        timeout = None if step.timeout == inf else step.timeout
        match step:
            case Receive():
                return step.transport.receive(timeout=timeout)
            case Send(transport, data):
                return transport.send(data, timeout=timeout)
            case Connect(host, port, name):
                tls = self._client._context() if name else None
                return self._keep(
                    connect_tcp(host, port, tls=tls, server_hostname=name, timeout=timeout)
                )
            case StartTLS(transport, name):
                from .._tls import start_tls

                tls = self._client._context()
                return self._keep(start_tls(transport, tls, server_hostname=name, timeout=timeout))
            case Lookup(host):
                found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
                return list(dict.fromkeys(entry[4][0] for entry in found))
            case Pause():
                return self._woken.wait(timeout)


class Client(BaseClient):
    """An HTTP/1.1 client with a small pool of connections. Threads may share it.

    `tls` replaces the default context, which verifies servers against the system's authorities.
    `proxies`, with the keys "http", "https" and "no", replaces the environment's variables.
    `idle_timeout` bounds any one silence, and `total_timeout` a whole call or stream.

    Where a method takes a URL, it takes a `Request` too. Its options are those of `Request` and
    of the flow of the same name in `sansio.http.flows`.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._close()

    def close(self) -> None:
        """Close every connection. Calls and streams in progress raise ConnectionClosed."""
        self._close()

    def fetch(self, url: str | Request, **options: Unpack[BodyOptions]) -> Response:
        """Return a 2xx reply with its whole body, or raise HTTPError."""
        flow, total_timeout = bind(flows.fetch, url, options)
        return self.run(flow, total_timeout=total_timeout)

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
    def call(
        self,
        url: str | Request,
        method: jsonrpc.Request[Result],
        *,
        on_notification: Callable[[jsonrpc.NotificationReceived], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result: ...
    @overload
    def call(
        self,
        url: str | Request,
        method: str,
        params: Any = None,
        *,
        on_notification: Callable[[jsonrpc.NotificationReceived], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Any: ...
    def call(
        self, url: Any, method: Any, params: Any = None, *, on_notification: Any = None, **rest: Any
    ) -> Any:
        """Make a JSON-RPC call, whose reply may stream notifications ahead of the result."""
        flow, total_timeout = bind(flows.call, url, rest, method, params)
        return self.run(flow, on_item=on_notification, total_timeout=total_timeout)

    def notify(
        self,
        url: str | Request,
        method: jsonrpc.Notification | str,
        params: Any = None,
        **options: Unpack[RPCOptions],
    ) -> None:
        """Send a JSON-RPC notification."""
        flow, total_timeout = bind(flows.notify, url, options, method, params)
        self.run(flow, total_timeout=total_timeout)

    def stream(
        self, flow: flows.Flow[Any], *, total_timeout: float | None = None
    ) -> ClientStream[Any]:
        """Stream what a flow emits."""
        return ClientStream(self, flow, total_timeout)

    def run(
        self,
        flow: flows.Flow[Result],
        *,
        on_item: Callable[[Any], object] | None = None,
        total_timeout: float | None = None,
    ) -> Result:
        """Run a flow to its end and return its result. What it emits goes to `on_item`."""
        with self.stream(flow, total_timeout=total_timeout) as stream:
            for item in stream:
                if on_item is not None:
                    on_item(item)
        return stream.result  # type: ignore[no-any-return]
