"""Gives a runtime's constructors and functions the signatures of the common ones."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._runtime import Runtime

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


def bind(function: Callable[Concatenate[Runtime, P], R], make: Callable[[], Any]) -> Callable[P, R]:
    """Return `function` with its first argument filled in by `make()`."""

    async def later(*args: Any, **kwargs: Any) -> Any:
        return await function(make(), *args, **kwargs)  # type: ignore[misc]

    def now(*args: Any, **kwargs: Any) -> Any:
        return function(make(), *args, **kwargs)

    wrapper = later if inspect.iscoroutinefunction(function) else now
    return imitate(wrapper, function)  # type: ignore[no-any-return]


def imitate(wrapper: Any, function: Callable[..., Any]) -> Any:
    """Give `wrapper` the name, docstring and parameters of `function`, but for its first."""
    signature = inspect.signature(function)
    functools.update_wrapper(wrapper, function)
    wrapper.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return wrapper


def options_of(*sources: Callable[..., Any]) -> Callable[[F], F]:
    """Decorate a function that passes `**options` on, so that `help()` spells them out.

    They are the keyword-only parameters of `sources`, with their defaults.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        shown = {n: p for n, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        for source in sources:
            source = source.__init__ if isinstance(source, type) else source  # type: ignore[misc]
            for name, parameter in inspect.signature(source).parameters.items():
                if parameter.kind is parameter.KEYWORD_ONLY:
                    shown.setdefault(name, parameter)
        function.__signature__ = signature.replace(parameters=list(shown.values()))
        return function

    return decorate


def parameters_of(
    common: Callable[Concatenate[Runtime, P], object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    """Decorate an `__init__(self, *args, **options)` that passes all on to the class `common`.

    Type checkers and `help()` then see that class's parameters, but for its runtime. If `common`
    is generic in the context of its handlers, name the context, as in `Client[ClientContext]`.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(getattr(common, "__origin__", common).__init__)
        this, _, *others = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=[this, *others])
        return function

    return decorate
