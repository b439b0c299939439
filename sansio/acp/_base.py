"""What every ACP model has, and the schema's marks of leniency."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

import attrs

from ..jsonrpc import Absent, Model, Wire
from ..jsonrpc._deferred import frozen

T = TypeVar("T")

# x-deserialize-default-on-error: a malformed member is read as its default.
Lenient: TypeAlias = Annotated[T, Wire(default_on_error=True)]
Maybe: TypeAlias = Annotated[T | None, Wire(default_on_error=True)]
# The same, where absence keeps the old value and null clears it.
Patch: TypeAlias = Annotated[T | Absent | None, Wire(default_on_error=True)]
# With x-deserialize-skip-invalid-items: a malformed item is left out.
Items: TypeAlias = Annotated[Sequence[T], Wire(default_on_error=True, skip_invalid_items=True)]
MaybeItems: TypeAlias = Annotated[
    Sequence[T] | None, Wire(default_on_error=True, skip_invalid_items=True)
]
PatchItems: TypeAlias = Annotated[
    Sequence[T] | Absent | None, Wire(default_on_error=True, skip_invalid_items=True)
]
# Arrays that are not written while they are empty.
Few: TypeAlias = Annotated[Sequence[T], Wire(omit_default=True)]
FewItems: TypeAlias = Annotated[
    Sequence[T], Wire(omit_default=True, default_on_error=True, skip_invalid_items=True)
]

Meta: TypeAlias = Mapping[str, Any] | None


@frozen(kw_only=True)
class Base(Model):
    """`meta` is the `_meta` member, the one place that ACP leaves for custom data."""

    meta: Annotated[Meta, Wire("_meta", default_on_error=True)] = attrs.field(
        default=None, repr=False, hash=False
    )
