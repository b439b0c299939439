"""Every public class, function, method and property has a docstring, for the reference."""

import functools
import inspect

from tests.public_api import modules, ours

METHODS = property | functools.cached_property | classmethod | staticmethod


def public_objects():
    """Yield each public path, and what it names."""
    for module in modules():
        yield module.__name__, module
        for name in module.__all__:
            value = getattr(module, name)
            if (inspect.isclass(value) or inspect.isroutine(value)) and ours(value):
                yield f"{module.__name__}.{name}", value
                for member in members(value) if inspect.isclass(value) else ():
                    yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def members(cls):
    return {
        name
        for base in filter(ours, cls.__mro__)
        for name, value in vars(base).items()
        if not name.startswith("_") and (inspect.isfunction(value) or isinstance(value, METHODS))
    }


def test_every_public_name_has_a_docstring():
    # A method may inherit its docstring from the one that it overrides. A class may not.
    docstrings = {
        path: value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
        for path, value in public_objects()
    }
    assert "sansio.sse.SSEDecoder.retry" in docstrings
    assert [path for path, docstring in docstrings.items() if not docstring] == []
