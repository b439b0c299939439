"""Exports that load at first use, so that a program starts without what it does not need."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable

from sansio._public import publish


def lazy_exports(
    package: str, modules: dict[str, list[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a package, given the names in each module."""
    homes = {name: module for module, names in modules.items() for name in names}
    namespace = vars(sys.modules[package])

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(homes[name], package), name)
        # The others that have loaded too, since a user may be handed a class without naming it.
        for home, names in modules.items():
            if loaded := sys.modules.get(importlib.util.resolve_name(home, package)):
                namespace.update({n: vars(loaded)[n] for n in names if n in vars(loaded)})
        publish(namespace)
        return namespace[name]

    return load, lambda: sorted({*namespace, *homes})
