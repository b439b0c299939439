"""Each target as `sansio fuzz tests.fuzz.runnable:NAME` takes it."""

import os

from sansio import _framing
from sansio.runtimes.testing import FuzzTarget

from . import MODULES, load
from .support import KNOBS

if sanitized := os.environ.get("SANSIO_SANITIZED"):
    assert _framing._speedups.__file__ == sanitized, "the sanitized build is not the one in use"


def __getattr__(name):
    if name not in MODULES:
        raise AttributeError(name)
    target = load(name)

    def mutate(data, rng):
        knobs = rng.randbytes(KNOBS) if rng.randrange(24) == 0 else data[:KNOBS]
        return knobs + target.mutate(data[KNOBS:], rng)

    return FuzzTarget(
        target.run,
        seeds=target.seeds(),
        words=[b"\r\n", *target.words],
        mutate=target.mutate and mutate,
        max_size=target.max_size,
    )
