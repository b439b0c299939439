"""Each decoder: C against pure, call by call, and whole against split."""

from functools import partial

import sansio.content_length
import sansio.ndjson
import sansio.sse
from sansio import LocalProtocolError, RemoteProtocolError
from sansio._framing import BOM, PIECE
from tests.framings.support import PATHS, calls, decoder_class, vectors

from .support import Target, cut, same

# This byte stands for a run long enough for the paths that only huge chunks take.
LONG = b"\xfe"
BUFFERS = (bytes, bytes, bytearray, memoryview)


def options_for(framing, flags, limit):
    options = {"max_size": limit + 1} if flags & 1 else {}
    if flags & 2:
        options["comments" if framing == "sse" else "lenient"] = True
    if flags & 4 and framing == "sse":
        options["last_event_id"] = "earlier"
    if flags & 4 and framing == "content-length":
        options["max_header_size"] = limit * 7 % 256 + 1
    return options


def observe(decoder, chunks):
    """Return what each call gave, and how things stood at the end."""
    results, error = calls(decoder, chunks)
    try:
        decoder.receive_data(b"\n")
    except RemoteProtocolError as again:
        same((str(again), again.completed), (str(error), []), "an error is not final")
    except LocalProtocolError:
        assert error is None, "an error is forgotten"
    else:
        raise AssertionError("data is taken after the end")
    state = [getattr(decoder, name, None) for name in ("last_event_id", "retry", "truncated")]
    typed = [[(type(item), item) for item in result] for result in results]
    return typed, (error and (str(error), error.offset), state)


def check(framing, knobs, wire):
    flags, limit, splitting, rare = knobs
    options = options_for(framing, flags, limit)
    if rare == 255:
        wire = wire.replace(LONG, b"x" * (PIECE - limit), 2)
        if flags & 1:
            options["max_size"] = PIECE + limit
    buffer = BUFFERS[flags >> 6]
    outcomes = []
    for chunks in [wire], [buffer(chunk) for chunk in cut(wire, splitting)]:
        first, *others = (observe(decoder_class(framing, p)(**options), chunks) for p in PATHS)
        for other in others:
            same(first, other, "C and pure differ")
        outcomes.append(([item for result in first[0] for item in result], first[1]))
    same(*outcomes, "whole and split differ")
    items = [item for kind, item in outcomes[0][0] if kind in (bytes, sansio.sse.Event)]
    check_round_trip(framing, items)


def check_round_trip(framing, items):
    if framing == "sse":
        again = [sansio.sse.encode(item.data, event=item.event, id=item.id) for item in items]
    elif framing == "ndjson":
        items = [item for item in items if not item.endswith(b"\r") and not item.startswith(BOM)]
        again = map(sansio.ndjson.encode, items)
    else:
        again = map(sansio.content_length.encode, items)
    decoder = decoder_class(framing, PATHS[0])()
    same(decoder.receive_data(b"".join(again)), items, "items change when they are sent on")


def target(framing, encoded, words):
    def wires():
        known = [vector["wire"].encode("latin-1") for vector in vectors(framing)]
        return [*encoded, b"".join(encoded), *(wire for wire in known if len(wire) < 500)]

    common = (BOM, LONG, b"\r\n", b"\r\n\r\n", b"\n\n", "é水🙂".encode())
    return Target(partial(check, framing), wires, (*words, *common), max_size=512, has_c=True)


MESSAGES = [b'{"jsonrpc":"2.0","method":"m"}', b'[{"a":"\xe6\xb0\xb4"}]', b"x" + LONG]

sse = target(
    "sse",
    [
        sansio.sse.encode("one"),
        sansio.sse.encode("two\nlines 水", event="tick", id="7", retry=250),
        sansio.sse.encode(None, id="8"),
        sansio.sse.encode_comment("keep-alive"),
    ],
    (b"data: ", b"data:", b"event: ", b"id: ", b"retry: ", b"message"),
)
ndjson = target("ndjson", [*map(sansio.ndjson.encode, MESSAGES)], (b'{"', b"[]", b"}\n"))
content_length = target(
    "content-length",
    [*map(sansio.content_length.encode, [*MESSAGES, b""])],
    (
        b"Content-Length: ",
        b"content-length:",
        b"Content-Length: %d\r\n\r\n" % PIECE,
        b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n",
        b"9" * 19,
    ),
)
