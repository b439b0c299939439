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
    """One choice in a form's field.

    The client shows `title` to the user. If the user picks it, the answer has `const`.
    """

    const: str
    title: str
    description: Maybe[str] = None


@frozen(kw_only=True)
class _Property(Base):
    title: Maybe[str] = None
    description: Maybe[str] = None


@frozen(kw_only=True)
class StringProperty(_Property):
    """A form's field for text, or for one choice out of several.

    The choices are in `enum` as plain strings, or in `one_of` with titles. `pattern` is a regular
    expression that the text must match.
    """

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
    """A form's field for a number, which may have a fraction.

    `minimum` and `maximum` are the smallest and the largest values that the agent accepts.
    """

    TAG = ("type", "number")
    minimum: float | None = None
    maximum: float | None = None
    default: Maybe[float] = None


@frozen(kw_only=True)
class IntegerProperty(_Property):
    """A form's field for a whole number.

    `minimum` and `maximum` are the smallest and the largest values that the agent accepts.
    """

    TAG = ("type", "integer")
    minimum: int | None = None
    maximum: int | None = None
    default: Maybe[int] = None


@frozen(kw_only=True)
class BooleanProperty(_Property):
    """A form's field for yes or no, which a client may show as a check box."""

    TAG = ("type", "boolean")
    default: Maybe[bool] = None


@frozen
class StringItems(Base):
    """The choices of a `MultiSelectProperty`, as strings that are shown as they are."""

    TAG = ("type", "string")
    enum: Sequence[str]


@frozen
class TitledItems(Base):
    """The choices of a `MultiSelectProperty`, each with a title to show for its value."""

    any_of: Sequence[EnumOption]


@frozen(kw_only=True)
class MultiSelectProperty(_Property):
    """A form's field in which the user picks several of the choices in `items`.

    The answer is a list of strings, with at least `min_items` and at most `max_items` of them.
    """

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
    """A form that an agent wants the user to fill in, as a flat JSON schema.

    `properties` has its fields by name, and `required` names those that must not be left empty.
    """

    properties: Mapping[str, ElicitationProperty] = attrs.field(factory=dict)
    required: Sequence[str] | None = None
    title: Maybe[str] = None
    description: Maybe[str] = None
    type: Lenient[Literal["object"]] = "object"


@frozen
class CreateElicitationResponse(Base):
    """The client's answer to a `CreateElicitationRequest`.

    `action` is "accept", "decline" if the user refused, or "cancel" if they dismissed the question.
    An accepted form has its values in `content`, by the fields' names. Those may be secrets, so the
    repr leaves them out.
    """

    action: Literal["accept", "decline", "cancel"] | str
    content: Mapping[str, str | int | float | bool | Sequence[str]] | None = attrs.field(
        default=None, repr=False
    )


@frozen
class CreateElicitationRequest(Base, Request[CreateElicitationResponse]):
    """An agent's request that the client ask the user something.

    In the mode "form" the client shows the fields of `requested_schema`. In the mode "url" it
    offers to open `url`, as for a login, and `elicitation_id` names that visit. The request belongs
    to `session_id`, or outside any session to the client's request `request_id`. A client answers
    it in its `on_elicitation` handler.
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
    """Sent by an agent when the user has finished at the URL of an elicitation.

    The client can then take that question, which `elicitation_id` names, off the screen.
    """

    METHOD = "elicitation/complete"
    elicitation_id: str
