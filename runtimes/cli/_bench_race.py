"""Checks contenders' output, then times them in turns. The project's own benchmarks use it too."""

from __future__ import annotations

import gc
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

Emit: TypeAlias = Callable[[Any], object]

_MIN_ROUNDS = 3
# Where the clock is coarse, as on Windows, a sample spans several of its ticks.
_MIN_TICKS, _MIN_SAMPLE_SECONDS = 4, 0.003


@dataclass(frozen=True)
class Workload:
    """A stream as it arrives, and what a user reads from it."""

    chunks: list[bytes]
    expected: list[Any]
    fields: bool = False
    """Whether the user reads each event's type and id as well as its data."""
    comments: bool = False
    """Whether the stream has comments, which one peer's user must then skip."""


@dataclass(frozen=True)
class Contender:
    """One way to do a job."""

    name: str
    drive: Callable[[Workload, Emit], object]
    """Reads a workload's chunks from scratch, and emits each payload."""
    use: Emit = len
    """What a timed pass does with a payload. `len` and `id` cost next to nothing."""
    normalise: Callable[[Any], object] | None = None
    """Makes a payload comparable with the expected one. It is never timed."""


@dataclass
class Entry:
    """One contender on one workload, and its best time for a message so far."""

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
        return f"gives {len(found):,} messages instead of {len(work.expected):,}"
    for number, (got, want) in enumerate(zip(found, work.expected, strict=True), 1):
        if type(got) is not type(want) or got != want:
            return f"gives {got!r:.80} instead of {want!r:.80} as message {number}"
    return None


def race(heats: list[list[Entry]], seconds: float) -> None:
    """Time all entries in turns, those of a heat close together, so all meet the same load."""
    gc.collect()
    gc.freeze()  # No contender pays for scanning the imports and the workloads.
    # Freeing one big block makes glibc keep freed memory from then on. Otherwise page faults,
    # which depend on who ran before, decide a workload of large messages.
    bytes(31 * 1024 * 1024)
    sample, least = random.Random(0).sample, max(_MIN_SAMPLE_SECONDS, _MIN_TICKS * _tick())
    rounds, deadline = 0, time.monotonic() + seconds
    while rounds < _MIN_ROUNDS or time.monotonic() < deadline:
        for heat in heats:
            for entry in sample(heat, len(heat)):
                entry.seconds = min(entry.seconds, _time(entry, least))
        rounds += 1
    gc.unfreeze()


def _tick() -> float:
    start = time.process_time()
    while (now := time.process_time()) == start:
        pass
    return now - start


def _time(entry: Entry, least: float) -> float:
    gc.collect()  # The collector stays on: its work is part of a job's cost.
    drive, use, work = entry.contender.drive, entry.contender.use, entry.work
    passes, elapsed, start = 0, 0.0, time.process_time()
    while elapsed < least:
        for _ in range(more := max(1, passes // 2)):  # A tiny pass costs less than the clock.
            drive(work, use)
        passes += more
        elapsed = time.process_time() - start
    return elapsed / passes / len(work.expected)


def cut(stream: bytes, size: int) -> list[bytes]:
    return [stream[start : start + size] for start in range(0, len(stream), size)]
