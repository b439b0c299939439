"""Finds the names in Python source that a denylist forbids. It catches accidents, not intent."""

from __future__ import annotations

import ast
import contextlib
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

_MACHINERY = "sansio.runtimes.apps"

DENYLIST = (
    # Spawning processes
    *("subprocess", "_posixsubprocess", "multiprocessing", "pty", "*.ProcessPoolExecutor"),
    *("os.system", "os.popen", "os.fork*", "os.exec*", "os.spawn*", "os.posix_spawn*"),
    *("os.startfile", "asyncio.create_subprocess_*", "asyncio.subprocess"),
    # Foreign functions
    *("ctypes", "_ctypes", "cffi", "_cffi_backend"),
    # Exiting
    *("exit", "quit", "sys.exit", "os._exit", "os.abort", "os.kill", "os.killpg"),
    *("signal.raise_signal", "signal.pthread_kill", "signal.alarm", "_thread.interrupt_main"),
    # The peer server itself
    _MACHINERY,
    "sansio.runtimes.cli",
)

_IMPORTERS = ("__import__", "importlib.import_module", "sys.modules.get")
_HOMES = {"posix": "os", "nt": "os", "_signal": "signal"}


def rule_for(name: str, denylist: Sequence[str]) -> str | None:
    """The first pattern that matches a dotted name, or something that it is part of."""
    first, dot, rest = name.removeprefix("builtins.").removeprefix("__builtins__.").partition(".")
    name = _HOMES.get(first, first) + dot + rest
    return next((p for p in denylist if fnmatchcase(name, p) or fnmatchcase(name, p + ".*")), None)


def find_denied(
    tree: ast.AST, namespace: Mapping[str, Any], denylist: Sequence[str]
) -> tuple[str, str] | None:
    """Return a name that the source uses, and the pattern that forbids it."""
    for name in _Names(tree, namespace).used():
        if rule := rule_for(name, denylist):
            return name, rule
    return None


class _Names:
    """Spells names in full, through the source's imports and those of earlier calls."""

    def __init__(self, tree: ast.AST, namespace: Mapping[str, Any]) -> None:
        self._nodes = list(ast.walk(tree))
        self._namespace = namespace
        self._imported: list[str] = []
        self._aliases: dict[str, str] = {}
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._note_import(node)
            elif isinstance(node, ast.Assign) and (value := self._spell(node.value)):
                names = [target.id for target in node.targets if isinstance(target, ast.Name)]
                self._aliases.update(dict.fromkeys(names, value))

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            self._imported.append(prefix + alias.name)
            if alias.name == "*":
                members = dir(sys.modules.get(prefix[:-1]))
                self._aliases.update({member: prefix + member for member in members})
            elif prefix or alias.asname:
                self._aliases[alias.asname or alias.name] = prefix + alias.name

    def used(self) -> Iterator[str]:
        yield from self._imported
        for node in self._nodes:
            if name := self._spell(node):
                yield name
            match node:
                case ast.Call(ast.Name("eval" | "exec"), [ast.Constant(str(source)), *_]):
                    with contextlib.suppress(SyntaxError, ValueError):
                        inner = _Names(ast.parse(source.strip()), self._namespace)
                        inner._aliases = self._aliases | inner._aliases
                        yield from inner.used()

    def _spell(self, node: ast.AST) -> str | None:
        match node:
            case ast.Name(name, ast.Load()):
                return self._aliases.get(name) or _origin(self._namespace.get(name)) or name
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]
            ):
                return f"{self._spell(owner) or '(...)'}.{name}"
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                return name if self._spell(function) in _IMPORTERS else None
            case ast.Subscript(owner, ast.Constant(str(name))):
                return name if self._spell(owner) == "sys.modules" else None
        return None


def _origin(value: object) -> str | None:
    kind = type(value)  # isinstance() would wake a lazy proxy.
    if issubclass(kind, types.ModuleType):
        return getattr(value, "__name__", None)
    if kind is types.BuiltinFunctionType and (module := value.__module__):
        return f"{module}.{getattr(value, '__name__', '')}"
    return kind.__module__ if str(kind.__module__).startswith(_MACHINERY) else None
