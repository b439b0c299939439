"""What the calls of one `call` or `call_batch` came to."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sansio import RemoteProtocolError
from sansio.jsonrpc import RPCError


class Outcomes:
    """Gathers the outcomes of calls, and says when the last one is in."""

    __slots__ = ("_done", "_missing", "values")

    def __init__(self, done: Callable[[], object]) -> None:
        self._done = done
        self._missing = 0
        self.values: dict[int, tuple[Any, Exception | None]] = {}

    def expect(self, call_id: int) -> Callable[[Any, Exception | None], None]:
        self._missing += 1
        self.values[call_id] = (None, None)
        return functools.partial(self._set, call_id)

    def _set(self, call_id: int, result: Any, error: Exception | None) -> None:
        self.values[call_id] = (result, error)
        self._missing -= 1
        if not self._missing:
            self._done()

    def single(self) -> Any:
        ((result, error),) = self.values.values()
        if error:
            raise error
        return result

    def several(self) -> list[Any]:
        for _, error in self.values.values():
            if error and not isinstance(error, (RPCError, RemoteProtocolError)):
                raise error
        return [error or result for result, error in self.values.values()]
