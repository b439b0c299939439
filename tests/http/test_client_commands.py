"""`sansio sse` and `sansio ndjson`."""

import json
import signal
import subprocess
import sys

import pytest

from sansio.runtimes.cli import main
from tests.http.scripted import (
    CLOSE,
    HANG,
    NO_CONTENT,
    Authority,
    Scripted,
    chunk,
    head,
    no_proxies,  # noqa: F401
    streamed,
    unused_url,
    whole,
)

NDJSON = "application/x-ndjson"


@pytest.fixture
def run(capfd):
    return lambda *argv: (main(list(map(str, argv))), *capfd.readouterr())


def test_sse_resumes_and_exits_0_on_204(run):
    first = [head(), chunk(b"retry: 1\nid: 1\nevent: a\ndata: \xc3\xa9\n\nid: 2\ndata: ha"), CLOSE]
    with Scripted(first, streamed(b"id: 2\ndata: half\n\n"), NO_CONTENT) as server:
        status, out, err = run("sse", server.url, "--last-event-id", "0", "-H", "X-A:  é: b")
    assert (status, err.count("reconnecting")) == (0, 2)
    assert out == '{"event":"a","data":"é","id":"1"}\n{"event":"message","data":"half","id":"2"}\n'
    assert server.header("last-event-id") == ["0", "1", "2"]
    assert server.header("x-a") == ["Ã©: b"] * 3


@pytest.mark.parametrize("flags", [["--no-reconnect"], ["--data", '{"a": 1}'], ["--data", "null"]])
def test_one_request_ends_well_or_badly(run, flags):
    with Scripted(streamed(b"data: a\n\n"), [head(), chunk(b"data: a\n\n"), CLOSE]) as server:
        clean, cut = run("sse", server.url, *flags), run("sse", server.url, *flags)
    assert (clean[0], clean[2], cut[0], cut[1]) == (0, "", 1, clean[1])
    assert "cut short" in cut[2]
    assert [request.body.decode() for request in server.requests] == ["".join(flags[1:])] * 2


def test_sse_gives_up(run):
    with Scripted(streamed(b"retry: 0\n\n")) as server:
        status, _, err = run("sse", server.url, "--max-tries", 1)
    assert (status, len(server.requests)) == (1, 2)
    assert "gave up" in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ndjson_posts_a_file_and_prints_up_to_a_bad_line(run, tmp_path, encoding):
    (file := tmp_path / "body.json").write_text('["é"]\r\n', encoding=encoding, newline="")
    with Scripted(streamed(b'{"a": 1.10}\r\n\n[2', b"]\noops\n3\n", kind=NDJSON)) as server:
        status, out, err = run("ndjson", server.url, "--data", f"@{file}")
    assert (status, out) == (1, '{"a":1.10}\n[2]\n')
    assert "message 3" in err and "oops" in err
    assert server.requests[0].body == '["é"]\r\n'.encode()
    assert server.header("content-type") == ["application/json"]


@pytest.mark.parametrize("command", ["sse", "ndjson"])
def test_the_peers_faults_exit_1(run, command):
    sock, nowhere = unused_url()
    refusal = whole(b'{"why": "expired"}', 401, WWW_Authenticate="Bearer")
    with sock, Scripted(refusal, whole(b"<p>", kind="text/html"), HANG) as server:
        for argv, text in [
            ([server.url], 'HTTP 401 Reason (WWW-Authenticate: Bearer): {"why": "expired"}'),
            ([server.url], "text/html"),
            ([server.url, "--timeout", 0.05], "took over 0.05 s"),
            ([nowhere], "cannot connect to 127.0.0.1"),
        ]:
            status, out, err = run(command, *argv)
            assert (status, out, err.count("\n")) == (1, "", 1)
            assert text in err


@pytest.mark.parametrize(
    "flags",
    [
        ["-H", "Bearer hush"],
        ["-H", "A: hush\r\nB: c"],
        ["--data", "{a}"],
        ["--data", "@no-such-file"],
        ["--last-event-id", "a\nb"],
        ["--cacert", "no-such-file"],
    ],
)
def test_bad_arguments_exit_2(run, flags):
    with Scripted(NO_CONTENT) as server:
        status, _, err = run("sse", server.url, *flags)
    assert (status, server.connections) == (2, 0)
    assert err and "hush" not in err


def test_tls_and_a_log_that_replays(run, tmp_path):
    authority, ca, log = Authority(), tmp_path / "ca.pem", tmp_path / "log"
    authority.ca.cert_pem.write_to_path(ca)
    with Scripted(streamed(b"data: a\n\n"), tls=authority.server()) as server:
        argv = "sse", server.url, "--no-reconnect", "-H", "Authorization: Bearer sesame-123"
        assert "certificate" in run(*argv)[2]
        status, _, err = run(*argv, "--cacert", ca, "-vv", "--log", log)
    assert status == 0 and "Authorization" in err
    assert "sesame" not in err + log.read_text()
    assert run("log", log, "--raw")[1] == "data: a\n\n"


@pytest.mark.posix("signals")
def test_events_are_printed_at_once_and_ctrl_c_is_quiet():
    with Scripted([head(), chunk(b"data: a\n\n"), HANG]) as server:
        argv = [sys.executable, "-m", "sansio.runtimes.cli", "sse", server.url]
        with subprocess.Popen(
            argv,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            line = process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (process.wait(), process.stderr.read()) == (130, b"")
    assert json.loads(line)["data"] == "a"
