"""Typed messages: frozen attrs classes that know their JSON form.

The classes are the definition. `_tables.py` describes each one, at its first use, in tables that C
walks to read, build and write it. Whatever C does not accept is read again by cattrs
(`_structure.py`), which finds the error, and which does all the reading where there is no C.
"""

from __future__ import annotations

import enum
import functools
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Final, Generic, NamedTuple, NoReturn, Self, TypeVar

import attrs

from .. import _json
from .._framing import ACCELERATED
from .._public import defined_in

R = TypeVar("R")
_Class = TypeVar("_Class", bound=type)


class Absent(enum.Enum):
    """The type of `ABSENT`, for a field whose absence means something other than null."""

    ABSENT = enum.auto()

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Final = Absent.ABSENT


class Wire(NamedTuple):
    """Changes how one field of a model is read and written.

    Attach it to the field's type, as in `kind: Annotated[str, Wire(name="type")]`.
    """

    name: str | None = None
    """The member's name, if it is not the field's in camelCase."""
    omit_default: bool = False
    """Leave the member out when it equals the default, as is done for None and `ABSENT`."""
    default_on_error: bool = False
    """Read a malformed member as the default."""
    skip_invalid_items: bool = False
    """Read an array without its malformed items."""


class _NoExtra(dict[str, Any]):
    """The empty mapping that most models share. Unlike a mapping proxy, it can be pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a model is frozen; make another with attrs.evolve(model, extra=...)")

    __setitem__ = __ior__ = setdefault = update = _refuse


def quick(cls: _Class) -> _Class:
    """Let C make the instances of a slotted attrs class, in a quarter of the time."""
    if ACCELERATED:
        _speedups.quick(cls)
    return cls


@attrs.frozen(kw_only=True)
class Model:
    """The base of a JSON object's type. Subclass it under `@attrs.frozen`.

    `extra` holds the members that the class does not know, and they are written back.
    `TAG = ("type", "text")` adds a constant member, by which a union picks its class.
    """

    TAG: ClassVar[tuple[str, str] | None] = None

    extra: Mapping[str, Any] = attrs.field(default=_NoExtra(), repr=False, hash=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        quick(cls)

    @classmethod
    def from_json(cls, data: Any) -> Self:
        """Make a model from parsed JSON, such as `json.loads` returns.

        Nothing is coerced. What does not fit raises `ValidationError`, which names the field.
        """
        return reader(cls)(data)  # type: ignore[no-any-return, arg-type]

    def to_json(self) -> dict[str, Any]:
        """Return the model as dicts, lists and scalars, with the names that it has on the wire.

        A field that is None by default, and is None, is left out.
        """
        return unstructure(self)  # type: ignore[no-any-return]


class _Tables(dict[Any, Any]):
    """Makes the table of a class, by the named function of `_tables.py`, at its first use."""

    def __init__(self, maker: str) -> None:
        self._maker = maker

    def __missing__(self, kind: Any) -> Any:
        from . import _tables

        return self.setdefault(kind, getattr(_tables, self._maker)(kind))


builds, readings, writers = _Tables("build_of"), _Tables("reading_of"), _Tables("writer_of")
if ACCELERATED:
    from .. import _speedups

    _speedups.use_tables(Model, builds, readings, writers)


class Unknown(Model):
    """As a member of a union, it takes any object whose tag is unknown, whole, in `extra`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Unknown(extra={self.extra!r})"


class Request(Model, Generic[R]):
    """The base of a model that holds the params of a request, whose result is an `R`.

    Set `METHOD` to the method's name. Then pass an instance to `call` or `send_request`, and use
    the class as a key of `handlers`.
    """

    __slots__ = ()
    METHOD: ClassVar[str]


class Notification(Model):
    """The base of a model that holds the params of a notification.

    Set `METHOD` to the method's name. Then pass an instance to `notify` or `send_notification`,
    and use the class as a key of `handlers`.
    """

    __slots__ = ()
    METHOD: ClassVar[str]


class Quirks(NamedTuple):
    """How a model of the library's own, and its subclasses, depart from their fields."""

    reshape: Callable[[type, dict[str, Any]], dict[str, Any]] | None = None
    """Given the class and an object with an unknown or `suspect` member, returns what to read."""
    suspect: frozenset[str] = frozenset()
    convert: Mapping[str, Callable[[Any], Any] | None] = {}
    """By key, a function for the field's value on its way out, or None to leave it out."""
    finish: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    """Given the object as it would be written, returns what to write."""


# Both are filled in before the first use of the types concerned.
QUIRKS: dict[type, Quirks] = {}
READERS: dict[Any, Callable[[Any], Any]] = {}  # For types that are not objects on the wire.


@functools.cache
def reader(kind: Any) -> Callable[[Any], Any]:
    """Return the function that reads parsed JSON as `kind`, or raises `ValidationError`."""
    from ._tables import make_reader

    return make_reader(kind, empty=False)


@functools.cache
def message_reader(kind: Any) -> Callable[[Any], Any]:
    """Like `reader`, for params or a result, where peers send null for an empty object."""
    from ._tables import make_reader

    return make_reader(kind, empty=isinstance(kind, type) and issubclass(kind, Model))


@functools.cache
def result_reader(cls: type) -> Callable[[Any], Any]:
    for ancestor in cls.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            if typing.get_origin(base) is Request:
                namespace = vars(sys.modules[defined_in(ancestor)])
                holder = type("Holder", (), {"__annotations__": {"R": typing.get_args(base)[0]}})
                return message_reader(typing.get_type_hints(holder, namespace)["R"])
    return reader(Any)


_SCALARS = frozenset({str, int, float, bool, type(None)})


def pure_unstructure(value: Any) -> Any:
    """Replace the models in `value` by their JSON. What is not JSON is left for `dumps`."""
    # Plain loops, since a comprehension would spend a second frame on each level.
    kind = type(value)
    data: Any
    if kind in _SCALARS:
        return value
    if kind is tuple or kind is list:
        data = []
        for item in value:
            data.append(item if type(item) in _SCALARS else pure_unstructure(item))
        return data
    if kind is dict:
        data = {}
        for key, item in value.items():
            data[key] = item if type(item) in _SCALARS else pure_unstructure(item)
        return data
    writing = writers[kind]
    if callable(writing):
        return writing(value)
    data = writing.tag.copy()
    for _, key, _, _, omitted, quiet, convert, name in writing.outputs:
        item = getattr(value, name)
        if item is not omitted and item is not ABSENT:
            if convert is not None:
                item = convert(item)
            if type(item) not in _SCALARS:
                item = pure_unstructure(item)
            if quiet is ABSENT or item != quiet:
                data[key] = item
    if writing.extra and value.extra:
        for key, item in value.extra.items():
            data.setdefault(key, item)
    return writing.finish(data) if writing.finish else data


unstructure = _speedups.unstructure if ACCELERATED else pure_unstructure
_json.models[Model] = pure_unstructure
