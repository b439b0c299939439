"""Header fields, for clients and servers alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias, overload

from .._errors import LocalProtocolError

# RFC 9110 §5.1 and §5.5. Values are Latin-1, so that any received bytes survive.
TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_BAD_VALUE = re.compile(r"[^\x01-\x09\x0e-\xff]")
_SECRET = re.compile("authorization|cookie|key|token|secret|password|credential|signature")

HeadersLike: TypeAlias = "Mapping[str, str] | Iterable[tuple[str, str]]"


def _checked(name: str, value: str) -> tuple[str, str]:
    # Neither part is quoted until the name is known to be one: "Bearer abc" may land in either.
    if not isinstance(name, str) or not TOKEN.fullmatch(name):
        raise LocalProtocolError(
            "a header name must be a str of letters, digits and !#$%&'*+-.^_`|~, with no colon"
        )
    if not isinstance(value, str):
        raise LocalProtocolError(f"the {name} header must be a str, not {type(value).__name__}")
    if bad := _BAD_VALUE.search(value):
        what = "a line break or NUL" if bad[0] < " " else "a character outside Latin-1"
        raise LocalProtocolError(f"the {name} header has {what} at index {bad.start()}")
    return name, value.strip(" \t")


class Headers:
    """An immutable list of header fields, whose names match in any case.

    Make one from a mapping or from `(name, value)` pairs. Iterating gives the pairs, in order and
    as they were spelled. `headers | other` is a copy in which the fields of `other` replace those
    of the same names. A name or value that could not be sent raises `LocalProtocolError`. The repr
    hides credentials.
    """

    __slots__ = ("_fields",)
    _fields: tuple[tuple[str, str], ...]

    def __init__(self, fields: HeadersLike = ()) -> None:
        if isinstance(fields, Headers):
            self._fields = fields._fields
        else:
            pairs = fields.items() if isinstance(fields, Mapping) else fields
            self._fields = tuple([_checked(name, value) for name, value in pairs])

    @classmethod
    def from_bytes(cls, fields: Iterable[tuple[bytes, bytes]]) -> Headers:
        """Make headers from pairs of bytes, which is how h11 and ASGI hold them. The bytes are read
        as Latin-1, so `to_bytes` gives the same ones back.
        """
        return cls([(name.decode("latin-1"), value.decode("latin-1")) for name, value in fields])

    @classmethod
    def _parsed(cls, fields: Iterable[tuple[bytes, bytes]]) -> Headers:
        """Take fields that h11 has checked."""
        return cls._of([(name.decode(), value.decode("latin-1")) for name, value in fields])

    def to_bytes(self) -> list[tuple[bytes, bytes]]:
        """Return the fields as pairs of bytes, which is how h11 and ASGI take them. Names keep
        their case.
        """
        return [(name.encode("ascii"), value.encode("latin-1")) for name, value in self._fields]

    @overload
    def get(self, name: str) -> str | None: ...
    @overload
    def get(self, name: str, default: str) -> str: ...
    def get(self, name: str, default: str | None = None) -> str | None:
        """Return a field's value, or `default` if there is no such field. The values of a repeated
        field are joined by commas; `get_all` keeps them apart.
        """
        values = self.get_all(name)
        return ", ".join(values) if values else default

    def get_all(self, name: str) -> list[str]:
        """Return a list of every value of a field, in order, which is empty if there is none. Use
        it for Set-Cookie, whose values may contain commas.
        """
        name = name.lower()
        return [value for key, value in self._fields if key.lower() == name]

    def without(self, *names: str) -> Headers:
        """Return a copy that has no field of any of these names. A name that is not present is
        ignored.
        """
        dropped = {name.lower() for name in names}
        return self._of([field for field in self._fields if field[0].lower() not in dropped])

    def __or__(self, other: HeadersLike) -> Headers:
        """Return a copy in which the fields of `other` replace those of the same names."""
        added = other._fields if isinstance(other, Headers) else Headers(other)._fields
        if not (added and self._fields):
            return self._of(added) if added else self
        return self._of(self.without(*[name for name, _ in added])._fields + added)

    @staticmethod
    def _of(fields: Iterable[tuple[str, str]]) -> Headers:
        headers = Headers.__new__(Headers)
        headers._fields = tuple(fields)
        return headers

    def __getitem__(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise KeyError(name)
        return value

    def __contains__(self, name: str) -> bool:
        return bool(self.get_all(name))

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def _key(self) -> tuple[tuple[str, str], ...]:
        return tuple((name.lower(), value) for name, value in self._fields)

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Headers) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        shown = [(name, "***" if _SECRET.search(name.lower()) else value) for name, value in self]
        return f"Headers({shown!r})"


def media_type(headers: Headers) -> str:
    """Return the Content-Type in lower case and without parameters, or "" if there is none."""
    return headers.get("content-type", "").partition(";")[0].partition(",")[0].strip().lower()


def tokens(headers: Headers, name: str) -> list[str]:
    """Return the items of a field that is a list, such as Connection, in lower case."""
    return headers.get(name, "").lower().replace(",", " ").split()
