"""Checks contenders' output, then times them in turns."""

from __future__ import annotations

import gc
import math
import random
import time
from dataclasses import dataclass

from .peers import Contender
from .workloads import Workload

_MIN_ROUNDS = 5
_MIN_SAMPLE_SECONDS = 0.003


@dataclass
class Entry:
    """One contender on one workload, and its best time for a pass so far."""

    contender: Contender
    work: Workload
    seconds: float = math.inf


def fault(contender: Contender, work: Workload) -> str | None:
    """Say what is wrong with a contender's output, if anything is."""
    found: list[object] = []
    try:
        contender.drive(work, found.append)
        if contender.normalise is not None:
            found = [contender.normalise(payload) for payload in found]
    except Exception as error:  # Any crash is a wrong answer.
        return f"raises {error!r:.200}"
    if len(found) != len(work.expected):
        return f"gives {len(found)} messages instead of {len(work.expected)}"
    for index, (got, want) in enumerate(zip(found, work.expected, strict=True)):
        if type(got) is not type(want) or got != want:
            return f"gives {got!r:.80} instead of {want!r:.80} as message {index}"
    return None


def checked(contender: Contender, work: Workload) -> Entry:
    """Enter one of our own decoders. A wrong result ends the run."""
    if problem := fault(contender, work):
        raise SystemExit(f"sansio's {contender.name} path {problem}")
    return Entry(contender, work)


def race(heats: list[list[Entry]], seconds: float) -> None:
    """Time all entries in turns, those of a heat close together, so all meet the same load."""
    gc.collect()
    gc.freeze()  # No contender pays for scanning the imports and the workloads.
    # Freeing one big block makes glibc keep freed memory from then on. Otherwise page faults,
    # which depend on who ran before, decide the large workload.
    bytes(31 * 1024 * 1024)
    sample = random.Random(0).sample
    rounds, deadline = 0, time.monotonic() + seconds
    while rounds < _MIN_ROUNDS or time.monotonic() < deadline:
        for heat in heats:
            for entry in sample(heat, len(heat)):
                entry.seconds = min(entry.seconds, _time(entry))
        rounds += 1
    gc.unfreeze()


def _time(entry: Entry) -> float:
    gc.collect()  # The collector stays on: its work is part of a decoder's cost.
    passes, elapsed, start = 0, 0.0, time.process_time()
    while elapsed < _MIN_SAMPLE_SECONDS:
        entry.contender.drive(entry.work, len)  # len is the cheapest use of a payload.
        passes += 1
        elapsed = time.process_time() - start
    return elapsed / passes
