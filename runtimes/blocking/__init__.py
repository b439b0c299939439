"""The runtime for plain sockets, pipes and threads. It runs no event loop."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from sansio import iter_frames

    from .._os.traffic import Tap, TrafficLog
    from ._jsonrpc import Context, Peer, Server
    from ._process import ChildProcess, spawn
    from ._runtime import Threads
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
            "._jsonrpc": ["Context", "Peer", "Server"],
            "._process": ["ChildProcess", "spawn"],
            "._runtime": ["Threads"],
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
            "sansio": ["iter_frames"],
        },
    )

__all__ = [
    "AnyTransport",
    "ChildProcess",
    "Context",
    "Listener",
    "MessageTransport",
    "Peer",
    "Server",
    "Stream",
    "Tap",
    "Threads",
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
