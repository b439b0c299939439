"""From bytes to frames: `python -m benchmarks.decoders`. It is the code of `sansio bench`.

Each output is checked first. A time is the best CPU time of many interleaved rounds, with the
collector on. Peers run without their HTTP client, event loop or JSON parser.

Workloads: `single` is one message a chunk, `bulk` 64 KiB chunks, `fields` adds event and id (or
Content-Type), `crlf` has CRLF line ends, `unicode` is non-ASCII text in 1,400-byte chunks, and
`large` is one 8 MiB message in 16 KiB chunks.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from sansio.runtimes.cli._bench_ours import PATHS, ours
from sansio.runtimes.cli._bench_peers import peers
from sansio.runtimes.cli._bench_race import Contender, Entry, Workload, fault, race

from . import report, workloads
from .workloads import KINDS, NAMES

SECONDS = 12  # For each framing.


def checked(contenders: list[Contender], work: Workload) -> list[Entry]:
    for contender in contenders:
        if problem := fault(contender, work):
            sys.exit(f"{contender.name} {problem}")
    return [Entry(contender, work) for contender in contenders]


def tables() -> Iterator[report.Table]:
    table = report.Table("Bytes to frames", ["Framing", "Fastest peers", *KINDS["sse"]])
    for framing, kinds in KINDS.items():
        report.progress(framing)
        others, problems = peers(framing)
        if problems or not others:
            sys.exit(" ".join([*problems, "Install the bench extra."]))
        contenders = [*(ours(framing, path) for path in PATHS), *others]
        heats = {kind: checked(contenders, workloads.build(framing, kind)) for kind in kinds}
        race(list(heats.values()), SECONDS)
        cells: dict[str, Any] = dict.fromkeys(KINDS["sse"], "")
        fastest = {}
        for kind, heat in heats.items():
            best = min(heat[len(PATHS) :], key=lambda entry: entry.seconds)
            fastest[best.contender.name] = True
            cells[kind] = report.ratio(*(best.seconds / e.seconds for e in heat[: len(PATHS)]))
        table.rows.append([NAMES[framing], ", ".join(fastest), *cells.values()])
    yield table


if __name__ == "__main__":
    report.run(tables())
