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
    """A measured number, and the target that it should meet."""

    value: float
    format: str = "{:,.0f}"
    at_least: float | None = None
    at_most: float | None = None
    chart: str | None = None
    """For a speed over a peer's: the label of its bar in the chart."""

    @property
    def missed(self) -> bool:
        if self.at_least is not None:
            return not self.value >= self.at_least
        return self.at_most is not None and not self.value <= self.at_most

    @property
    def target(self) -> str | None:
        if self.at_least is not None:
            return f"≥ {self.at_least:,g}"
        return None if self.at_most is None else f"≤ {self.at_most:,g}"

    def __str__(self) -> str:
        text = self.format.format(self.value)
        if self.missed:
            return f"**{text} ({self.target}, missed)**"
        return f"{text} ({self.target})" if self.target else text


def ratio(value: float, at_least: float | None = None, *, chart: str | None = None) -> Figure:
    """Our speed over a peer's."""
    close = value < 2 or abs(value - (at_least or 0)) < 0.1
    return Figure(value, "{:.2f}x" if close else "{:.1f}x", at_least, chart=chart)


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str | Figure]] = field(default_factory=list)
    note: str = ""
    """A sentence or two that a reader needs in order to understand the figures."""

    def __str__(self) -> str:
        if not self.rows:
            return f"### {self.title}\n\n{self.note}"
        rule = [
            "--:" if any(isinstance(row[column], Figure) for row in self.rows) else "---"
            for column in range(len(self.header))
        ]
        lines = [f"| {' | '.join(map(str, row))} |" for row in [self.header, rule, *self.rows]]
        return "\n\n".join(filter(None, [f"### {self.title}", self.note, "\n".join(lines)]))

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
