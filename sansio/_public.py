"""Gives each exported class and function its public path, for reprs, tracebacks and pickles."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

_DEFINED_IN: dict[type, str] = {}


def publish(namespace: Mapping[str, Any]) -> None:
    """End a public module with `publish(globals())`, so that what it exports seems defined there.

    A name that two modules export takes the path of the one that is imported first. The price, as
    in trio, is that `inspect.getsource` raises `OSError` for such a class, since it looks only in
    the file of `__module__` and offers no hook. It still finds the class's methods.
    """
    for name in namespace["__all__"]:
        value = namespace.get(name)
        if not isinstance(value, type | FunctionType) or value.__name__ != name:
            continue
        module = value.__module__
        if module.startswith("sansio.") and "._" in module:
            value.__module__ = namespace["__name__"]
            if isinstance(value, type):
                _note_move(value, module)


def _note_move(cls: type, module: str) -> None:
    _DEFINED_IN[cls] = module
    # From Python 3.13, `inspect` would show whatever stands on this line of the public module.
    if "__firstlineno__" in vars(cls):
        delattr(cls, "__firstlineno__")
    # From Python 3.14, a named tuple makes its annotations when they are asked for.
    own = "_fields" in vars(cls) or "__annotations__" in vars(cls)
    if own and (annotations := cls.__annotations__):
        cls.__annotations__ = _Annotations(annotations, module)


def defined_in(cls: type) -> str:
    """Return the name of the module that holds a class's source."""
    return _DEFINED_IN.get(cls, cls.__module__)


class _Annotations(dict[str, Any]):
    """A class's annotations, each evaluated where it was written, when it is first read.

    `typing.get_type_hints` would look their names up in `__module__`, which no longer has them.
    To evaluate them all at once would slow every import.
    """

    def __init__(self, annotations: dict[str, Any], module: str) -> None:
        super().__init__(annotations)
        self._module = module

    def __getitem__(self, name: str) -> Any:
        hint = super().__getitem__(name)
        source = getattr(hint, "__forward_arg__", hint)  # A named tuple wraps its strings.
        if isinstance(source, str) and not getattr(hint, "__forward_module__", None):
            try:
                self[name] = hint = eval(source, vars(sys.modules[self._module]))
            except NameError:  # It names what is imported only for type checkers.
                pass
        return hint

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # With this defined, `dict(self)` goes through `__getitem__`.

    def items(self) -> Any:
        return dict(self).items()
