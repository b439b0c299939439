"""The runtime for asyncio and trio."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from .._os.traffic import Tap, TrafficLog
    from ..common.transports import ChildProcess, iter_frames
    from ._jsonrpc import Context, Peer, Server
    from ._process import spawn
    from ._runtime import EventLoop
    from ._sockets import Listener, connect_tcp, connect_unix, listen_tcp, listen_unix
    from ._stdio import stdio
    from ._transport import (
        AnyTransport,
        MessageTransport,
        Stream,
        Transport,
        memory_pair,
        read_frames,
    )
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "..common.transports": ["ChildProcess", "iter_frames"],
            "._jsonrpc": ["Context", "Peer", "Server"],
            "._process": ["spawn"],
            "._runtime": ["EventLoop"],
            "._sockets": ["Listener", "connect_tcp", "connect_unix", "listen_tcp", "listen_unix"],
            "._stdio": ["stdio"],
            "._transport": [
                "AnyTransport",
                "MessageTransport",
                "Stream",
                "Transport",
                "memory_pair",
                "read_frames",
            ],
            ".._os.traffic": ["Tap", "TrafficLog"],
        },
    )

__all__ = [
    "AnyTransport",
    "ChildProcess",
    "Context",
    "EventLoop",
    "Listener",
    "MessageTransport",
    "Peer",
    "Server",
    "Stream",
    "Tap",
    "TrafficLog",
    "Transport",
    "connect_tcp",
    "connect_unix",
    "iter_frames",
    "listen_tcp",
    "listen_unix",
    "memory_pair",
    "read_frames",
    "spawn",
    "stdio",
]
