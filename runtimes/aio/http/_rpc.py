"""JSON-RPC over HTTP, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Collection
from typing import Unpack

from ...common import http as common
from ...common._binding import options_of
from ...common.jsonrpc._peer import PeerOptions
from .._jsonrpc import Context, Peer
from .._runtime import EventLoop


class PostTransport(common.PostTransport):
    __doc__ = common.PostTransport.__doc__

    @options_of(common.PostTransport)
    def __init__(
        self,
        url: str,
        *,
        client: common.Client | None = None,
        **options: Unpack[common.PostOptions],
    ) -> None:
        super().__init__(EventLoop(), url, client=client, **options)


class RPCApp(common.RPCApp):
    __doc__ = common.RPCApp.__doc__
    _peer_class = Peer

    @options_of(common.RPCApp)
    def __init__(
        self,
        *,
        session_header: str | None = None,
        origins: Collection[str] = (),
        **options: Unpack[PeerOptions[Context]],
    ) -> None:
        super().__init__(EventLoop(), session_header=session_header, origins=origins, **options)
