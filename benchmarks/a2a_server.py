"""The A2A server beside a2a-sdk's: `python -m benchmarks.a2a_server`.

`sansio a2a echo`, and the same agent on a2a-sdk under uvicorn with httptools and uvloop, each keep
their tasks in memory. One load generator drives them over 8 keep-alive connections, in A2A 1.0
over JSON-RPC. The agent writes all its chunks without a pause; 200 is few enough for the SDK not
to cut the stream. A cost is the server's CPU time in the best round. Every task must end completed,
with the text that was sent.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Iterator

from tests.a2a import peers

from . import BASE_VARIABLE, contest, report
from .a2a_client import PEER, sdk_python
from .contest import check
from .processes import child, cpu_seconds, module_command

SECONDS, CONNECTIONS = 30, 8
COMPLETED = "TASK_STATE_COMPLETED"
# Whether it is streamed, the number of chunks, and the requests on each connection.
JOBS = {
    "A task of 3 chunks, awaited": (False, 3, 8),
    "A task of 5 chunks, streamed": (True, 5, 8),
    "A task of 200 chunks, streamed": (True, 200, 1),
}


def body_of(method: str, text: str) -> bytes:
    message = {"messageId": os.urandom(8).hex(), "role": "ROLE_USER", "parts": [{"text": text}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
    return json.dumps(call).encode()


def outcome(body: bytes, streamed: bool) -> tuple[str, str]:
    """A task's last state and its text."""
    if not streamed:
        task = json.loads(body)["result"]["task"]
        return task["status"]["state"], "".join(p["text"] for p in task["artifacts"][0]["parts"])
    lines = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
    events = [each["result"] for each in json.loads(b"[%b]" % b",".join(lines))]
    text = ""
    for update in filter(None, (event.get("artifactUpdate") for event in events)):
        parts = update["artifact"].get("parts", ())
        text = (text if update.get("append") else "") + "".join(part["text"] for part in parts)
    return events[-1]["statusUpdate"]["status"]["state"], text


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


async def connect(port: int) -> Connection:
    async with asyncio.timeout(60):  # The server may still be starting.
        while True:
            try:
                return await Connection().open(port)
            except OSError:
                await asyncio.sleep(0.05)


async def play(pid: int, port: int) -> dict[str, float]:
    async def work(connection: Connection, method: str, text: str, count: int) -> list[bytes]:
        replies = []
        for _ in range(count):
            await connection.post(body_of(method, text))
            replies.append(await connection.read())
        return replies

    connections, costs = [await connect(port) for _ in range(CONNECTIONS)], {}
    for job, (streamed, chunks, count) in JOBS.items():
        method = "SendStreamingMessage" if streamed else "SendMessage"
        text, start = " ".join(f"word{number}" for number in range(chunks)), cpu_seconds(pid)
        done = await asyncio.gather(*[work(each, method, text, count) for each in connections])
        costs[job] = (cpu_seconds(pid) - start) / count / CONNECTIONS
        check("a task", {outcome(r, streamed) for each in done for r in each}, {(COMPLETED, text)})
    for connection in connections:
        connection.writer.close()
    return costs


def tables() -> Iterator[report.Table]:
    names, servers = [PEER, *contest.OURS], {}
    with contextlib.ExitStack() as stack:
        for name in names:
            port, (runtime, _, base) = peers.free_port(), name.partition(" ")
            argv = module_command("a2a_server", "--runtime", runtime, "--port", port)
            if name == PEER:
                argv = [sdk_python(), str(peers.PROGRAMS / "a2a_server_v1.py"), str(port)]
            servers[name] = stack.enter_context(child(argv, **{BASE_VARIABLE: base})).pid, port
        found = contest.rounds(names, lambda name: asyncio.run(play(*servers[name])), SECONDS)
    charted = [None, "A2A, serving 5 chunks", None]
    rows = [contest.row(j, PEER, found[j], chart=c) for j, c in zip(JOBS, charted, strict=True)]
    yield report.Table("An A2A server", contest.HEADER, rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        from sansio.runtimes.cli import main

        with open(os.devnull, "w") as sys.stderr:  # It says where it listens.
            main(["a2a", "echo", *sys.argv[1:]])
    else:
        report.run(tables())
