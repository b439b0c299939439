"""Serving HTTP: `python -m benchmarks.http_server`.

The peer is Starlette's `StreamingResponse` under uvicorn, with httptools and uvloop. Each server
runs in a process of its own, and the same plain sockets drive them all. A cost is the server's CPU
time in the best round: for an event of one stream, in a burst or with a sleep of 1 ms before each,
and for a JSON POST that is parsed and echoed, over 16 keep-alive connections. Memory is the growth
of the resident set for each of 1,000 open streams that wait. Every reply is checked.
"""

from __future__ import annotations

import contextlib
import json
import socket
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import h11

from sansio.http.server import ServerRequest, ServerResponse, StreamResponse
from sansio.sse import SSEDecoder

from . import contest, report
from .contest import check
from .jsonrpc import run
from .processes import answer, cpu_seconds, module_command, raise_file_limit, resident_kib

PEER, SECONDS = "Starlette", 30
STREAMS, CONNECTIONS, REQUESTS = 1000, 16, 480
DATA = '{"id":"cmpl-1","choices":[{"index":0,"delta":{"content":"some words"}}]}'
# By path: how many events, and the sleep after each.
STREAMED = {"/burst": (10_000, 0), "/paced": (100, 0.001), "/idle": (1, 3600)}


def our_app(runtime: str) -> Any:
    def produce(count: int, pause: float, stream: Any) -> None:
        for _ in range(count):
            stream.send_event(DATA)
            if pause:
                time.sleep(pause)

    async def produce_async(count: int, pause: float, stream: Any) -> None:
        sleep = sys.modules[runtime].sleep
        for _ in range(count):
            await stream.send_event(DATA)
            if pause:
                await sleep(pause)

    def app(request: ServerRequest) -> Any:
        if request.method == "POST":
            return ServerResponse.json(request.json())
        producer = produce if runtime == "blocking" else produce_async
        return StreamResponse.sse(partial(producer, *STREAMED[request.path]))

    async def async_app(request: ServerRequest) -> Any:
        return app(request)

    return app if runtime == "blocking" else async_app


def serve_starlette() -> None:
    import asyncio

    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse, StreamingResponse
    from starlette.routing import Route

    async def events(count: int, pause: float) -> Any:
        for _ in range(count):
            yield f"data: {DATA}\n\n"
            if pause:
                await asyncio.sleep(pause)

    async def endpoint(request: Any) -> Any:
        if request.method == "POST":
            return JSONResponse(await request.json())
        produced = events(*STREAMED[request.scope["path"]])
        return StreamingResponse(produced, media_type="text/event-stream")

    app = Starlette(routes=[Route("/{name}", endpoint, methods=["GET", "POST"])])
    options: Any = {"http": "httptools", "loop": "uvloop", "timeout_keep_alive": 75}
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", **options)).run([listener])


async def serve(runtime: str) -> None:
    if runtime == "blocking":
        from sansio.runtimes.blocking import http as blocking

        with blocking.serve(our_app(runtime)) as server:
            print(server.address[1], flush=True)
            time.sleep(3600)
    else:
        from sansio.runtimes.aio import http

        async with http.serve(our_app(runtime)) as async_server:
            print(async_server.address[1], flush=True)
            await sys.modules[runtime].sleep(3600)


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


def read_events(client: Client, path: str) -> int:
    client.send(path)
    check("a stream", list(client.events()), [DATA] * STREAMED[path][0])
    return STREAMED[path][0]


def post_requests(clients: list[Client]) -> int:
    for _ in range(REQUESTS // CONNECTIONS):
        for client in clients:
            client.send("/echo", DATA.encode())
        for client in clients:
            check("an echo", json.loads(b"".join(client.body())), json.loads(DATA))
    return REQUESTS


def play(pid: int, clients: list[Client]) -> dict[str, float]:
    jobs = {path: partial(read_events, clients[0], path) for path in ("/burst", "/paced")}
    costs = {}
    for name, job in (jobs | {"request": partial(post_requests, clients)}).items():
        start, count = cpu_seconds(pid), job()
        costs[name] = (cpu_seconds(pid) - start) / count
    return costs


def idle_kib(pid: int, port: int) -> float:
    sizes, clients = [], []
    for count in 100, STREAMS:
        for _ in range(count // 50):
            clients += (batch := [Client(port) for _ in range(50)])
            for client in batch:
                client.send("/idle")
            check("a first event", [next(client.events()) for client in batch], [DATA] * 50)
        sizes.append(resident_kib(pid))
    for client in clients:
        client.socket.close()
    return (sizes[1] - sizes[0]) / STREAMS


def tables() -> Iterator[report.Table]:
    raise_file_limit()
    names, command = [PEER, *contest.OURS], partial(module_command, "http_server")
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(contest.start(name, command)) for name in names}
        ports = {name: answer(server) for name, server in servers.items()}
        clients = {name: [Client(ports[name]) for _ in range(CONNECTIONS)] for name in names}
        found = contest.rounds(names, lambda name: play(servers[name].pid, clients[name]), SECONDS)
    memory = {}
    for name in names:  # In a new process, which has no free memory to draw on.
        with contest.start(name, command) as server:
            memory[name] = [idle_kib(server.pid, answer(server))]
    rows = [
        contest.row(
            "An event, in a burst", PEER, found["/burst"], chart="Events served in a burst"
        ),
        contest.row("A lone event", PEER, found["/paced"], chart="Lone events served"),
        contest.row("A small POST", PEER, found["request"]),
        contest.row(
            "An idle stream", PEER, memory, show=partial(report.Figure, format="{:.0f} KiB")
        ),
    ]
    yield report.Table("Serving HTTP", contest.HEADER, rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            report.run(tables())
        case [name]:
            serve_starlette() if name == PEER else run(name, partial(serve, name))
