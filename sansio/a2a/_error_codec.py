"""Errors as each dialect spells them."""

from __future__ import annotations

import re
from typing import Any

from . import _errors as errors
from ._errors import A2AError

_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_BY_CODE = {cls.code: cls for cls in errors.CODED}
_BY_REASON = {cls.reason: cls for cls in errors.CODED}
_BY_HTTP: dict[int, type[A2AError]] = {
    401: errors.AuthenticationError,
    403: errors.PermissionDeniedError,
    429: errors.RateLimitError,
}
# 0.3 over HTTP+JSON has a status and a sentence, and no more.
_STATUS_0_3 = {-32002: 409, -32003: 501, -32004: 501, -32005: 415, -32006: 502, -32007: 404}
_GUESSES: tuple[tuple[int, str, type[A2AError]], ...] = (
    (404, "extended", errors.ExtendedCardNotConfiguredError),
    (404, r"\btask\b|push notification config", errors.TaskNotFoundError),
    (404, "", errors.MethodNotFoundError),
    (405, "", errors.MethodNotFoundError),
    (409, "cancel", errors.TaskNotCancelableError),
    (415, "", errors.ContentTypeNotSupportedError),
    (400, "", errors.InvalidRequestError),
    (422, "", errors.InvalidParamsError),
    (501, "push", errors.PushNotSupportedError),
    (501, "", errors.UnsupportedOperationError),
)
# What the 0.3 SDKs say under a general code.
_MISCODED: tuple[tuple[str, type[A2AError]], ...] = (
    (r"Task \S+ is in (a )?terminal state", errors.UnsupportedOperationError),
    ("(Streaming is|Authenticated card) not supported", errors.UnsupportedOperationError),
    ("Push notifications are not supported", errors.PushNotSupportedError),
    ("Task not found: ", errors.TaskNotFoundError),
    ("Task not cancelable: ", errors.TaskNotCancelableError),
)


def _details(error: A2AError) -> list[Any]:
    given = error.data if isinstance(error.data, list) else []
    if not error.reason or any(_reason(detail) for detail in given):
        return given
    metadata = error.data if isinstance(error.data, dict) else {}
    info = {"@type": _ERROR_INFO, "reason": error.reason, "domain": "a2a-protocol.org"}
    return [info | {"metadata": {key: str(value) for key, value in metadata.items()}}, *given]


def _reason(detail: Any) -> str:
    reason = detail.get("reason") if isinstance(detail, dict) else None
    return reason if isinstance(reason, str) else ""


def write(error: A2AError, *, legacy: bool, rest: bool) -> tuple[int, dict[str, Any]]:
    """Return the HTTP status, and the body or, for JSON-RPC, its `error` member."""
    status, name = error.http
    if not rest:
        data = error.data if legacy else _details(error) or None
        member = {"code": error.code, "message": error.message}
        if data is not None:
            member["data"] = data
        return status if status in _BY_HTTP else 200, member
    if legacy:
        member = {"code": error.code, "message": error.message, "details": _details(error)}
        return _STATUS_0_3.get(error.code, status), member
    member = {"code": status, "status": name, "message": error.message, "details": _details(error)}
    return status, {"error": member}


def read(body: Any, status: int) -> A2AError:
    """Make the error that a reply or an event tells of. `body` is its JSON, or else its text."""
    member = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(member, dict):
        member = {"message": member}
    texts = (member.get(key) for key in ("message", "detail", "title"))
    message = next((text for text in texts if text and isinstance(text, str)), "")
    code, data = member.get("code"), member.get("data", member.get("details"))
    if isinstance(code, str) and re.fullmatch(r"-?[0-9]{1,9}", code):
        code = int(code)
    if type(code) is not int:
        code = None
    elif 400 <= code < 600:  # HTTP+JSON repeats the status, which in an event is the only one.
        status, code = code if status < 400 else status, None
    details = data if isinstance(data, list) else [data]
    named = (_BY_REASON.get(_reason(detail)) for detail in details)
    cls = _BY_HTTP.get(status) or _BY_CODE.get(code or 0) or next(filter(None, named), None)
    if cls is None and code is None:
        fits = (c for s, words, c in _GUESSES if s == status and re.search(words, message, re.I))
        cls = next(fits, None)
    if cls in (errors.InvalidParamsError, errors.InvalidRequestError, errors.InternalError):
        message += _violations(details, message)
        for words, meant in _MISCODED:
            if re.match(words, message):
                cls, code = meant, None
    cls = cls or (errors.ServerError if status >= 500 else A2AError)
    return cls(message, code=code, data=data)


def _violations(details: list[Any], message: str) -> str:
    """Name the fields of a google.rpc.BadRequest, unless the message has said the same."""
    found = [
        f"{violation.get('field')}: {violation.get('description')}"
        for detail in details
        if isinstance(detail, dict) and isinstance(detail.get("fieldViolations"), list)
        for violation in detail["fieldViolations"]
        if isinstance(violation, dict)
    ]
    found = [text for text in found if text not in message]
    return f" ({'; '.join(found)})" if found else ""
