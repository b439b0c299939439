"""The program's own standard input and output."""

from __future__ import annotations

from .._stdio import StdioLink
from ._channel import Channel
from ._transport import Stream


def stdio() -> Stream:
    """Take over stdin and stdout, whether they are pipes, files, sockets or a terminal.

    Until the transport is closed, whatever else the program or its children write to stdout
    goes to stderr, and their stdin is empty.
    """
    return Channel(StdioLink())
