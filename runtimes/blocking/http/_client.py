"""The HTTP client, for threads."""

from __future__ import annotations

from typing import Any, TypeVar, Unpack, overload

from sansio import jsonrpc
from sansio.http import Headers, Request, Response
from sansio.sse import Event

from ...common import http as common
from ...common._binding import options_of
from ...common.http._client import OnNotification
from .._face import Closes, Items, Shown, blocks, plain
from .._runtime import Threads

Params = TypeVar("Params")
T = TypeVar("T")


class ClientStream(Items[T], of=common.ClientStream):
    response = Shown[Response]()
    status = Shown[int]()
    headers = Shown[Headers]()
    result = Shown[Any]()


class Client(Closes, of=common.Client):
    @options_of(common.Client)
    def __init__(self, **options: Unpack[common.ClientOptions]) -> None:
        self._wrap(common.Client(Threads(), **options))

    close = blocks(common.Client.aclose)
    fetch = blocks(common.Client.fetch)
    events = plain(common.Client.events, ClientStream[Event])
    ndjson = plain(common.Client.ndjson, ClientStream[Any])
    chunks = plain(common.Client.chunks, ClientStream[bytes])
    notify = blocks(common.Client.notify)
    stream = plain(common.Client.stream, ClientStream[Any])
    run = blocks(common.Client.run)

    @overload
    def call(
        self,
        url: str | Request,
        method: jsonrpc.Request[T] | jsonrpc.Method[None, T],
        *,
        on_notification: OnNotification | None = None,
        **options: Unpack[common.CallOptions],
    ) -> T: ...
    @overload
    def call(
        self,
        url: str | Request,
        method: jsonrpc.Method[Params, T],
        params: Params,
        *,
        on_notification: OnNotification | None = None,
        **options: Unpack[common.CallOptions],
    ) -> T: ...
    @overload
    def call(
        self,
        url: str | Request,
        method: str,
        params: Any = None,
        *,
        on_notification: OnNotification | None = None,
        **options: Unpack[common.CallOptions],
    ) -> Any: ...
    def call(
        self,
        url: str | Request,
        method: Any,
        params: Any = None,
        *,
        on_notification: OnNotification | None = None,
        **rest: Any,
    ) -> Any:
        call = self._inner.call(url, method, params, on_notification=on_notification, **rest)
        return self._run(call)

    call.__doc__ = common.Client.call.__doc__
