"""Runs the embedding examples of docs/examples/ against the real libraries, over sockets."""

import asyncio
import contextlib
import gzip
import importlib
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from sansio import RemoteProtocolError, content_length
from sansio.content_length import ContentLengthDecoder
from sansio.jsonrpc import CallSucceeded, Connection, Dispatcher, HandlerFailed, RPCError
from sansio.ndjson import NDJSONDecoder
from sansio.runtimes import blocking
from sansio.sse import Event, SSEDecoder
from tests.a2a import peers
from tests.cutting_proxy import CuttingProxy
from tests.harness import PATIENCE
from tests.http.scripted import CLOSE, Scripted, chunk, head, streamed

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"


def load(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module(name)


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done


@contextlib.contextmanager
def tcp_server(name):
    command = [sys.executable, EXAMPLES / f"{name}.py", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield "127.0.0.1", int(process.stderr.readline().rpartition(":")[2])
        finally:
            process.kill()
            log = process.stderr.read()
    assert "Traceback" not in log, log


@pytest.mark.parametrize("library", ["httpx", "requests", "aiohttp"])
class TestDecoders:
    def read(self, library, url, decoder, on_frame):
        async def consume(frames):
            async for frame in frames:
                on_frame(frame)

        frames = load(f"decode_{library}").frames(url, decoder)
        if library == "aiohttp":
            return asyncio.run(consume(frames))
        for frame in frames:
            on_frame(frame)
        return None

    def test_the_script_prints_events(self, library):
        with Scripted(streamed(b"event: a\nda", b"ta: 1\n\ndata: 2\n\n")) as server:
            assert run(f"decode_{library}", server.url).stdout == "a 1\nmessage 2\n"

    @pytest.mark.parametrize(
        ("decoder", "body", "expected"),
        [
            (SSEDecoder, "id: 1\ndata: é\u2028\r\r".encode(), [Event("message", "é\u2028", "1")]),
            (NDJSONDecoder, b"[1]\r\n[2]", [b"[1]", b"[2]"]),
            (ContentLengthDecoder, content_length.encode(b"{}") * 2, [b"{}", b"{}"]),
        ],
        ids=["sse", "ndjson", "content-length"],
    )
    def test_every_decoder_with_gzip_in_single_bytes(self, library, decoder, body, expected):
        pieces, frames = [bytes([byte]) for byte in gzip.compress(body)], []
        with Scripted(streamed(*pieces, Content_Encoding="gzip")) as server:
            self.read(library, server.url, decoder(), frames.append)
        assert frames == expected

    @pytest.mark.parametrize("chunked", [True, False])
    def test_an_event_arrives_before_the_next_is_sent(self, library, chunked):
        seen, order, frame = threading.Event(), [], chunk if chunked else bytes

        def reply(request):
            yield head(chunked=chunked) + frame(b"data: 1\n\n")
            order.append(seen.wait(10))
            yield from (frame(b"data: 2\n\n") + frame(b""), CLOSE)

        with Scripted(reply) as server:
            self.read(
                library, server.url, SSEDecoder(), lambda e: (order.append(e.data), seen.set())
            )
        assert order == ["1", True, "2"]

    def test_frames_come_before_a_fault(self, library):
        frames, reply = [], streamed(content_length.encode(b"{}") + b"oops\n")
        with Scripted(reply) as server, pytest.raises(RemoteProtocolError, match="oops"):
            self.read(library, server.url, ContentLengthDecoder(), frames.append)
        assert frames == [b"{}"]


def test_the_websocket_script():
    assert run("jsonrpc_websockets").stdout == "5\n"


def test_websocket_errors_batches_and_text_frames():
    example = load("jsonrpc_websockets")

    async def main():
        async with serve(example.answer, "127.0.0.1", 0) as server:
            url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            with pytest.raises(RPCError, match="method not found"):
                await example.call(url, "subtract", [1])
            async with connect(url) as websocket:
                await websocket.send("{")
                assert json.loads(await websocket.recv())["error"]["code"] == -32700
                await websocket.send('[{"jsonrpc": "2.0", "id": 7, "method": "add", "params": []}]')
                assert await websocket.recv() == '[{"jsonrpc":"2.0","id":7,"result":0}]'

    asyncio.run(main())


@pytest.mark.parametrize("name", ["jsonrpc_twisted", "jsonrpc_selectors"])
def test_a_tcp_server(name):
    with tcp_server(name) as address, blocking.Peer(blocking.connect_tcp(*address)) as peer:
        with socket.create_connection(address, PATIENCE) as raw, raw.makefile("rb") as lines:
            # An answer that is larger than the socket's buffers, and is not read for now.
            call = {"jsonrpc": "2.0", "id": "x" * 8_000_000, "method": "add", "params": [1]}
            raw.sendall(b"nonsense\n%b\n" % json.dumps(call).encode())
            assert peer.call_batch([("add", [n, 1]) for n in range(500)]) == list(range(1, 501))
            assert json.loads(lines.readline())["error"]["code"] == -32700
            assert json.loads(lines.readline())["id"] == call["id"]
        with pytest.raises(RPCError, match="internal error"):
            peer.call("add", ["text"])
        assert peer.call("add", [2, 3]) == 5


def test_twisted_calls_back_and_passes_a_cancel_along():
    with tcp_server("jsonrpc_twisted") as address:
        transport, connection = blocking.connect_tcp(*address), Connection(cancellation="lsp")
        with transport:
            lines = blocking.read_frames(transport, NDJSONDecoder())

            def exchange():
                transport.send(connection.data_to_send())
                return json.loads(next(lines))

            sleeping = connection.send_request("sleep", [3600])
            asking = connection.send_request("ask_back", ["name"])
            question = exchange()
            transport.send(b'{"jsonrpc": "2.0", "id": %d, "result": "Ada"}\n' % question["id"])
            assert exchange() == {"jsonrpc": "2.0", "id": asking, "result": "Ada"}

            connection.cancel(sleeping)
            assert exchange()["error"]["code"] == -32800

            asking = connection.send_request("ask_back", ["name"])
            question = exchange()
            connection.cancel(asking)
            assert exchange()["params"] == {"id": question["id"]}
            assert exchange()["error"]["code"] == -32800


def test_run_jobs_returns_all_but_the_jobs():
    ours, theirs, heard = Connection(), Connection(), []
    dispatcher = Dispatcher(ours, {"add": sum, "hear": heard.append})
    ours.send_request("ask")
    theirs.send_notification("hear", [1])
    theirs.send_request("add", ["text"])
    theirs.send_request("add", [2, 3])
    theirs.send_result(*theirs.receive_data(ours.data_to_send()), "answer")
    dispatcher.receive_data(theirs.data_to_send())
    failure, outcome = dispatcher.run_jobs()
    assert (type(failure), type(failure.error)) == (HandlerFailed, TypeError)
    assert (outcome, heard, dispatcher.idle) == (CallSucceeded(1, "answer"), [[1]], True)
    assert theirs.receive_data(ours.data_to_send())[1] == CallSucceeded(2, 5)


def test_an_a2a_stream_over_httpx_is_cut_and_resumed():
    port, text = peers.free_port(), " ".join(f"word{number}" for number in range(200))
    command = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", "echo", "--port", str(port)]
    with (
        peers.listening(command, port),
        CuttingProxy(port, seed=1, cuts=5, span=(6000, 9000)) as proxy,
    ):
        done = run("a2a_httpx", proxy.url, text)
    assert done.stdout == f"{text}\n"
    assert done.stderr.count("resuming") == proxy.cuts_made == 5
