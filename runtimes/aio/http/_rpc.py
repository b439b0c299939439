"""JSON-RPC over HTTP, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Unpack

from ...common import http as common
from ...common._binding import options_of, parameters_of
from ...common.jsonrpc._peer import PeerOptions
from .._jsonrpc import Context, Peer
from .._runtime import EventLoop


class PostTransport(common.PostTransport):
    __doc__ = common.PostTransport.__doc__

    @parameters_of(common.PostTransport)
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)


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
