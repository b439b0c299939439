"""The A2A client beside a2a-sdk's: `python -m benchmarks.a2a_client`.

One server in another process replays a task of 10,000 artifact chunks as fast as it can, in A2A
1.0, with a write and an HTTP chunk for each event. Each client runs in a process of its own,
finds the card, and streams the task as typed events. Its figure is events per second of that
process's CPU time, the best of a few interleaved rounds, after a short stream to warm up. The
text of every run is compared with what was sent. sansio also folds the events into the task,
which a2a-sdk leaves to its caller. "Base install" is sansio without msgspec.

Import time is the CPU time of importing the client class in a new interpreter, the best of all
those runs, so with cached bytecode on both sides. a2a-sdk is installed on first use, in an
environment of its own under `.cache/`.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from tests.a2a import peers

CHUNKS = 10_000
ROUNDS = 3
BINDINGS = ("JSONRPC", "HTTP+JSON")
CLIENTS = {
    "a2a-sdk": "a2a-sdk " + peers.PYTHON_SDKS["1.0"],
    "asyncio": "sansio, asyncio",
    "trio": "sansio, trio",
    "blocking": "sansio, blocking",
    "base": "sansio, asyncio, base install",
}
IDS = {
    "taskId": "38fecdda-221e-485d-a992-d893ac22acef",
    "contextId": "857980db-0037-41fe-8e6d-6b85cc22f8d5",
}


def story(count: int) -> list[dict[str, object]]:
    first = {"id": IDS["taskId"], "contextId": IDS["contextId"]}
    events: list[dict[str, object]] = [
        {"task": first | {"status": {"state": "TASK_STATE_WORKING"}}}
    ]
    for index in range(count):
        artifact = {"artifactId": "answer", "parts": [{"text": f"word{index} "}]}
        events.append({"artifactUpdate": IDS | {"artifact": artifact, "append": index > 0}})
    return [*events, {"statusUpdate": IDS | {"status": {"state": "TASK_STATE_COMPLETED"}}}]


class Replay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        url = f"http://{self.headers['host']}"
        offers = [{"url": url, "protocolBinding": b, "protocolVersion": "1.0"} for b in BINDINGS]
        card = {
            "name": "replay",
            "supportedInterfaces": offers,
            "capabilities": {"streaming": True},
        }
        body = json.dumps(card).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        events = story(int(request.get("params", request)["message"]["parts"][0]["text"]))
        if "jsonrpc" in request:
            events = [{"jsonrpc": "2.0", "id": request["id"], "result": each} for each in events]
        frames = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with contextlib.suppress(OSError):
            for frame in [*frames, b""]:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))


def measure(client: str, binding: str, url: str, bytecode: str) -> tuple[float, float]:
    python = peers.python("1.0") if client == "a2a-sdk" else sys.executable
    worker = Path(__file__).with_name("a2a_client_worker.py")
    argv = [python, "-P", str(worker), client, binding, url, str(CHUNKS)]
    env = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    imported, streamed = map(float, subprocess.check_output(argv, env=env).split())
    return imported, (CHUNKS + 2) / streamed


def tables() -> Iterator[report.Table]:
    imports: dict[str, float] = {}
    rates: dict[tuple[str, str], float] = {}
    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server, TemporaryDirectory() as bytecode:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for binding in BINDINGS * ROUNDS:
            report.progress(binding)
            for client in CLIENTS:
                imported, rate = measure(client, binding, url, bytecode)
                imports[client] = min(imported, imports.get(client, imported))
                rates[client, binding] = max(rate, rates.get((client, binding), 0))
        server.shutdown()
    header = ["Client", "JSON-RPC", "Ratio", "HTTP+JSON", "Ratio", "Import", "Share"]
    table = report.Table(
        "A2A stream events and import time",
        header,
        note="Typed stream events per client CPU second.",
    )
    label = "A2A stream, client vs a2a-sdk"
    for client, name in CLIENTS.items():
        ours = client != "a2a-sdk"
        row: list[str | report.Figure] = [name]
        for binding in BINDINGS:
            chart = label if (client, binding) == ("asyncio", "JSONRPC") else None
            ratio = report.ratio(rates[client, binding] / rates["a2a-sdk", binding], 4, chart=chart)
            row += [report.Figure(rates[client, binding]), ratio if ours else ""]
        share = report.Figure(imports[client] / imports["a2a-sdk"], "{:.2f}x", at_most=0.5)
        row += [report.Figure(imports[client] * 1000, "{:.0f} ms"), share if ours else ""]
        table.rows.append(row)
    yield table


if __name__ == "__main__":
    report.run(tables())
