"""Instructions for each message that a decoder reads: `python -m benchmarks.instructions`.

Unlike a time, a count hardly moves with the machine's load, so it shows a small change in one run.
It leaves out what caches and branches cost. The workloads and drivers are those of
`benchmarks.decoders`, without `large`, whose time goes to copying. One process under valgrind's
callgrind checks each contender's output, which also warms it up, and then counts one more pass.
"""

from __future__ import annotations

import gc
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from . import report
from .decoders import peers, timing, workloads
from .processes import ROOT, module_command
from .report import Figure, Table


def _count() -> None:
    """Under callgrind, which writes a file of counts at each call of getppid."""
    entries, passes = [], []
    for framing, kinds in workloads.KINDS.items():
        others = peers.load(framing)
        for kind in kinds:
            if kind == "large":
                continue
            work = workloads.build(framing, kind)
            ours = [timing.checked(peers.ours(framing, p), work) for p in peers.decoders(framing)]
            right = [peer for peer in others if not timing.fault(peer, work)]
            for contender in [entry.contender for entry in ours] + right:
                entries.append((contender, work))
                passes.append((framing, kind, contender.name, len(work.expected)))
    gc.collect()
    gc.freeze()
    # The imports ran uncounted, which is ten times as quick. Valgrind listens only while code runs.
    switch = ["vgdb", f"--pid={os.getpid()}", "--max-invoke-ms=0", "instrumentation", "on"]
    with subprocess.Popen(switch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as vgdb:
        while vgdb.poll() is None:
            pass
    for contender, work in entries:
        gc.collect()
        os.getppid()
        contender.drive(work, len)
        os.getppid()
    print(json.dumps(passes))


def tables() -> Iterator[Table]:
    title = "Instructions a message"
    if not shutil.which("valgrind"):
        report.progress("skipped: valgrind is not installed")
        yield Table(title, [], note="Not measured: valgrind is not installed.")
        return
    report.progress("counting under valgrind")
    counts: dict[tuple[str, str], dict[str, float]] = {}
    with TemporaryDirectory() as folder:
        options = ["--tool=callgrind", "-q", "--instr-atstart=no", "--dump-before=getppid"]
        command = ["valgrind", *options, f"--callgrind-out-file={folder}/out"]
        command += module_command("instructions", "count")
        output = subprocess.check_output(
            command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "0"}
        )
        passes = json.loads(output)
        if len(list(Path(folder).glob("out.*"))) != 2 * len(passes):
            sys.exit("callgrind did not write two files for each pass")
        for number, (framing, kind, name, messages) in enumerate(passes, 1):
            text = Path(folder, f"out.{2 * number}").read_text()
            total = re.search(r"^totals: ([1-9]\d*)", text, re.MULTILINE)
            if not total:
                sys.exit("callgrind counted nothing")
            counts.setdefault((framing, kind), {})[name] = int(total[1]) / messages
    paths = list(peers.decoders("sse"))
    columns = [column for path in paths for column in (f"sansio, {path}", "Ratio")]
    note = "Counted by callgrind. A ratio is the count of the peer with the fewest over sansio's."
    table = Table(title, ["Framing", "Workload", "Peer", "Peer's count", *columns], note=note)
    for (framing, kind), found in counts.items():
        least, peer = min((count, name) for name, count in found.items() if name not in paths)
        cells = [cell for p in paths for cell in (Figure(found[p]), report.ratio(least / found[p]))]
        table.rows.append([workloads.NAMES[framing], kind, peer, Figure(least), *cells])
    yield table


if __name__ == "__main__":
    _count() if sys.argv[1:] == ["count"] else report.run(tables())
