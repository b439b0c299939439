"""Types described as tables, by which C reads, builds and writes them.

C finds the members of these tuples by position, and trusts them: `_c/tables.c` must agree.
A `place` is where an instance keeps a field: the descriptor of its slot, or failing that its name.
"""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args

import attrs

from .._framing import ACCELERATED
from .._json import dumps
from ._fields import (
    NULL,
    SCALARS,
    Field,
    class_of,
    fields_of,
    is_array,
    is_literal,
    is_model,
    is_object,
    is_record,
    members_of,
    quirks_of,
    reshaping_of,
    tag_of,
)
from ._model import ABSENT, READERS, Model, Unknown, builds, unstructure

# Building


class Slot(NamedTuple):
    place: Any
    required: bool
    default: Any
    factory: Callable[[], Any] | None
    converter: Callable[[Any], Any] | None


class Build(NamedTuple):
    init: Any  # The `__init__` that this stands for.
    slots: tuple[Slot, ...]
    positional: tuple[Any, ...]  # The places of the arguments, by position and by name.
    keywords: dict[str, Any]


def _place(cls: type, name: str) -> Any:
    slot: Any = getattr(cls, name, None)
    is_slot = type(slot) is types.MemberDescriptorType and issubclass(cls, slot.__objclass__)
    return slot if is_slot and name in getattr(slot.__objclass__, "__slots__", ()) else name


def build_of(cls: Any) -> Build | None:
    """Describe a constructor that only fills slots. Any other gets None, and is simply called."""
    plain = cls.__setattr__ in (Model.__setattr__, object.__setattr__)  # Frozen, or with no hooks.
    if not plain or cls.__class__ is not type:
        return None
    fields, init = attrs.fields(cls), cls.__init__  # type: ignore[misc]
    home = next(base for base in cls.__mro__ if "__attrs_attrs__" in vars(base))
    if (
        init is not vars(home).get("__init__")
        or not getattr(getattr(init, "__code__", 0), "co_filename", "").startswith("<attrs gen")
        or any(hasattr(cls, name) for name in _MORE_TO_DO)
    ):
        return None
    slots = []
    for field in fields:
        place, made = _place(cls, field.name), isinstance(field.default, attrs.Factory)  # type: ignore[arg-type]
        if (
            isinstance(place, str)
            or (not field.init and field.default is attrs.NOTHING)
            or field.validator is not None
            or isinstance(field.converter, attrs.Converter)
            or (made and field.default.takes_self)
        ):
            return None
        factory = field.default.factory if made else None
        slots.append(
            Slot(place, field.default is attrs.NOTHING, field.default, factory, field.converter)
        )
    places = {
        field.alias: slot.place for field, slot in zip(fields, slots, strict=True) if field.init
    }
    positional = tuple(places[field.alias] for field in fields if field.init and not field.kw_only)
    return Build(init, tuple(slots), positional, places)


_MORE_TO_DO = ("__attrs_pre_init__", "__attrs_post_init__", "_attrs_cached_hash", "with_traceback")

# Reading

SCALAR, WHOLE, CHOICE, LIST, TUPLE, OBJECT, RECORD, UNION, CALL = range(9)
_BITS: dict[Any, int] = {str: 1, dict: 2, int: 4, bool: 8, NULL: 16, float: 32, Any: 255}


class Shape(NamedTuple):
    """How to read a value. One whose type has its bit in `plain` is taken as it comes. Else:

    | `kind` | `of` | `more` |
    |---|---|---|
    | SCALAR: nothing else fits | | |
    | WHOLE: a float such as 2.0 | | |
    | CHOICE | what each string stands for | a function for any other value, or None |
    | LIST, TUPLE | the shape of an item | whether to skip those that do not fit |
    | OBJECT | the shape of a member | |
    | RECORD | the type, by which its `Reading` is found | |
    | UNION | the shapes to try in turn | `Tags` |
    | CALL | a function | |
    """

    plain: int
    kind: int = SCALAR
    of: Any = None
    more: Any = None


class Tags(NamedTuple):
    key: str | None
    tagged: dict[str, Any]  # The type of record, by tag.
    unknown: Callable[[Any], Unknown] | None


class Member(NamedTuple):
    argument: str
    shape: Shape
    null_is_default: bool
    forgiving: bool
    place: Any


class Reading(NamedTuple):
    cls: type
    build: Build | None
    members: dict[str, Member]  # By key.
    tag_key: str | None
    tag: str | None
    extra: Member | None  # Where unknown members go. With None they are refused.
    reshape: Callable[[Any], Any] | None
    plain: frozenset[str]


def make_reader(kind: Any, empty: bool) -> Callable[[Any], Any]:
    """With `empty`, null is read as an empty object."""
    if ACCELERATED:
        from .._speedups import read_json

        return functools.partial(read_json, _shape(kind), _general(kind), empty)
    from ._structure import general_reader

    read = general_reader(kind)
    return (lambda data: read({} if data is None else data)) if empty else read


def _general(kind: Any) -> Callable[[Any], Any]:
    def read(data: Any) -> Any:
        from ._structure import general_reader  # Most programs never get here, nor load cattrs.

        return general_reader(kind)(data)

    return read


def _shape(kind: Any, skip_invalid: bool = False) -> Shape:
    if isinstance(kind, enum.EnumType):
        choices: Any = {member.value: member for member in kind if type(member.value) is str}  # type: ignore[var-annotated]
        return Shape(0, CHOICE, choices, READERS.get(kind) or _general(kind))
    if kind in READERS:
        return Shape(0, CALL, READERS[kind])
    if kind is Any or kind in SCALARS:
        plain = _BITS[kind] | (_BITS[int] if kind is float else 0)
        return Shape(plain, WHOLE if kind is int else SCALAR)
    if members_of(kind) != (kind,):
        return _union(members_of(kind), skip_invalid)
    if is_literal(kind):
        choices = {choice: choice for choice in get_args(kind) if type(choice) is str}
        return Shape(
            0, CHOICE, choices, _general(kind) if len(choices) < len(get_args(kind)) else None
        )
    if is_array(kind):
        item = _shape((get_args(kind) or (Any,))[0])
        return Shape(0, LIST if class_of(kind) is list else TUPLE, item, skip_invalid)
    if is_object(kind):
        value = (get_args(kind) or (str, Any))[1]
        return Shape(_BITS[dict]) if value is Any else Shape(0, OBJECT, _shape(value))
    return Shape(0, RECORD, kind) if is_record(kind) else Shape(0, CALL, _general(kind))


def _union(members: tuple[Any, ...], skip_invalid: bool) -> Shape:
    if Any in members:
        return _shape(Any)
    plain = sum(_BITS[member] for member in members if member in SCALARS)
    tag_key, tagged, others = None, {}, []
    for member in members:
        if tag := tag_of(member):
            tag_key, tagged[tag[1]] = tag[0], member
        elif member not in (NULL, Unknown):
            others.append(_shape(member, skip_invalid))
    unknown = (lambda data: Unknown(extra=data)) if Unknown in members else None
    if len(others) == 1 and not tagged and not unknown:  # As in `Item | None`.
        return others[0]._replace(plain=plain | others[0].plain)
    return Shape(plain, UNION, tuple(others), Tags(tag_key, tagged, unknown))


def reading_of(kind: Any) -> Reading:
    cls = class_of(kind)

    def member(field: Field) -> Member:
        skip = field.wire.skip_invalid_items
        shape = _union(members_of(field.type), skip) if skip else _shape(field.type)
        place = _place(cls, field.name)
        return Member(field.argument, shape, field.null_is_default, field.forgiving, place)

    members = {field.key: member(field) for field in fields_of(kind)}
    extra = Member("extra", _shape(Any), False, False, _place(cls, "extra"))
    build = builds[cls] if attrs.has(cls) else None
    tag_key, tag = tag_of(cls) or (None, None)
    return Reading(
        cls, build, members, tag_key, tag, extra if is_model(cls) else None, *reshaping_of(kind)
    )


# Writing


class Output(NamedTuple):
    place: Any
    key: str
    prefix: bytes  # The key as JSON, and a colon.
    absent: Any  # `ABSENT`, which is never written.
    omitted: Any  # None, if that is not written either.
    quiet: Any  # The JSON of a default that is not written, or `ABSENT`.
    convert: Callable[[Any], Any] | None
    name: str


class Writing(NamedTuple):
    outputs: tuple[Output, ...]
    tag: dict[str, str]
    head: bytes | None  # The JSON up to the first output. None if it must go by way of a dict.
    extra: Any  # Its place, in a model.
    finish: Callable[[dict[str, Any]], dict[str, Any]] | None


def writer_of(cls: Any) -> Writing | Callable[[Any], Any]:
    """The table of a record, or for any other class a function that gives an instance's JSON."""
    if is_record(cls):
        return _writing(cls)
    if issubclass(cls, enum.Enum):
        return operator.attrgetter("_value_")
    if issubclass(cls, (list, tuple)):
        return lambda items: unstructure(list(items))
    if issubclass(cls, Mapping):
        return lambda members: unstructure(dict(members))
    from ._structure import CONVERTER

    return CONVERTER.get_unstructure_hook(cls)


def _writing(cls: type) -> Writing:
    quirks, outputs = quirks_of(cls), []
    for field in fields_of(cls):
        convert = quirks.convert.get(field.key)
        if convert is None and field.key in quirks.convert:
            continue
        quiet = ABSENT
        if field.wire.omit_default and field.default not in (attrs.NOTHING, ABSENT):
            made = hasattr(field.default, "factory")
            quiet = unstructure(field.default.factory() if made else field.default)
        omitted = None if field.default is None else ABSENT
        place, prefix = _place(cls, field.name), dumps(field.key) + b":"
        outputs.append(
            Output(place, field.key, prefix, ABSENT, omitted, quiet, convert, field.name)
        )
    tag = dict([pair] if (pair := tag_of(cls)) else [])
    keys = [*tag, *(output.key for output in outputs)]
    straight = quirks.finish is None and len(set(keys)) == len(keys)
    head = dumps(tag)[:-1] + b"," * len(tag) if straight else None
    extra = _place(cls, "extra") if is_model(cls) else None
    return Writing(tuple(outputs), tag, head, extra, quirks.finish)
