"""Finding out which parts of a request are credentials, by seeing what an authenticator reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote_plus

from .._headers import Headers

_PLAIN = frozenset(
    {"host", "origin", "user-agent", "connection", "cache-control", "last-event-id", "a2a-version"}
    | {"accept", "accept-encoding", "content-type", "content-length", "transfer-encoding"}
)


class Secrets:
    """The names that were read. While `expected` and none has been, any field may be one."""

    def __init__(self, on_settled: Callable[[], object]) -> None:
        self.settle = on_settled  # To be called when the authenticator has finished.
        self.expected = False
        self.headers: set[str] = set()
        self.params: set[str] = set()

    def find(self, headers: Headers, query: str) -> tuple[set[str], list[str]]:
        """Return the names of the secret headers, and the secret pairs of the query, as sent."""
        unknown = self.expected and not (self.headers - _PLAIN or self.params)
        names = {name.lower() for name, _ in headers} if unknown else self.headers
        pairs = [
            pair
            for pair in query.split("&")
            if unknown or unquote_plus(pair.partition("=")[0]) in self.params
        ]
        return names - _PLAIN, pairs


class WatchedHeaders(Headers):
    __slots__ = ("_read",)

    def __init__(self, headers: Headers, read: set[str]) -> None:
        super().__init__(headers)
        self._read = read

    def get_all(self, name: str) -> list[str]:
        self._read.add(name.lower())
        return super().get_all(name)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        self._read.update(name.lower() for name, _ in self._fields)
        return super().__iter__()


class WatchedParams(dict[str, str]):
    def __init__(self, params: dict[str, str], read: set[str]) -> None:
        super().__init__(params)
        self._read = read

    def __getitem__(self, name: str) -> str:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None, /) -> Any:
        self._read.add(name)
        return super().get(name, default)
