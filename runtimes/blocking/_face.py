"""Faces: blocking classes that take a typed line for each method of a common class.

class Session(Face, of=common.Session):
    id = Shown[str]()  # An attribute or a property.
    prompt = blocks(common.Session.prompt)  # A coroutine method.
    stream = plain(common.Session.stream, PromptStream)  # A plain one, whose result has a face.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from ..common._binding import imitate
from ..common._runtime import Runtime
from ._runtime import Keeper, Threads

if TYPE_CHECKING:
    from concurrent.futures import Executor

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F")

_FACES: dict[type, type[Face]] = {}


def show(value: Any) -> Any:
    """Return the face of a common object, the same one each time. Anything else is unchanged."""
    for kind in type(value).__mro__:
        if kind in _FACES:
            face = value.__dict__.get("_face")
            face = face() if type(face) is weakref.ref else face
            if face is None:
                face = object.__new__(_FACES[kind])
                face._wrap(value, owned=value._rt._keeper() is not None)
            return face
    return value


def unwrap(value: Any) -> Any:
    """Return the common object behind a face. Anything else is unchanged."""
    return value._inner if isinstance(value, Face) else value


def runtime_for(transport: object, executor: Executor | None = None) -> Threads:
    """Return the runtime of a shipped transport or listener, to go on with, or else a new one."""
    rt = transport._rt if isinstance(transport, Face) else Threads()
    rt.executor = executor
    return rt


class Face:
    """The blocking side of `_inner`, a common object whose `_rt` is a `Threads`."""

    _inner: Any

    def __init_subclass__(cls, of: type | None = None) -> None:
        super().__init_subclass__()
        if of:
            _FACES[of], cls.__doc__ = cls, cls.__doc__ or of.__doc__
        for name, value in list(vars(cls).items()):
            if isinstance(value, Shown):
                source = getattr(of, name, None)
                doc = source.__doc__ if isinstance(source, property) else None
                doc = doc or f"The same as `{name}` of this class's twin in `sansio.runtimes.aio`."
                setattr(cls, name, property(_getter(name), doc=doc))

    def _wrap(self, inner: Any, *, owned: bool = True) -> None:
        """Become the face of `inner`.

        A connection is closed when the last of its `owned` faces is dropped. A face that is not
        owned lives as long as `inner`, which suits a server.
        """
        rt = inner._rt
        self._inner, self._rt, self._run = inner, rt, rt.run
        self._keeper = rt._keeper() or (Keeper(rt) if owned else None)
        inner._face = weakref.ref(self) if owned else self

    def __repr__(self) -> str:
        text = repr(self._inner)
        return super().__repr__() if text == object.__repr__(self._inner) else text


class Shown(Generic[R]):
    """Declares a read-only property, which reads the common object's of the same name."""

    if TYPE_CHECKING:

        def __get__(self, face: object, owner: type | None = None) -> R: ...


def _getter(name: str) -> Callable[[Face], Any]:
    def get(face: Face) -> Any:
        with face._rt.lock:
            return show(getattr(face._inner, name))

    return get


@overload
def blocks(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]: ...
@overload
def blocks(
    method: Callable[Concatenate[Any, P], Any], face: type[F]
) -> Callable[Concatenate[Any, P], F]: ...
def blocks(method: Callable[..., Any], face: Any = None) -> Callable[..., Any]:
    """Make a blocking method of a coroutine method. `face` is its result's class, if a face."""

    @functools.wraps(method)
    def blocking(self: Face, /, *args: Any, **kwargs: Any) -> Any:
        result = self._run(method(self._inner, *args, **kwargs))
        return show(result) if face else result

    return blocking


@overload
def plain(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]: ...
@overload
def plain(
    method: Callable[Concatenate[Any, P], Any], face: type[F]
) -> Callable[Concatenate[Any, P], F]: ...
def plain(method: Callable[..., Any], face: Any = None) -> Callable[..., Any]:
    """Like `blocks`, for a method that does not wait. It is called under the lock."""

    @functools.wraps(method)
    def locked(self: Face, /, *args: Any, **kwargs: Any) -> Any:
        with self._rt.lock:
            result = method(self._inner, *args, **kwargs)
            return show(result) if face else result

    return locked


@overload
def opens(
    function: Callable[Concatenate[Runtime, P], Coroutine[Any, Any, R]],
) -> Callable[P, R]: ...
@overload
def opens(function: Callable[Concatenate[Runtime, P], Any], face: type[F]) -> Callable[P, F]: ...
def opens(function: Callable[..., Any], face: Any = None) -> Callable[..., Any]:
    """Make a blocking function of a common one. Each call has a new runtime, and owns it."""

    def blocking(*args: Any, **kwargs: Any) -> Any:
        keeper = Keeper(Threads())
        with keeper._rt.lock:
            result = function(keeper._rt, *args, **kwargs)
        return show(keeper._rt.run(result) if inspect.iscoroutine(result) else result)

    return imitate(blocking, function)  # type: ignore[no-any-return]


class Closes(Face):
    """A face with a `with` block, for a common object with `__aenter__` and `__aexit__`."""

    def __enter__(self) -> Self:
        self._run(self._inner.__aenter__())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._run(self._inner.__aexit__(*exc_info))


class Items(Closes, Generic[R]):
    """The face of a `Batches`: an iterator that is closed by its `with` block."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> R:
        inner = self._inner
        while True:
            for item in inner._items:  # What has arrived needs no lock and no coroutine.
                return item  # type: ignore[no-any-return]
            if not self._run(inner._fill()):
                raise StopIteration

    def close(self) -> None:
        """Stop reading. Leaving the `with` block does the same."""
        self._run(self._inner.aclose())
