"""The latency of one event: `python -m benchmarks.latency`.

A plain program in another process stamps each event with the system's monotonic clock and writes
it. The latency runs from that stamp until the reader's own code has the event, decoded and, for
ACP, typed. The raw reader only waits in a system call, so its figure is the system's own share.

A quiet stream has an event each millisecond or so. A flood has a small write each 70 µs, which is
past the rate at which sansio's HTTP client lets a millisecond's worth gather, to spare the CPU.
Percentiles are over all the events of a few interleaved rounds, but for the first tenth of each.
Every event must arrive, in order. On a busy machine the 99th percentile is the scheduler's.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import re
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .. import report
from ..http_client import async_events, blocking_events
from ..processes import answer, child
from ..report import Figure, Table
from ..runtime import RUNTIMES, Runtime

QUIET, FLOOD = (400, 0.001), (3000, 0.00007)  # Events, and the seconds between them.
ROUNDS = 3
_STAMP = re.compile(rb"\d{6}@\d{20}")


class Arrivals(list[tuple[int, Any]]):
    """When each event came, and its text."""

    def __init__(self, protocol: str, count: int, interval: float) -> None:
        sender = str(Path(__file__).with_name("sender.py"))
        self.sender = [sys.executable, "-I", "-S", sender, protocol, str(count), str(interval)]
        self.wanted = count

    def note(self, text: Any) -> bool:
        """Return whether that was the last."""
        self.append((time.monotonic_ns(), text))
        return len(self) == self.wanted

    def microseconds(self) -> list[float]:
        if [int(text[:6]) for _, text in self] != list(range(self.wanted)):
            sys.exit("an event was wrong or missing")
        return [(now - int(text[7:27])) / 1000 for now, text in self[self.wanted // 10 :]]


def _read_raw(descriptor: int, arrivals: Arrivals) -> None:
    rest = b""
    while len(arrivals) < arrivals.wanted and (data := os.read(descriptor, 65536)):
        now, data = time.monotonic_ns(), rest + data
        arrivals += [(now, stamp) for stamp in _STAMP.findall(data)]
        rest = data[-26:]


def raw_pipe(arrivals: Arrivals) -> None:
    with child(arrivals.sender) as sender:
        print("go", file=sender.stdin, flush=True)
        _read_raw(sender.stdout.fileno(), arrivals)


def raw_socket(arrivals: Arrivals) -> None:
    with (
        child(arrivals.sender) as sender,
        socket.create_connection(("127.0.0.1", answer(sender))) as sock,
    ):
        sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
        _read_raw(sock.fileno(), arrivals)


def pylsp(arrivals: Arrivals) -> None:
    from pylsp_jsonrpc.endpoint import Endpoint
    from pylsp_jsonrpc.streams import JsonRpcStreamReader

    endpoint = Endpoint({"update": lambda params: arrivals.note(params["text"])}, print)
    with child(arrivals.sender) as sender:
        print("go", file=sender.stdin, flush=True)
        JsonRpcStreamReader(sender.stdout.buffer).listen(endpoint.consume)


def sdk(arrivals: Arrivals) -> None:
    import acp

    class Client:
        async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
            arrivals.note(update.content.text)

    async def main() -> None:
        async with acp.spawn_agent_process(Client(), *arrivals.sender) as (agent, _):
            await agent.initialize(protocol_version=1)
            session = await agent.new_session(cwd=os.getcwd(), mcp_servers=[])
            await agent.prompt(session_id=session.session_id, prompt=[])

    asyncio.run(main())


async def peer(arrivals: Arrivals, rt: Runtime) -> None:
    handlers = {"update": lambda params, _: arrivals.note(params["text"])}
    transport = await rt(rt.api.spawn(arrivals.sender))
    async with rt.enter(rt.api.Peer(transport, framing="content-length", handlers=handlers)) as end:
        await rt(end.notify("go"))
        await rt(end.wait_closed())


async def turn(arrivals: Arrivals, rt: Runtime) -> None:
    async with rt.enter(rt.module(".acp").Client(arrivals.sender)) as client:
        async for update in rt.iterate((await rt(client.new_session())).stream("go")):
            arrivals.note(update.content.text)


async def events(library: str, arrivals: Arrivals, rt: Runtime) -> None:
    with child(arrivals.sender) as sender:
        connect = blocking_events if rt.blocking else async_events
        async with rt.enter(connect(library, f"http://127.0.0.1:{answer(sender)}")) as stream:
            async for event in rt.iterate(stream):
                if arrivals.note(event.data):
                    break
            with contextlib.suppress(AttributeError):
                await rt.close(stream)


Reader = Callable[[Arrivals], object]


def _on(runtime: str, reader: Any) -> Reader:
    return lambda arrivals: Runtime(runtime).run(partial(reader, arrivals))


def _ours(reader: Any) -> dict[str, Reader]:
    return {f"sansio, {runtime}": _on(runtime, reader) for runtime in RUNTIMES}


def _measure(protocol: str, pace: Any, readers: dict[str, Reader]) -> dict[str, list[Figure]]:
    samples: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(ROUNDS):
        for name, reader in readers.items():
            gc.collect()
            gc.freeze()  # No reader pays for scanning the others' imports.
            reader(arrivals := Arrivals(protocol, *pace))
            samples[name] += arrivals.microseconds()
    cuts = {name: statistics.quantiles(values, n=100) for name, values in samples.items()}
    return {name: [Figure(each[49]), Figure(each[98])] for name, each in cuts.items()}


def tables() -> Iterator[Table]:
    note = "Microseconds from the sender's write until the reader's code has the event."
    table = Table("One event over a pipe", ["Event", "Reader", "Median", "99th"], note=note)
    for event, protocol, readers in (
        ("bytes", "rpc", {"raw": raw_pipe}),
        ("JSON-RPC notification", "rpc", {"python-lsp-jsonrpc": pylsp, **_ours(peer)}),
        ("ACP update", "acp", {"ACP SDK": sdk, **_ours(turn)}),
    ):
        report.progress(f"pipe: {event}")
        table.rows += [[event, k, *v] for k, v in _measure(protocol, QUIET, readers).items()]
    yield table

    report.progress("HTTP")
    readers = {
        "raw": raw_socket,
        **{f"httpx-sse, {name}": _on(name, partial(events, "httpx")) for name in RUNTIMES},
        "aiohttp": _on("asyncio", partial(events, "aiohttp")),
        **_ours(partial(events, "sansio")),
    }
    quiet, flood = _measure("http", QUIET, readers), _measure("http", FLOOD, readers)
    note = (
        "In microseconds. A quiet stream has an event a millisecond, and a flood 14,000 a second. "
        "In a flood, sansio lets a millisecond of writes gather before each read, to spare the CPU."
    )
    header = ["Reader", "Quiet, median", "Quiet, 99th", "Flood, median", "Flood, 99th"]
    yield Table("One event over HTTP", header, [[n, *quiet[n], *flood[n]] for n in readers], note)


if __name__ == "__main__":
    report.run(tables())
