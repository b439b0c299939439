"""What JSON-RPC leaves to the protocols on top of it: framing and cancellation."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from .. import content_length, ndjson
from .._framing import Decoder


class Framing(NamedTuple):
    """A framing of your own: what makes a connection's decoder, and what frames a message."""

    decoder: Callable[[], Decoder[Any]]
    encode: Callable[[bytes], bytes]


FramingChoice: TypeAlias = Literal["ndjson", "content-length"] | Framing
CancellationChoice: TypeAlias = Literal["lsp", "acp", "mcp"]


def choose_framing(framing: FramingChoice, max_size: int, lenient: bool) -> Framing:
    if isinstance(framing, Framing):
        return framing
    if framing == "ndjson":
        # Never lenient itself: the connection parses each line, and so judges it better.
        return Framing(lambda: ndjson.NDJSONDecoder(max_size=max_size), ndjson.encode)
    if framing == "content-length":
        return Framing(
            lambda: content_length.ContentLengthDecoder(max_size=max_size, lenient=lenient),
            content_length.encode,
        )
    raise ValueError(f"framing must be 'ndjson', 'content-length' or a Framing, not {framing!r}")


class Cancellation(NamedTuple):
    method: str
    key: str
    answered: bool  # Whether a cancelled request still gets its response.


_CANCELLATIONS = {
    "lsp": Cancellation("$/cancelRequest", "id", True),
    "acp": Cancellation("$/cancel_request", "requestId", True),
    "mcp": Cancellation("notifications/cancelled", "requestId", False),
}


def choose_cancellation(name: CancellationChoice) -> Cancellation:
    if name not in _CANCELLATIONS:
        raise ValueError(f"cancellation must be 'lsp', 'acp', 'mcp' or None, not {name!r}")
    return _CANCELLATIONS[name]


def check_limits(least: int, **limits: float) -> None:
    for name, value in limits.items():
        if not (isinstance(value, int | float) and value >= least):
            raise ValueError(f"{name} must be a number of at least {least}, not {value!r}")


def looks_like_header(frame: bytes) -> bool:
    return re.match(rb"(?i)\s*content-(length|type):", frame) is not None


def find_message(line: bytes) -> int:
    """Where a message starts behind a banner that had no newline, or -1."""
    match = re.search(rb'\{\s*"(?:jsonrpc|id|method|params|result|error)"\s*:', line)
    return match.start() if match else -1
