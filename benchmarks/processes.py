"""The benchmarks' child processes, and what a process has used. The gauges need Linux."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def resident_kib(pid: int | str = "self") -> int:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") // 1024


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # The clock that clock_getcpuclockid(3) names.


def raise_file_limit() -> None:
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def module_command(module: str, *args: object) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.{module}", *map(str, args)]


@contextlib.contextmanager
def child(argv: list[str], **env: str) -> Iterator[subprocess.Popen[str]]:
    """Run a command with text pipes for as long as the block lasts."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=os.environ | env
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def answer(process: Any) -> Any:
    """Read a child's next line of JSON."""
    return json.loads(process.stdout.readline() or sys.exit(f"{process.args} failed"))


def ask(process: Any, *job: Any) -> Any:
    print(json.dumps(job), file=process.stdin, flush=True)
    return answer(process)
