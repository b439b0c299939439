import contextlib
import gc
import time

import pytest

from tests.harness import RUNTIMES

KIB, MIB = 1024, 1024 * 1024
FRAME = 64 * MIB
CASES = {}


def case(mib=48, on=RUNTIMES):
    """Add a case, which may take `mib` more memory. An async one runs on each runtime of `on`."""

    def add(function):
        CASES[function.__name__] = function, mib, on
        return function

    return add


@contextlib.contextmanager
def refused(kind, naming):
    """Expect an error that names its limit, without much work. A wait ends at the watchdog."""
    gc.collect()  # pytest keeps the last error, and so its frames' buffers, in a cycle.
    start = time.process_time()
    with pytest.raises(kind, match=naming) as caught:
        yield caught
    assert time.process_time() - start < 10


def pieces(size, before=b"", after=b"", byte=b"x"):
    """Yield `size` bytes between two ends, without ever holding them."""
    yield before
    block = byte * (64 * KIB)
    for start in range(0, size, len(block)):
        yield block[: size - start]
    yield after


def endless(before=b""):
    """Yield more than any cap allows."""
    return pieces(1 << 40, before)


def nested(depth):
    return b"[" * depth + b"]" * depth
