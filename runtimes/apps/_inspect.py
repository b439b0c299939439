"""What the peer server does in its process: evaluate source, list classes, and run tests."""

from __future__ import annotations

import ast
import importlib
import time
import traceback
import types
import unittest
from collections.abc import Sequence
from typing import Any

from ._denylist import find_denied, rule_for

_FILENAME = "<peer>"
_PLUMBING = ("sansio.runtimes.apps.", "importlib")


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def evaluate(source: bytes, namespace: dict[str, Any], denylist: Sequence[str]) -> str:
    """Run source, and return the repr of its last statement's value."""
    tree = compile(source, _FILENAME, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    if denied := find_denied(tree, namespace, denylist):
        raise _denied(*denied)
    last = tree.body[-1] if tree.body else None
    expression = None
    if isinstance(last, ast.Expr):
        # Compiled first, so that nothing runs if any of it is malformed.
        expression = compile(ast.Expression(last.value), _FILENAME, "eval", dont_inherit=True)
        tree.body.pop()
    exec(compile(tree, _FILENAME, "exec", dont_inherit=True), namespace)
    return repr(eval(expression, namespace) if expression else None)


def _denied(name: str, rule: str) -> Refused:
    return Refused(403, f"denied: {name} matches {rule!r} on the denylist; nothing was run")


def describe_error(error: BaseException) -> str:
    """The traceback, without the frames that lead to the user's code."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_PLUMBING):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _subclasses(root: type) -> list[type]:
    found, pending = {id(root): root}, [root]  # By id, since a metaclass may refuse to hash.
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        for cls in children:
            if id(cls) not in found:
                found[id(cls)] = cls
                pending.append(cls)
    return list(found.values())


def _full_name(cls: type) -> str:
    module = getattr(cls, "__module__", None)
    return f"{module}.{cls.__qualname__}" if isinstance(module, str) else cls.__qualname__


def class_names(query: str) -> list[str]:
    """The full names of the classes whose name holds `query`; with a dot, whose full name does."""
    query = query.casefold()
    return sorted(
        {
            _full_name(cls)
            for cls in _subclasses(object)
            if query in (_full_name(cls) if "." in query else cls.__name__).casefold()
        }
    )


def run_tests(name: str, namespace: dict[str, Any], denylist: Sequence[str]) -> dict[str, Any]:
    if rule := rule_for(name, denylist):
        raise _denied(name, rule)
    suite, result, start = _load(name, namespace), _Result(), time.monotonic()
    if not suite.countTestCases():
        raise Refused(404, f"{name!r} holds no unittest tests")
    suite.run(result)
    return {
        "name": name,
        "ok": result.wasSuccessful(),
        "run": result.ended,
        "passed": result.passed,
        "failures": [{"test": test.id(), "traceback": text} for test, text in result.failures],
        "errors": [{"test": test.id(), "traceback": text} for test, text in result.errors],
        "skipped": [{"test": test.id(), "reason": text} for test, text in result.skipped],
        "expected_failures": [test.id() for test, _ in result.expectedFailures],
        "unexpected_successes": [test.id() for test in result.unexpectedSuccesses],
        "seconds": round(time.monotonic() - start, 3),
    }


class _Result(unittest.TestResult):
    passed = 0
    ended = 0  # Unlike testsRun on Python 3.12.1, this counts the skipped ones too.

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        self.ended += 1

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.passed += 1


def _load(name: str, namespace: dict[str, Any]) -> unittest.TestSuite:
    # Not loadTestsFromName, which calls whatever the name leads to.
    loader, found = unittest.TestLoader(), _resolve(name, namespace)
    if isinstance(found, types.ModuleType):
        return loader.loadTestsFromModule(found)
    if _is_case(found):
        return loader.loadTestsFromTestCase(found)
    owner, _, method = name.rpartition(".")
    if callable(found) and owner and _is_case(case := _resolve(owner, namespace)):
        return unittest.TestSuite([case(method)])
    raise Refused(404, f"{name!r} is not a unittest module, class or method")


def _is_case(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, unittest.TestCase)


def _resolve(name: str, namespace: dict[str, Any]) -> Any:
    """Look among the evaluated names, then the modules, then the loaded test classes."""
    first, *rest = name.split(".")
    if first == "__main__" and rest and rest[0] in namespace:  # As `class_names` spells them.
        first, *rest = rest
    found = None
    if all(part.isidentifier() for part in (first, *rest)):
        found = namespace.get(first) or _import(first) or _loaded_case(first)
    for part in rest:
        is_package = isinstance(found, types.ModuleType) and hasattr(found, "__path__")
        submodule = _import(f"{found.__name__}.{part}") if found and is_package else None
        found = submodule or getattr(found, part, None)
    if found is None:
        raise Refused(404, f"there is no test module or class named {name!r}")
    return found


def _import(name: str) -> Any:
    importlib.invalidate_caches()  # An agent may have written the file a moment ago.
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise  # It exists, and what it imports does not.
        return None


def _loaded_case(name: str) -> Any:
    cases = {_full_name(cls): cls for cls in _subclasses(unittest.TestCase) if cls.__name__ == name}
    if len(cases) > 1:
        raise Refused(400, f"{name!r} could be any of {', '.join(sorted(cases))}")
    return next(iter(cases.values()), None)
