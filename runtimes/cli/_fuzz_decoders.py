"""Fuzz targets for the shipped decoders: C against pure, call by call, and whole against split."""

from __future__ import annotations

import random
import re
import zlib
from functools import partial
from itertools import pairwise
from typing import Any

import sansio.content_length
import sansio.ndjson
import sansio.sse
from sansio import ACCELERATED, LocalProtocolError, RemoteProtocolError
from sansio._framing import BOM, PIECE

from ..testing import FuzzTarget
from ._capture import DECODERS

# Now and then this byte is replaced by a long run, to reach the code for very large chunks.
_LONG = b"\xfe"
_BUFFERS = (bytes, bytes, bytearray, memoryview)


def cut(wire: bytes, knob: int) -> list[bytes]:
    """Cut into at most about 40 pieces: evenly, at random, or where the fast paths apply."""
    way, number = knob % 4, knob // 4
    if way == 0:
        cuts = list(range(0, len(wire), max(number + 1, len(wire) // 40)))
    elif way == 1:
        ends = (rb"\n\r?\n", rb"\n", rb"\r", rb"(?=Content-Length)")[number % 4]
        cuts = [match.end() for match in re.finditer(ends, wire)][:40]
    elif way == 2:
        cuts = sorted(random.Random(number).choices(range(len(wire) + 1), k=1 + number % 8))
    else:
        cuts = list(range(max(0, len(wire) - number), len(wire))[:40])
    return [wire[start:end] for start, end in pairwise([0, *cuts, len(wire)])]


def same(first: object, second: object, what: str) -> None:
    if first != second:
        raise AssertionError(f"{what}:\n  {first!r:.1500}\n  {second!r:.1500}")


def check(framing: str, knobs: bytes, wire: bytes) -> None:
    """Decode `wire` in every way. The four bytes of `knobs` choose the options and the cuts."""
    flags, limit, splitting, rare = knobs
    options = _options(framing, flags, limit)
    if rare == 255:
        wire = wire.replace(_LONG, b"x" * (PIECE - limit), 2)
        if flags & 1:
            options["max_size"] = PIECE + limit
    decoder = DECODERS[framing]
    outcomes = []
    for chunks in [wire], [_BUFFERS[flags >> 6](chunk) for chunk in cut(wire, splitting)]:
        calls, ending = _observe(decoder(**options), chunks)
        if ACCELERATED:
            pure = decoder.__bases__[1]
            same((calls, ending), _observe(pure(**options), chunks), "C and pure differ")
        outcomes.append(([item for result in calls for item in result], ending))
    same(outcomes[0], outcomes[1], "whole and split differ")
    items = [item for kind, item in outcomes[0][0] if kind in (bytes, sansio.sse.Event)]
    _check_round_trip(framing, items)


def _options(framing: str, flags: int, limit: int) -> dict[str, object]:
    options: dict[str, object] = {"max_size": limit + 1} if flags & 1 else {}
    if flags & 2:
        options["comments" if framing == "sse" else "lenient"] = True
    if flags & 4 and framing == "sse":
        options["last_event_id"] = "earlier"
    if flags & 4 and framing == "content-length":
        options["max_header_size"] = limit * 7 % 256 + 1
    return options


def _observe(decoder: Any, chunks: Any) -> tuple[list[list[tuple[type, Any]]], object]:
    """Return what each call gave, with the items' types, and how things stood at the end."""
    results, error = [], None
    try:
        for chunk in chunks:
            results.append(decoder.receive_data(chunk))
        results.append(decoder.receive_eof())
    except RemoteProtocolError as raised:
        results.append(raised.completed)
        error = str(raised), raised.offset
    try:
        decoder.receive_data(b"\n")
    except RemoteProtocolError as again:
        same(((str(again), again.offset), again.completed), (error, []), "an error is not final")
    except LocalProtocolError:
        same(error, None, "an error is forgotten")
    else:
        raise AssertionError("data is taken after the end")
    state = [getattr(decoder, name, None) for name in ("last_event_id", "retry", "truncated")]
    return [[(type(item), item) for item in result] for result in results], (error, state)


def _check_round_trip(framing: str, items: list[Any]) -> None:
    if framing == "sse":
        again = [sansio.sse.encode(item.data, event=item.event, id=item.id) for item in items]
    elif framing == "ndjson":
        items = [item for item in items if not item.endswith(b"\r") and not item.startswith(BOM)]
        again = [sansio.ndjson.encode(item) for item in items]
    else:
        again = [sansio.content_length.encode(item) for item in items]
    decoded = DECODERS[framing]().receive_data(b"".join(again))
    same(decoded, items, "items change when they are sent on")


def _check_stream(framing: str, wire: bytes) -> None:
    # The knobs come from a checksum, so that an input is a plain stream, as a capture is.
    check(framing, zlib.crc32(wire).to_bytes(4), wire)


def _target(framing: str, encoded: list[bytes], *words: bytes) -> FuzzTarget:
    return FuzzTarget(
        partial(_check_stream, framing),
        seeds=[*encoded, b"".join(encoded)],
        words=[*words, BOM, _LONG, b"\r\n", b"\r\n\r\n", b"\n\n", "é水🙂".encode()],
    )


_MESSAGES = [b'{"jsonrpc":"2.0","method":"m"}', b'[{"a":"\xe6\xb0\xb4"}]', b"x" + _LONG]

sse = _target(
    "sse",
    [
        sansio.sse.encode("one"),
        sansio.sse.encode("two\nlines 水", event="tick", id="7", retry=250),
        sansio.sse.encode(None, id="8"),
        sansio.sse.encode_comment("keep-alive"),
    ],
    *(b"data: ", b"data:", b"event: ", b"id: ", b"retry: ", b"message"),
)
ndjson = _target("ndjson", [*map(sansio.ndjson.encode, _MESSAGES)], b'{"', b"[]", b"}\n")
content_length = _target(
    "content-length",
    [*map(sansio.content_length.encode, [*_MESSAGES, b""])],
    b"Content-Length: ",
    b"content-length:",
    b"Content-Length: %d\r\n\r\n" % PIECE,
    b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n",
    b"9" * 19,
)
