"""Values of any model, made from its annotations, so that seeds keep up with the protocols."""

import enum
import random
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs

from sansio import _json
from sansio.jsonrpc import Absent, Model, Unknown
from sansio.jsonrpc._fields import fields_of

SCALARS = {str: "a", int: 1, float: 0.5, bool: True, type(None): None, Any: {"any": [1]}}


def sample(kind, rng, special, fullness):
    """`fullness` is the chance that an optional field is set, and falls with the depth."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)

    def of(inner):
        return sample(inner, rng, special, fullness)

    if origin is Annotated:
        return of(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return of(rng.choice([k for k in arguments if k not in (type(None), Absent, Unknown)]))
    if origin is Literal:
        return rng.choice(arguments)
    if origin in (tuple, list, Sequence):
        return (list if origin is list else tuple)([of(arguments[0])])
    if origin in (dict, Mapping):
        return {"key": of(arguments[1])}
    if kind in SCALARS or kind in special:
        return (SCALARS | special)[kind]
    if issubclass(kind, enum.Enum):
        return rng.choice(list(kind))
    assert issubclass(kind, Model), kind
    return kind(
        **{
            field.argument: sample(field.type, rng, special, fullness * 0.7)
            for field in fields_of(kind)
            if field.default is attrs.NOTHING or rng.random() < fullness
        }
    )


def samples(kind, special=None, *, bare=False):
    """Return three full values and, with `bare`, one that has only its required fields."""
    fullnesses = enumerate([2, 2, 2, 0] if bare else [2, 2, 2])
    return [sample(kind, random.Random(seed), special or {}, each) for seed, each in fullnesses]


def lines_of(values):
    return b"".join(_json.dumps(value) + b"\n" for value in values)
