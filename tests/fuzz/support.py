"""What the targets share: the form of an input, ways to cut it, and the check for leaks."""

import gc
import random
import sys
import tracemalloc
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from sansio import _json, sse
from sansio.runtimes.cli._fuzz_decoders import cut as cut
from sansio.runtimes.cli._fuzz_decoders import same as same

KNOBS = 4


class Target(NamedTuple):
    """`check` raises on a finding. An input is `KNOBS` bytes of choices, then the peer's bytes."""

    check: Callable[[bytes, bytes], None]
    wires: Callable[[], list[bytes]]
    words: tuple[bytes, ...] = ()
    mutate: Callable[[bytes, random.Random], bytes] | None = None  # Knows the format.
    max_size: int = 1024
    has_c: bool = False

    def run(self, data):
        self.check(data[:KNOBS].ljust(KNOBS, b"\0"), data[KNOBS:])

    def seeds(self):
        rng = random.Random(0)
        return [knobs + wire for wire in self.wires() for knobs in (bytes(KNOBS), rng.randbytes(4))]


def check_leaks(target, inputs):
    """Run the inputs over and over. Once the caches are warm, memory and counts must stay put."""
    shared = (None, True, False, b"", "", (), sse.Event, sys.intern("message"))

    def measure():
        for data in inputs:
            target.run(data)
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], *map(sys.getrefcount, shared)

    measure()
    tracemalloc.start()
    try:
        rounds = [measure() for _ in range(4)]
    finally:
        tracemalloc.stop()
    # A leak moves a figure the same way in every round. Holding a round's figures costs a little.
    names = ["bytes in use", *(f"references to {value!r}" for value in shared)]
    for name, figures, slack in zip(names, zip(*rounds, strict=True), [512] + [0] * 8, strict=True):
        steps = [after - before for before, after in pairwise(figures)]
        assert min(steps) <= slack and max(steps) >= -slack, f"the {name} drift: {figures}"


def json_lines(wire, most):
    """Yield the values of the first lines that are JSON."""
    for line in wire.splitlines()[:most]:
        try:
            yield _json.loads(line)
        except _json.JSONError:
            pass


def sent(value):
    """Return a value as its receiver sees it."""
    return _json.loads(_json.dumps(value))


def check_model(model):
    """What was read can be shown, and sent on without a change."""
    repr(model)
    same(type(model).from_json(sent(model.to_json())), model, "a model changes when it is sent")
