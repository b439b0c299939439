"""This library's HTTP client on top of a client of httpx or httpx2.

The requests go through your client, with its HTTP/2, authentication, proxies, transports and
hooks. What is made of the replies is the same as ever: resuming event streams, NDJSON, JSON-RPC,
and, when this is given to an A2A client as its `http`, all of A2A.
"""

from __future__ import annotations

import importlib
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, TypedDict, Unpack

from sansio import ConnectionClosed
from sansio.http import Backoff, CertificateError, ConnectError, ConnectTimeout, Headers
from sansio.http._requests import public_fields
from sansio.http._steps import Connect, Lookup, StartTLS

from ..aio import http as _aio
from ..blocking import http as _blocking
from ..common._runtime import Runtime
from ..common._waits import until
from ..common.http._dialling import Dialler
from ..common.transports import Stream

__all__ = ["AsyncClient", "Client", "Options"]

_READ_AHEAD = 8  # Pieces of a body that are read unasked, once its end is near.


class Options(TypedDict, total=False):
    """The keyword arguments of `Client` and `AsyncClient`, as a type. They mean the same as on this
    library's own HTTP client. Set all else on the httpx client.
    """

    retry: Backoff | None
    idle_timeout: float | None
    total_timeout: float | None


class Client(_blocking.Client):
    """A `sansio.runtimes.blocking.http.Client` that sends through an `httpx.Client`.

    That stays yours to close. Its `base_url` and timeouts hold, except that its default of 5 s
    for a read is lifted, since streams are often silent for longer. Its authentication and
    headers never follow a redirect to another origin.
    """

    def __init__(self, client: Any, **options: Unpack[Options]) -> None:
        super().__init__(**_options(client, "Client"), **options)
        self._inner._dialler = _Through(self._inner._rt, client)


class AsyncClient(_aio.Client):
    """A `sansio.runtimes.aio.http.Client` that sends through an `httpx.AsyncClient`, on asyncio or
    trio.

    It treats that client's settings as `Client` does, and leaves it open.
    """

    def __init__(self, client: Any, **options: Unpack[Options]) -> None:
        super().__init__(**_options(client, "AsyncClient"), **options)
        self._dialler = _Through(self._rt, client)


def _library(client: object) -> Any:
    names = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    return next((importlib.import_module(name) for name in names & {"httpx", "httpx2"}), None)


def _options(client: Any, kind: str) -> Any:
    base_url = str(getattr(client, "base_url", ""))
    if not isinstance(client, getattr(_library(client), kind, ())):
        raise TypeError(f"expected the {kind} of httpx or httpx2, not {type(client).__name__}")
    return {"base_url": base_url or None, "proxies": {}}


class _Through(Dialler):
    def __init__(self, rt: Runtime, client: Any) -> None:
        super().__init__(rt)
        self._client, self._httpx = client, _library(client)

    async def perform(self, step: Lookup | Connect | StartTLS, timeout: float | None) -> Any:
        if isinstance(step, Connect):
            return _Reply(self._rt, self._client, self._httpx, step)
        return (
            step.transport if isinstance(step, StartTLS) else await super().perform(step, timeout)
        )


class _Reply(Stream):
    """Stands in for a connection, and spells one reply of httpx's out again as HTTP/1.1.

    A task of its own calls httpx, so that a wait can time out or be cancelled, as a read of
    httpx cannot without ending the reply. It reads only when asked to, until the end is near.
    """

    def __init__(self, rt: Runtime, client: Any, httpx: Any, step: Connect) -> None:
        self._rt, self._client, self._httpx, self._step = rt, client, httpx, step
        self._peer_name = step.request.origin
        self._changed, self._scope = rt.signal(), rt.scope()
        self._arrived: deque[bytes | Exception] = deque()
        self._reply: Any = None
        self._wanted = True
        rt.start(self._run)

    async def receive(self, max_bytes: int = 0, *, timeout: float | None = None) -> bytes:
        if not self._arrived:
            self._wanted = True
            self._changed.notify_all()
        if not await until(self._rt, self._changed, lambda: self._arrived, timeout):
            raise self._timed_out("receiving from")
        if isinstance(data := self._arrived.popleft(), Exception):
            raise data
        return data

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """Do nothing, since httpx spells the request itself."""

    async def send_eof(self) -> None:
        pass

    async def aclose(self) -> None:
        self._abort()

    def _readable(self) -> bool:
        return True  # So it is not given a second request. httpx reuses the real connection.

    def _abort(self) -> None:
        with self._rt.lock:
            reply, reading = self._reply, self._wanted
            self._arrived = deque([ConnectionClosed("the reply was closed")])
            self._scope.cancel()
            self._changed.notify_all()
        # Only this wakes a thread that is reading. On HTTP/2 the socket is others' too.
        if reading and reply and not self._rt.suspends and reply.http_version == "HTTP/1.1":
            with suppress(KeyError, AttributeError, OSError):
                if not reply.is_closed:
                    wire = reply.extensions["network_stream"].get_extra_info("socket")
                    socket.socket.shutdown(wire, socket.SHUT_RDWR)

    async def _run(self) -> None:
        rt = self._rt
        try:
            with self._scope:
                self._reply = reply = await self._open()
                await self._relay(reply)
        except Exception as error:
            self._give(self._translate(error))
        finally:
            reply, self._reply = self._reply, None
            if reply:
                with rt.scope(shield=True), suppress(Exception):
                    await rt.call(reply.aclose if rt.suspends else reply.close)

    async def _open(self) -> Any:
        client, request = self._client, self._step.request
        timeout = client.timeout.as_dict()
        if request.idle_timeout or client.timeout == self._httpx.Timeout(5.0):
            timeout["read"] = None
        # These codings are undone on our side, a bounded piece at a time.
        headers = Headers({"Accept-Encoding": "gzip, deflate"}) | request.headers
        build, options = client.build_request, {"stream": True, "follow_redirects": False}
        if request.anonymous:
            headers = public_fields(Headers.from_bytes(client.headers.raw)) | headers
            build, options["auth"] = self._httpx.Request, None  # type: ignore[assignment]
        built = build(request.method, request.url, headers=headers.to_bytes(), content=request.body)
        built.extensions["timeout"] = timeout
        own = self._httpx.URL(request.url)
        if own.query and built.url != own:  # The client's `params` have replaced the query.
            built.url = built.url.copy_merge_params(own.params)
        if not (addresses := list(self._step.addresses)):
            return await self._rt.call(client.send, built, **options)
        # A download's guard has vetted these, so the name must not be looked up again.
        built.headers["Connection"], built.extensions["sni_hostname"] = "close", self._step.host
        while True:
            built.url = built.url.copy_with(host=addresses.pop(0))
            try:
                return await self._rt.call(client.send, built, **options)
            except self._httpx.ConnectError:
                if not addresses:
                    raise

    async def _relay(self, reply: Any) -> None:
        rt, headers = self._rt, Headers.from_bytes(reply.headers.raw)
        if reply.is_stream_consumed:  # By a hook, or it is a mock. Its coding has been undone.
            headers = headers.without("content-encoding", "transfer-encoding")
            headers |= {"Content-Length": str(len(reply.content))}
            return self._give(_head(reply, headers) + reply.content)
        left: float = inf
        if reply.status_code in (204, 304) or self._step.request.method == "HEAD":
            left = 0
        elif "content-length" in headers and "transfer-encoding" not in headers:
            left = int(headers.get_all("content-length")[0].partition(",")[0])
        else:
            headers = headers.without("content-length") | {"Transfer-Encoding": "chunked"}
        chunks = reply.aiter_raw() if rt.suspends else reply.iter_raw()
        read: Callable[[], Any] = partial(anext if rt.suspends else next, chunks, b"")
        data = wire = _head(reply, headers)
        done = False
        try:
            while data and left > 0:
                self._give(wire)
                # A caller leaves at [DONE], and httpx reuses only what was read to its end.
                done = done or b"[DONE]" in data
                self._wanted = done and len(self._arrived) < _READ_AHEAD
                await until(rt, self._changed, lambda: self._wanted or self._scope.cancel_called)
                await rt.check_cancelled()
                left -= len(data := await rt.call(read))
                wire = b"%x\r\n%b\r\n" % (len(data), data) if left == inf else data
            await rt.call(read)  # For the same reason, since nobody will ask for more.
            self._give(wire)
        finally:
            # httpx leaves its inner generators open, unless an exception passes through them.
            with rt.scope() as unwinding, suppress(Exception):
                unwinding.cancel()
                while rt.suspends and await read():
                    pass

    def _give(self, data: bytes | Exception) -> None:
        self._arrived.append(data)
        self._changed.notify_all()

    def _translate(self, error: Exception) -> Exception:
        httpx, text = self._httpx, str(error) or type(error).__name__
        refusal = f"cannot connect to {self._peer_name}: {text}"
        translated: Exception
        if isinstance(error, httpx.ConnectTimeout | httpx.PoolTimeout):
            translated = ConnectTimeout(refusal)
        elif isinstance(error, httpx.ConnectError | httpx.ProxyError):  # Nothing has gone out.
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
                if isinstance(cause, ssl.SSLCertVerificationError):
                    return CertificateError(f"cannot connect to {self._peer_name}: {cause}")
            translated = ConnectError(refusal)
        elif isinstance(error, httpx.TransportError):
            translated = ConnectionClosed(text)
        else:
            return error  # Of the user's own hook or authentication.
        translated.__cause__ = error
        return translated


def _head(reply: Any, headers: Headers) -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers)
    return f"HTTP/1.1 {reply.status_code} {reply.reason_phrase}\r\n{fields}\r\n".encode("latin-1")
