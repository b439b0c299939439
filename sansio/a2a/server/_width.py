"""Refusing a request that is small in bytes, but would take seconds to read."""

from __future__ import annotations

from typing import Any

from .._errors import InvalidParamsError


def check_values(body: bytes, limit: int) -> None:
    """Count the values of a JSON text without making them."""
    if len(body) <= limit or _marks(body) <= limit:
        return
    # The marks may be in strings. A value has at most four quotes, with those of its key.
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * limit + 1)
    if len(pieces) > 4 * limit + 1 or _marks(b"".join(pieces[::2])) > limit:
        reason = f"The request has over {limit} JSON values (max_values); send bulk data as a file"
        raise InvalidParamsError(reason)


def _marks(text: bytes) -> int:
    """Each value but the outermost follows one of these."""
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def check_parts(params: Any, limit: int) -> None:
    """Count a message's parts, under whichever names its dialect has for them."""
    for message in params.values() if isinstance(params, dict) else ():
        for key in ("parts", "content") if isinstance(message, dict) else ():
            if isinstance(parts := message.get(key), list) and len(parts) > limit:
                reason = f"there are {len(parts)}, over the limit of {limit} (max_parts)"
                raise InvalidParamsError(f"message.parts: {reason}")
