import json
import signal
import subprocess
import sys

import pytest

from sansio import content_length
from sansio.runtimes.cli import decode, main

BOM = b"\xef\xbb\xbf"
MESSAGES = [{"a": "café"}, [2]]
SAMPLES = {
    "sse": (
        "event: e\nid: 1\ndata: café\n\n: ping\n\ndata: a\ndata: [DONE]\n\n".encode(),
        [
            {"event": "e", "data": "café", "id": "1"},
            {"event": "message", "data": "a\n[DONE]", "id": "1"},
        ],
    ),
    "ndjson": ('{"a": "café"}\n[2]\n'.encode(), MESSAGES),
    "content-length": (
        content_length.encode('{"a": "café"}'.encode()) + content_length.encode(b"[2]"),
        MESSAGES,
    ),
}
SAVED = {
    "clean": lambda wire: wire,
    "bom": lambda wire: BOM + wire,
    "crlf": lambda wire: wire.replace(b"\n", b"\r\n"),
    "blank-lines": lambda wire: b"\n\n" + wire + b"\n \n",
    "no-last-newline": lambda wire: wire.removesuffix(b"\n"),
    "trimmed": bytes.strip,
    "utf-16": lambda wire: wire.decode().encode("utf-16"),
    "utf-16-be": lambda wire: wire.decode().encode("utf-16-be"),
}
COMMAND = [sys.executable, "-m", "sansio.runtimes.cli", "decode"]


@pytest.fixture(params=[1, 65536], ids=["trickling", "whole"])
def run(request, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(decode, "_CHUNK", request.param)

    def run(framing, wire, *options):
        (tmp_path / "capture").write_bytes(wire)
        status = main(["decode", framing, str(tmp_path / "capture"), *options])
        out, err = capsys.readouterr()
        return status, out, err

    return run


def parsed(out):
    return [json.loads(line) for line in out.splitlines()]


@pytest.mark.parametrize("saved", SAVED)
def test_files_as_people_save_them(run, framing, saved):
    wire, expected = SAMPLES[framing]
    status, out, _ = run(framing, SAVED[saved](wire))
    assert (status, parsed(out)) == (0, expected)


@pytest.mark.parametrize("framing", ["sse", "ndjson"])
@pytest.mark.parametrize("saved", ["clean", "bom", "utf-16"])
@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/2 200 \r\ndata: a header\r\n\r\n" + BOM,
        b"HTTP/1.1 100 Continue\n\nHTTP/1.1 302 Found\nLocation: /b\n\nHTTP/1.1 200 OK\n\n",
    ],
)
def test_a_curl_capture(run, framing, saved, head):
    wire, expected = SAMPLES[framing]
    status, out, err = run(framing, SAVED[saved](head + wire))
    assert (status, parsed(out), err) == (0, expected, "")


@pytest.mark.parametrize(
    ("framing", "wire", "printed", "words"),
    [
        ("ndjson", b"1\n\n\r\n{oops}\n2\n", 1, "line 4: not JSON"),
        ("ndjson", b"HTTP/2 200\n\n1\nNaN", 1, "line 4: not JSON (NaN"),
        ("ndjson", b'1\n"caf\xe9"\n', 1, "line 2: not UTF-8"),
        ("ndjson", b"[" * 50_000, 0, "line 1: "),
        ("ndjson", b"{\n  1\n}\n", 0, "indented JSON"),
        ("ndjson", b"1\r2\r", 0, "a CR without an LF"),
        ("ndjson", content_length.encode(b"{}"), 0, "looks like Content-Length framing"),
        ("ndjson", b"\x1f\x8b\x08\x00", 0, "gzip"),
        ("ndjson", "1\n2".encode("utf-16")[:-1], 1, "UTF-16"),
        ("content-length", content_length.encode(b"1") + b"oops\n", 1, "at byte 22: expected a"),
        ("content-length", content_length.encode(b"1") + content_length.encode(b"{"), 1, "age 2"),
        ("content-length", b'{"a":1}\n', 0, "looks like NDJSON"),
        ("sse", b'data: 1\n\ndata: {"cut":', 1, "ends inside an event"),
        ("sse", b'{"error":"no"}\n', 0, "no events"),
        ("sse", b"HTTP/1.1 401 Unauthorized\r\n\r\nno key", 0, "401 Unauthorized: 'no key'"),
        (
            "sse",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n",
            0,
            "--raw",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_prints_what_came_before_then_where_and_why(run, framing, wire, printed, words):
    status, out, err = run(framing, wire)
    assert (status, len(parsed(out))) == (1, printed)
    assert words in err


@pytest.mark.parametrize("wire", [b"", b"\n", b": ping\n\n", b"retry: 5\n\n"])
def test_a_stream_may_have_no_events(run, wire):
    assert run("sse", wire) == (0, "", "")


def test_a_message_becomes_one_line_with_its_values_as_written(run):
    body = '{\n  "a b": [1.10, 1e400, %s],\r\n  "\\" ": "\u2028\\ud800"\n}' % ("9" * 5000)
    line = '{"a b":[1.10,1e400,%s],"\\" ":"\\u2028\\ud800"}\n' % ("9" * 5000)
    assert run("content-length", content_length.encode(body.encode())) == (0, line, "")


@pytest.mark.parametrize("framing", ["ndjson", "content-length"])
def test_lenient_reports_stray_text(run, framing):
    status, out, err = run(framing, b"\x1b[1mServer v1\n" + SAMPLES[framing][0], "--lenient")
    assert (status, parsed(out)) == (0, MESSAGES)
    assert r"'\x1b[1mServer v1'" in err


def test_the_limit_can_be_set(run):
    status, out, err = run("ndjson", b"1\n22222\n", "--max-size", "4")
    assert (status, out) == (1, "1\n")
    assert "limit of 4 bytes" in err
    assert run("ndjson", b"", "--max-size", "0")[0] == 2


def test_a_missing_file_is_named(tmp_path, capsys):
    assert main(["decode", "sse", str(tmp_path / "absent")]) == 1
    assert "absent" in capsys.readouterr().err


@pytest.mark.posix("signals")
@pytest.mark.parametrize(
    ("framing", "wire"),
    [("sse", b"data: 1\r\r"), ("ndjson", b"1\n"), ("content-length", content_length.encode(b"1"))],
)
def test_live_input_streams_until_it_is_interrupted(framing, wire):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, framing], bufsize=0, **pipes) as child:
        for _ in range(2):
            child.stdin.write(wire)
            assert b"1" in child.stdout.readline()
        if sys.platform != "win32" and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            child.send_signal(signal.SIGINT)
            assert (child.wait(), child.stderr.read()) == (130, b"")


def test_a_closed_stdout_ends_it_quietly():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "ndjson"], bufsize=0, **pipes) as child:
        child.stdout.close()
        child.stdin.write(b"1\n")
        assert (child.wait(), child.stderr.read()) == (0, b"")


def test_an_option_may_come_before_the_file(tmp_path, capsys):
    (tmp_path / "capture").write_bytes(b"[1]\n")
    assert main(["decode", "ndjson", "--lenient", str(tmp_path / "capture")]) == 0
    assert capsys.readouterr().out == "[1]\n"


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_a_standard_stream_that_was_closed_at_the_start(stream, tmp_path, capsys, monkeypatch):
    (tmp_path / "capture").write_bytes(b"[1]\n")
    with monkeypatch.context() as patch:
        patch.setattr(f"sys.{stream}", None)
        file = "-" if stream == "stdin" else str(tmp_path / "capture")
        assert main(["decode", "ndjson", file]) == 2
    assert f"there is no {stream}" in capsys.readouterr().err
