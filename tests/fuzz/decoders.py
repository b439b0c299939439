"""The shipped decoders' targets, with options that the search steers and the vectors as seeds."""

from functools import partial

from sansio.runtimes.cli import _fuzz_decoders as shipped
from tests.framings.support import vectors

from .support import Target


def target(framing, base):
    def wires():
        known = [vector["wire"].encode("latin-1") for vector in vectors(framing)]
        return [*base.seeds, *(wire for wire in known if len(wire) < 500)]

    return Target(partial(shipped.check, framing), wires, base.words, max_size=512, has_c=True)


sse = target("sse", shipped.sse)
ndjson = target("ndjson", shipped.ndjson)
content_length = target("content-length", shipped.content_length)
