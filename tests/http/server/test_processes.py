"""A signal stops a server process that has an idle stream open, and the producer cleans up."""

import signal
import subprocess
import sys

import h11
import pytest

from tests.harness import PATIENCE, RUNTIMES
from tests.http.server.hosts import Client

pytestmark = pytest.mark.posix("signals")

PROGRAM = """
import signal, socket, sys
import anyio
from sansio.http.server import StreamResponse
from sansio.runtimes.aio import http
from sansio.runtimes.blocking.http import serve
from sansio.runtimes.cli import _serving

def plain(stream):
    try:
        stream.send_event("open")
        stream.sleep()
    finally:
        print("cleaned", flush=True)

async def producer(stream):
    try:
        await stream.send_event("open")
        await anyio.sleep_forever()
    finally:
        print("cleaned", flush=True)

async def app(request):
    return StreamResponse.sse(producer)

async def main():
    async with http.serve(app) as server:
        _serving.announce(server.url)
        await anyio.sleep_forever()

def blocking_main():
    with serve(lambda request: StreamResponse.sse(plain)) as server:
        _serving.announce(server.address)
        _serving.sleep_forever()

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
try:
    if sys.argv[1] == "uvicorn":
        import fastapi, uvicorn

        site = fastapi.FastAPI()
        site.mount("/api", http.ASGIApp(app))
        listener = socket.create_server(("127.0.0.1", 0))
        _serving.announce(listener.getsockname())
        uvicorn.Server(uvicorn.Config(site, log_level="critical")).run([listener])
    elif sys.argv[1] == "blocking":
        sys.exit(_serving.run_blocking(blocking_main))
    else:
        sys.exit(_serving.run_async(main, sys.argv[1]))
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize(
    ("name", "stop", "status"),
    [
        *[(name, "SIGINT", 130) for name in [*RUNTIMES, "uvicorn"]],
        *[(name, "SIGTERM", 0) for name in RUNTIMES],
    ],
)
def test_one_signal_stops_it(name, stop, status):
    command = [sys.executable, "-c", PROGRAM, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        clients = []
        try:
            port = int(process.stderr.readline().rpartition(b":")[2])
            clients += [Client(port) for _ in range(3)]
            for client in clients:
                client.send(b"GET /api/ HTTP/1.1\r\nHost: x\r\n\r\n")
                assert client.head()[0] == 200
                assert client.read(12) == b"data: open\n\n"
            process.send_signal(getattr(signal, stop))
            output, errors = process.communicate(timeout=PATIENCE)
            assert (output.count(b"cleaned"), errors, process.returncode) == (3, b"", status)
            with pytest.raises(h11.RemoteProtocolError):
                clients[0].body()
        finally:
            process.kill()
            for client in clients:
                client.close()
