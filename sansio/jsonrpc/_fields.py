"""What a type's annotations say about its JSON. The tables and cattrs' hooks both start here.

A record is a class that is an object on the wire: a model, another attrs class or a dataclass.
"""

from __future__ import annotations

import collections.abc
import functools
import types
import typing
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import attrs

from ._model import QUIRKS, Absent, Model, Quirks, Wire

NULL = type(None)
SCALARS = (str, int, float, bool, NULL)


class Field(NamedTuple):
    name: str
    argument: str
    key: str
    type: Any
    default: Any  # As attrs has it: a value, a `Factory` or `NOTHING`.
    wire: Wire

    @property
    def forgiving(self) -> bool:
        return self.wire.default_on_error and self.default is not attrs.NOTHING

    @property
    def null_is_default(self) -> bool:
        return self.default is not attrs.NOTHING and {NULL, Any}.isdisjoint(members_of(self.type))


def class_of(kind: Any) -> Any:
    """`Page` for `Page[Item]`, and any other type as it is."""
    return get_origin(kind) or kind


def members_of(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or any other type alone."""
    if get_origin(kind) in (typing.Union, types.UnionType):
        return tuple(member for member in get_args(kind) if member is not Absent)
    return (kind,)


def is_model(kind: Any) -> bool:
    return isinstance(cls := class_of(kind), type) and issubclass(cls, Model)


def is_record(kind: Any) -> bool:
    cls = class_of(kind)
    return isinstance(cls, type) and (attrs.has(cls) or hasattr(cls, "__dataclass_fields__"))


def is_literal(kind: Any) -> bool:
    return get_origin(kind) is Literal


def is_array(kind: Any) -> bool:
    if class_of(kind) is tuple:
        return get_args(kind)[1:] in ((), (...,))
    return class_of(kind) in (list, collections.abc.Sequence)


def is_object(kind: Any) -> bool:
    return class_of(kind) in (dict, collections.abc.Mapping)


def tag_of(kind: Any) -> tuple[str, str] | None:
    return class_of(kind).TAG if is_model(kind) else None


def quirks_of(cls: type) -> Quirks:
    return next((QUIRKS[base] for base in cls.__mro__ if base in QUIRKS), Quirks())


def reshaping_of(kind: Any) -> tuple[Any, frozenset[str]]:
    """A function for an object to go through, or None, and the members that need none."""
    quirks = quirks_of(cls := class_of(kind))
    plain = frozenset(field.key for field in fields_of(kind)) - quirks.suspect
    return quirks.reshape and functools.partial(quirks.reshape, cls), plain


@functools.cache
def fields_of(kind: Any) -> tuple[Field, ...]:
    """Describe a record at its first use, when its annotations can all be resolved."""
    cls = class_of(kind)
    hints, variables = typing.get_type_hints(cls, include_extras=True), _variables(kind)
    fields = []
    for name, argument, default in _declared(cls):
        hint, wire = _filled_in(hints.get(name, Any), variables), Wire()
        if get_origin(hint) is Annotated:
            hint, *notes = get_args(hint)
            wire = next((note for note in notes if isinstance(note, Wire)), wire)
        first, *others = name.rstrip("_").split("_")
        key = wire.name or first + "".join(word.capitalize() for word in others)
        fields.append(Field(name, argument, key, hint, default, wire))
    return tuple(fields)


def _declared(cls: Any) -> list[tuple[str, str, Any]]:
    """The name, argument and default of each field that the constructor takes."""
    if attrs.has(cls):
        return [
            (field.name, field.alias or field.name, field.default)
            for field in attrs.fields(cls)
            if field.init and not (field.name == "extra" and is_model(cls))
        ]
    import dataclasses

    def default(field: Any) -> Any:
        if field.default_factory is not dataclasses.MISSING:
            return attrs.Factory(field.default_factory)
        return attrs.NOTHING if field.default is dataclasses.MISSING else field.default

    return [(f.name, f.name, default(f)) for f in dataclasses.fields(cls) if f.init]


def _variables(kind: Any) -> dict[Any, Any]:
    """What the type variables of a generic record, and of its bases, stand for."""
    cls = class_of(kind)
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(kind), strict=False))
    inherited: dict[Any, Any] = {}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if is_record(base):
            inherited |= {name: _filled_in(hint, own) for name, hint in _variables(base).items()}
    return inherited | own


def _filled_in(hint: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return variables.get(hint, Any)
    if get_origin(hint) and getattr(hint, "__parameters__", ()):
        return hint[tuple(variables.get(variable, Any) for variable in hint.__parameters__)]
    return hint
