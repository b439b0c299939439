"""Run the benchmarks beside their peers, and write a Markdown report, JSON and a chart.

It needs Linux and the `bench` extra, and valgrind for the instruction counts. All of them take
several minutes. Run it on an idle machine. Each benchmark checks its outputs, and explains its
method in the docstring of its module. A missed target is marked; only a failure exits with 1.
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import sansio

from . import chart
from .decoders.workloads import KINDS
from .processes import ROOT, module_command
from .report import JSON_VARIABLE, Figure, Table

BENCHMARKS = {
    "decoders": "Decoders",
    "instructions": "Instruction counts",
    "floor": "The floor",
    "latency": "Latency",
    "http_client": "HTTP client",
    "http_server": "HTTP server",
    "acp": "ACP",
    "a2a_client": "A2A client",
    "a2a_server": "A2A server",
}
_PACKAGES = [
    "sansio",
    "msgspec",
    "anyio",
    "trio",
    "agent-client-protocol",
    "aiohttp",
    "httpx",
    "httpx-sse",
    "launchdarkly-eventsource",
    "openai",
    "pygls",
    "python-lsp-jsonrpc",
    "sse-starlette",
    "sseclient-py",
    "starlette",
    "uvicorn",
]


def _machine() -> dict[str, Any]:
    versions, processor = {}, platform.machine()
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
        processor = model[1]
    return {
        "date": datetime.date.today().isoformat(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": f"{platform.system()} {platform.machine()}",
        "processor": processor,
        "cores": len(os.sched_getaffinity(0)),
        "accelerated": sansio.ACCELERATED,
        "versions": versions,
    }


def _run(name: str, *options: object) -> dict[str, Any]:
    """Run one benchmark in a process of its own, so that none inherits another's heap."""
    start, cpu, load = time.monotonic(), sum(os.times()[2:4]), os.getloadavg()[0]
    environment = os.environ | {JSON_VARIABLE: "1"}
    command = module_command(name, *options)
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=environment)
    return {
        "failed": done.returncode != 0,
        "seconds": round(time.monotonic() - start, 1),
        "cpu_seconds": round(sum(os.times()[2:4]) - cpu, 1),
        "load_before": round(load, 2),
        "tables": [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")],
    }


def _tables(run: dict[str, Any]) -> list[Table]:
    return [Table.from_json(table) for table in run["tables"]]


def _figures(table: Table) -> list[tuple[str, Figure]]:
    """Return each figure with the words that find it: its table, its row and its column."""
    found = []
    for row in table.rows:
        names = [cell for cell in row[:3] if isinstance(cell, str) and cell]
        for index, (column, cell) in enumerate(zip(table.header, row, strict=True)):
            if table.header.count(column) > 1:  # Such a column is about the one before it.
                column = f"{table.header[index - 1]}, {column.lower()}"
            if isinstance(cell, Figure):
                found.append((f"{table.title}: {'; '.join([*names, column])}", cell))
    return found


def _misses(table: Table) -> list[str]:
    lines = [f"- {place}: {figure}" for place, figure in _figures(table) if figure.missed]
    return lines if len(lines) <= 5 else [f"- {table.title}: {len(lines)}, marked in the table"]


def _markdown(results: dict[str, Any], tables: list[Table]) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    targets = [figure for table in tables for _, figure in _figures(table) if figure.target]
    misses = [line for table in tables for line in _misses(table)]
    tally = (
        f"A figure's target follows it in brackets. Of {len(targets)} targets, "
        f"{sum(not each.missed for each in targets)} were met{'. The others:' if misses else '.'}"
    )
    parts = [
        "Measured by `python -m benchmarks` on {date}, with {python} on {system} and {cores} cores "
        "of {processor}.".format(**machine)
        + ("" if machine["accelerated"] else " The C decoders were not loaded."),
        f"Versions: {versions}.",
        tally if targets else "",
        "\n".join(misses),
    ]
    for name, run in results["benchmarks"].items():
        parts += [f"## {BENCHMARKS[name]}", f"`python -m benchmarks {name}`"]
        parts += ["**This benchmark failed.**"] * run["failed"] + list(map(str, _tables(run)))
    return "\n\n".join(filter(None, parts)) + "\n"


def _framing_of(capture: Path) -> str:
    with capture.open("rb") as file:
        start = file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith(b"content-"):
        return "content-length"
    return "ndjson" if start.startswith((b"{", b"[")) else "sse"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (all)")
    add(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for results.md, results.json and chart.svg (build/benchmarks, or build/capture)",
    )
    add(
        "--chart",
        type=Path,
        metavar="FILE",
        help="where else the chart goes (docs/benchmarks.svg, once all benchmarks have results)",
    )
    add("--update", action="store_true", help="keep the folder's results for the other benchmarks")
    add("--capture", type=Path, metavar="FILE", help="time the decoders on a raw stream of yours")
    add("--framing", choices=list(KINDS), help="the capture's (told from its first bytes)")
    add("--chunk-size", type=int, default=1400, help="how to cut the capture (%(default)s)")
    return parser


def main(argv: list[str] | None = None) -> int:
    args = (parser := _parser()).parse_args(argv)
    if unknown := set(args.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    if args.capture and (args.update or args.names not in ([], ["decoders"])):
        parser.error("--capture is for the decoders alone, and without --update")
    if args.framing and not args.capture:
        parser.error("--framing needs --capture")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux")
    args.output = args.output or Path("build", "capture" if args.capture else "benchmarks")
    names, options, runs = list(dict.fromkeys(args.names or BENCHMARKS)), [], {}
    try:
        if args.capture:
            names, options = ["decoders"], [args.framing or _framing_of(args.capture)]
            options += ["--capture", args.capture.absolute(), "--chunk-size", args.chunk_size]
        args.output.mkdir(parents=True, exist_ok=True)
        if args.update:
            runs = json.loads((args.output / "results.json").read_text("utf-8"))["benchmarks"]
    except (OSError, ValueError) as error:
        parser.error(str(error))

    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", file=sys.stderr, flush=True)
        run = runs[name] = _run(name, *options)
        outcome = "FAILED" if run["failed"] else "done"
        print(f"  {outcome} after {run['seconds']:.0f} s", file=sys.stderr)
        # After each one, so that an interrupted run can go on with --update.
        results = {
            "machine": _machine(),
            "benchmarks": {n: runs[n] for n in BENCHMARKS if n in runs},
        }
        (args.output / "results.json").write_text(json.dumps(results, indent=1) + "\n", "utf-8")

    tables = [table for run in results["benchmarks"].values() for table in _tables(run)]
    figures = [each for table in tables for each in _figures(table)]
    markdown = _markdown(results, tables)
    files = {args.output / "results.md": markdown}
    (args.output / "chart.svg").unlink(missing_ok=True)
    failed = [name for name, run in runs.items() if run["failed"]]
    if bars := [(figure.chart, figure.value) for _, figure in figures if figure.chart]:
        svg = files[args.output / "chart.svg"] = chart.draw(bars, results["machine"]["python"])
        if args.chart or (len(runs) == len(BENCHMARKS) and not failed):
            files[args.chart or ROOT / "docs" / "benchmarks.svg"] = svg
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    print(markdown, end="", flush=True)
    print("Wrote", *files, args.output / "results.json", sep="\n  ", file=sys.stderr)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
