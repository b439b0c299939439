"""The cattrs converter that reads a peer's JSON.

Its hooks are strict, where the stock ones coerce: null into "None", "false" into True, 1.9
into 1. They also keep unknown members, and build the path to a fault only when there is one.
"""

from __future__ import annotations

import collections.abc
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args, get_origin

import attrs
import cattrs

from ._errors import ValidationError
from ._model import Absent, Field, Model, Unknown, fields_of

_Hook = Callable[[Any, Any], Any]
_NULL = type(None)
_NAMES: dict[Any, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    _NULL: "null",
    list: "an array",
    dict: "an object",
}
_SCALARS = (str, int, float, bool, _NULL)
_ARRAYS = (tuple, list, collections.abc.Sequence)
_OBJECTS = (dict, collections.abc.Mapping)
_DEFAULT: Any = object()  # From a field's hook: leave the field at its default.

CONVERTER = cattrs.Converter(detailed_validation=False)


def make_reader(kind: Any) -> Callable[[Any], Any]:
    hook = _hook(kind)

    def read(data: Any) -> Any:
        try:
            return hook(data, kind)
        except RecursionError:
            raise ValidationError("it is nested too deeply") from None

    return read


def _hook(kind: Any) -> _Hook:
    hook = CONVERTER.get_structure_hook(kind)
    if getattr(hook, "__module__", None) == __name__:
        return hook

    def foreign(data: Any, _: Any) -> Any:
        try:
            return hook(data, kind)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            name = getattr(kind, "__name__", kind)
            raise ValidationError(f"not a valid {name}: {error!r:.200}") from error

    return foreign


def _mismatch(wanted: str, data: Any) -> ValidationError:
    # The value is not quoted, since it may be a secret.
    return ValidationError(f"expected {wanted}, got {_NAMES.get(type(data), type(data).__name__)}")


def _members(kind: Any) -> tuple[Any, ...]:
    if get_origin(kind) in (typing.Union, types.UnionType):
        return tuple(member for member in get_args(kind) if member is not Absent)
    return (kind,)


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Model)


def _is_literal(kind: Any) -> bool:
    return get_origin(kind) is Literal


def _is_array(kind: Any) -> bool:
    origin = get_origin(kind) or kind
    return origin in _ARRAYS and (origin is not tuple or get_args(kind)[1:] in ((), (...,)))


def _is_object(kind: Any) -> bool:
    return (get_origin(kind) or kind) in _OBJECTS


def _anything(data: Any, _: Any) -> Any:
    return data


def _default(data: Any, _: Any) -> Any:
    return _DEFAULT


def _scalar(kind: Any) -> _Hook:
    def structure(data: Any, _: Any) -> Any:
        if type(data) is kind or (kind is float and type(data) is int):
            return data
        if kind is int and type(data) is float and data.is_integer():
            return int(data)  # JSON Schema counts 2.0 as an integer, and some peers write it so.
        raise _mismatch(_NAMES[kind], data)

    return structure


def _literal(kind: Any) -> _Hook:
    choices = get_args(kind)

    def structure(data: Any, _: Any) -> Any:
        if data in choices and type(data) is type(choices[choices.index(data)]):
            return data
        raise ValidationError(f"expected one of {', '.join(map(repr, choices))}, got {data!r:.60}")

    return structure


def _array(kind: Any, skip_invalid: bool = False) -> _Hook:
    item_kind = (get_args(kind) or (Any,))[0]
    hook, build = _hook(item_kind), list if (get_origin(kind) or kind) is list else tuple

    def structure(data: Any, _: Any) -> Any:
        if not isinstance(data, (list, tuple)):
            raise _mismatch("an array", data)
        items: list[Any] = []
        for item in data:
            try:
                items.append(hook(item, item_kind))
            except ValidationError as error:
                if not skip_invalid:
                    error._steps.append(len(items))
                    raise
        return build(items)

    return structure


def _object(kind: Any) -> _Hook:
    value_kind = (get_args(kind) or (str, Any))[1]
    hook = _hook(value_kind)

    def structure(data: Any, _: Any) -> Any:
        if not isinstance(data, dict):
            raise _mismatch("an object", data)
        if value_kind is Any:
            return data
        members = {}
        for key, value in data.items():
            try:
                members[key] = hook(value, value_kind)
            except ValidationError as error:
                error._steps.append(key)
                raise
        return members

    return structure


def _union(kind: Any, skip_invalid: bool = False) -> _Hook:
    """Pick a member by its tag, else take the first that fits, else `Unknown`."""
    members = _members(kind)
    if Any in members:
        return _anything
    plain = {member for member in members if member in _SCALARS}
    tagged: dict[str, _Hook] = {}
    tag_key = None
    others: list[tuple[Any, _Hook]] = []
    for member in members:
        if _is_model(member) and member.TAG:
            tag_key, tag = member.TAG
            tagged[tag] = _hook(member)
        elif skip_invalid and _is_array(member):
            others.append((member, _array(member, skip_invalid)))
        elif member not in (_NULL, Unknown):
            others.append((member, _hook(member)))

    def structure(data: Any, _: Any) -> Any:
        tag = None
        if type(data) is dict:
            tag = data.get(tag_key)
            if type(tag) is str and tag in tagged:
                return tagged[tag](data, None)
        elif type(data) in plain:
            return data
        errors = []
        for member, hook in others:
            try:
                return hook(data, member)
            except ValidationError as error:
                errors.append(error)
        if type(data) is dict:
            if Unknown in members and (type(tag) is str or not tagged):
                return Unknown(extra=data)
            if tag_key and (tag is not None or not errors):
                reason = f"expected one of {', '.join(map(repr, tagged))}, got {tag!r:.60}"
                raise ValidationError("it is missing" if tag is None else reason, tag_key)
        if not errors:
            raise _mismatch("an object", data)
        raise max(errors, key=lambda error: len(error._steps))  # The one that got furthest.

    return structure


def _field(field: Field) -> tuple[str, Any, _Hook, _Hook]:
    """A field's argument and usual type, then its hooks for a value and for null."""
    if field.wire.skip_invalid_items:
        hook = _union(field.type, skip_invalid=True)
    else:
        hook = _hook(field.type)
    usual = _usual_type(field.type)
    if field.default is attrs.NOTHING:
        return field.argument, usual, hook, hook

    def forgiving(data: Any, kind: Any) -> Any:
        try:
            return hook(data, kind)
        except ValidationError:
            return _DEFAULT

    null = _default if {_NULL, Any}.isdisjoint(_members(field.type)) else _anything
    return field.argument, usual, forgiving if field.wire.default_on_error else hook, null


def _model(
    cls: Any, reshape: Callable[[Any], Any] | None = None, plain: Iterable[str] = ()
) -> _Hook:
    """With `reshape`, an object that has a member outside `plain` first goes through that."""
    is_plain = frozenset(plain).issuperset
    tag_key, tag = cls.TAG or (None, None)
    # Filled at first use, so that a model can contain itself and unused ones cost nothing.
    plan: dict[str, tuple[str, Any, _Hook, _Hook]] | None = None

    def structure(data: Any, _: Any) -> Any:
        nonlocal plan
        if type(data) is not dict:
            if not isinstance(data, dict):
                raise _mismatch("an object", data)
        elif reshape is not None and not is_plain(data):
            data = reshape(data)
        if plan is None:
            plan = {f.key: _field(f) for f in fields_of(cls)}
        arguments: dict[str, Any] = {}
        for key, value in data.items():
            if key in plan:
                name, usual, hook, null = plan[key]
                if type(value) is not usual:
                    try:
                        value = (null if value is None else hook)(value, None)
                    except ValidationError as error:
                        error._steps.append(key)
                        raise
                    if value is _DEFAULT:
                        continue
                arguments[name] = value
            elif key != tag_key:
                arguments.setdefault("extra", {})[key] = value
            elif value != tag:
                raise ValidationError(f"expected {tag!r}, got {value!r:.60}", key)
        try:
            return cls(**arguments)
        except (TypeError, ValueError) as error:
            for field in fields_of(cls):
                if field.default is attrs.NOTHING and field.argument not in arguments:
                    raise ValidationError("it is missing", field.key) from None
            # The class's own validator has refused.
            raise ValidationError(str(error.args[0] if error.args else error)) from error

    return structure


def _usual_type(kind: Any) -> Any:
    """A scalar type that `kind` takes as it comes, which saves calling a hook."""
    return next((member for member in _members(kind) if member in (str, int, float, bool)), None)


for _kind in _SCALARS:
    CONVERTER.register_structure_hook(_kind, _scalar(_kind))
CONVERTER.register_structure_hook_func(lambda kind: kind is Any, _anything)
CONVERTER.register_structure_hook_factory(_is_literal, _literal)
CONVERTER.register_structure_hook_factory(lambda kind: _members(kind) != (kind,), _union)
CONVERTER.register_structure_hook_factory(_is_array, _array)
CONVERTER.register_structure_hook_factory(_is_object, _object)
CONVERTER.register_structure_hook_factory(_is_model, _model)
