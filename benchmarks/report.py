"""What a benchmark reports: tables, whose cells are text or figures.

A benchmark is a module with a generator `tables()`, and ends with `report.run(tables())`.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

JSON_VARIABLE = "SANSIO_BENCHMARK_JSON"
"""Set by `python -m benchmarks`, which wants a line of JSON for each table."""


@dataclass
class Figure:
    """A measured number."""

    value: float
    format: str = "{:,.0f}"
    beside: float | None = None
    """The same on a lesser install, which follows in brackets."""
    at_most: float | None = None
    """What a check allows."""
    chart: str | None = None
    """For a speed over a peer's: the label of its bar in the chart."""

    @property
    def missed(self) -> bool:
        return self.at_most is not None and not self.value <= self.at_most

    def __str__(self) -> str:
        text = self.format.format(self.value)
        if self.beside is not None:
            return f"{text} ({self.format.format(self.beside)})"
        if self.missed:
            return f"**{text} (over {self.at_most:,g})**"
        return text if self.at_most is None else f"{text} (≤ {self.at_most:,g})"


def ratio(value: float, beside: float | None = None, *, chart: str | None = None) -> Figure:
    """Our speed over a peer's."""
    digits = 2 if value < 2 else 1 if value < 20 else 0
    return Figure(value, f"{{:.{digits}f}}x", beside, chart=chart)


def duration(seconds: float) -> Figure:
    if seconds >= 1e-3:
        return Figure(seconds * 1e3, "{:.1f} ms" if seconds < 0.1 else "{:,.0f} ms")
    return Figure(seconds * 1e6, "{:.2f} µs" if seconds < 1e-5 else "{:.0f} µs")


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str | Figure]] = field(default_factory=list)
    note: str = ""
    """A sentence or two that a reader needs in order to understand the figures."""

    @property
    def grid(self) -> str:
        rule = [
            "--:" if any(isinstance(row[column], Figure) for row in self.rows) else "---"
            for column in range(len(self.header))
        ]
        lines = [f"| {' | '.join(map(str, row))} |" for row in [self.header, rule, *self.rows]]
        return "\n\n".join(filter(None, ["\n".join(lines), self.note]))

    def __str__(self) -> str:
        return f"### {self.title}\n\n{self.grid}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Table:
        rows = [[Figure(**c) if isinstance(c, dict) else c for c in row] for row in value["rows"]]
        return cls(**{**value, "rows": rows})


def progress(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def run(tables: Iterable[Table]) -> None:
    """Print each table as it comes."""
    for table in tables:
        as_json = os.environ.get(JSON_VARIABLE)
        print(json.dumps(table.to_json()) if as_json else f"{table}\n", flush=True)
