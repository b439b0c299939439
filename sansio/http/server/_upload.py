"""A request's body as it arrives, under every server: its size, its pace, and its share."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from io import BytesIO

from ._limits import Limits, body_too_large, too_full
from ._messages import RequestRejected

_FREE = 64 * 1024  # So much of each body is not counted, so that large ones lock nobody out.


class Budget:
    """The bytes that one server may still hold. Threads that share it need a `lock`."""

    def __init__(self, limits: Limits, lock: AbstractContextManager[object] | None = None) -> None:
        self.left = max(limits.max_buffered_size, limits.max_body_size)
        self._lock = lock or nullcontext()

    def take(self, size: int) -> bool:
        """A negative size is given back."""
        with self._lock:
            if size > self.left:
                return False
            self.left -= size
            return True


class Upload:
    """Each method raises `RequestRejected` at a limit. `release` when the body is done with.

    Only bytes that have arrived are counted, so a client cannot reserve what it never sends.
    """

    __slots__ = ("_body", "_budget", "_held", "_limits", "deadline", "length", "size")

    def __init__(self, limits: Limits, budget: Budget, deadline: float) -> None:
        self.deadline = deadline
        self.length: int | None = None  # As the request declared it.
        self.size = self._held = 0
        self._limits, self._budget = limits, budget
        self._body = BytesIO()

    def expect(self, content_length: str) -> int:
        """Read a Content-Length, and refuse at once a body that could not be taken."""
        if not (content_length.isascii() and content_length.isdigit()):
            raise RequestRejected(400, "the Content-Length is not a number")
        if len(content_length) > 20 or (size := int(content_length)) > self._limits.max_body_size:
            raise body_too_large(self._limits)
        if size - _FREE > self._budget.left:
            raise too_full(self._limits)
        self.length = size
        return size

    def add(self, data: bytes | bytearray, now: float) -> None:
        limits = self._limits
        self.size += len(data)
        if self.size > limits.max_body_size:
            raise body_too_large(limits)
        if (more := self.size - _FREE - self._held) > 0:
            if not self._budget.take(more):
                raise too_full(limits)
            self._held += more
        self._body.write(data)
        # Bytes buy time, but none can be saved up for a stall.
        earned = self.deadline + len(data) / limits.min_body_rate
        self.deadline = min(earned, now + limits.request_timeout)

    def finish(self) -> bytes:
        with self._body as body:
            return body.getvalue()

    def release(self) -> None:
        self._body.close()
        if self._held:
            self._budget.take(-self._held)
            self._held = 0
