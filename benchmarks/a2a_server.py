"""The A2A server's speed and memory: `python -m benchmarks.a2a_server`. It needs Linux.

`sansio a2a echo` and the same agent on a2a-sdk under uvicorn each run in a process of their own,
and one load generator drives them over 16 keep-alive connections, in A2A 1.0 over JSON-RPC.
A "send" waits for a task of three chunks. "Events" are those of streams of 200 chunks, which is
short enough for the SDK not to cut them. Every task must end completed, with the text that was
sent. Each figure is the best of three rounds. The ratios are per second of the server's CPU time,
since the generator may have to share a core with it; the rates are by the clock. SQLite and
PostgreSQL (on loopback) sync every commit to the disk, and the database's CPU time is left out.

The cost of a chunk is the CPU time from a handler's write until a subscriber has it, in one
process, a chunk at a time: the median for chunks 6 to 105, and for 9,901 to 10,000, over 3 tasks.

The 1,000 streams have 20 chunks each, and wait half-way until all are open. Memory is the resident
set of a process whose application is handed 100,000 sends directly, with the default store, and
completes each task at once.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from benchmarks import report
from benchmarks.processes import cpu_seconds, module_command, raise_file_limit, resident_kib
from benchmarks.report import Figure, Table, ratio
from sansio.a2a import AgentCard
from sansio.a2a.server import Agent
from sansio.http.server import ServerRequest
from sansio.runtimes.aio.a2a import AgentApp, TaskContext, serve
from tests.a2a import peers
from tests.stores.postgres import Postgres, find_programs

CONNECTIONS, ROUNDS, ROUND_SECONDS = 16, 3, 0.4
SHORT, LONG = "over the wire", " ".join(f"word{n}" for n in range(200))
STREAMS, TASKS = 1000, 100_000
COMPLETED = "TASK_STATE_COMPLETED"
ITSELF = module_command("a2a_server")
CARD = AgentCard(name="benchmark")


def body_of(method: str, text: str) -> bytes:
    message = {"messageId": os.urandom(8).hex(), "role": "ROLE_USER", "parts": [{"text": text}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
    return json.dumps(call).encode()


def check_task(body: bytes, text: str) -> int:
    task = json.loads(body)["result"]["task"]
    assert task["status"]["state"] == COMPLETED, task
    assert "".join(part["text"] for part in task["artifacts"][0]["parts"]) == text
    return 1


def check_stream(body: bytes, text: str) -> int:
    lines = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
    events = [each["result"] for each in json.loads(b"[%b]" % b",".join(lines))]
    chunks = [each["artifactUpdate"]["artifact"] for each in events if "artifactUpdate" in each]
    assert "".join(chunk["parts"][0]["text"] for chunk in chunks) == text
    assert events[-1]["statusUpdate"]["status"]["state"] == COMPLETED
    return len(events)


class Connection:
    """As little of HTTP/1.1 as these servers need, so that the generator is not the limit."""

    async def open(self, port: int) -> Connection:
        self._reader, self.writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)
        return self

    async def post(self, body: bytes) -> None:
        self.writer.write(
            b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nA2A-Version: 1.0\r\n"
            b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        self._head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        assert self._head.startswith(b"http/1.1 200"), self._head

    async def read(self) -> bytes:
        if length := self._head.partition(b"content-length:")[2]:
            return await self._reader.readexactly(int(length.split()[0]))
        data, parts, start = await self._reader.readuntil(b"\r\n0\r\n\r\n"), [], 0
        while size := int(data[start : (end := data.index(b"\r\n", start))], 16):
            parts.append(data[end + 2 : end + 2 + size])
            start = end + 4 + size
        return b"".join(parts)


async def rates(pid: int, port: int, streaming: bool) -> tuple[float, float]:
    """Return the best rate by the clock, and the best by the server's CPU time."""
    method, text, check = (
        ("SendStreamingMessage", LONG, check_stream)
        if streaming
        else ("SendMessage", SHORT, check_task)
    )

    async def work(connection: Connection, until: float) -> list[bytes]:
        replies: list[bytes] = []
        while not replies or time.perf_counter() < until:
            await connection.post(body_of(method, text))
            replies.append(await connection.read())
        return replies

    connections = [await Connection().open(port) for _ in range(CONNECTIONS)]
    await work(connections[0], 0)
    by_clock = by_cpu = 0.0
    for _ in range(ROUNDS):
        start, used = time.perf_counter(), cpu_seconds(pid)
        done = await asyncio.gather(*[work(each, start + ROUND_SECONDS) for each in connections])
        elapsed, used = time.perf_counter() - start, cpu_seconds(pid) - used
        count = sum(check(reply, text) for replies in done for reply in replies)
        by_clock, by_cpu = max(by_clock, count / elapsed), max(by_cpu, count / used)
    for connection in connections:
        connection.writer.close()
    return by_clock, by_cpu


@contextlib.contextmanager
def running(*argv: Any) -> Iterator[tuple[int, int]]:
    """Give the pid and the port of a server, whose last argument is that port."""
    port = peers.free_port()
    with subprocess.Popen([*argv, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with contextlib.suppress(OSError):
                    asyncio.run(probe(port))
                    break
                assert process.poll() is None, f"{argv} did not start"
                time.sleep(0.05)
            yield process.pid, port
        finally:
            process.kill()


async def probe(port: int) -> None:
    (await Connection().open(port)).writer.close()


def echo(*options: str) -> Any:
    return running(sys.executable, "-m", "sansio.runtimes.cli", "a2a", "echo", *options, "--port")


def speed() -> Table:
    header = ["Server", "Sends/s", "By CPU time", "Events/s", "By CPU time"]
    table = Table("A2A sends and stream events", header)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        servers = {
            "a2a-sdk, uvicorn": running(peers.python("1.0"), peers.PROGRAMS / "a2a_server_v1.py"),
            "sansio, asyncio": echo(),
            "sansio, trio": echo("--runtime", "trio"),
            "sansio, blocking": echo("--runtime", "blocking"),
            "sansio, asyncio, SQLite": echo("--store", f"sqlite:///{folder}/tasks.db"),
        }
        if programs := find_programs():
            database = stack.enter_context(contextlib.closing(Postgres(programs, fsync=True)))
            servers["sansio, asyncio, PostgreSQL"] = echo("--store", database.new_url())
        else:
            table.note = "PostgreSQL is not installed here."
        peer: list[float] = []
        for name, server in servers.items():
            report.progress(name)
            with server as (pid, port):
                found = [asyncio.run(rates(pid, port, streaming)) for streaming in (False, True)]
            peer = peer or [by_cpu for _, by_cpu in found]
            row: list[str | Figure] = [name]
            for (by_clock, by_cpu), theirs, target in zip(found, peer, (3, 4), strict=True):
                aimed = name.count(",") == 1 and name.startswith("sansio")
                charted = name == "sansio, asyncio" and target == 4
                chart = "A2A stream, server vs a2a-sdk" if charted else None
                row += [
                    Figure(by_clock),
                    ratio(by_cpu / theirs, target if aimed else None, chart=chart),
                ]
            table.rows.append(row)
    return table


async def chunk_costs(store: str) -> tuple[float, float]:
    costs: list[list[int]] = []
    arrived = asyncio.Event()

    async def handler(ctx: TaskContext) -> None:
        costs.append([])
        for number in range(1, 10_001):
            arrived.clear()
            start = time.process_time_ns()
            await ctx.write(f"{number} ")
            if number <= 105 or number > 9890:  # Those between go at full speed.
                subscriber.awaited = b'"%d "' % number
                await arrived.wait()
            costs[-1].append(time.process_time_ns() - start)

    class Subscriber:
        awaited = b""
        data = bytearray()

        async def send(self, data: bytes) -> None:
            self.data += data
            if self.awaited in data:
                arrived.set()

    subscriber = Subscriber()
    async with AgentApp(Agent(CARD, handler), store=store) as app:
        for _ in range(3):
            subscriber.data.clear()
            request = ServerRequest("POST", "/", body=body_of("SendStreamingMessage", ""))
            await (await app(request)).producer(subscriber)
            check_stream(bytes(subscriber.data), "".join(f"{n} " for n in range(1, 10_001)))
    early, late = (
        statistics.median(cost for task in costs for cost in task[part]) / 1000
        for part in (slice(5, 105), slice(9900, None))
    )
    return early, late


async def serve_barrier(port: int) -> None:
    barrier = asyncio.Barrier(STREAMS)

    async def handler(ctx: TaskContext) -> None:
        for number, letter in enumerate(ctx.text):
            if number == len(ctx.text) // 2:
                await barrier.wait()
            await ctx.write(letter)

    async with serve(Agent(CARD, handler), port=port):
        await asyncio.Event().wait()


async def many_streams(port: int) -> int:
    async def follow(text: str) -> bool:
        connection = await Connection().open(port)
        with contextlib.closing(connection.writer):
            await connection.post(body_of("SendStreamingMessage", text))
            return check_stream(await connection.read(), text) == len(text) + 3

    return sum(await asyncio.gather(*[follow(f"stream {n:013}") for n in range(STREAMS)]))


async def memory_over_tasks() -> list[float]:
    async def handler(ctx: TaskContext) -> None:
        await ctx.complete()

    async def work(count: int) -> None:
        for _ in range(count):
            assert COMPLETED.encode() in (await app(request)).body

    request, sizes = ServerRequest("POST", "/", body=body_of("SendMessage", SHORT)), []
    async with AgentApp(Agent(CARD, handler)) as app:
        for _ in range(5):
            await asyncio.gather(*[work(TASKS // 5 // 50) for _ in range(50)])
            sizes.append(resident_kib() / 1024)
    return sizes


def scale() -> Table:
    table = Table("At scale", ["Measure", "Result"])
    with tempfile.TemporaryDirectory() as folder:
        for name, store in (("memory", "memory:"), ("SQLite", f"sqlite:///{folder}/tasks.db")):
            report.progress(f"chunks, {name}")
            early, late = asyncio.run(chunk_costs(store))
            label = f"Chunk 10,000 over chunk 10, {name} ({late:.0f} and {early:.0f} µs)"
            table.rows.append([label, Figure(late / early, "{:.2f}x", at_most=1.25)])
    report.progress("streams")
    with running(*ITSELF, "barrier") as (_, port):
        whole = asyncio.run(many_streams(port))
    table.rows.append(["Concurrent streams that finish whole", Figure(whole, at_least=STREAMS)])
    report.progress("tasks")
    argv = [*ITSELF, "memory"]
    first, *_, last = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
    label = f"Memory after 100,000 tasks over that after 20,000 ({last:.0f} and {first:.0f} MiB)"
    table.rows.append([label, Figure(last / first, "{:.2f}x", at_most=1.1)])
    return table


def tables() -> Iterator[Table]:
    raise_file_limit()
    yield speed()
    yield scale()


if __name__ == "__main__":
    if sys.argv[1:] == ["memory"]:
        print(json.dumps(asyncio.run(memory_over_tasks())))
    elif sys.argv[1:2] == ["barrier"]:
        asyncio.run(serve_barrier(int(sys.argv[2])))
    else:
        report.run(tables())
