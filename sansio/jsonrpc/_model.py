"""Typed messages: frozen attrs classes that know their JSON form."""

from __future__ import annotations

import enum
import functools
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Final, Generic, NamedTuple, NoReturn, Self, TypeVar

import attrs

from .._public import defined_in

R = TypeVar("R")


class Absent(enum.Enum):
    """The type of `ABSENT`, for a field whose absence means something other than null."""

    ABSENT = enum.auto()

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Final = Absent.ABSENT


class Wire(NamedTuple):
    """How one field travels. Attach it as `Annotated[T, Wire(...)]`."""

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


@attrs.frozen(kw_only=True)
class Model:
    """The base of a JSON object's type. Subclass it under `@attrs.frozen`.

    `extra` holds the members that the class does not know, and they are written back.
    `TAG = ("type", "text")` adds a constant member, by which a union picks its class.
    """

    TAG: ClassVar[tuple[str, str] | None] = None

    extra: Mapping[str, Any] = attrs.field(default=_NoExtra(), repr=False, hash=False)

    @classmethod
    def from_json(cls, data: Any) -> Self:
        """Read parsed JSON, or raise `ValidationError`."""
        return reader(cls)(data)  # type: ignore[no-any-return, arg-type]

    def to_json(self) -> dict[str, Any]:
        """Return the model as dicts, lists and scalars."""
        return unstructure(self)  # type: ignore[no-any-return]


class Unknown(Model):
    """As a member of a union, it takes any object whose tag is unknown, whole, in `extra`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Unknown(extra={self.extra!r})"


class Request(Model, Generic[R]):
    """The params of the method `METHOD`, whose result is an `R`."""

    __slots__ = ()
    METHOD: ClassVar[str]


class Notification(Model):
    """The params of the notification `METHOD`."""

    __slots__ = ()
    METHOD: ClassVar[str]


class Field(NamedTuple):
    name: str
    argument: str
    key: str
    type: Any
    default: Any
    wire: Wire


@functools.cache
def fields_of(cls: type) -> tuple[Field, ...]:
    """Describe a model at its first use, when its annotations can all be resolved."""
    hints = typing.get_type_hints(cls, include_extras=True)
    fields = []
    for field in attrs.fields(cls):
        if field.name == "extra":
            continue
        hint, wire = hints.get(field.name, Any), Wire()
        if typing.get_origin(hint) is Annotated:
            hint, *notes = typing.get_args(hint)
            wire = next((note for note in notes if isinstance(note, Wire)), wire)
        first, *others = field.name.rstrip("_").split("_")
        key = wire.name or first + "".join(word.capitalize() for word in others)
        fields.append(Field(field.name, field.alias or field.name, key, hint, field.default, wire))
    return tuple(fields)


@functools.cache
def reader(kind: Any) -> Callable[[Any], Any]:
    """Return the function that reads parsed JSON as `kind`, or raises `ValidationError`."""
    from ._structure import make_reader  # Plain JSON calls never load cattrs.

    return make_reader(kind)


@functools.cache
def result_reader(cls: type) -> Callable[[Any], Any]:
    for ancestor in cls.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            if typing.get_origin(base) is Request:
                namespace = vars(sys.modules[defined_in(ancestor)])
                holder = type("Holder", (), {"__annotations__": {"R": typing.get_args(base)[0]}})
                return message_reader(typing.get_type_hints(holder, namespace)["R"])
    return reader(Any)


@functools.cache
def message_reader(kind: Any) -> Callable[[Any], Any]:
    """Like `reader`, for params or a result, where peers send null for an empty object."""
    read = reader(kind)
    if isinstance(kind, type) and issubclass(kind, Model):
        return lambda data: read({} if data is None else data)
    return read


_SCALARS = frozenset({str, int, float, bool, type(None)})
_writers: dict[type, Callable[[Any], Any]] = {}


def unstructure(value: Any) -> Any:
    """Replace the models in `value` by their JSON. What is not JSON is left for `dumps`."""
    return (_writers.get(type(value)) or _make_writer(type(value)))(value)


def _make_writer(cls: type) -> Callable[[Any], Any]:
    write: Callable[[Any], Any]
    if issubclass(cls, Model):
        write = _model_writer(cls)
    elif issubclass(cls, (list, tuple)):
        write = _write_array
    elif issubclass(cls, Mapping):
        write = _write_object
    elif cls in _SCALARS:
        write = _unchanged
    else:
        from ._structure import CONVERTER

        write = CONVERTER.get_unstructure_hook(cls)
    _writers[cls] = write
    return write


def _unchanged(value: Any) -> Any:
    return value


def _write_array(items: Any) -> list[Any]:
    return [item if type(item) in _SCALARS else unstructure(item) for item in items]


def _write_object(members: Any) -> dict[str, Any]:
    return {k: v if type(v) in _SCALARS else unstructure(v) for k, v in members.items()}


def _model_writer(cls: Any) -> Callable[[Any], Any]:
    fields = fields_of(cls)
    start = dict([cls.TAG] if cls.TAG else [])
    plan = [(f.name, f.key, None if f.default is None else ABSENT) for f in fields]
    quiet = [
        (f.key, unstructure(f.default.factory() if hasattr(f.default, "factory") else f.default))
        for f in fields
        if f.wire.omit_default
    ]

    def write(model: Model) -> dict[str, Any]:
        data: dict[str, Any] = start.copy()
        for name, key, omitted in plan:
            value = getattr(model, name)
            if value is not omitted:
                kind = type(value)
                if kind in _SCALARS:
                    data[key] = value
                else:
                    data[key] = (_writers.get(kind) or _make_writer(kind))(value)
        for key, default in quiet:
            if key in data and data[key] == default:
                del data[key]
        if model.extra:
            for key, value in model.extra.items():
                data.setdefault(key, value)
        return data

    return write
