"""Speed beside other libraries.

Run them all with `python -m benchmarks`, or one with `python -m benchmarks.NAME`.
"""

import os
import sys

BASE_VARIABLE = "SANSIO_BENCHMARK_BASE"
"""Set for a worker, and so for its children, that stands for an install with no `fast` extra."""

if os.environ.get(BASE_VARIABLE):
    sys.modules["msgspec"] = None  # type: ignore[assignment]
