"""Methods that are declared once, with types that anyone may have defined."""

from __future__ import annotations

import functools
import sys
import typing
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar, overload

from .._json import dumps
from ._errors import ValidationError
from ._model import Model, message_reader, unstructure

P = TypeVar("P")
R = TypeVar("R")
C = TypeVar("C")
M = TypeVar("M", bound=Model)


class Converter(Protocol):
    """Converts between JSON values and a library's types, as a cattrs converter does."""

    def structure(self, data: Any, kind: Any, /) -> Any:
        """Return parsed JSON as an instance of `kind`. Any exception becomes `ValidationError`."""

    def unstructure(self, value: Any, /) -> Any:
        """Return `value`, which is a method's params or result, as dicts, lists and scalars."""


class Codec(typing.NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


class Declared:
    """A method's name, and the codecs of its type arguments."""

    def __init__(self, name: str, *, converter: Converter | None = None) -> None:
        self.name = name
        """The method's name on the wire."""
        self._converter = converter

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @functools.cached_property
    def _codecs(self) -> list[Codec]:
        kinds = typing.get_args(getattr(self, "__orig_class__", None)) or (Any, Any)
        return [_codec(kind, self._converter) for kind in kinds]


class Method(Declared, Generic[P, R]):
    """A request whose params are a `P` and whose result is an `R`.

    Declare it as `Method[HoverParams, Hover | None]("textDocument/hover")`. Then pass it in
    place of a method's name, to a call or to `Router.on`, and type checkers know both types.
    With `None` for `P`, the request has no `params` member.

    The types may be this library's models, dataclasses, attrs classes or pydantic models, and
    containers and unions of them. For types that bring their own cattrs converter, as those of
    `lsprotocol` do, give it as `converter`. What does not fit raises `ValidationError`.
    """


class NotificationMethod(Declared, Generic[P]):
    """A notification whose params are a `P`. It is declared and used like a `Method`."""


class Router(dict[Any, Callable[[Any, C], Any]]):
    """A table of handlers that is filled by a decorator. Pass it to a peer as `handlers`.

    `C` is the type of the handlers' second argument, as in `Router[aio.Context]()`.
    """

    @overload
    def on(
        self, method: Method[P, R]
    ) -> Callable[[Callable[[P, C], R | Awaitable[R]]], Callable[[P, C], Any]]: ...
    @overload
    def on(
        self, method: NotificationMethod[P]
    ) -> Callable[[Callable[[P, C], object]], Callable[[P, C], Any]]: ...
    @overload
    def on(
        self, method: type[M]
    ) -> Callable[[Callable[[M, C], object]], Callable[[M, C], Any]]: ...
    @overload
    def on(
        self, method: str
    ) -> Callable[[Callable[[Any, C], object]], Callable[[Any, C], Any]]: ...
    def on(self, method: Any) -> Callable[[Any], Any]:
        """Make the decorated function the handler of a declared method, a class or a name."""

        def register(handler: Any) -> Any:
            self[method] = handler
            return handler

        return register


def _codec(kind: Any, converter: Converter | None) -> Codec:
    if kind is type(None):  # Peers send null, an empty object or nothing.
        return Codec(lambda _: None, lambda _: None)
    if converter and kind is not Any:
        return Codec(_checked(lambda data: converter.structure(data, kind)), converter.unstructure)
    if (pydantic := sys.modules.get("pydantic")) and _mentions(kind, pydantic.BaseModel):
        adapter = pydantic.TypeAdapter(kind)
        # From text, since only then does a strict model take a date or a tuple from JSON.
        read = _checked(lambda data: adapter.validate_json(dumps(data)))
        options = {"mode": "json", "by_alias": True, "warnings": "error"}
        return Codec(read, functools.partial(adapter.dump_python, **options))
    return Codec(message_reader(kind), unstructure)


def _mentions(kind: Any, base: type) -> bool:
    if isinstance(kind, type) and issubclass(kind, base):
        return True
    return any(_mentions(argument, base) for argument in typing.get_args(kind))


def _checked(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Reword another library's complaint: with the path, and without the value, maybe a secret."""

    def checked(data: Any) -> Any:
        try:
            return read(data)
        except Exception as error:
            if hasattr(error, "errors"):  # pydantic
                first = error.errors()[0]
                raise ValidationError(first["msg"], *reversed(first["loc"])) from None
            import cattrs

            raise ValidationError(cattrs.transform_error(error)[0]) from None

    return checked
