"""Puts an ACP agent's questions to the user, a field at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from sansio import acp

from ._view import Option, Question, View


def fill_in(
    view: View, request: acp.CreateElicitationRequest, gone: Callable[[], bool]
) -> acp.CreateElicitationResponse:
    """Wait for the answers. `gone` tells whether the agent has taken its question back."""
    schema = request.requested_schema
    view.note(request.message, "warning")
    if schema is None or not schema.properties:
        if request.url:
            view.note(f"Open this address yourself, if you trust it:\n{request.url}", "warning")
        choice = view.wait("Go on?", [Option("Yes", ["y"]), Option("No", ["n"])], gone=gone)
        return acp.CreateElicitationResponse({0: "accept", 1: "decline"}.get(choice, "cancel"))  # type: ignore[arg-type]
    content = {}
    for name, field in schema.properties.items():
        values, options = _choices(field)
        default, required = getattr(field, "default", None), name in (schema.required or ())
        title = ": ".join(filter(None, (getattr(field, n, "") for n in ("title", "description"))))
        title = title or name
        if isinstance(field, acp.MultiSelectProperty):
            title += " (one or more, with commas)"
        if default is not None:
            title += f" [{default}]"
        while True:
            answer = view.wait(title, options, free=True, gone=gone)
            if answer is None:
                return acp.CreateElicitationResponse("cancel")
            try:
                value = default if answer == "" else _value(field, values, options, answer)
                if value is None and required:
                    raise ValueError("this needs an answer")
            except ValueError as error:
                view.note(str(error), "error")
                continue
            if value is not None:
                content[name] = value
                view.note(f"{getattr(field, 'title', None) or name}: {value}")
            break
    return acp.CreateElicitationResponse("accept", content)


def _choices(field: Any) -> tuple[list[Any], list[Option]]:
    if isinstance(field, acp.BooleanProperty):
        return [True, False], [Option("Yes", ["y"]), Option("No", ["n"])]
    source = getattr(field, "items", field)
    if titled := getattr(source, "one_of", None) or getattr(source, "any_of", None):
        options = [Option(e.title, detail=e.description or "", alias=e.const) for e in titled]
        return [each.const for each in titled], options
    values = list(getattr(source, "enum", None) or ())
    return values, [Option(each) for each in values]


def _value(field: Any, values: list[Any], options: list[Option], answer: int | str) -> Any:
    """Check an answer against its field, or raise `ValueError` with what to tell the user."""
    if isinstance(field, acp.MultiSelectProperty):
        menu = Question("", options, print, free=True)
        picks = [answer] if isinstance(answer, int) else list(map(menu.match, answer.split(",")))
        if None in picks:
            raise ValueError("choose from the list, as in 1,3")
        chosen = [values[index] for index in dict.fromkeys(picks) if index is not None]
        _check("the number of choices", len(chosen), field.min_items, field.max_items)
        return chosen
    if isinstance(answer, int):
        return values[answer]
    if options:
        raise ValueError("choose from the list")
    if isinstance(field, acp.NumberProperty | acp.IntegerProperty):
        whole = isinstance(field, acp.IntegerProperty)
        if not re.fullmatch(r"[-+]?\d{1,99}" + r"(\.\d+)?" * (not whole), answer.strip()):
            raise ValueError("give a whole number" if whole else "give a number")
        number = int(answer) if whole else float(answer)
        _check("the number", number, field.minimum, field.maximum)
        return number
    if isinstance(field, acp.StringProperty):
        _check("the length", len(answer), field.min_length, field.max_length)
    return answer


def _check(what: str, number: float, least: float | None, most: float | None) -> None:
    if number < (-math.inf if least is None else least):
        raise ValueError(f"{what} must be at least {least}")
    if number > (math.inf if most is None else most):
        raise ValueError(f"{what} must be at most {most}")
