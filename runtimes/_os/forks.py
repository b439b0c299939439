"""Decides what a forked process may use. Two processes on one connection would mix up replies."""

from __future__ import annotations

import io
import os
from typing import Protocol
from weakref import WeakSet, WeakValueDictionary


class Inherited(Protocol):
    def _forked(self) -> None:
        """Called in the new process, where no other thread lives. It must not wait or write."""


WATCHED: WeakSet[Inherited] = WeakSet()
# Unlike a WeakSet, this can be listed while other threads add to it.
_UNCLAIMED: WeakValueDictionary[int, Claim] = WeakValueDictionary()


class Claim:
    """The right to a connection that nobody has used yet. After a fork, its first user gets it.

    The processes share a pipe with one byte in it, which only one of them can read.
    """

    def __init__(self) -> None:
        self.token: io.FileIO | None = None
        """The pipe, once there has been a fork."""
        _UNCLAIMED[id(self)] = self

    def take(self) -> bool:
        """Return whether this process is the first to ask."""
        won = not self.token or bool(self.token.read(1))
        self.close()
        return won

    def close(self) -> None:
        _UNCLAIMED.pop(id(self), None)
        if self.token:
            self.token.close()


def _share_claims() -> None:
    for reference in _UNCLAIMED.valuerefs():
        if (claim := reference()) and not claim.token:
            reader, writer = os.pipe()
            with io.FileIO(writer, "w") as pipe:
                pipe.write(b".")
            claim.token = io.FileIO(reader)


def _tell() -> None:
    for each in list(WATCHED):
        each._forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_share_claims, after_in_child=_tell)
