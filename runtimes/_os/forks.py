"""Tells objects that they are now in a forked process, and belong to its parent."""

from __future__ import annotations

import os
from typing import Protocol
from weakref import WeakSet


class Inherited(Protocol):
    def _forked(self) -> None:
        """Called in the new process, where no other thread lives. It must not wait or write."""


WATCHED: WeakSet[Inherited] = WeakSet()


def _tell() -> None:
    for each in list(WATCHED):
        each._forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tell)
