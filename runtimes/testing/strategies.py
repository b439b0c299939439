"""Hypothesis strategies for messages, for streams of them, and for the ways bytes get cut.

A stream comes as `(wire, items)`: valid bytes in any of the spellings that peers use, and what
the framing's decoder makes of them.
"""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

from sansio import sse

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError("these strategies need Hypothesis: pip install hypothesis") from error

__all__ = [
    "chunkings",
    "content_length_streams",
    "json_values",
    "jsonrpc_messages",
    "ndjson_streams",
    "sse_streams",
]

_LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"), max_size=20)


def chunkings(data: bytes) -> st.SearchStrategy[list[bytes]]:
    """Generate ways to cut `data` into non-empty chunks, as the reads of a socket might cut it."""
    cuts = st.sets(st.integers(0, len(data))) | st.just(set(range(len(data))))
    return cuts.map(lambda at: [data[a:b] for a, b in pairwise(sorted({0, *at, len(data)}))])


def json_values() -> st.SearchStrategy[Any]:
    """Generate any value that strict JSON can carry: scalars, and small lists and dicts of them."""
    floats = st.floats(allow_nan=False, allow_infinity=False)
    scalars = st.none() | st.booleans() | st.integers() | floats | st.text()
    return st.recursive(scalars, _containers, max_leaves=8)


def _containers(values: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
    return st.lists(values, max_size=4) | st.dictionaries(st.text(), values, max_size=4)


def jsonrpc_messages() -> st.SearchStrategy[dict[str, Any]]:
    """Generate valid JSON-RPC 2.0 requests, notifications, results and errors, each as a dict."""
    version, ids, values = st.just("2.0"), st.integers() | st.text(), json_values()
    error = st.fixed_dictionaries(
        {"code": st.integers(-(2**31), 2**31 - 1), "message": st.text()}, optional={"data": values}
    )
    method = st.text(min_size=1).filter(lambda name: not name.startswith("rpc."))
    return st.one_of(
        st.fixed_dictionaries(
            {"jsonrpc": version, "method": method},
            optional={"id": ids, "params": _containers(values)},
        ),
        st.fixed_dictionaries({"jsonrpc": version, "id": ids, "result": values}),
        st.fixed_dictionaries({"jsonrpc": version, "id": ids | st.none(), "error": error}),
    )


def _frames(messages: st.SearchStrategy[Any] | None) -> st.SearchStrategy[list[bytes]]:
    def encode(message: Any, ensure_ascii: bool) -> bytes:
        # A lone surrogate has no UTF-8, and this makes JSON's escape of it.
        return json.dumps(message, ensure_ascii=ensure_ascii).encode(errors="backslashreplace")

    messages = jsonrpc_messages() if messages is None else messages
    return st.lists(st.builds(encode, messages, st.booleans()), max_size=5)


@st.composite
def ndjson_streams(
    draw: st.DrawFn, messages: st.SearchStrategy[Any] | None = None
) -> tuple[bytes, list[bytes]]:
    """Generate `(wire, frames)`: an NDJSON stream, and the lines that a decoder must find in it.

    The stream mixes LF, CRLF and blank lines. Its values come from the strategy `messages`, or by
    default from `jsonrpc_messages`.
    """
    frames, ends = draw(_frames(messages)), st.sampled_from([b"\n", b"\r\n", b"\n\n"])
    return b"".join(frame + draw(ends) for frame in frames), frames


@st.composite
def content_length_streams(
    draw: st.DrawFn, messages: st.SearchStrategy[Any] | None = None
) -> tuple[bytes, list[bytes]]:
    """Generate `(wire, frames)`: Content-Length frames, and the bodies that a decoder must find.

    The headers vary in case and order. The bodies' values come from the strategy `messages`, or by
    default from `jsonrpc_messages`.
    """
    kind = b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n"
    length = b"Content-Length: %d\r\n"
    heads = st.sampled_from([length, b"content-length:%d\r\n", length + kind, kind + length])
    frames = draw(_frames(messages))
    return b"".join(draw(heads) % len(frame) + b"\r\n" + frame for frame in frames), frames


@st.composite
def sse_streams(draw: st.DrawFn) -> tuple[bytes, list[sse.Event]]:
    """Generate `(wire, events)`: an event stream, and the events that a decoder must find in it.

    The stream may have a byte order mark, any line end, comments, ids and data of several lines.
    """
    lines: list[str] = []
    events: list[sse.Event] = []
    last_id = ""
    for data in draw(st.lists(st.lists(_LINE, min_size=1, max_size=3), max_size=5)):
        extras = draw(st.dictionaries(st.sampled_from(["event", "id", "", "unknown"]), _LINE))
        for name, value in [*extras.items(), *(("data", line) for line in data)]:
            space = " " if value.startswith(" ") or draw(st.booleans()) else ""
            lines.append(f"{name}:{space}{value}")
        lines.append("")
        last_id = extras.get("id", last_id)
        kind = extras.get("event") or "message"
        events.append(sse.Event(event=kind, data="\n".join(data), id=last_id))
    start, end = draw(st.sampled_from(["", "\ufeff"])), draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return (start + "".join(line + end for line in lines)).encode(), events
