"""A skill is a row of a table: one HTTP request, and the rules for its arguments."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from string import Formatter
from typing import Any
from urllib.parse import quote, urlencode

import attrs

from sansio import LocalProtocolError
from sansio.http import Request

_TYPE_NAMES: dict[Any, str] = {str: "a non-empty string", bool: "true or false", int: "an integer"}


class ContractError(Exception):
    """The call breaks a rule, which the message states."""


@attrs.frozen
class Argument:
    """The rule for one argument of a `Skill`. A call that breaks it fails, and says why.

    `type` is `str`, `bool` or `int`, and `choices` lists the allowed values if only some are. An
    argument that is not given gets its `default`. A null counts as not given, except in the path.
    """

    type: type = attrs.field(default=str, validator=attrs.validators.in_(_TYPE_NAMES))
    choices: Sequence[Any] = attrs.field(default=(), kw_only=True)
    default: Any = attrs.field(default=None, kw_only=True)
    required: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Skill:
    """A skill of the gateway, which is one HTTP request to the API behind it.

    An argument that `path` names in braces goes there. A GET takes the other declared arguments
    as its query, and any other method takes all the others, declared or not, as its JSON body.
    `examples` are messages for the card to show, and by default the skill's bare slash command.
    """

    method: str
    path: str = attrs.field()
    description: str
    arguments: Mapping[str, Argument] = attrs.field(factory=dict, kw_only=True)
    examples: Sequence[str] = attrs.field(default=(), kw_only=True)

    @path.validator
    def _check(self, _: object, path: str) -> None:
        if not path.startswith("/") or "?" in path or "#" in path:
            raise ValueError(f"a skill's path starts with / and has no ? or #, unlike {path!r}")
        for name in _placeholders(path):
            rule = self.arguments.get(name)
            if rule is None or not (rule.required or rule.default is not None):
                raise ValueError(f"{path} needs {name!r} as a required argument, or with a default")


def _placeholders(path: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(path) if name is not None]


def _spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _expected(rule: Argument) -> str:
    if rule.choices:
        return "one of " + ", ".join(map(_spell, rule.choices))
    return _TYPE_NAMES[rule.type]


def _allows(rule: Argument, value: Any) -> bool:
    if type(value) is not rule.type:
        return False
    return value in rule.choices if rule.choices else bool(_spell(value).strip())


def describe_arguments(skill: Skill) -> list[str]:
    """Return a line of help for each declared argument."""
    return [
        f"{name}: {_expected(rule)}"
        + (" (required)" if rule.required else "")
        + ("" if rule.default is None else f" (default: {_spell(rule.default)})")
        for name, rule in skill.arguments.items()
    ]


def build_request(skill: Skill, arguments: Mapping[str, Any], base_url: str) -> Request:
    """Check the arguments and return the request, or raise `ContractError`."""
    values, in_path = dict(arguments), _placeholders(skill.path)
    for name, rule in skill.arguments.items():
        # Null stands for "not given", but it never chooses where a request goes.
        if name not in values or (values[name] is None and name not in in_path):
            if rule.required:
                raise ContractError(f"the argument {name} is required: {_expected(rule)}")
            if rule.default is not None:
                values[name] = rule.default
        elif not _allows(rule, values[name]):
            raise ContractError(f"the argument {name} must be {_expected(rule)}")
    try:
        segments = {name: _segment(name, values[name]) for name in in_path}
        url = base_url.rstrip("/") + skill.path.format_map(segments)
        rest = {name: value for name, value in values.items() if name not in in_path}
        if skill.method.upper() != "GET":
            return Request(url, method=skill.method, json=rest)
        query = [(n, _spell(rest[n])) for n in skill.arguments if rest.get(n) is not None]
        return Request(f"{url}?{urlencode(query)}")
    except (UnicodeError, LocalProtocolError) as error:
        raise ContractError(f"the arguments cannot be sent: {error}") from None


def _segment(name: str, value: Any) -> str:
    # Escaping does not help here: servers resolve %2E%2E as they do dots, some even after %2F.
    if {".", ".."} & set(_spell(value).replace("\\", "/").split("/")):
        raise ContractError(f"the argument {name} must not have . or .. as a path segment")
    return quote(_spell(value), safe="")
