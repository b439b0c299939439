"""Reading server-sent events over HTTP: `python -m benchmarks.http_client`.

A plain server in another process sends one event in each HTTP chunk. A "burst" fills the socket,
as a backlog does. "Each" is a write for each event, with no pause. "Paced" sleeps 0.3 ms between
events, so the client wakes for each. "LLM" sleeps 10 ms, and the client parses each event's JSON.
A cost is the client's CPU time in the median round, and every event is checked. Latency is the
median time from the server's write until the reader has the parsed event, at an LLM's pace and in
a flood of one event each 70 µs.

httpx-sse and httpx2 run on the same runtime as sansio. aiohttp has no SSE parser, so it gets the
quickest thing that a user could write: `iter_any`, a split at blank lines, and msgspec.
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
from functools import partial
from typing import Any

from . import contest, report
from .jsonrpc import run
from .processes import answer, child, module_command
from .runtime import RUNTIMES

DATA = json.dumps({"id": "cmpl-1", "choices": [{"index": 0, "delta": {"content": "some words"}}]})
STAMPED = DATA[:-1] + ', "sent": %19d}'
SECONDS = 50
# The seconds between events, and how many are timed. The slower peers get a tenth of a flood.
MODES = {
    "burst": (0, 100_000),
    "each": (0, 30_000),
    "paced": (0.0003, 300),
    "llm": (0.01, 30),
    "flood": (0.00007, 500),
}
PEERS = [f"{peer} {runtime}" for peer in ("httpx-sse", "httpx2") for runtime in RUNTIMES]


def push(sock: socket.socket) -> None:
    def chunk(data: str) -> bytes:
        event = f"data: {data}\n\n".encode()
        return b"%x\r\n%b\r\n" % (len(event), event)

    with sock, contextlib.suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        mode = sock.recv(65536).split()[1].decode()[1:]
        pause, write = MODES[mode][0], chunk(DATA) * (1000 if mode == "burst" else 1)
        sock.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n"
        )
        while True:
            if mode == "flood":  # No sleep is this short.
                due = time.monotonic() + pause
                while time.monotonic() < due:
                    pass
            elif pause:
                time.sleep(pause)
            sock.sendall(
                chunk(STAMPED % time.monotonic_ns()) if mode in ("llm", "flood") else write
            )


def serve() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        while True:
            threading.Thread(target=push, args=[listener.accept()[0]], daemon=True).start()


@contextlib.asynccontextmanager
async def opener(library: str, runtime: str) -> AsyncIterator[Any]:
    """Give a function from a URL to a context manager, which gives a stream of events."""
    async with contextlib.AsyncExitStack() as stack:
        blocks = runtime == "blocking"
        if library == "sansio":
            api = f"sansio.runtimes.{'blocking' if blocks else 'aio'}.http"
            client = __import__(api, fromlist=["Client"]).Client(proxies={})
        elif library == "aiohttp":
            client = __import__("aiohttp").ClientSession()
        else:
            httpx = __import__("httpx2" if library == "httpx2" else "httpx")
            client = (httpx.Client if blocks else httpx.AsyncClient)(trust_env=False)
        stack.enter_context(client) if blocks else await stack.enter_async_context(client)
        if library == "httpx-sse":
            import httpx_sse

            yield partial(
                httpx_sse.connect_sse if blocks else httpx_sse.aconnect_sse, client, "GET"
            )
        else:
            yield getattr(client, {"sansio": "events", "httpx2": "sse", "aiohttp": "get"}[library])


async def read(events: Any, count: int, delays: list[float] | None) -> None:
    for event in events:
        if delays is not None:
            delays.append((-event.json()["sent"] + time.monotonic_ns()) / 1e9)
        elif event.data != DATA:
            break
        if not (count := count - 1):
            return
    sys.exit("an event was wrong or missing")


async def read_async(events: Any, count: int, delays: list[float] | None) -> None:
    async for event in events:
        if delays is not None:
            delays.append((-event.json()["sent"] + time.monotonic_ns()) / 1e9)
        elif event.data != DATA:
            break
        if not (count := count - 1):
            return
    sys.exit("an event was wrong or missing")


class AiohttpReader:
    def __init__(self) -> None:
        from msgspec.json import Decoder

        self._loads, self._tail, self.surplus = Decoder().decode, b"", 0

    async def __call__(self, response: Any, count: int, delays: list[float] | None) -> None:
        loads, tail = self._loads, self._tail
        async for chunk in response.content.iter_any():
            *events, tail = (tail + chunk).split(b"\n\n")
            for event in events:
                if delays is not None:
                    delays.append((-loads(event[6:])["sent"] + time.monotonic_ns()) / 1e9)
                elif not event.startswith(b"data: ") or event[6:].decode() != DATA:
                    sys.exit("an event was wrong")
            if (count := count - len(events)) <= 0:
                self._tail, self.surplus = tail, -count
                return
        sys.exit("an event was missing")


async def measure(library: str, runtime: str, stream: Any, mode: str) -> dict[str, Any]:
    """One request, of which the first events are not timed."""
    pause, count = MODES[mode]
    count //= 10 if library.startswith("httpx") and not pause else 1
    delays: Any = [] if mode in ("llm", "flood") else None
    async with contextlib.AsyncExitStack() as stack:
        reader: Any = read if runtime == "blocking" else read_async
        events = (
            stack.enter_context(stream)
            if reader is read
            else await stack.enter_async_context(stream)
        )
        if library == "aiohttp":
            reader = AiohttpReader()
        elif library != "sansio":
            source = events
            if library == "httpx-sse":
                source = events.iter_sse() if reader is read else events.aiter_sse()
            events = iter(source) if reader is read else aiter(source)
            if reader is read_async:
                stack.push_async_callback(events.aclose)
        await reader(events, count // 10, None if delays is None else [])
        start = time.process_time()
        await reader(events, count, delays)
        cost = (time.process_time() - start) / (count + getattr(reader, "surplus", 0))
    return {mode: cost, f"{mode} latency": delays}


async def work(library: str, runtime: str) -> None:
    async with opener(library, runtime) as open_stream:
        for (url,) in contest.jobs():
            costs = {}
            for mode in MODES:
                costs |= await measure(library, runtime, open_stream(f"{url}/{mode}"), mode)
            contest.reply(costs)


def tables() -> Iterator[report.Table]:
    with child(module_command("http_client", "server")) as server:
        url = f"http://127.0.0.1:{answer(server)}"
        found = contest.between_workers("http_client", [*PEERS, "aiohttp"], SECONDS, url)
    cost = partial(contest.row, summary=statistics.median)
    delay = partial(contest.row, summary=contest.median_of_all)
    llm, chart = "At an LLM's pace, parsed", "SSE over HTTP, at an LLM's pace"
    rows = [
        cost(llm, "httpx-sse", found["llm"], chart=chart),
        cost(llm, "httpx2", found["llm"]),
        cost(llm, "aiohttp", found["llm"], chart=chart),
        cost("An event each 0.3 ms", "httpx-sse", found["paced"]),
        cost("A write for each, with no pause", "httpx-sse", found["each"]),
        *(cost("In a burst", peer, found["burst"]) for peer in ("httpx-sse", "httpx2", "aiohttp")),
        *(
            delay(job, peer, found[f"{mode} latency"])
            for job, mode in (("Latency at an LLM's pace", "llm"), ("Latency in a flood", "flood"))
            for peer in ("httpx-sse", "aiohttp")
        ),
    ]
    yield report.Table("Reading events over HTTP", contest.HEADER, rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["server"]:
            serve()
        case ["worker", name]:
            library, _, runtime = ("sansio", "", name) if name in RUNTIMES else name.partition(" ")
            run(runtime, partial(work, library, runtime))
        case _:
            report.run(tables())
