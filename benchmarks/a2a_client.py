"""The A2A client beside a2a-sdk's: `python -m benchmarks.a2a_client`.

One server in another process replays a task as fast as it can, in A2A 1.0 over JSON-RPC, with a
write for each artifact chunk. Each client reads it as typed events, and the text is checked. A
cost is the client's CPU time for a chunk in the best round, the request included. sansio also
folds the events into the task, which a2a-sdk leaves to its caller. a2a-sdk is installed at first
use, in an environment of its own under `.cache/`.
"""

from __future__ import annotations

import contextlib
import json
import socket
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.a2a import peers

from . import contest, report
from .processes import ask

PEER, SECONDS = "a2a-sdk", 25
JOBS = {"A chunk, in a burst of 5,000": (1, 5000), "A chunk, in a burst of 20": (10, 20)}
IDS = {
    "taskId": "38fecdda-221e-485d-a992-d893ac22acef",
    "contextId": "857980db-0037-41fe-8e6d-6b85cc22f8d5",
}


def sdk_python() -> str:
    """An interpreter that has a2a-sdk, and the quickest parts for its server."""
    release = peers.PYTHON_SDKS["1.0"]

    def install(folder: object) -> None:
        peers._run(sys.executable, "-m", "venv", folder)
        wanted = f"a2a-sdk[http-server]=={release}", "uvicorn", "httptools", "uvloop"
        peers._run(f"{folder}/bin/python", "-m", "pip", "install", "--quiet", *wanted)

    folder = peers._installed(f"benchmark-{release}-{sys.implementation.cache_tag}", install)
    return f"{folder}/bin/python"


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
        offers = [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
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
        events = story(int(request["params"]["message"]["parts"][0]["text"]))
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


def tables() -> Iterator[report.Table]:
    def command(name: str) -> list[str]:
        python = sdk_python() if name == PEER else sys.executable
        return [python, "-m", "benchmarks.a2a_client_worker", name, url]

    names = [PEER, *contest.OURS]
    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}"
        workers = {name: stack.enter_context(contest.start(name, command)) for name in names}
        found = contest.rounds(
            names, lambda name: {job: ask(workers[name], *JOBS[job]) for job in JOBS}, SECONDS
        )
    long, short = JOBS
    rows = [
        contest.row(long, PEER, found[long]),
        contest.row(short, PEER, found[short], chart="A2A, reading 20 chunks"),
    ]
    yield report.Table("An A2A client", contest.HEADER, rows)


if __name__ == "__main__":
    report.run(tables())
