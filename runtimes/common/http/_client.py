"""The HTTP client."""

from __future__ import annotations

import itertools
import logging
import os
import random
import weakref
from collections.abc import Callable, Mapping
from math import inf
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from sansio import ConnectionClosed, jsonrpc
from sansio._framing import checked_limit
from sansio.http import Backoff, Headers, HeadersLike, Request, RequestOptions, Response, flows
from sansio.http._head import MAX_HEAD
from sansio.http._messages import checked_timeout
from sansio.http._pool import Pool
from sansio.http._session import Shared
from sansio.http._url import PROXY_KEYS, join_url, proxies_from
from sansio.sse import Event

from ..._os.forks import WATCHED
from .. import _telemetry as telemetry
from .._runtime import Runtime
from .._waits import check_callback
from ._client_stream import ClientStream
from ._dialling import Dial, Dialler
from ._options import BodyOptions, CallOptions, EventOptions, NotifyOptions

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog

_UNUSED_PROXY = "ALL_PROXY is not an http:// proxy, so requests are sent without it"

Params = TypeVar("Params")
Result = TypeVar("Result")
NoParams = jsonrpc.Request[Result] | jsonrpc.Method[None, Result]


class Client:
    """An HTTP/1.1 client for event streams, NDJSON and JSON-RPC. Use it in a `with` block.

    Tasks or threads may share it, and its pool of connections. An async client may be used under
    one event loop after another.

    Where a method takes a URL, it takes a `sansio.http.Request` too, and its options are those
    of `Request`: `method`, `headers`, `json`, `body`, `idle_timeout`, `total_timeout`, `retry`.

    Args:
        base_url: What a URL with no scheme is put below: with "https://host/v1", the URL
            "/models" means "https://host/v1/models".
        headers: Sent with each request that has none of the same name. They may be credentials,
            so they never follow a redirect to another origin, and with `base_url` they go to
            its origin only.
        retry: How to try again after a 429 or a 503. By default, those raise `HTTPError`.
        tls: Replaces the default context, which trusts the system's authorities.
        proxies: Replaces the environment's variables. The keys are "http", "https", "all" and
            "no", and `{}` means no proxy.
        unix_socket: The path of a Unix socket that takes every request, whatever its host.
        dial: A function of your own that makes each connection.
        connect_timeout: Seconds for the look-up, the connection and the TLS handshake.
        idle_timeout: Seconds for any one silence. Every byte starts it afresh.
        total_timeout: Seconds for a whole call or stream, with its redirects and reconnects.
        max_header_size: The limit in bytes for a reply's status line and headers.
        log: Records the traffic.
    """

    def __init__(
        self,
        rt: Runtime,
        *,
        base_url: str | None = None,
        headers: HeadersLike = (),
        retry: Backoff | None = None,
        tls: ssl.SSLContext | None = None,
        proxies: Mapping[str, str] | None = None,
        unix_socket: str | os.PathLike[str] | None = None,
        dial: Dial | None = None,
        connect_timeout: float | None = 30,
        idle_timeout: float | None = None,
        total_timeout: float | None = None,
        max_header_size: int = MAX_HEAD,
        log: TrafficLog | None = None,
    ) -> None:
        if proxies is None:
            proxies = proxies_from(os.environ) if unix_socket is None and dial is None else {}
            if proxies and "all" not in proxies and not (proxies["http"] or proxies["https"]):
                logging.getLogger("sansio.http").warning(_UNUSED_PROXY)
        elif not proxies.keys() <= set(PROXY_KEYS):
            raise ValueError('the keys of proxies are "http", "https", "all" and "no"')
        check_callback(rt, "dial", dial)
        # A login in the URL becomes a header.
        self._base = None if base_url is None else Request(base_url, headers=headers)
        self._rt, self._retry = rt, retry
        self._dialler = Dialler(rt, tls, unix_socket, dial)
        self._total_timeout = checked_timeout("total_timeout", total_timeout) or inf
        self._shared = Shared(
            proxies=dict(proxies),
            connect_timeout=checked_timeout("connect_timeout", connect_timeout) or inf,
            idle_timeout=checked_timeout("idle_timeout", idle_timeout) or inf,
            tap=log.http if log else None,
            pool=Pool(),
            max_header_size=checked_limit("max_header_size", max_header_size),
            headers=self._base.headers if self._base else Headers(headers),
            origin=self._base.origin if self._base else None,
        )
        self._ids = itertools.count(1)
        self._streams: weakref.WeakSet[ClientStream[Any]] = weakref.WeakSet()
        self._closed = False
        WATCHED.add(self)

    def _forked(self) -> None:
        # The connections close themselves. The two processes may still share a server's session.
        self._ids = itertools.count(random.SystemRandom().randrange(2**20, 2**30))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close every connection. Calls and streams that are in progress raise `ConnectionClosed`,
        and so do later ones. Leaving the `with` block does the same.
        """
        self._closed = True
        for stream in list(self._streams):
            stream._finish(ConnectionClosed("the HTTP client was closed"))
        for transport in list(self._shared.pool):
            if self._shared.pool.pop(transport, None):
                transport._abort()

    async def fetch(self, url: str | Request, **options: Unpack[BodyOptions]) -> Response:
        """Send a request, follow redirects, and return the `Response` with its whole body.

        `max_size` is the most bytes in that body, once it is decompressed, and is 64 MiB by
        default.

        Raises:
            HTTPError: The status is not 2xx.
            ConnectError: No connection was made, so the request did not go out.
            ConnectionClosed: The reply was cut short, or never came.
            TimeoutError: The idle timeout or the total timeout ran out.
            RemoteProtocolError: The reply is malformed, or over a limit.
            LocalProtocolError: The URL, a header or the body cannot be sent.
        """
        response: Response = await self._drain(self._start(flows.fetch, url, options))
        return response

    def events(self, url: str | Request, **options: Unpack[EventOptions]) -> ClientStream[Event]:
        """Return a stream of server-sent events. Enter it with `with`, and iterate over it.

        A GET is resumed whenever it ends or breaks, until the server answers 204. A POST is sent
        once. `sansio.http.flows.events` describes the options that say when to reconnect. The
        stream raises what `fetch` does, and `ContentTypeError` if the reply is not an event stream.
        """
        check_callback(self._rt, "on_reconnect", options.get("on_reconnect"), awaited=False)
        return self._start(flows.events, url, options)

    def ndjson(self, url: str | Request, **options: Unpack[BodyOptions]) -> ClientStream[Any]:
        """Return a stream of the JSON value on each line of the reply. It does not reconnect.

        Besides the types of NDJSON and JSON Lines, it accepts `application/json`, `text/plain` and
        `application/octet-stream`. `max_size` is the most bytes in a line. The stream raises what
        `fetch` does, and `ContentTypeError` for any other type.
        """
        return self._start(flows.ndjson, url, options)

    def chunks(self, url: str | Request, **options: Unpack[BodyOptions]) -> ClientStream[bytes]:
        """Return a stream of the bytes of the reply's body, decompressed, as they arrive. Their
        total has no limit unless you give a `max_size`. The stream raises what `fetch` does.
        """
        return self._start(flows.chunks, url, options)

    @overload
    async def call(
        self, url: str | Request, method: NoParams[Result], **options: Unpack[CallOptions]
    ) -> Result: ...
    @overload
    async def call(
        self,
        url: str | Request,
        method: jsonrpc.Method[Params, Result],
        params: Params,
        **options: Unpack[CallOptions],
    ) -> Result: ...
    @overload
    async def call(
        self, url: str | Request, method: str, params: Any = None, **options: Unpack[CallOptions]
    ) -> Any: ...
    async def call(self, url: Any, method: Any, params: Any = None, **options: Any) -> Any:
        """POST one JSON-RPC call, and return its result or raise its `RPCError`.

        `method` is a name, a typed request or a `Method`. The reply may be JSON, NDJSON or an event
        stream, and `on_notification` is called with each notification that comes ahead of the
        result. It also raises what `fetch` does. To answer the server's own requests, use a `Peer`
        on a `PostTransport`.
        """
        on_notification = options.pop("on_notification", None)
        check_callback(self._rt, "on_notification", on_notification)
        stream = self._start(flows.call, url, {**options, "id": next(self._ids)}, method, params)
        return await self._drain(stream, on_notification)

    async def notify(
        self,
        url: str | Request,
        method: jsonrpc.Notification | jsonrpc.NotificationMethod[Any] | str,
        params: Any = None,
        **options: Unpack[NotifyOptions],
    ) -> None:
        """POST one JSON-RPC notification, and return once the server has answered with any 2xx
        status. It raises what `call` does.
        """
        await self._drain(self._start(flows.notify, url, options, method, params))

    def stream(
        self, flow: flows.Flow[Any], *, total_timeout: float | None = None
    ) -> ClientStream[Any]:
        """Return a stream of the items that a flow emits. The flow starts when the stream is
        entered or first read. `total_timeout` takes the place of the client's.
        """
        total_timeout = checked_timeout("total_timeout", total_timeout) or self._total_timeout
        with self._rt.lock:
            if self._closed:
                raise ConnectionClosed("the HTTP client is closed")
            stream: ClientStream[Any] = ClientStream(self, flow, total_timeout)
            self._streams.add(stream)
        return stream

    async def run(
        self,
        flow: flows.Flow[Result],
        *,
        on_item: Callable[[Any], object] | None = None,
        total_timeout: float | None = None,
    ) -> Result:
        """Run a flow to its end, and return its result or raise its error. `on_item` is called with
        each item that it emits. `total_timeout` takes the place of the client's.
        """
        check_callback(self._rt, "on_item", on_item)
        return await self._drain(self.stream(flow, total_timeout=total_timeout), on_item)  # type: ignore[no-any-return]

    async def _drain(self, stream: ClientStream[Any], on_item: Any = None) -> Any:
        async with stream:
            async for item in stream:
                if on_item is not None:
                    await self._rt.handle(on_item, item)
        return stream.result

    def _request(self, url: str | Request, options: RequestOptions) -> Request:
        if isinstance(url, Request):
            if self._retry and not url.retry:
                options = {"retry": self._retry, **options}
            return url.replace(**options) if options else url
        options.setdefault("retry", self._retry)
        if "json" in options and (kind := self._shared.headers.get("content-type")):
            # A request implies application/json, where an API may have a name of its own for it.
            options["headers"] = Headers({"Content-Type": kind}) | options.get("headers", ())
        return Request(join_url(self._base.url, url) if self._base else url, **options)

    def _start(
        self,
        function: Callable[..., flows.Flow[Any]],
        url: str | Request,
        given: Mapping[str, Any],
        *args: Any,
    ) -> ClientStream[Any]:
        """Share the options out between a request and its flow."""
        rest, names = dict(given), RequestOptions.__annotations__
        options: Any = {name: rest.pop(name) for name in names if name in rest}
        request = self._request(url, options)
        flow = function(request, *args, **rest)
        if function is flows.call:
            flow = telemetry.traced(flow, "jsonrpc", args[0])
        return self.stream(flow, total_timeout=request.total_timeout)
