"""Work that waits, written once as a generator, and run by either runtime's `Driver`.

Steps yield None to wait for any change, a number to wait that many seconds at most, or a
function, which the driver calls (and on aio awaits) and whose result or error it sends back.
On the blocking runtime, steps run under the driver's lock, but those functions do not.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from ._peer import Signal

T = TypeVar("T")
Steps: TypeAlias = Generator[float | Callable[[], Any] | None, Any, T]


def until(condition: Callable[[], object], timeout: float | None = None) -> Steps[bool]:
    """Wait for `condition`. Return False if the time ran out."""
    deadline = None if timeout is None else monotonic() + timeout
    while not condition():
        if deadline is None:
            yield None
        elif (left := deadline - monotonic()) > 0:
            yield left
        else:
            return False
    return True


class BaseDriver:
    """What steps may ask of their runtime."""

    _changed: Signal
    _lock: AbstractContextManager[Any]  # It does nothing on aio.

    def _detach(self, steps: Steps[None]) -> None:
        """Run steps in the background."""
        raise NotImplementedError

    def _closing_of(self, thing: Any) -> Callable[[], Any]:
        """The step that closes a transport."""
        raise NotImplementedError

    def _next_of(self, iterator: Any) -> Callable[[], Any]:
        """The step that gives an iterator's next item, or None."""
        raise NotImplementedError
