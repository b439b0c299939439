"""The errors that every machine shares."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class SansioError(Exception):
    """The base of every error that this library defines.

    Catch it to handle any of them. A call can also raise Python's own errors, such as
    `TimeoutError` when its timeout runs out, or `OSError` when a program cannot be started.
    """


class JSONError(SansioError, ValueError):
    """A text is not JSON, or a value cannot be written as JSON.

    `sansio.loads`, `sansio.dumps` and `Event.json` raise it, with a message that names the cause.
    It is also a `ValueError`, as the error of the standard library's `json` is.
    """


class ProtocolError(SansioError):
    """One side of a connection broke the rules of its protocol.

    The error is a `LocalProtocolError` if your program did, and a `RemoteProtocolError` if the
    peer did. An error response is valid protocol, so it is neither.
    """


class LocalProtocolError(ProtocolError):
    """Your program asked for something that the protocol does not allow.

    An example is a value that the format cannot carry. Nothing was sent, and the connection is
    still usable, so you can correct the call and try again.
    """


class RemoteProtocolError(ProtocolError):
    """The peer sent something that the protocol does not allow, or that is over a limit.

    When a decoder raises it, the stream cannot be read any further. Handle the items in
    `completed`, and then close the connection.

    Attributes:
        completed: The items that the failing call had finished before it met the fault, so that
            nothing which arrived earlier is lost.
        offset: How many bytes of the stream came before the faulty part. It is None for a fault
            that has no place in a byte stream.
    """

    def __init__(
        self, message: str, *, completed: Iterable[Any] = (), offset: int | None = None
    ) -> None:
        super().__init__(message)
        self.completed: list[Any] = list(completed)
        self.offset = offset


class ConnectionClosed(SansioError, ConnectionError):
    """The connection has ended, so the call cannot be completed. The message says why.

    It is also a `ConnectionError`, and so an `OSError`. To go on, open a new connection.

    Attributes:
        returncode: The exit status, if the peer was a child process that has exited.
        stderr: The end of what that child wrote to its standard error.
    """

    def __init__(self, message: str, *, returncode: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.returncode = returncode
        self.stderr = stderr
