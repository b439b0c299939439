"""Ways to drive a decoder, on the C path and the pure one, in one process."""

import json
from itertools import pairwise
from pathlib import Path

import sansio
from sansio import RemoteProtocolError
from sansio.content_length import ContentLengthDecoder
from sansio.ndjson import NDJSONDecoder
from sansio.sse import SSEDecoder

DECODERS = {"sse": SSEDecoder, "ndjson": NDJSONDecoder, "content-length": ContentLengthDecoder}
PATHS = ["c", "pure"] if sansio.ACCELERATED else ["pure"]


def decoder_class(framing, path):
    public = DECODERS[framing]
    return public.__bases__[1] if sansio.ACCELERATED and path == "pure" else public


def vectors(framing):
    file = Path(__file__).parent / "vectors" / f"{framing.replace('-', '_')}.jsonl"
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def cut(wire, cuts):
    return [wire[start:end] for start, end in pairwise([0, *sorted(cuts), len(wire)])]


def pieces(wire, size):
    return [wire[start : start + size] for start in range(0, len(wire), size)]


def every_split(wire):
    """Whole, byte by byte, and in two at each place."""
    return [[wire], pieces(wire, 1), *(cut(wire, [at]) for at in range(len(wire) + 1))]


def calls(decoder, chunks):
    """Return what each call gave, the end's included, and the error or None."""
    results = []
    try:
        for chunk in chunks:
            results.append(decoder.receive_data(chunk))
        results.append(decoder.receive_eof())
    except RemoteProtocolError as error:
        return [*results, error.completed], error
    return results, None


def outcome(decoder, chunks):
    """Return all the items, and the error's message or None."""
    results, error = calls(decoder, chunks)
    return [item for result in results for item in result], error and str(error)


def settled(new_decoder, wire, **options):
    """Return the outcome of `wire`, which must be the same at every split."""
    first, *others = (outcome(new_decoder(**options), chunks) for chunks in every_split(wire))
    assert all(other == first for other in others)
    return first
