"""JSON-RPC with real child processes: `sansio rpc`, and peers that die or misbehave."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from sansio import ConnectionClosed, Noise, content_length
from sansio.http.server import ServerResponse
from sansio.runtimes import blocking
from sansio.runtimes.blocking import http
from tests.harness import RUNTIMES
from tests.jsonrpc.test_connection import VECTORS, line, summary

SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]
ECHO = [*SANSIO, "rpc", "echo"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
runtimes = pytest.mark.parametrize("runtime", RUNTIMES)


def python(source):
    return [sys.executable, "-c", source]


def call(*args):
    done = subprocess.run([*SANSIO, "rpc", "call", *args], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


@runtimes
def test_echo_answers_a_whole_file(runtime, tmp_path):
    frames = [vector["wire"].encode("latin-1") for vector in VECTORS] * 50
    (tmp_path / "in").write_bytes(b"".join(map(content_length.encode, frames)))
    with open(tmp_path / "in") as stdin, open(tmp_path / "out", "w") as stdout:
        command = [*ECHO, "--framing", "content-length", "--runtime", runtime]
        subprocess.run(command, stdin=stdin, stdout=stdout, stderr=subprocess.DEVNULL, check=True)
    replies = content_length.ContentLengthDecoder().receive_data((tmp_path / "out").read_bytes())
    expected = [summary(vector["reply"]) for vector in VECTORS if vector["reply"]] * 50
    assert sorted(str(summary(json.loads(r))) for r in replies) == sorted(map(str, expected))


@runtimes
def test_echo_answers_what_came_before_a_framing_fault(runtime):
    wire = content_length.encode(line(id=1, method="echo")) + line(id=2, method="echo")
    command = [*ECHO, "--framing", "content-length", "--runtime", runtime]
    done = subprocess.run(command, input=wire, capture_output=True)
    assert (done.returncode, done.stdout.count(b'"result"')) == (1, 1)
    assert b"looks like NDJSON" in done.stderr and b"Traceback" not in done.stderr


@pytest.mark.posix("signals")
@runtimes
@pytest.mark.parametrize("ending", ["interrupt", "closed stdout"])
def test_echo_ends_quietly(runtime, ending):
    with subprocess.Popen([*ECHO, "--runtime", runtime], bufsize=0, **PIPES) as child:
        child.stdin.write(line(id=1, method="echo"))
        assert json.loads(child.stdout.readline())["id"] == 1
        if ending == "interrupt":
            child.send_signal(signal.SIGINT)
        else:
            child.stdout.close()
            child.stdin.write(line(id=2, method="echo") + b'{"cut')
        assert child.wait(30) == (130 if ending == "interrupt" else 0)
        assert child.stderr.read() == b""


@pytest.mark.posix("signals")
@runtimes
def test_echo_on_tcp_answers_each_connection_to_its_end(runtime):
    with subprocess.Popen([*ECHO, "--runtime", runtime, "--port", "0"], **PIPES) as server:
        try:
            address = server.stderr.readline().split()[-1].decode()
            with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as client:
                client.sendall(line(id=1, method="echo") + line(id=2, method="echo").rstrip())
                client.shutdown(socket.SHUT_WR)
                with client.makefile() as replies:
                    assert [json.loads(reply)["id"] for reply in replies] == [1, 2]
            assert json.loads(call("echo", '["é"]', "--connect", address).stdout) == ["é"]
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(30) == 130


@pytest.mark.parametrize(
    ("args", "status", "text"),
    [
        (["echo", '{"n": 18446744073709551617}', "--", *ECHO], 0, '{"n":18446744073709551617}\n'),
        (["echo", "--timeout", "inf", "[1]", "--", *ECHO], 0, "[1]\n"),
        (["echo", "--", ""], 2, "is empty"),
        (["gone", "--", *ECHO], 1, "method not found: gone (error -32601)"),
        (["echo", "--framing", "content-length", "--", *ECHO], 1, "looks like NDJSON"),
        (["echo", "--", *python("import sys; sys.exit('no \\x1b[2J')")], 1, "no \\u001b[2J"),
        (["echo", "--", "no-such-program"], 1, "no-such-program"),
        (["echo", "--timeout", "0.1", "--", *python("input(); input()")], 1, "within 0.1 s"),
        (
            [
                "echo",
                "--",
                *python("""print('{"id":null,"error":"eh?"}', flush=True); input(); input()"""),
            ],
            1,
            "eh?",
        ),
        (["echo", "7", "--", *ECHO], 2, "object or array"),
        (["echo", "--connect", "nowhere"], 2, "HOST:PORT"),
        (["echo"], 2, "give one of"),
    ],
)
def test_call(args, status, text):
    done = call(*args)
    assert done.returncode == status
    assert text in (done.stderr if status else done.stdout)


@pytest.mark.posix("signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_to_call_ends_its_child(name):
    number = getattr(signal, name)
    child = python("import os, time; print(os.getpid(), flush=True); time.sleep(60)")
    with subprocess.Popen([*SANSIO, "rpc", "call", "m", "--lenient", "--", *child], **PIPES) as run:
        pid = int(run.stderr.readline().split(b"'")[1])
        run.send_signal(number)
        assert (run.wait(30), run.stderr.read()) == (128 + number, b"")
    with pytest.raises(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def test_a_flood_of_bad_messages_cannot_block_echo_on_an_unread_stderr():
    with subprocess.Popen(ECHO, **PIPES) as child:
        child.stdin.write(b"oops\n" * 5000)
        child.stdin.close()
        assert len(child.stdout.readlines()) == 5000
        assert b"debug level" in child.stderr.readlines()[-1]


@pytest.mark.posix("/dev/full")
@runtimes
def test_echo_reports_a_full_disk(runtime):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*ECHO, "--runtime", runtime],
            input=line(id=1, method="echo"),
            stdout=full,
            stderr=subprocess.PIPE,
        )
    assert (done.returncode, b"No space left" in done.stderr) == (1, True)


def test_call_over_http():
    def app(request):
        result = [request.json()["params"], request.headers["x-key"]]
        return ServerResponse.json({"jsonrpc": "2.0", "id": request.json()["id"], "result": result})

    with http.serve(app) as server:
        assert call("m", "[1]", "--url", server.url, "-H", "X-Key: k").stdout == '[[1],"k"]\n'


async def test_a_dying_child_fails_every_call_and_keeps_what_it_sent(rt):
    source = (
        f"import sys; input(); input(); print({line(method='last').decode()!r}); sys.exit('boom')"
    )
    seen = []
    handlers = {"last": lambda params, context: seen.append(context.method)}
    async with rt.enter(
        rt.api.Peer(await rt(rt.api.spawn(python(source))), handlers=handlers)
    ) as peer:
        pending = [rt.spawn(peer.call, "m") for _ in range(2)]
        for attempt in (*pending, None):
            with pytest.raises(ConnectionClosed, match="boom") as caught:
                await (attempt or rt(peer.call("later")))
            assert (caught.value.returncode, caught.value.stderr.strip(), seen) == (
                1,
                "boom",
                ["last"],
            )


@pytest.mark.posix("sh")
async def test_a_sender_does_not_outlive_a_child_whose_pipes_a_grandchild_holds(rt):
    child = await rt(rt.api.spawn(["sh", "-c", "exec 3<&0; sleep 60 <&3 & read x; exit 7"]))
    async with rt.enter(rt.api.Peer(child)) as peer:
        with pytest.raises(ConnectionClosed) as caught:
            while True:
                await rt(peer.notify("m", ["x" * 10_000]))
        assert caught.value.returncode == 7


@pytest.mark.posix("sh")
@pytest.mark.parametrize("framing", ["ndjson", "content-length"])
async def test_a_child_with_a_banner(rt, framing):
    script = 'echo Welcome; printf "ready> "; exec "$@"'
    child = await rt(rt.api.spawn(["sh", "-c", script, "sh", *ECHO, "--framing", framing]))
    noise = []
    options = {"framing": framing, "lenient": True, "on_problem": noise.append}
    async with rt.enter(rt.api.Peer(child, **options)) as peer:
        assert await rt(peer.call("echo", ["x" * 200_000])) == ["x" * 200_000]
    assert noise == [Noise(b"Welcome"), Noise(b"ready> ")]
    assert child.returncode == 0


@runtimes
def test_a_handlers_print_goes_to_stderr(runtime):
    source = f"""
import anyio, logging
from sansio.runtimes import aio, blocking
handlers = {{"m": lambda params, context: print("stray") or len(logging.root.handlers)}}
async def main():
    async with aio.Peer(await aio.stdio(), handlers=handlers) as peer:
        await peer.wait_closed()
if {runtime!r} == "blocking":
    with blocking.Peer(blocking.stdio(), handlers=handlers) as peer:
        peer.wait_closed()
else:
    anyio.run(main, backend={runtime!r})
"""
    problems, child = [], blocking.spawn(python(source))
    with blocking.Peer(child, on_problem=problems.append) as peer:
        assert peer.call("m") == 0
    assert (problems, child.stderr, child.returncode) == ([], "stray" + os.linesep, 0)
