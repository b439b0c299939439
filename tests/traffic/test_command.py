"""`-v`, `-vv`, `--log` and `sansio log`, against a real server."""

import re
import subprocess
import sys

import pytest

from sansio.http.server import ServerResponse, StreamResponse
from sansio.runtimes.blocking import TrafficLog
from sansio.runtimes.blocking.http import serve


def sansio(*arguments, input=None):
    command = [sys.executable, "-m", "sansio.runtimes.cli", *map(str, arguments)]
    return subprocess.run(command, input=input, capture_output=True, timeout=60)


def app(request):
    def cut(stream):
        stream.send(b"retry: 1\nid: 1\ndata: one\n\nid: 2\ndata: tw")
        stream.abort()

    def rest(stream):
        stream.send_event("two", id="2")

    producer = {None: cut, "1": rest}.get(request.headers.get("last-event-id"))
    return StreamResponse.sse(producer) if producer else ServerResponse(status=204)


def follow(*flags):
    with serve(app) as server:
        url = f"{server.url}/?token=hunter2"
        result = sansio("sse", url, "-H", "Authorization: Bearer sk-123456", *flags)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    path = tmp_path_factory.mktemp("traffic") / "session.jsonl"
    return path, follow("-vv", "--log", path)


def test_vv_and_the_file_have_headers_and_bodies_but_no_secret(session):
    path, result = session
    assert b"Authorization: ***" in result.stderr and b"| data: one" in result.stderr
    for text in result.stderr, path.read_bytes():
        assert b"sk-123456" not in text and b"hunter2" not in text


def test_v_has_neither_headers_nor_bodies(session):
    result = follow("-v")
    assert b"204 for GET" in result.stderr
    assert b"Authorization" not in result.stderr and b"data: one" not in result.stderr
    assert result.stdout == session[1].stdout


def test_log_pairs_and_times(session):
    shown = sansio("log", session[0]).stdout.decode()
    replies = re.findall(r"#(\d) <- (\d+) for GET \S+token=\*\*\* \([\d.]+ ms\)", shown)
    assert replies == [("1", "200"), ("2", "200"), ("3", "204")]
    assert "data: one" not in shown and "Without a reply" not in shown
    shown = sansio("log", "-v", "--connection", 2, session[0]).stdout
    assert b"| data: two" in shown and b"#1" not in shown


def test_raw_replays_through_decode(session):
    path, result = session
    raw = sansio("log", "--raw", "-", input=path.read_bytes()).stdout
    assert sansio("decode", "sse", input=raw).stdout == result.stdout
    assert result.stdout.count(b"\n") == 2


def test_unanswered_requests_and_records_before_a_fault_are_shown(tmp_path):
    path = tmp_path / "log"
    with TrafficLog(file=path) as log:
        log.stream("agent", "ndjson").sent(b'{"jsonrpc":"2.0","id":7,"method":"hang"}\n')
    path.write_bytes(path.read_bytes() + b"oops\n")
    result = sansio("log", path)
    assert re.search(rb"Without a reply:\n.* request hang id=7\n$", result.stdout)
    assert result.returncode == 1 and b"line 5 is not a record" in result.stderr


def test_a_missing_file_or_connection_is_named(session, tmp_path):
    result = sansio("log", tmp_path / "absent")
    assert result.returncode == 1 and b"absent" in result.stderr
    result = sansio("log", session[0], "--connection", 9)
    assert result.returncode == 1 and b"no connection #9" in result.stderr
