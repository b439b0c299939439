"""What is recorded, and where it goes."""

import logging
import os
import stat
import threading

import pytest

from sansio import RemoteProtocolError
from sansio.a2a import AgentCard
from sansio.a2a.server import Agent, Authenticator, api_key_auth
from sansio.runtimes.blocking import TrafficLog, a2a, http
from sansio.traffic import FILE_HEADER, Record, dump_record, load_records, received_stream

RECORD = dump_record(Record(time=1.5, connection=1, kind="open", text="open"))


def texts(log):
    return [record.text for record in log.records if record.level == "info"]


def test_replies_are_paired_with_their_requests_in_both_directions():
    log = TrafficLog()
    tap = log.stream("agent", "ndjson")
    tap.sent(b'{"jsonrpc":"2.0","id":1,"method":"prompt"}\n')
    tap.received(b'[{"jsonrpc":"2.0","id":1,"method":"ask"},{"jsonrpc":"2.0","method":"tick"}]\n')
    tap.sent(b'{"jsonrpc":"2.0","id":1,"error":{"code":-1,"message":"no"}}\n')
    tap.received(b'{"jsonrpc":"2.0","id":"1","result":0}\n{"jsonrpc":"2.0","id":1,')
    tap.received(b'"result":0}\nstray print\n' + b"[" * 5000 + b"\n")
    tap.close("exit status 3")
    tap.close()
    assert texts(log) == [
        "open agent (ndjson)",
        "request prompt id=1",
        "request ask id=1",
        "notification tick",
        "error -1 (no) for ask id=1",
        'result for id="1"',
        "result for prompt id=1",
        "message, 11 bytes",
        "message, 5000 bytes",
        "closed: exit status 3",
    ]
    request, reply = (record for record in log.records if record.call == 1)
    assert reply.elapsed == pytest.approx(reply.time - request.time)


def test_a_framing_fault_is_noted_and_the_bytes_still_kept():
    log = TrafficLog()
    tap = log.stream("peer", "content-length")
    tap.received(b"Content-Length: x\r\n\r\n")
    tap.received(b"more")
    assert texts(log)[-1].startswith("no more messages are listed")
    assert received_stream(log.records) == b"Content-Length: x\r\n\r\nmore"


@pytest.mark.parametrize(
    ("level", "kinds"),
    [("info", "request reply close"), ("debug", "request headers data reply close")],
)
def test_levels_and_logging(caplog, level, kinds):
    caplog.set_level(logging.DEBUG, "sansio.traffic")
    log = TrafficLog(level=level)
    tap = log.http("PUT", "http://h/", {"A": "b"})
    tap.sent(b"body")
    tap.response(204, {})
    tap.close()
    assert [record.kind for record in log.records] == kinds.split()
    assert [entry.traffic for entry in caplog.records] == log.records
    assert [entry.levelname.lower() for entry in caplog.records] == [r.level for r in log.records]
    assert caplog.messages[0] == "#1 -> PUT http://h/"


def test_the_buffer_keeps_the_newest_and_the_file_keeps_all(tmp_path):
    with TrafficLog(file=tmp_path / "log", max_bytes=5000) as log:
        tap = log.stream("peer", "")
        for byte in range(256):
            tap.received(bytes([byte]) * 1000 + b"\n")
    assert [record.data[0] for record in log.records] == [252, 253, 254, 255]
    with open(tmp_path / "log", "rb") as file:
        saved = list(load_records(file))
    assert saved[-4:] == log.records
    assert received_stream(saved) == b"".join(bytes([n]) * 1000 + b"\n" for n in range(256))


@pytest.mark.posix("file modes")
def test_the_file_is_private_and_current_before_close(tmp_path):
    path = tmp_path / "log"
    path.write_text("old")
    path.chmod(0o644)
    with TrafficLog(file=path) as log:
        log.stream("peer", "sse")
        assert path.read_bytes() == FILE_HEADER + dump_record(log.records[0])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_spares_the_connection_and_is_reported_at_close():
    log = TrafficLog(file="/dev/full")
    log.stream("peer", "ndjson").sent(b"1\n")
    assert log.records[-1].data == b"1\n"
    with pytest.raises(OSError, match="the traffic log is incomplete"):
        log.close()


def test_threads_share_a_log(tmp_path):
    def talk(tap):
        for n in range(200):
            tap.received(b"%d\n" % n)

    with TrafficLog(file=tmp_path / "log") as log:
        threads = [threading.Thread(target=talk, args=[log.stream("p", "ndjson")]) for _ in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    saved = list(load_records((tmp_path / "log").read_bytes().splitlines(keepends=True)))
    for connection in 1, 2, 3, 4:
        assert received_stream(saved, connection=connection).split() == [
            b"%d" % n for n in range(200)
        ]


def test_a_peer_cannot_steer_a_terminal_or_forge_a_line():
    log = TrafficLog()
    log.stream("p", "ndjson").received(b'{"jsonrpc":"2.0","method":"a\\n#1 \\u001b[2J"}\n\x1b\xff')
    assert str(log.records[1]) == r"#1 <- notification a\n#1 \x1b[2J"
    assert str(log.records[2]).split("\n")[1] == r"#1 <-   | \x1b\xff"


def exchanges(kind, *replies):
    log = TrafficLog()
    for status, body, reason in replies:
        tap = log.http("GET", "http://h/", {})
        tap.response(status, {"Content-Type": kind})
        tap.received(body)
        tap.close(reason)
    return received_stream(log.records)


def test_the_received_stream_is_what_a_resuming_client_used():
    assert (
        exchanges(
            "text/event-stream",
            (200, b"data: 1\r\n\r\ndata: ha", "reset"),
            (503, b"data: busy\n\n", ""),
            (200, b"\xef\xbb\xbfdata: 2\n\nid: 9\n", "reset"),
            (204, b"", ""),
        )
        == b"data: 1\r\n\r\ndata: 2\n\n"
    )
    replies = (200, b"1\n2", ""), (200, b"3\n4", "reset"), (200, b"5\n6", "reset")
    assert exchanges("application/x-ndjson", *replies) == b"1\n2\n3\n5\n6"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([b'{"format": "sansio-traffic", "version": 2}\n'], "version 2.*upgrade"),
        ([RECORD], "not a traffic log"),
        ([FILE_HEADER.decode().encode("utf-16")], "UTF-16"),
        ([FILE_HEADER, RECORD.replace(b"}", b',"direction":"Sent"}')], "line 2 .*'Sent'"),
        ([FILE_HEADER, b"[]\n"], "line 2 is not a record"),
        ([FILE_HEADER, b'{"time":1,"kind":"open"}\n'], "line 2 .* no 'connection'"),
        ([FILE_HEADER, RECORD.replace(b"1.5", b"NaN")], "line 2 .* 'time'"),
        ([FILE_HEADER, RECORD.replace(b'"text"', b'"base64":"!!","text"')], "line 2"),
    ],
)
def test_bad_files(lines, message):
    with pytest.raises(RemoteProtocolError, match=message):
        list(load_records(lines))


def test_a_file_that_an_editor_or_a_crash_has_touched():
    extended = RECORD.replace(b"}\n", b',"call":null,"new":1}\r\n')
    first, cut = load_records([b"\xef\xbb\xbf" + FILE_HEADER, b"\r\n", extended, RECORD[:9]])
    assert dump_record(first) == RECORD
    assert (cut.kind, cut.text) == ("note", "the log is cut short here")


@pytest.mark.parametrize("place", ["header", "query", "cookie", "hook"])
def test_the_credential_of_an_agents_own_authenticator_is_masked(place):
    def hook(request):
        return "ada" if request.headers.get("door") == "open-sesame" else None

    way = Authenticator(hook)
    if place != "hook":
        way = api_key_auth({"open-sesame": "ada"}, name="door", location=place)
    query = "?door=open-sesame" * (place == "query")
    headers = {"query": {}, "cookie": {"Cookie": "door=open-sesame"}}.get(
        place, {"Door": "open-sesame"}
    )
    agent, log = Agent(AgentCard(name="a"), lambda ctx: "hi", authenticate=[way]), TrafficLog()
    with a2a.serve(agent, log=log) as server, http.Client(base_url=server.url + query) as client:
        for path in "/.well-known/agent-card.json", "/tasks":
            client.fetch(path, headers=headers | {"A2A-Version": "1.0"})
    assert [record.status for record in log.records if record.kind == "reply"] == [200, 200]
    assert "sesame" not in repr(log.records)
