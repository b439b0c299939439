"""The HTTP server's memory and speed: `python -m benchmarks.http_server`. It needs Linux.

Each server runs in a process of its own, and the same plain sockets drive them all. The peer is
Starlette with sse-starlette under uvicorn, which parses with h11 as sansio does.

Memory is the growth of the server's resident set, from 100 open event streams to 5,100, divided
by 5,000. Each stream has had one event, has keep-alives on, and waits. Then one request wakes
them all, and every stream must deliver its second event and end cleanly. To keep the run short,
the last three servers get 1,000 streams in place of 5,000.

Speed is per second of the server's CPU time, the best of three rounds. "Requests" are JSON POSTs
that are parsed and echoed, over 16 keep-alive connections. "Events" are one stream that is given
one event at a time. Every reply is compared with what it should be.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

import anyio
import h11

from sansio.http.server import ServerRequest, ServerResponse, StreamResponse
from sansio.sse import SSEDecoder

from . import report
from .processes import answer, child, cpu_seconds, module_command, raise_file_limit, resident_kib
from .report import Figure, Table

STREAMS, WARM_STREAMS, TARGET_KIB = 5000, 100, 40
CONNECTIONS, REQUESTS, EVENTS, ROUNDS = 16, 1600, 10_000, 3
DATA = '{"id":"cmpl-1","choices":[{"index":0,"delta":{"content":"some words"}}]}'
PEER = "Starlette, uvicorn"
SERVERS = [PEER, "sansio, asyncio", "sansio, trio", "sansio, blocking", "sansio, uvicorn"]


def async_app() -> Any:
    wake = anyio.Event()

    async def idle(stream: Any) -> None:
        await stream.send_event(DATA)
        await wake.wait()
        await stream.send_event(DATA)

    async def busy(stream: Any) -> None:
        for _ in range(EVENTS):
            await stream.send_event(DATA)

    async def app(request: ServerRequest) -> Any:
        if request.path == "/wake":
            wake.set()
        if request.method == "POST":
            return ServerResponse.json(request.json())
        return StreamResponse.sse(idle if request.path == "/idle" else busy)

    return app


def blocking_app() -> Any:
    wake = threading.Event()

    def idle(stream: Any) -> None:
        stream.send_event(DATA)
        wake.wait()
        stream.send_event(DATA)

    def busy(stream: Any) -> None:
        for _ in range(EVENTS):
            stream.send_event(DATA)

    def app(request: ServerRequest) -> Any:
        if request.path == "/wake":
            wake.set()
        if request.method == "POST":
            return ServerResponse.json(request.json())
        return StreamResponse.sse(idle if request.path == "/idle" else busy)

    return app


def starlette_app() -> Any:
    from sse_starlette import EventSourceResponse
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    wake = anyio.Event()

    async def idle() -> Any:
        yield DATA
        await wake.wait()
        yield DATA

    async def busy() -> Any:
        for _ in range(EVENTS):
            yield DATA

    async def endpoint(request: Any) -> Any:
        name = request.path_params["name"]
        if name == "wake":
            wake.set()
        if request.method == "POST":
            return JSONResponse(await request.json())
        return EventSourceResponse(idle() if name == "idle" else busy())

    return Starlette(routes=[Route("/{name}", endpoint, methods=["GET", "POST"])])


def announce(port: int) -> None:
    """Say the port, and exit once standard input ends."""
    print(port, flush=True)
    sys.stdin.read()
    os._exit(0)


async def serve_async(name: str) -> None:
    from sansio.runtimes.aio import http

    if name.endswith("uvicorn"):
        import uvicorn

        app = starlette_app() if name == PEER else http.ASGIApp(async_app())
        config = uvicorn.Config(app, log_level="error", http="h11", timeout_keep_alive=75)
        listener = socket.socket(proto=socket.IPPROTO_TCP)  # asyncio then sets TCP_NODELAY.
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        serving = asyncio.create_task(uvicorn.Server(config).serve([listener]))
        await asyncio.gather(serving, asyncio.to_thread(announce, listener.getsockname()[1]))
    else:
        async with http.serve(async_app()) as server:
            await anyio.to_thread.run_sync(announce, server.address[1])


def serve(name: str) -> None:
    if name.endswith("blocking"):
        from sansio.runtimes.blocking import http

        announce(http.serve(blocking_app()).address[1])
    else:
        anyio.run(serve_async, name, backend="trio" if name.endswith("trio") else "asyncio")


class Client:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self._parser = h11.Connection(h11.CLIENT)
        self._decoder = SSEDecoder()

    def send(self, target: str, body: bytes = b"") -> None:
        if self._parser.our_state is h11.DONE:
            self._parser.start_next_cycle()
        headers = [("Host", "127.0.0.1"), ("User-Agent", "benchmark"), ("Accept", "*/*")]
        if body:
            headers += [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        head = h11.Request(method="POST" if body else "GET", target=target, headers=headers)
        events = head, h11.Data(body), h11.EndOfMessage()
        self.socket.sendall(b"".join(self._parser.send(event) or b"" for event in events))

    def body(self) -> Iterator[bytes]:
        while not isinstance(event := self._parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self._parser.receive_data(self.socket.recv(1 << 16))
            elif isinstance(event, h11.Data):
                yield bytes(event.data)

    def events(self) -> Iterator[str]:
        for data in self.body():
            yield from (event.data for event in self._decoder.receive_data(data))


def check(got: object, expected: object) -> None:
    if got != expected:
        sys.exit(f"a server's reply was wrong: {str(got)[:200]}")


def measure(process: Any, streams: int) -> tuple[float, float, float]:
    """Return KiB for each idle stream, requests a CPU second, and events a CPU second."""
    port, clients = answer(process), []

    def open_streams(count: int) -> float:
        for _ in range(count // 50):
            batch = [Client(port) for _ in range(50)]
            for client in batch:
                client.send("/idle")
            check([next(client.events()) for client in batch], [DATA] * 50)
            clients.extend(batch)
        return resident_kib(process.pid)

    def requests() -> None:
        for _ in range(REQUESTS // CONNECTIONS):
            for client in clients:
                client.send("/echo", DATA.encode())
            for client in clients:
                check(json.loads(b"".join(client.body())), json.loads(DATA))

    def events() -> None:
        clients[0].send("/busy")
        check(list(clients[0].events()), [DATA] * EVENTS)

    def cpu_time(work: Any) -> float:
        before = cpu_seconds(process.pid)
        work()
        return cpu_seconds(process.pid) - before

    before = open_streams(WARM_STREAMS)
    memory = (open_streams(streams) - before) / streams
    with (waker := Client(port)).socket:
        waker.send("/wake", b"1")
        check(b"".join(waker.body()), b"1")
    for client in clients:
        with client.socket:
            check(list(client.events()), [DATA])
    clients[:] = [Client(port) for _ in range(CONNECTIONS)]
    request_rate = REQUESTS / min(cpu_time(requests) for _ in range(ROUNDS))
    event_rate = EVENTS / min(cpu_time(events) for _ in range(ROUNDS))
    for client in clients:
        client.socket.close()
    return memory, request_rate, event_rate


def tables() -> Iterator[Table]:
    raise_file_limit()
    header = [
        "Server",
        "KiB an idle stream",
        "Requests",
        "Ratio, requests",
        "Events",
        "Ratio, events",
    ]
    note = (
        "Requests are echoed JSON POSTs, and events are one stream's, both for each second of the "
        f"server's CPU time. Memory is over {STREAMS:,} open streams, or {STREAMS // 5:,} for the "
        "last three. The peer uses sse-starlette, and parses with h11 as sansio does."
    )
    table, results = Table("Memory, requests and events", header, note=note), {}
    for name in SERVERS:
        report.progress(name)
        with child(module_command("http_server", name)) as process:
            results[name] = measure(process, STREAMS if name in SERVERS[:2] else STREAMS // 5)
        target = TARGET_KIB if name == "sansio, asyncio" else None
        row: list[Any] = [name, Figure(results[name][0], "{:.1f}", at_most=target)]
        for ours, peers in zip(results[name][1:], results[PEER][1:], strict=True):
            row += [Figure(ours), "" if name == PEER else report.ratio(ours / peers)]
        if target:
            row[-1].chart = "SSE flood, HTTP server vs sse-starlette"
        table.rows.append(row)
    yield table


if __name__ == "__main__":
    serve(sys.argv[1]) if sys.argv[1:] else report.run(tables())
