"""The time to import a client: `python -m benchmarks.imports`.

It is the CPU time of the import in a new interpreter, with cached bytecode, in the best round.
asyncio has been imported beforehand on both sides, so neither is charged for it.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator

from . import contest, report
from .a2a_client import sdk_python

SECONDS = 12
_PROGRAM = "import asyncio, time; t = time.process_time(); {}; print(time.process_time() - t)"


def seconds_to(statement: str, python: str = sys.executable) -> float:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [python, "-P", "-c", _PROGRAM.format(statement)]
    return float(subprocess.check_output(command, env=environment))


def play(name: str) -> dict[str, float]:
    if name == "peer":
        return {
            "acp": seconds_to("from acp import spawn_agent_process"),
            "a2a": seconds_to("from a2a.client import ClientFactory", sdk_python()),
        }
    statement = "from sansio.runtimes.{}.{} import Client"
    return {protocol: seconds_to(statement.format(name, protocol)) for protocol in ("acp", "a2a")}


def tables() -> Iterator[report.Table]:
    found = contest.rounds(["peer", "aio", "blocking"], play, SECONDS)
    table = report.Table("Importing", ["Job", "Peer", "Peer's cost", "asyncio, trio", "blocking"])
    for protocol, peer in ("acp", "the official SDK"), ("a2a", "a2a-sdk"):
        theirs, *ours = map(min, found[protocol].values())
        ratios = [report.ratio(theirs / cost) for cost in ours]
        table.rows.append(
            [f"The {protocol.upper()} client", peer, report.duration(theirs), *ratios]
        )
    yield table


if __name__ == "__main__":
    report.run(tables())
