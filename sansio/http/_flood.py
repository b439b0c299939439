"""Reading a flood of small writes in fewer, larger pieces."""

from __future__ import annotations

from math import inf

GATHER_TIME = 0.001

_WINDOW = 16  # Reads.
_WINDOW_TIME = 0.002
_SMALL = 2048
_LARGE = 48 * 1024


class FloodGauge:
    """Says when to let `GATHER_TIME` pass before a read.

    A client that keeps up with a server's every write spends all its time on waking up, for a
    few events each time. So once small reads come at over 8,000 a second, it lets data gather,
    for as long as that pays. A quiet stream never waits, and neither does a bulk transfer.
    """

    __slots__ = ("_reads", "_since", "gathering")

    def __init__(self) -> None:
        self.gathering = False
        self._reads = 0
        self._since = -inf

    def count(self, size: int) -> bool:
        """Note a read. If this returns True, call `judge`."""
        if self.gathering:
            self.gathering = _SMALL <= size < _LARGE
        self._reads = self._reads + 1 if size < _SMALL else 0
        return self._reads % _WINDOW == 1

    def judge(self, now: float) -> None:
        self.gathering = self._reads > _WINDOW and now - self._since < _WINDOW_TIME
        self._since = now
        if self.gathering:
            self._reads = 0
