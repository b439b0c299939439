"""Passing settings to a server without its renaming their keys."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
_CAMEL_CASE = re.compile(r"[a-z]+(?:[A-Z][a-z]+)*")


def split_options(
    options: Mapping[str, Any], eca_config: str | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Divide settings into `initialization_options` and variables for the server's environment.

    Use it if you start the server yourself. The server turns every key of its initialization
    options into camelCase, which ruins a name such as `API_KEY` or `X-Token`. So a section that
    holds such a name goes into the variable `ECA_CONFIG`, which the server takes as it is.

    `eca_config` is the value that this variable has already. It is kept, and wins where the two
    differ. If it is not a JSON object, this raises `ValueError`.
    """
    moved = {
        key: value
        for key, value in options.items()
        if _CAMEL_CASE.fullmatch(key) and _holds_a_name(value)
    }
    if not moved:
        return dict(options), {}
    try:
        text = _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", eca_config or "")
        own = json.loads(text.strip() or "{}")
    except ValueError as error:
        raise ValueError(f"ECA_CONFIG is not valid JSON: {error}") from None
    if not isinstance(own, dict):
        raise ValueError("ECA_CONFIG is not a JSON object")
    kept = {key: value for key, value in options.items() if key not in moved}
    return kept, {"ECA_CONFIG": json.dumps(merged(moved, own), default=dict)}


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge as the server does: objects member by member, and otherwise `over` wins."""
    result = dict(base)
    for key, value in over.items():
        deep = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if deep else value
    return result


def _holds_a_name(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(not _CAMEL_CASE.fullmatch(k) or _holds_a_name(v) for k, v in value.items())
    return isinstance(value, list | tuple) and any(map(_holds_a_name, value))
