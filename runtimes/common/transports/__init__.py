"""Streams over sockets, pipes, memory and users' own transports, on any runtime."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ._adapters import adapt
    from ._frames import iter_frames, read_frames
    from ._memory import memory_pair
    from ._process import ChildProcess, spawn
    from ._sockets import Listener, connect_tcp, connect_unix, listen_tcp, listen_unix, look_up
    from ._stdio import stdio
    from ._stream import AnyTransport, MessageTransport, Stream, Transport
    from ._tls import start_tls
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._adapters": ["adapt"],
            "._frames": ["iter_frames", "read_frames"],
            "._memory": ["memory_pair"],
            "._process": ["ChildProcess", "spawn"],
            "._sockets": [
                *("Listener", "connect_tcp", "connect_unix"),
                *("listen_tcp", "listen_unix", "look_up"),
            ],
            "._stdio": ["stdio"],
            "._stream": ["AnyTransport", "MessageTransport", "Stream", "Transport"],
            "._tls": ["start_tls"],
        },
    )

__all__ = [
    "AnyTransport",
    "ChildProcess",
    "Listener",
    "MessageTransport",
    "Stream",
    "Transport",
    "adapt",
    "connect_tcp",
    "connect_unix",
    "iter_frames",
    "listen_tcp",
    "listen_unix",
    "look_up",
    "memory_pair",
    "read_frames",
    "spawn",
    "start_tls",
    "stdio",
]
