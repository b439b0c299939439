"""What a process holds, and whether that stays flat."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import logging
import os
import statistics
import sys
import threading
import warnings
from pathlib import Path
from urllib.parse import urlsplit

from sansio.http._url import parse_url

from ..processes import resident_kib
from ..report import Figure

# By how much each gauge may rise. The allocators and bounded caches move the first two a little.
SLACK = {
    "resident KiB": 4096,
    "Python allocations": 500,
    "descriptors": 0,
    "threads": 0,
    "tasks": 0,
    "child processes": 0,
}
MIN_SAMPLES = 12
_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


class Complaints(logging.Handler):
    """Counts and prints what would pass unseen: logged errors, warnings and lost exceptions."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.count = 0

    def install(self) -> Complaints:
        logging.getLogger().addHandler(self)
        warnings.simplefilter("error", ResourceWarning)
        warnings.simplefilter("error", RuntimeWarning)
        sys.unraisablehook = threading.excepthook = lambda lost: logging.error(
            "an exception was lost", exc_info=lost.exc_value
        )
        return self

    def emit(self, record: logging.LogRecord) -> None:
        self.count += record.levelno >= logging.ERROR
        print(f"{record.levelname} {record.name}: {self.format(record)}", file=sys.stderr)


def use_one_arena() -> None:
    """Otherwise glibc keeps megabytes of free pages for each thread, which nothing gives back."""
    getattr(_LIBC, "mallopt", max)(_M_ARENA_MAX, 1)


def _children() -> int:
    """Zombies count too."""
    count = 0
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            count += len((thread / "children").read_text().split())
    return count


def _tasks(runtime: str) -> int:
    if runtime == "blocking":
        return 0
    import anyio

    return len(anyio.get_running_tasks())


def read(runtime: str) -> dict[str, float]:
    # Bounded caches would look like a leak while they fill: of 4,096 attribute names, and of the
    # last 128 and 64 URLs, which differ for each task.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    urlsplit.cache_clear()
    parse_url.cache_clear()
    gc.collect()
    getattr(_LIBC, "malloc_trim", bool)(0)
    values = (
        resident_kib(),
        sys.getallocatedblocks(),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        _tasks(runtime),
        _children(),
    )
    return dict(zip(SLACK, values, strict=True))


def judge(gauge: str, values: list[float]) -> list[Figure]:
    """Return the most in the run's second quarter, the median of its last, and the rise."""
    quarter = len(values) // 4
    early, late = max(values[quarter : 2 * quarter]), statistics.median_low(values[-quarter:])
    return [Figure(early), Figure(late), Figure(late - early, "{:+,.0f}", at_most=SLACK[gauge])]
