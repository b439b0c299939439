"""Everything that waits, written once. Each class and function takes a `Runtime` first.

Use these names with a runtime of your own. `aio` and `blocking` have them bound to theirs.
"""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from .jsonrpc._peer import Context, Peer, PeerOptions
    from .jsonrpc._server import Server
    from .transports import (
        AnyTransport,
        ChildProcess,
        Listener,
        MessageTransport,
        Stream,
        Transport,
        connect_tcp,
        connect_unix,
        iter_frames,
        listen_tcp,
        listen_unix,
        memory_pair,
        read_frames,
        spawn,
        stdio,
    )
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            ".jsonrpc._peer": ["Context", "Peer", "PeerOptions"],
            ".jsonrpc._server": ["Server"],
            ".transports": [
                "AnyTransport",
                "MessageTransport",
                "ChildProcess",
                "Listener",
                "Stream",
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
            ],
        },
    )

__all__ = [
    "AnyTransport",
    "ChildProcess",
    "Context",
    "Listener",
    "MessageTransport",
    "Peer",
    "PeerOptions",
    "Server",
    "Stream",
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
