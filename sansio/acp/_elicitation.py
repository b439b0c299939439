"""Asking the user for input, by a form or by a URL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from ..jsonrpc import ABSENT, Absent, Notification, Request, Unknown
from ..jsonrpc._deferred import frozen
from ._base import Base, Lenient, Maybe, MaybeItems


@frozen
class EnumOption(Base):
    """One choice in a form, with its value in `const` and the `title` to show."""

    const: str
    title: str
    description: Maybe[str] = None


@frozen(kw_only=True)
class _Property(Base):
    title: Maybe[str] = None
    description: Maybe[str] = None


@frozen(kw_only=True)
class StringProperty(_Property):
    """A form's field for text, or for one choice out of `enum` or `one_of`."""

    TAG = ("type", "string")
    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    format: Literal["email", "uri", "date", "date-time"] | str | None = None
    enum: Sequence[str] | None = None
    one_of: Sequence[EnumOption] | None = None
    default: Maybe[str] = None


@frozen(kw_only=True)
class NumberProperty(_Property):
    """A form's field for a number."""

    TAG = ("type", "number")
    minimum: float | None = None
    maximum: float | None = None
    default: Maybe[float] = None


@frozen(kw_only=True)
class IntegerProperty(_Property):
    """A form's field for a whole number."""

    TAG = ("type", "integer")
    minimum: int | None = None
    maximum: int | None = None
    default: Maybe[int] = None


@frozen(kw_only=True)
class BooleanProperty(_Property):
    """A form's field for yes or no."""

    TAG = ("type", "boolean")
    default: Maybe[bool] = None


@frozen
class StringItems(Base):
    """The choices of a `MultiSelectProperty`, as plain strings."""

    TAG = ("type", "string")
    enum: Sequence[str]


@frozen
class TitledItems(Base):
    """The choices of a `MultiSelectProperty`, each with a title."""

    any_of: Sequence[EnumOption]


@frozen(kw_only=True)
class MultiSelectProperty(_Property):
    """A form's field in which the user picks any number of the `items`."""

    TAG = ("type", "array")
    items: StringItems | TitledItems | Unknown
    min_items: int | None = None
    max_items: int | None = None
    default: MaybeItems[str] = None


ElicitationProperty: TypeAlias = (
    StringProperty
    | NumberProperty
    | IntegerProperty
    | BooleanProperty
    | MultiSelectProperty
    | Unknown
)


@frozen
class ElicitationSchema(Base):
    """A form: its fields by name, and which of them are required."""

    properties: Mapping[str, ElicitationProperty] = attrs.field(factory=dict)
    required: Sequence[str] | None = None
    title: Maybe[str] = None
    description: Maybe[str] = None
    type: Lenient[Literal["object"]] = "object"


@frozen
class CreateElicitationResponse(Base):
    """Whether the user accepted, declined or cancelled, and what they entered."""

    action: Literal["accept", "decline", "cancel"] | str
    content: Mapping[str, str | int | float | bool | Sequence[str]] | None = attrs.field(
        default=None, repr=False
    )


@frozen
class CreateElicitationRequest(Base, Request[CreateElicitationResponse]):
    """A form has `requested_schema`; the mode "url" has `elicitation_id` and `url`.

    It belongs to `session_id`, or outside any session to the client's request `request_id`.
    """

    METHOD = "elicitation/create"
    message: str
    mode: Literal["form", "url"] | str
    session_id: str | None = None
    tool_call_id: Maybe[str] = None
    request_id: int | str | Absent | None = ABSENT
    requested_schema: ElicitationSchema | None = None
    elicitation_id: str | None = None
    url: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.session_id is None and self.request_id is ABSENT:
            raise ValueError("an elicitation needs a sessionId or a requestId")
        if self.mode == "form" and self.requested_schema is None:
            raise ValueError("a form needs a requestedSchema")
        if self.mode == "url" and (self.url is None or self.elicitation_id is None):
            raise ValueError("the mode 'url' needs a url and an elicitationId")


@frozen
class CompleteElicitationNotification(Base, Notification):
    """Tells the client that what the user was sent to a URL for is done."""

    METHOD = "elicitation/complete"
    elicitation_id: str
