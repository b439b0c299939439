"""Run clients and servers through mishaps for a long time, and exit 1 unless they stay flat.

Two processes use the chosen runtime. One serves JSON-RPC, HTTP streams, ACP and A2A, and the other
holds the clients, of which some last for the whole run and some for one exchange. A round runs
these at once: new connections, cancellations at random moments, streams that are cut and resumed,
slow readers, and children that are killed in mid-message, as servers and as clients. Every
exchange checks its result. A wrong one, a logged error, a ResourceWarning or a hang fails the run.

Between rounds, both processes collect garbage, return free pages and read their gauges. The first
quarter of the run is warm-up. A gauge is flat if its median over the last quarter is no higher than
its maximum over the second, but for a small allowance on memory. It needs Linux.
"""

from __future__ import annotations

import argparse
import faulthandler
import os
import sys
import time
import traceback
from collections import Counter, defaultdict
from functools import partial
from typing import Any

from .. import report
from ..processes import ROOT, cpu_seconds, module_command
from ..report import Figure, Table
from ..runtime import RUNTIMES, Runtime
from . import gauges
from .scenes import Scenes

SAMPLES = 40
PATIENCE = 120  # Seconds after which a round counts as hung.


class Soak:
    def __init__(self, seconds: float, load: float) -> None:
        self.seconds, self.load = seconds, load
        self.rounds = self.exchanges = self.complaints = 0
        self.failures: Counter[str] = Counter()
        self.series: dict[tuple[str, str], list[float]] = defaultdict(list)

    async def _play(self, scenes: Scenes, name: str, repeats: int) -> None:
        try:
            for _ in range(repeats):
                await getattr(scenes, name)()
                self.exchanges += 1
        except Exception:
            self.failures[name] += 1
            if self.failures[name] <= 3:
                print(f"{name} failed: {traceback.format_exc()}", file=sys.stderr)

    async def _sample(self, rt: Runtime, server: Any) -> None:
        await rt(server.call("settle"))
        await rt.sleep(0.2)  # For clean-ups that are under way.
        for side, values in (
            ("servers", await rt(server.call("gauges"))),
            ("clients", gauges.read(rt.name)),
        ):
            for gauge, value in values.items():
                self.series[side, gauge].append(value)

    async def run(self, rt: Runtime) -> None:
        complaints = gauges.Complaints().install()
        command = module_command("soak.servers", rt.name)
        child = await rt(rt.api.spawn(command, cwd=ROOT, stderr="inherit"))
        async with (
            rt.enter(rt.api.Peer(child)) as server,
            Scenes(rt, await rt(server.call("ports"))).connected() as scenes,
        ):

            def cpu() -> float:
                return sum(os.times()[:4]) + cpu_seconds(child.pid)

            start, cpu_at_start, samples = time.monotonic(), cpu(), 0
            while (elapsed := time.monotonic() - start) < self.seconds or (
                samples < gauges.MIN_SAMPLES
            ):
                faulthandler.dump_traceback_later(PATIENCE, exit=True)
                async with rt.group() as begin:
                    for name, repeats in scenes.repeats().items():
                        begin(partial(self._play, scenes, name, repeats))
                self.rounds += 1
                if elapsed >= self.seconds * samples / SAMPLES:
                    await self._sample(rt, server)
                    samples += 1
                    now = [f"{values[-1]:,}" for values in self.series.values()]
                    report.progress(
                        f"{elapsed:4.0f} s, {self.rounds} rounds. "
                        f"Servers: {' '.join(now[:6])}. Clients: {' '.join(now[6:])}"
                    )
                faulthandler.cancel_dump_traceback_later()
                due = start + (cpu() - cpu_at_start) / self.load
                await rt.sleep(max(0, due - time.monotonic()))
            self.complaints = await rt(server.call("complaints"))
        self.complaints += complaints.count + (child.returncode != 0)

    def table(self, runtime: str) -> Table:
        rows: list[list[Any]] = [
            [side, gauge, *gauges.judge(gauge, values)]
            for (side, gauge), values in self.series.items()
        ]
        for name, count in (
            ("failed exchanges", self.failures.total()),
            ("errors logged or lost", self.complaints),
        ):
            rows.append(["both", name, "", "", Figure(count, at_most=0)])
        note = f"{self.seconds:g} s, {self.rounds:,} rounds, {self.exchanges:,} exchanges."
        header = ["Process", "Gauge", "Second quarter", "Last quarter", "Rise (allowed)"]
        return Table(f"Soak on {runtime}", header, rows, note)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.soak",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--runtime", choices=RUNTIMES, default="asyncio", help="(%(default)s)")
    parser.add_argument("--duration", type=float, default=600, help="in seconds (%(default)s)")
    parser.add_argument("--load", type=float, default=1, help="cores to use at most (%(default)s)")
    args = parser.parse_args(argv)
    if not (args.duration > 0 and args.load > 0):
        parser.error("--duration and --load must be above 0")
    if sys.platform != "linux":
        parser.error("the gauges need Linux")
    report.progress(f"Gauges: {', '.join(gauges.SLACK)}")
    gauges.use_one_arena()
    soak = Soak(args.duration, args.load)
    Runtime(args.runtime).run(soak.run)
    report.run([table := soak.table(args.runtime)])
    misses = [f"{row[1]} ({row[0]})" for row in table.rows if row[-1].missed]
    print(f"FAILED: {', '.join(misses)}" if misses else "All flat.")
    return bool(misses)


if __name__ == "__main__":
    try:
        sys.exit(int(main()))
    except KeyboardInterrupt:
        sys.exit(130)
