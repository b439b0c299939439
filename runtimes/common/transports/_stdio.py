"""The program's own standard input and output."""

from __future__ import annotations

from ..._os.stdio import StdioLink
from .._runtime import Runtime
from ._channel import Channel
from ._stream import Stream


async def stdio(rt: Runtime) -> Stream:
    """Take over the program's stdin and stdout, and return them as one binary `Stream`.

    They may be pipes, files, sockets or a terminal. Until the stream is closed, whatever else the
    program or its children write to stdout goes to stderr, and their stdin is empty. A second call
    meanwhile raises `LocalProtocolError`.
    """
    return Channel(rt, StdioLink())
