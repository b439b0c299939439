"""JSON-RPC over HTTP, for threads."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Unpack

from sansio.http import Headers, HeadersLike, Response
from sansio.http.server import ServerRequest, ServerResponse, StreamResponse

from ...common import http as common
from ...common._binding import options_of
from ...common.jsonrpc._peer import PeerOptions
from .._face import Face, Shown, runtime_for, show, unwrap
from .._jsonrpc import Context, _ThreadPeer
from .._runtime import Threads
from .._transport import Stream
from ._client import Client

if TYPE_CHECKING:
    from concurrent.futures import Executor


class PostTransport(Stream, of=common.PostTransport):
    _inner: common.PostTransport
    response = Shown[Response | None]()

    @options_of(common.PostTransport)
    def __init__(
        self, url: str, *, client: Client | None = None, **options: Unpack[common.PostOptions]
    ) -> None:
        self._wrap(common.PostTransport(Threads(), url, client=unwrap(client), **options))

    @property
    def headers(self) -> Headers:
        """What is sent with every POST, the kept headers included. It may be replaced."""
        return self._inner.headers

    @headers.setter
    def headers(self, headers: HeadersLike) -> None:
        with self._rt.lock:
            self._inner.headers = Headers(headers)


class _ThreadApp(common.RPCApp):
    _peer_class = _ThreadPeer
    _rt: Threads

    def _speaker(self, request: ServerRequest) -> Callable[[Any], Any]:
        def speak(socket: Any) -> None:
            rt = runtime_for(show(socket), self._rt.executor)
            rt.run(self._speak(request, socket))

        return speak


class RPCApp(Face, of=common.RPCApp):
    @options_of(common.RPCApp)
    def __init__(
        self,
        *,
        session_header: str | None = None,
        origins: Collection[str] = (),
        executor: Executor | None = None,
        **options: Unpack[PeerOptions[Context]],
    ) -> None:
        rt = Threads(executor)
        self._wrap(_ThreadApp(rt, session_header=session_header, origins=origins, **options))

    def __call__(self, request: ServerRequest) -> ServerResponse | StreamResponse | common.Upgrade:
        """Answer one HTTP request, which your own application has routed and authenticated."""
        response = self._run(self._inner(request))
        if not isinstance(response, StreamResponse):
            return response  # type: ignore[no-any-return]
        produce: Any = response.producer

        def producer(stream: object) -> None:  # Middleware may wrap it, and expects a plain one.
            produce.__self__._rt.run(produce(stream))

        return StreamResponse(producer, headers=response.headers, keep_alive=response.keep_alive)
