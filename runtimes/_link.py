"""For the classes that do not take a `Runtime` yet."""

import time

from ._os.link import CHUNK as CHUNK
from .common.transports._stream import CLOSED as CLOSED


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None or timeout > 2e6 else time.monotonic() + timeout


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - time.monotonic())
