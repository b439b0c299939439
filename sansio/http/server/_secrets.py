"""Finding out which parts of a request are credentials, by seeing what an authenticator reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .._headers import Headers

_PLAIN = frozenset(
    {"host", "origin", "user-agent", "connection", "cache-control", "last-event-id", "a2a-version"}
    | {"accept", "accept-encoding", "content-type", "content-length", "transfer-encoding"}
)


class Secrets:
    """What an authenticator has read. While one is `expected` and has read nothing, all may be."""

    def __init__(self, on_settled: Callable[[], object]) -> None:
        self.settle = on_settled  # To be called when the authenticator has finished.
        self.expected = True  # Until it is known that the application gets the request.
        self.query = False
        self.headers: set[str] = set()

    def find(self, headers: Headers, query: str, settled: bool) -> tuple[set[str], list[str]]:
        """Return the names of the secret headers, and the secret pairs of the query, as sent.

        Until it is `settled`, an authenticator may still read more.
        """
        unknown = self.expected and not (settled and (self.headers - _PLAIN or self.query))
        names = {name.lower() for name, _ in headers} if unknown else self.headers
        return names - _PLAIN, query.split("&") if unknown or self.query else []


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

    def to_bytes(self) -> list[tuple[bytes, bytes]]:
        return Headers(list(self)).to_bytes()
