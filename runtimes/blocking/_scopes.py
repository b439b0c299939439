"""Cancelling on threads: a flag, which the next wait on any connection raises once."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

SCOPE: ContextVar[ThreadScope | None] = ContextVar("sansio.scope", default=None)


class Cancelled(BaseException):
    """Ends the library's own work in a scope, which absorbs it. Users never see it."""


class ThreadScope:
    """A wait puts a function that ends it into `wakers`, then calls `deliver`, then blocks."""

    __slots__ = ("_error", "_outer", "_shield", "_token", "cancel_called", "delivered", "wakers")

    def __init__(self, shield: bool, error: Callable[[], BaseException] | None) -> None:
        self._shield = shield
        self._error = error
        self._outer: ThreadScope | None = None
        self.wakers: list[Callable[[], object]] = []
        self.cancel_called = self.delivered = False

    def cancel(self) -> None:
        if not self.cancel_called:
            self.cancel_called = True
            for wake in self.wakers.copy():
                wake()

    def deliver(self) -> bool:
        """Raise a cancel that is due. Return whether one has been raised before."""
        if self.cancel_called and not self.delivered:
            self.delivered = True
            raise self._error() if self._error else Cancelled(self)
        return (self._outer is not None and self._outer.deliver()) or self.delivered

    def __enter__(self) -> Self:
        if not self._shield and (outer := SCOPE.get()):
            self._outer, self.wakers = outer, outer.wakers
        self._token = SCOPE.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        SCOPE.reset(self._token)
        return type(error) is Cancelled and error.args[0] is self
