"""Each target runs briefly without atheris, on its seeds and on seeded changes to them."""

import random

import pytest

from . import MODULES, load
from .support import KNOBS, check_leaks


def changed(target, data, rng):
    knobs, wire = rng.choice([data[:KNOBS], rng.randbytes(KNOBS)]), data[KNOBS:]
    if target.mutate and rng.random() < 0.75:
        return knobs + target.mutate(wire, rng)
    at = rng.randint(0, len(wire))
    added = rng.choice([b"", rng.randbytes(1), wire[at:], *target.words])
    return knobs + wire[:at] + added + wire[at + rng.randrange(3) :]


@pytest.mark.parametrize("name", MODULES)
def test_a_short_run_finds_nothing(name):
    target, rng = load(name), random.Random(0)
    seeds = target.seeds()
    for data in [*seeds, *(changed(target, rng.choice(seeds), rng) for _ in range(400))]:
        target.run(data)
    check_leaks(target, rng.sample(seeds, 6))
