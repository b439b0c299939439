"""The HTTP client, for threads."""

from __future__ import annotations

from typing import Any, TypeVar, Unpack, overload

from sansio import jsonrpc
from sansio.http import Headers, Request, Response
from sansio.sse import Event

from ...common import http as common
from ...common._binding import parameters_of
from ...common.http._client import NoParams
from ...common.http._options import CallOptions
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
    @parameters_of(common.Client)
    def __init__(self, **options: Any) -> None:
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
        self, url: str | Request, method: NoParams[T], **options: Unpack[CallOptions]
    ) -> T: ...
    @overload
    def call(
        self,
        url: str | Request,
        method: jsonrpc.Method[Params, T],
        params: Params,
        **options: Unpack[CallOptions],
    ) -> T: ...
    @overload
    def call(
        self, url: str | Request, method: str, params: Any = None, **options: Unpack[CallOptions]
    ) -> Any: ...
    def call(self, url: Any, method: Any, params: Any = None, **options: Any) -> Any:
        return self._run(self._inner.call(url, method, params, **options))

    call.__doc__ = common.Client.call.__doc__
