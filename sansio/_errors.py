"""The errors that every machine shares."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class SansioError(Exception):
    """The base of every error that this library defines."""


class JSONError(SansioError, ValueError):
    """The text is not JSON, or the value cannot be written as JSON."""


class ProtocolError(SansioError):
    """One side broke the rules of a protocol."""


class LocalProtocolError(ProtocolError):
    """The caller broke a rule. Nothing was sent, and the machine is still usable."""


class RemoteProtocolError(ProtocolError):
    """The peer broke a rule.

    `completed` holds the frames that the failing call had finished, so nothing received
    before the fault is lost. `offset` counts the stream's bytes before the faulty part,
    and is None for a fault that has no place in a byte stream.
    """

    def __init__(
        self, message: str, *, completed: Iterable[Any] = (), offset: int | None = None
    ) -> None:
        super().__init__(message)
        self.completed: list[Any] = list(completed)
        self.offset = offset


class ConnectionClosed(SansioError, ConnectionError):
    """The connection has ended, and the message says why.

    When the peer was a child process that has exited, `returncode` is its exit status and
    `stderr` the end of what it wrote there.
    """

    def __init__(self, message: str, *, returncode: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.returncode = returncode
        self.stderr = stderr
