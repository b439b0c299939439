"""`Peer` and `Server`, bound to asyncio and trio."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from sansio.jsonrpc._model import quick

from ..common._binding import options_of
from ..common.jsonrpc import _peer as common
from ..common.jsonrpc import _server as server
from ..common.jsonrpc._peer import PeerOptions
from ._runtime import EventLoop

if TYPE_CHECKING:
    from ..common.transports import AnyTransport, Listener


@quick
class Context(common.Context):
    __doc__ = common.Context.__doc__
    __slots__ = ()
    peer: Peer


class Peer(common.Peer):
    __doc__ = common.Peer.__doc__
    _context = Context

    @options_of(common.Peer)
    def __init__(self, transport: AnyTransport, **options: Unpack[PeerOptions[Context]]) -> None:
        super().__init__(EventLoop(), transport, **options)  # type: ignore[arg-type]


class Server(server.Server[Peer]):
    __doc__ = server.Server.__doc__
    _peer_class = Peer

    @options_of(server.Server)
    def __init__(
        self,
        listener: Listener,
        *,
        max_connections: int = 1024,
        on_connect: Callable[[Peer], object] | None = None,
        on_disconnect: Callable[[Peer], object] | None = None,
        **options: Unpack[PeerOptions[Context]],
    ) -> None:
        super().__init__(
            EventLoop(),
            listener,
            max_connections=max_connections,
            on_connect=on_connect,
            on_disconnect=on_disconnect,
            **options,
        )
