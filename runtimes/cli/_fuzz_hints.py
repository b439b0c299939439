"""What the fuzzer can learn from a target's module: whose code to follow, and its keywords."""

from __future__ import annotations

import ast
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_MAX_WORDS = 2000
_MAX_WORD_SIZE = 64  # libFuzzer takes no longer ones.


def packages(module: ModuleType, loaded_before: set[str]) -> set[str]:
    """Name the packages to instrument. To take every library would make the search slow.

    They are the target's own, those that its module imports by name, those in the current
    folder, and any other that it has loaded from a checkout.
    """
    names = {module.__name__, *(each.name for each in pkgutil.iter_modules([str(Path.cwd())]))}
    for node in _nodes(module):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    for name in set(sys.modules) - loaded_before:
        file = Path(getattr(sys.modules[name], "__file__", None) or sysconfig.get_path("stdlib"))
        installed = {"site-packages", "dist-packages"} & set(file.parts)
        if not installed and not file.is_relative_to(sysconfig.get_path("stdlib")):
            names.add(name)
    tops = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
    return tops | {module.__name__.partition(".")[0]}


def words(module: ModuleType, packages: set[str]) -> list[bytes]:
    """Collect the constants of those packages.

    atheris sees what `==` compares, but would have to guess what `startswith`, `in`, a dictionary
    or a regular expression looks for.
    """
    theirs = packages - {"sansio"}
    others = [each for name, each in list(sys.modules.items()) if name.partition(".")[0] in theirs]
    found: dict[bytes, None] = {}
    for each in module, *others:
        constants = [node.value for node in _nodes(each) if isinstance(node, ast.Constant)]
        made = [value for name, value in vars(each).items() if not name.startswith("__")]
        for value in *constants, *made:
            found |= {word: None for word in _spellings(value) if 1 < len(word) <= _MAX_WORD_SIZE}
        if len(found) >= _MAX_WORDS:
            break
    return list(found)[:_MAX_WORDS]


def _spellings(value: object) -> list[bytes]:
    if isinstance(value, bytes):
        return [value]
    if isinstance(value, str):
        return [value.encode("utf-8", "replace")]
    if isinstance(value, int) and 0xFF < value < 2**64:
        size = (value.bit_length() + 7) // 8
        return [value.to_bytes(size, "big"), value.to_bytes(size, "little")]
    return []


def _nodes(module: ModuleType) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(inspect.getsource(module)))
    except (OSError, TypeError):  # It is compiled, or empty.
        return iter(())
