"""What raw pipes and sockets allow a Python program: `python -m benchmarks.floor`.

Two processes exchange JSON-RPC messages of about 150 bytes. The raw programs make one blocking
system call for each step, write prepared bytes and parse nothing, so no library that writes once
for each message can beat them. Gathering 64 KiB into each write is the floor for one that does
not. Beside them is a `Peer` at both ends, which also frames, parses and dispatches each message.

Round trips are one after the other. Notifications go one way as fast as they can. Figures are by
the wall clock, the best of a few interleaved rounds, and all that arrives is checked.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import report
from .processes import ROOT, answer, child, module_command
from .report import Figure, Table
from .runtime import RUNTIMES, Runtime

PARAMS = {"sessionId": "sess_4f9c2a71d03b", "text": "some words " * 5}
LINE = json.dumps({"jsonrpc": "2.0", "method": "update", "params": PARAMS}).encode() + b"\n"
TRIPS, NOTIFICATIONS, ROUNDS = 1000, 20_000, 2
BATCH = 400  # Messages in about 64 KiB.
RAW, GATHERED = "raw, a write a message", "raw, gathered writes"


def check(got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"a message was wrong or missing: {got!r:.200}")


def serve_raw(link: str) -> None:
    source, sink = 0, 1
    if link == "TCP":
        with socket.create_server(("127.0.0.1", 0)) as listener:
            print(listener.getsockname()[1], flush=True)
            sock = listener.accept()[0]
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        source = sink = sock.fileno()
    while data := os.read(source, 65536):
        if data == LINE:
            os.write(sink, data)
        else:
            batch = LINE * int(data)
            for _ in range(NOTIFICATIONS // int(data)):
                os.write(sink, batch)


async def serve_peer(link: str, rt: Runtime) -> None:
    async def flood(_: Any, context: Any) -> None:
        notify = context.peer.notify
        for _ in range(NOTIFICATIONS):
            notify("update", PARAMS) if rt.blocking else await notify("update", PARAMS)

    if link == "TCP":
        async with rt.enter(rt.api.listen_tcp()) as listener:
            print(listener.address[1], flush=True)
            transport = await rt(listener.accept())
    else:
        transport = await rt(rt.api.stdio())
    handlers = {"echo": lambda params, _: params, "flood": rt.handler(flood)}
    async with rt.enter(rt.api.Peer(transport, handlers=handlers)) as peer:
        await rt(peer.wait_closed())


class Times(defaultdict[tuple[str, str, str], list[float]]):
    @contextlib.contextmanager
    def timing(self, *key: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[key].append(time.perf_counter() - start)


def drive_raw(link: str, times: Times) -> None:
    with contextlib.ExitStack() as stack:
        process: Any = stack.enter_context(child(module_command("floor", link, "raw")))
        source, sink = process.stdout.fileno(), process.stdin.fileno()
        if link == "TCP":
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", answer(process))))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            source = sink = sock.fileno()
        for _ in range(2):  # The first time includes the child's start.
            with times.timing(link, RAW, "trips"):
                for _ in range(TRIPS):
                    os.write(sink, LINE)
                    check(os.read(source, 65536), LINE)
            for name, batch in (RAW, 1), (GATHERED, BATCH):
                reads, left = [], len(LINE) * NOTIFICATIONS
                with times.timing(link, name, "notifications"):
                    os.write(sink, b"%d" % batch)
                    while left and (data := os.read(source, 65536)):
                        reads.append(data)
                        left -= len(data)
                check(b"".join(reads), LINE * NOTIFICATIONS)


async def drive_peer(link: str, times: Times, rt: Runtime) -> None:
    command, name, right = module_command("floor", link, rt.name), f"sansio, {rt.name}", []
    with contextlib.ExitStack() as stack:
        if link == "TCP":
            transport = rt.api.connect_tcp("127.0.0.1", answer(stack.enter_context(child(command))))
        else:
            transport = rt.api.spawn(command, cwd=ROOT)
        handlers = {"update": lambda params, _: right.append(params == PARAMS)}
        async with rt.enter(rt.api.Peer(await rt(transport), handlers=handlers)) as peer:
            echo = partial(peer.call, "echo", PARAMS)
            for _ in range(2):
                with times.timing(link, name, "trips"):
                    for _ in range(TRIPS):
                        check(echo() if rt.blocking else await echo(), PARAMS)
                with times.timing(link, name, "notifications"):
                    await rt(peer.call("flood"))
    check(right, [True] * NOTIFICATIONS * 2)


def tables() -> Iterator[Table]:
    times = Times(list)
    header = [
        "Link",
        "Both ends",
        "Round trips a second",
        "Ratio",
        "Notifications a second",
        "Ratio",
    ]
    note = (
        "The raw programs only move prepared bytes. sansio's `Peer` also frames, parses and "
        "dispatches JSON-RPC, and gathers a burst's writes. "
        "Ratios are to the raw rate with a write a message."
    )
    table = Table("Raw pipes and sockets", header, note=note)
    for link in "pipes", "TCP":
        report.progress(link)
        for _ in range(ROUNDS):
            drive_raw(link, times)
            for runtime in RUNTIMES:
                Runtime(runtime).run(partial(drive_peer, link, times))
        for name in RAW, GATHERED, *(f"sansio, {runtime}" for runtime in RUNTIMES):
            row: list[str | Figure] = [link, name]
            for work, count in ("trips", TRIPS), ("notifications", NOTIFICATIONS):
                best, raw = min(times[link, name, work], default=0), min(times[link, RAW, work])
                row += [Figure(count / best), report.ratio(raw / best)] if best else ["", ""]
            table.rows.append(row)
    yield table


if __name__ == "__main__":
    match sys.argv[1:]:
        case [link, "raw"]:
            serve_raw(link)
        case [link, runtime]:
            Runtime(runtime).run(partial(serve_peer, link))
        case _:
            report.run(tables())
