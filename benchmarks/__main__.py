"""Run the benchmarks beside their peers, and write the tables of docs/performance.md and the chart.

It needs Linux, the `bench` extra, an idle machine and about five minutes. Each benchmark checks
its outputs, and has its method in the docstring of its module. One that fails changes nothing in
the docs, and the status is then 1.
"""

from __future__ import annotations

import argparse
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

from . import chart
from .processes import ROOT, module_command
from .report import JSON_VARIABLE, Figure, Table

BENCHMARKS = (
    "objects",
    "decoders",
    "jsonrpc",
    "acp",
    "http_client",
    "http_server",
    "a2a_client",
    "a2a_server",
    "imports",
)
_PACKAGES = (
    "msgspec trio agent-client-protocol aiohttp httptools httpx httpx-sse httpx2 "
    "launchdarkly-eventsource openai pygls python-lsp-jsonrpc sseclient-py starlette uvicorn uvloop"
)


def _machine() -> str:
    from tests.a2a.peers import PYTHON_SDKS

    versions = [f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES.split()]
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured on {datetime.date.today()} with CPython {platform.python_version()}, on Linux "
        f"and {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}. "
        f"Versions: a2a-sdk {PYTHON_SDKS['1.0']}, {', '.join(versions)}."
    )


def _run(name: str) -> dict[str, object] | None:
    """Run one benchmark in a process of its own, so that none inherits another's heap."""
    environment = os.environ | {JSON_VARIABLE: "1"}
    done = subprocess.run(module_command(name), stdout=subprocess.PIPE, cwd=ROOT, env=environment)
    return None if done.returncode else json.loads(done.stdout)


def _publish(tables: dict[str, Table], docs: Path) -> None:
    """Fill in the page between each `<!-- NAME -->` and the next `<!-- end -->`."""
    parts = {name: table.grid for name, table in tables.items()} | {"machine": _machine()}
    page = (docs / "performance.md").read_text("utf-8")
    for name, text in parts.items():
        start = page.index(mark := f"<!-- {name} -->") + len(mark)
        page = f"{page[:start]}\n\n{text}\n\n{page[page.index('<!-- end -->', start) :]}"
    (docs / "performance.md").write_text(page, "utf-8")
    cells = [cell for name in BENCHMARKS for row in tables[name].rows for cell in row]
    bars = [(cell.chart, cell.value) for cell in cells if isinstance(cell, Figure) and cell.chart]
    svg = chart.draw(bars, f"CPython {platform.python_version()}")
    (docs / "benchmarks.svg").write_text(svg, "utf-8")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"any of {', '.join(BENCHMARKS)}; the others keep their last results (default: all)",
    )
    names = parser.parse_args(argv).names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux")
    saved, failed = ROOT / "build" / "benchmarks", []
    saved.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(name, file=sys.stderr, flush=True)
        start = time.monotonic()
        if result := _run(name):
            (saved / f"{name}.json").write_text(json.dumps(result), "utf-8")
            print(f"{Table.from_json(result)}\n", flush=True)
        else:
            failed.append(name)
        print(
            f"  {'done' if result else 'FAILED'} in {time.monotonic() - start:.0f} s",
            file=sys.stderr,
        )
    files = {name: saved / f"{name}.json" for name in BENCHMARKS}
    if not failed and all(file.exists() for file in files.values()):
        tables = {name: Table.from_json(json.loads(f.read_bytes())) for name, f in files.items()}
        _publish(tables, ROOT / "docs")
        print("Wrote docs/performance.md and docs/benchmarks.svg", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
