"""TCP and Unix sockets on threads."""

from typing import Any

from ..common.transports import _sockets
from ._face import Closes, Shown, blocks, opens
from ._transport import Stream


class Listener(Closes, of=_sockets.Listener):
    address = Shown[Any]()
    accept = blocks(_sockets.Listener.accept, Stream)
    close = blocks(_sockets.Listener.aclose)


connect_tcp = opens(_sockets.connect_tcp, Stream)
connect_unix = opens(_sockets.connect_unix, Stream)
listen_tcp = opens(_sockets.listen_tcp, Listener)
listen_unix = opens(_sockets.listen_unix, Listener)
