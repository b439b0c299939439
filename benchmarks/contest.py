"""Races between processes. Each contender is a worker, and they take turns, round after round.

Ours are named for their runtime, with " base" added for an install that has no msgspec.
"""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import BASE_VARIABLE, report
from .processes import ask, child, module_command
from .runtime import RUNTIMES

OURS = [f"{runtime}{install}" for runtime in RUNTIMES for install in ("", " base")]
HEADER = ["Job", "Peer", "Peer's cost", *RUNTIMES]

Samples = dict[str, dict[str, list[Any]]]
"""What each round gave, by measure and then by contender."""


def check(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"{what} was wrong: {got!r:.200}, not {wanted!r:.200}")


def start(name: str, command: Callable[[str], list[str]]) -> Any:
    """Start a contender's process. `command` is given its name without " base"."""
    base = name.endswith(" base")
    return child(command(name.removesuffix(" base")), **{BASE_VARIABLE: "1" * base})


def rounds(names: list[str], play: Callable[[str], Mapping[str, Any]], seconds: float) -> Samples:
    """Have each contender play in turn, for that long and at least three times."""
    samples: Samples = defaultdict(lambda: defaultdict(list))
    count, deadline = 0, time.monotonic() + seconds
    while count < 3 or time.monotonic() < deadline:
        for name in names:
            for measure, value in play(name).items():
                samples[measure][name].append(value)
        count += 1
    report.progress(f"{count} rounds")
    return samples


def between_workers(module: str, peers: list[str], seconds: float, *job: Any) -> Samples:
    """Race `python -m benchmarks.MODULE worker NAME`, which answers each of `jobs()`."""
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(start(name, lambda n: module_command(module, "worker", n)))
            for name in [*peers, *OURS]
        }
        return rounds(list(workers), lambda name: ask(workers[name], *job), seconds)


def jobs() -> Iterator[Any]:
    """In a worker: the arguments of each round."""
    return map(json.loads, sys.stdin)


def reply(costs: Mapping[str, Any]) -> None:
    print(json.dumps(costs), flush=True)


def row(
    job: str,
    peer: str,
    samples: dict[str, list[Any]],
    *,
    summary: Callable[[list[Any]], float] = min,
    show: Callable[[float], report.Figure] = report.duration,
    chart: str | None = None,
) -> list[Any]:
    """Compare each runtime with a peer: on the same runtime, if it ran as "PEER RUNTIME"."""
    cost = {name: summary(values) for name, values in samples.items()}
    theirs = {runtime: cost.get(f"{peer} {runtime}") or cost[peer] for runtime in RUNTIMES}
    cells = [report.ratio(theirs[r] / cost[r], theirs[r] / cost[f"{r} base"]) for r in RUNTIMES]
    cells[0].chart = chart and f"{chart} vs {peer}"
    return [job, peer, show(theirs["asyncio"]), *cells]


def median_of_all(rounds: list[list[float]]) -> float:
    """For latencies, of which each round gives many. The first round warms up."""
    values = sorted(value for each in rounds[1:] for value in each)
    return values[len(values) // 2]
