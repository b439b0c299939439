"""The cattrs converter that reads a peer's JSON: the general path, and the source of every error.

Its hooks are strict, where the stock ones coerce: null into "None", "false" into True, 1.9
into 1. They also keep unknown members, and build the path to a fault only when there is one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, get_args

import attrs
import cattrs

from ._errors import ValidationError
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
    reshaping_of,
    tag_of,
)
from ._model import READERS, Unknown, unstructure

_Hook = Callable[[Any, Any], Any]
_NAMES: dict[Any, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    NULL: "null",
    list: "an array",
    dict: "an object",
}
_DEFAULT: Any = object()  # From a field's hook: leave the field at its default.

CONVERTER = cattrs.Converter(detailed_validation=False)


@functools.cache
def general_reader(kind: Any) -> Callable[[Any], Any]:
    hook = _hook(kind)

    def read(data: Any) -> Any:
        try:
            return hook(data, kind)
        except RecursionError:
            raise ValidationError("it is nested too deeply") from None

    return read


def _hook(kind: Any) -> _Hook:
    if read := READERS.get(kind):
        return lambda data, _: read(data)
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
    hook, build = _hook(item_kind), list if class_of(kind) is list else tuple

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
    members = members_of(kind)
    if Any in members:
        return _anything
    plain = {member for member in members if member in SCALARS}
    tagged: dict[str, _Hook] = {}
    tag_key = None
    others: list[tuple[Any, _Hook]] = []
    for member in members:
        if pair := tag_of(member):
            tag_key, tag = pair
            tagged[tag] = _hook(member)
        elif skip_invalid and is_array(member):
            others.append((member, _array(member, skip_invalid)))
        elif member not in (NULL, Unknown):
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


def _field(field: Field) -> tuple[str, Any, _Hook, _Hook, bool]:
    """A field's argument and usual type, its hooks for a value and for null, and its tolerance."""
    kinds = [member for member in members_of(field.type) if member is not NULL]
    if field.wire.skip_invalid_items:
        hook = _union(field.type, skip_invalid=True)
    elif (
        len(kinds) == 1 and kinds[0] is not Unknown and is_record(kinds[0]) and not tag_of(kinds[0])
    ):
        hook = _hook(kinds[0])  # With no union between, a level of nesting takes one frame.
    else:
        hook = _hook(field.type)
    null = _default if field.null_is_default else _hook(field.type)
    # A scalar type that the field takes as it comes, which saves calling a hook.
    usual = next((kind for kind in kinds if kind in SCALARS), None)
    return field.argument, usual, hook, null, field.forgiving


def _record(kind: Any) -> _Hook:
    cls, keeps_extra = class_of(kind), is_model(kind)
    tag_key, tag = tag_of(kind) or (None, None)
    # Filled at first use, so that a record can contain itself and unused ones cost nothing.
    plan: dict[str, tuple[str, Any, _Hook, _Hook, bool]] | None = None
    reshape, plain = None, frozenset[str]()

    def structure(data: Any, _: Any) -> Any:
        nonlocal plan, reshape, plain
        if plan is None:
            reshape, plain = reshaping_of(kind)
            plan = {field.key: _field(field) for field in fields_of(kind)}
        if not isinstance(data, dict):
            raise _mismatch("an object", data)
        if reshape is not None and not plain.issuperset(data):
            data = reshape(data)
        arguments: dict[str, Any] = {}
        for key, value in data.items():
            if key in plan:
                name, usual, hook, null, forgiving = plan[key]
                if type(value) is not usual:
                    try:
                        value = (null if value is None else hook)(value, None)
                    except ValidationError as error:
                        if forgiving:
                            continue
                        error._steps.append(key)
                        raise
                    if value is _DEFAULT:
                        continue
                arguments[name] = value
            elif not keeps_extra:
                reason = f"{cls.__name__} has no such field; a Model would keep it in `extra`"
                raise ValidationError(reason, key)
            elif key != tag_key:
                arguments.setdefault("extra", {})[key] = value
            elif value != tag:
                raise ValidationError(f"expected {tag!r}, got {value!r:.60}", key)
        try:
            return cls(**arguments)
        except (TypeError, ValueError) as error:
            for field in fields_of(kind):
                if field.default is attrs.NOTHING and field.argument not in arguments:
                    raise ValidationError("it is missing", field.key) from None
            # The class's own validator has refused.
            raise ValidationError(str(error.args[0] if error.args else error)) from error

    return structure


for _kind in SCALARS:
    CONVERTER.register_structure_hook(_kind, _scalar(_kind))
CONVERTER.register_structure_hook_func(lambda kind: kind is Any, _anything)
CONVERTER.register_structure_hook_factory(is_literal, _literal)
CONVERTER.register_structure_hook_factory(lambda kind: members_of(kind) != (kind,), _union)
CONVERTER.register_structure_hook_factory(is_array, _array)
CONVERTER.register_structure_hook_factory(is_object, _object)
CONVERTER.register_structure_hook_factory(is_record, _record)
CONVERTER.register_unstructure_hook_func(is_record, unstructure)  # Within a set, say.
