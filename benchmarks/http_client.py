"""Server-sent events over HTTP: `python -m benchmarks.http_client`.

A server in another process sends one event in each HTTP chunk. In two modes it goes as fast as it
can, and the targets are for those: "write per event" makes a system call for each, and "burst"
fills the socket, as a server does when it replays a backlog. In "paced" it sleeps between events,
as a model does, so the client wakes for each one.

Each client runs in a process of its own, and its figure is events per second of that process's CPU
time, the median of a few interleaved rounds. A round is one request, of which the first events
are not timed. Every event's data is compared with what was sent. The baseline on each runtime is
httpx with httpx-sse on that runtime. aiohttp has no SSE parser, so it only picks the `data:` lines
from its line iterator.

Memory is the growth of the resident set from event 50,000 to event 1,050,000, and then
while the reader stands still for a second and the server keeps pushing.
"""

from __future__ import annotations

import contextlib
import json
import socket
import statistics
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from sansio import ACCELERATED

from . import report
from .processes import answer, ask, child, module_command, resident_kib
from .report import Figure, Table
from .runtime import RUNTIMES

DATA = json.dumps({"id": "cmpl-1", "choices": [{"index": 0, "delta": {"content": "some words"}}]})
MODES = {"each": "write per event", "burst": "burst", "paced": "paced"}
TARGETS = {"C": 6, "pure": 3}
ROUNDS = 5


def push(sock: socket.socket) -> None:
    event = f"data: {DATA}\n\n".encode()
    chunk = b"%x\r\n%b\r\n" % (len(event), event)
    with sock, contextlib.suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request = sock.recv(65536)
        write, paced = chunk * 1000 if b"/burst" in request else chunk, b"/paced" in request
        sock.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n"
        )
        while True:
            sock.sendall(write)
            if paced:
                time.sleep(0.0003)


def serve() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        while True:
            threading.Thread(target=push, args=[listener.accept()[0]], daemon=True).start()


@contextlib.contextmanager
def blocking_events(library: str, url: str) -> Iterator[Any]:
    if library == "sansio":
        from sansio.runtimes.blocking.http import Client

        with Client(proxies={}) as client, client.events(url) as events:
            yield events
    else:
        import httpx
        from httpx_sse import connect_sse

        with httpx.Client(trust_env=False) as peer, connect_sse(peer, "GET", url) as source:
            yield source.iter_sse()


class Line:
    __slots__ = ("data",)


@contextlib.asynccontextmanager
async def async_events(library: str, url: str) -> AsyncIterator[Any]:
    if library == "sansio":
        from sansio.runtimes.aio.http import Client

        async with Client(proxies={}) as client, client.events(url) as events:
            yield events
    elif library == "httpx":
        import httpx
        from httpx_sse import aconnect_sse

        async with (
            httpx.AsyncClient(trust_env=False) as peer,
            aconnect_sse(peer, "GET", url) as source,
        ):
            yield source.aiter_sse()
    else:
        import aiohttp

        async def data_lines(content: Any) -> AsyncIterator[Line]:
            event = Line()
            async for line in content:
                if line.startswith(b"data: "):
                    event.data = line[6:-1].decode()
                    yield event

        async with aiohttp.ClientSession() as session, session.get(url) as response:
            yield data_lines(response.content)


def read(events: Any, count: int) -> None:
    for event in events:
        if event.data != DATA:
            break
        if not (count := count - 1):
            return
    raise SystemExit("an event was wrong or missing")


async def aread(events: Any, count: int) -> None:
    async for event in events:
        if event.data != DATA:
            break
        if not (count := count - 1):
            return
    raise SystemExit("an event was wrong or missing")


def measure(library: str, runtime: str, url: str, counts: list[int], pause: float) -> list[Any]:
    """Read each count of events in turn, then pause. Note CPU time and memory after each."""
    marks = []

    def mark() -> None:
        marks.append((time.process_time(), resident_kib() if pause else 0))

    async def main() -> None:
        async with async_events(library, url) as events:
            for count in counts:
                await aread(events, count)
                mark()
            await anyio.sleep(pause)
            mark()

    if runtime == "blocking":
        with blocking_events(library, url) as events:
            for count in counts:
                read(events, count)
                mark()
            time.sleep(pause)
            mark()
    else:
        import anyio

        anyio.run(main, backend=runtime)
    return marks


def work(library: str, runtime: str) -> None:
    for line in sys.stdin:
        print(json.dumps(measure(library, runtime, *json.loads(line))), flush=True)


def start(*argv: str, pure: bool = False) -> Any:
    return child(module_command("http_client", *argv), SANSIO_PURE_PYTHON=str(int(pure)))


def compare(runtime: str, url: str) -> tuple[list[list[Any]], list[Any]]:
    clients = {"httpx": "httpx", "C": "sansio", "pure": "sansio"}
    if not ACCELERATED:
        del clients["C"]
    if runtime == "asyncio":
        clients["aiohttp"] = "aiohttp"
    rows = []
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(start(library, runtime, pure=name == "pure"))
            for name, library in clients.items()
        }
        for mode, label in MODES.items():
            rates: dict[str, list[float]] = {name: [] for name in clients}
            for _ in range(ROUNDS):
                for name, worker in workers.items():
                    count = 400 if mode == "paced" else 100_000 if name in TARGETS else 10_000
                    first, last, _ = ask(worker, f"{url}/{mode}", [count // 10, count], 0)
                    rates[name].append(count / (last[0] - first[0]))
            rate = {name: statistics.median(values) for name, values in rates.items()}
            row: list[Any] = [runtime, label, Figure(rate["httpx"])]
            for name in ("C", "pure", "aiohttp"):
                target = None if mode == "paced" else TARGETS.get(name)
                ratio = report.ratio(rate.get(name, 0) / rate["httpx"], target)
                if (runtime, mode, name) == ("asyncio", "each", "C"):
                    ratio.chart = "SSE flood, HTTP client vs httpx-sse"
                row += [Figure(rate[name]), ratio] if name in rate else ["", ""]
            rows.append(row)
    with start("sansio", runtime) as worker:
        first, last, stopped = ask(worker, f"{url}/burst", [50_000, 1_000_000], 1)
    growth = [Figure(kib, "{:+,} KiB") for kib in (last[1] - first[1], stopped[1] - last[1])]
    return rows, [runtime, *growth]


def tables() -> Iterator[Table]:
    columns = ["sansio, C", "Ratio, C", "sansio, pure", "Ratio, pure", "aiohttp", "Ratio, aiohttp"]
    note = (
        "The server sends an event in each HTTP chunk: with a write for each, in bursts that fill "
        "the socket, or paced, so that the client wakes for each. Ratios are to httpx-sse."
    )
    speed = Table(
        "SSE events a CPU second", ["Runtime", "Server", "httpx-sse", *columns], note=note
    )
    header = ["Runtime", "Over a million events", "With the reader stopped"]
    memory = Table("Growth in the client's memory", header)
    with start("serve") as server:
        url = f"http://127.0.0.1:{answer(server)}"
        for runtime in RUNTIMES:
            report.progress(runtime)
            rows, growth = compare(runtime, url)
            speed.rows += rows
            memory.rows.append(growth)
    yield from (speed, memory)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    elif sys.argv[1:]:
        work(*sys.argv[1:])
    else:
        report.run(tables())
