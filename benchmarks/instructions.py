"""Instructions for each step of the runtimes' hot paths: `python -m benchmarks.instructions`.

Unlike a time, a count hardly moves with the machine's load, so it shows a small change in one run.
It leaves out the kernel, and what caches and branches cost. A process for each runtime plays the
scenes of `hot_paths.py` under valgrind's callgrind: each once to warm up, and once counted.

With `--against PYTHON`, the same scenes also run on the sansio that this other interpreter has
installed, and the status is 1 if any costs over 5% more here.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from . import report
from .processes import ROOT
from .report import Figure, Table
from .runtime import RUNTIMES

# sansio is imported before the checkout is on the path, so that it is the interpreter's own.
_PROGRAM = f"import sansio, sys; sys.path.append({str(ROOT)!r}); import benchmarks.hot_paths as h"


def count(python: str, runtime: str, areas: list[str], profiles: Path | None) -> dict[str, float]:
    report.progress(f"{runtime}, on {python}")
    with TemporaryDirectory() as folder:
        options = ["--tool=callgrind", "-q", "--instr-atstart=no", "--dump-before=getppid"]
        command = ["valgrind", *options, f"--callgrind-out-file={folder}/out"]
        command += [python, "-P", "-c", f"{_PROGRAM}; h.main({runtime!r}, {areas!r})"]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "0"})
        counts = {}
        for number, (scene, steps) in enumerate(json.loads(output), 1):
            text = Path(folder, f"out.{2 * number}").read_text()
            if not (total := re.search(r"^totals: ([1-9]\d*)", text, re.MULTILINE)):
                sys.exit("callgrind counted nothing")
            counts[scene] = int(total[1]) / steps
            if profiles:
                (profiles / f"{runtime}.{number}.out").write_text(text)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.instructions", description=__doc__)
    areas = ["jsonrpc", "acp", "http", "a2a"]
    parser.add_argument("--area", action="append", choices=areas, help="default: all")
    parser.add_argument("--runtime", action="append", choices=RUNTIMES, help="default: all")
    parser.add_argument("--against", metavar="PYTHON", help="an interpreter with another sansio")
    parser.add_argument("--profiles", type=Path, metavar="FOLDER", help="keep callgrind's files")
    args = parser.parse_args()
    if not shutil.which("valgrind"):
        parser.error("this needs valgrind")
    header = ["Step", "Runtime", "Instructions", *(["Before", "Ratio"] if args.against else [])]
    table = Table("Instructions a step", header)
    for runtime in args.runtime or RUNTIMES:
        now = count(sys.executable, runtime, args.area or areas, args.profiles)
        before = args.against and count(args.against, runtime, args.area or areas, None)
        for scene, figure in now.items():
            table.rows.append([scene, runtime, Figure(figure)])
            if before:
                ratio = Figure(figure / before[scene], "{:.2f}", at_most=1.05)
                table.rows[-1] += [Figure(before[scene]), ratio]
    report.run([table])
    return any(row[-1].missed for row in table.rows)


if __name__ == "__main__":
    sys.exit(int(main()))
