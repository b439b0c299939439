"""`sansio bench`: what it reads, checks and refuses. No time is asserted."""

import json

import pytest

import sansio
from sansio import content_length, sse
from sansio.runtimes.cli import _bench_peers, main
from sansio.runtimes.cli._bench_race import Contender

MESSAGES = [sansio.dumps({"n": number, "text": "größer"}) for number in range(20)]
CAPTURES = {
    "sse": b"".join(sse.encode(message.decode()) for message in MESSAGES),
    "ndjson": b"\n".join(MESSAGES) + b"\n",
    "content-length": b"".join(map(content_length.encode, MESSAGES)),
}
OURS = ["sansio, C", "sansio, pure"] if sansio.ACCELERATED else ["sansio, pure"]


@pytest.fixture
def bench(tmp_path, capfd, monkeypatch):
    monkeypatch.delitem(_bench_peers._DECODERS["sse"], "openai")  # It takes seconds to import.

    def run(capture, *options):
        (tmp_path / "capture").write_bytes(capture)
        status = main(["bench", str(tmp_path / "capture"), "--seconds", "0", *options])
        out, err = capfd.readouterr()
        return status, json.loads(out) if "--json" in options else out + err

    return run


def names(report, job):
    return [result["name"] for result in report["results"] if result["job"] == job]


@pytest.mark.parametrize(
    ("framing", "peer"),
    [("sse", "httpx-sse"), ("ndjson", "httpx"), ("content-length", "python-lsp-jsonrpc")],
)
def test_both_jobs_are_timed_on_both_paths_beside_the_peers(bench, framing, peer):
    status, report = bench(CAPTURES[framing], "--json", "--chunk-size", "7")
    assert (status, report["framing"], report["messages"], report["notes"]) == (0, framing, 20, [])
    assert {*OURS, peer} <= set(names(report, "frames"))
    assert {*OURS, f"{peer} + msgspec"} <= set(names(report, "objects"))
    assert all(result["ns_per_message"] > 0 for result in report["results"])


@pytest.mark.parametrize("framing", ["sse", "ndjson"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda wire: wire.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda wire: b"\xef\xbb\xbf" + wire.rstrip(),
        lambda wire: b"HTTP/2 200\r\nserver: x\r\n\r\n" + wire,
    ],
    ids=["PowerShell", "an editor", "curl -i"],
)
def test_a_capture_is_read_as_people_save_it(bench, framing, saved):
    status, report = bench(saved(CAPTURES[framing]), "--json")
    assert (status, report["framing"], report["messages"]) == (0, framing, 20)


def test_events_that_are_not_json_count_as_frames_only(bench):
    status, text = bench(b": hello\n\n" + CAPTURES["sse"] + b"data: [DONE]\n\n")
    assert status == 0
    assert "21 messages" in text and "Bytes to objects" in text and "objects: 1 of them" in text
    assert names(bench(b"data: plain text\n\n", "--json")[1], "objects") == []


def test_a_peer_that_is_wrong_or_broken_is_left_out_and_named(bench, monkeypatch):
    wrong = Contender("lossy", lambda work, emit: emit(b"{}"))
    peers = {"json": lambda: wrong, "csv": lambda: 1 / 0, "not_installed": None}
    monkeypatch.setitem(_bench_peers._DECODERS, "ndjson", peers)
    report = bench(CAPTURES["ndjson"], "--json")[1]
    assert names(report, "frames") == OURS
    assert "lossy is left out of the frames: it gives 1 messages instead of 20." in report["notes"]
    assert report["notes"][0].startswith("csv is left out")


@pytest.mark.parametrize(
    ("capture", "options", "cause"),
    [
        (b"", [], "is empty"),
        (b" \r\n", ["--framing", "sse"], "is empty"),
        (b"name,age\nx,1\n", [], "is not a capture of"),
        (b"\x1f\x8b\x08\0", [], "looks like gzip"),
        (b'{\n  "a": 1\n}\n', [], "looks like indented JSON"),
        (b": only a comment\n\n", [], "no sse messages"),
        (CAPTURES["ndjson"], ["--framing", "sse"], "looks like NDJSON"),
        (CAPTURES["sse"], ["--framing", "ndjson"], "looks like an event stream"),
        (CAPTURES["content-length"][:-3], [], "not a whole capture"),
        (CAPTURES["sse"], ["--chunk-size", "0"], "--chunk-size must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_gets_a_clear_error(bench, capture, options, cause):
    status, text = bench(capture, *options)
    assert status and text.startswith("sansio: ") and cause in text
