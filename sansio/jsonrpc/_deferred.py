"""`attrs.frozen` for a schema of many models, of which a program uses a few.

attrs compiles the methods of a class when it is defined, which would be half the time that it
takes to import ACP. This makes the class with its slots at once, and has attrs write the methods
when one of them is first wanted. The result is an attrs class like any other.

Every annotation must be a field, and no method may call `super()` without arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]

_WRITTEN = (
    "__attrs_attrs__",
    "__init__",
    "__repr__",
    "__eq__",
    "__hash__",
    "__match_args__",
    "__getstate__",
    "__setstate__",
)


class _Pending:
    """Stands in for something that attrs has yet to write."""

    def __init__(self, name: str, write: Callable[[], type]) -> None:
        self._name, self._write = name, write

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = vars(self._write())[self._name]
        return value.__get__(instance, owner) if callable(value) else value


def _frozen(cls: Any = None, *, kw_only: bool = False) -> Any:
    if cls is None:
        return functools.partial(_frozen, kw_only=kw_only)
    name, bases, fields = cls.__name__, cls.__bases__, vars(cls).get("__annotations__", {})
    body = {
        key: value for key, value in vars(cls).items() if key not in ("__dict__", "__weakref__")
    }
    written: dict[str, Any] = {}

    def write() -> type:
        twin = vars(attrs.frozen(type(name, bases, body), kw_only=kw_only))
        for key in _WRITTEN:  # The first one wins, if two threads have come here at once.
            setattr(slotted, key, written.setdefault(key, twin[key]))
        return slotted

    slots = tuple(key for key in fields if not any(hasattr(base, key) for base in bases))
    members = {key: value for key, value in body.items() if key not in fields}
    pending = {key: _Pending(key, write) for key in _WRITTEN}
    slotted = type(name, bases, pending | members | {"__slots__": slots})
    return slotted


if TYPE_CHECKING:
    from attrs import frozen
else:
    frozen = _frozen
