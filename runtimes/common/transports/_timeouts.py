"""Timeouts for the calls of a transport that knows none."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from sansio import ConnectionClosed

from .._runtime import Runtime
from .._waits import until
from ._stream import CLOSED, CUT, Stream

T = TypeVar("T")


class Timeouts:
    """Runs a call that has a timeout in a task of its own, since on a thread nothing can end it."""

    def __init__(self, stream: Stream) -> None:
        self._rt, self._peer_name = stream._rt, stream._peer_name
        self._cut = False
        self.receiving: _Call | None = None
        """A call that has outlasted its timeout, whose result is the next one's."""

    async def receive(
        self, timeout: float | None, method: Callable[..., Awaitable[T]], *args: Any
    ) -> T:
        if timeout is None and not self.receiving:
            return await method(*args)
        call = self.receiving = self.receiving or _Call(self._rt, method, args)
        if not await call.wait(timeout):
            raise TimeoutError(f"timed out receiving from {self._peer_name}")
        self.receiving = None
        return call.result()  # type: ignore[no-any-return]

    async def send(
        self, timeout: float | None, method: Callable[..., Awaitable[None]], *args: Any
    ) -> None:
        if self._cut:
            raise ConnectionClosed(CUT)
        try:
            if timeout is None:
                return await method(*args)
            call = _Call(self._rt, method, args)
            if not await call.wait(timeout):
                raise TimeoutError(f"timed out sending to {self._peer_name}")
            call.result()
        except (TimeoutError, self._rt.cancelled):
            self._cut = True  # There is no telling how much of it went out.
            raise


class _Call:
    def __init__(self, rt: Runtime, method: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._rt = rt
        self._ended = rt.signal()
        self._outcome: tuple[Any, Exception | None] | None = None
        rt.start(self._run, method, args)

    async def _run(self, method: Callable[..., Any], args: tuple[Any, ...]) -> None:
        try:
            self._outcome = await method(*args), None
        except Exception as error:
            self._outcome = None, error
        finally:
            self._outcome = self._outcome or (None, ConnectionClosed(CLOSED))
            self._ended.notify_all()

    async def wait(self, timeout: float | None) -> bool:
        return await until(self._rt, self._ended, lambda: self._outcome, timeout)

    def result(self) -> Any:
        assert self._outcome
        value, error = self._outcome
        if error:
            raise error
        return value
