"""WebSocket, client and server, on threads. It needs the `ws` extra."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Self, TypedDict, Unpack

from sansio._public import publish
from sansio.http import Headers
from sansio.http._headers import HeadersLike
from sansio.http.server import ServerRequest

from ..common import websocket
from ..common._binding import options_of
from ..common._waits import check_callback
from ..common.http import Upgrade
from ..common.websocket import requested
from ._face import Shown, blocks, opens, show
from ._runtime import Threads
from ._transport import Stream

__all__ = ["WebSocket", "accept", "connect", "requested"]


class WebSocket(Stream, of=websocket.WebSocket):
    headers = Shown[Headers]()
    subprotocol = Shown[str | None]()
    close_code = Shown[int | None]()
    close_reason = Shown[str]()
    receive_message = blocks(websocket.WebSocket.receive_message)
    send_message = blocks(websocket.WebSocket.send_message)
    ping = blocks(websocket.WebSocket.ping)
    close = blocks(websocket.WebSocket.aclose)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str | bytes:
        if (message := self.receive_message()) is None:
            raise StopIteration
        return message


class _Options(TypedDict, total=False):
    origins: Collection[str]
    subprotocols: Sequence[str]
    headers: HeadersLike
    max_size: int
    ping_interval: float | None
    close_timeout: float


@options_of(websocket.accept)
def accept(
    request: ServerRequest, handler: Callable[[WebSocket], object], **options: Unpack[_Options]
) -> Upgrade:
    check_callback(Threads(), "the handler", handler)
    return websocket.accept(request, lambda socket: handler(show(socket)), **options)  # type: ignore[arg-type,return-value]


accept.__doc__ = websocket.accept.__doc__
connect = opens(websocket.connect, WebSocket)

publish(globals())
