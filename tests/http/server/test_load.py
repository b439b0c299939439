"""Bursts, slow uploads, the bound on held bodies, departed callers, and what the logs say."""

import logging
import threading
import time

import pytest

from sansio.a2a import AgentCard
from sansio.a2a.server import Agent, Authenticator
from sansio.http import HTTPError
from sansio.http.server import Limits, RequestRejected, ServerConnection, ServerResponse
from sansio.runtimes.blocking import TrafficLog, a2a, http
from tests.harness import PATIENCE
from tests.http.server.hosts import until


async def size(request):
    return ServerResponse.json(len(request.body))


def test_a_burst_is_gathered_into_few_writes(host):
    async def producer(stream):
        for n in range(5000):
            await host.rt(stream.send_event(str(n)))

    host.stream(producer)
    client, wire = host.request(fields="Connection: close\r\n"), b""
    while data := client.socket.recv(1 << 20):
        wire += data
    assert wire.count(b"data: ") == 5000
    assert wire.count(b"\n\n\r\n") < 1000  # Each write is one chunk.


@pytest.mark.parametrize("count", [1, 20])
def test_a_lone_event_and_the_end_of_a_burst_are_not_held_back(host, count):
    read = threading.Event()

    async def producer(stream):
        for _ in range(count):
            await host.rt(stream.send_event("x"))
        if count == 1:
            read.wait(PATIENCE)  # Not even by a producer that then blocks its event loop.
        await host.wait(read)

    host.stream(producer)
    client = host.request()
    client.socket.settimeout(PATIENCE / 2)
    try:
        if host.name == "hypercorn" and count == 1:
            read.set()  # Its own `send` takes turns of the loop.
        client.head()
        assert client.read(9 * count) == b"data: x\n\n" * count
    finally:
        read.set()


@pytest.mark.parametrize(("piece", "pause", "whole"), [(2000, 1, 1), (10, 1, 0), (10**5, 31, 0)])
def test_a_body_may_take_as_long_as_it_keeps_its_pace(piece, pause, whole):
    connection, request = ServerConnection(now=0), None
    connection.receive_data(
        b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (piece * 99)
    )
    try:
        for number in range(99):
            assert connection.next_request(number * pause) is None
            connection.receive_data(bytes(piece))
            request = connection.next_request(number * pause)
    except RequestRejected as rejection:
        assert rejection.status == 408
    assert (request is not None) == whole


def test_a_steady_upload_outlasts_the_request_timeout(host):
    host.start(size, limits=Limits(request_timeout=1))
    client = host.request("POST", fields="Content-Length: 1500000\r\n")
    for _ in range(30):
        client.send(bytes(50_000))
        time.sleep(0.05)
    assert client.reply() == (200, b"1500000")


def test_the_bodies_of_all_connections_are_bounded_together(host):
    started, gate = threading.Event(), threading.Event()

    async def app(request):
        if request.path == "/slow":
            started.set()
            await host.wait(gate)
        return await size(request)

    def post(length, path="/", sent=True):
        client = host.request("POST", path, f"Content-Length: {length}\r\n")
        client.send(bytes(length * sent))
        return client

    host.start(app, limits=Limits(max_body_size=500_000, max_buffered_size=600_000))
    post(500_000, sent=False)  # What is only declared is not counted.
    slow = post(500_000, "/slow")
    assert started.wait(PATIENCE)
    status, body = post(500_000, sent=False).reply()
    assert status == 503 and b"max_buffered_size" in body
    assert post(1000).reply()[0] == 200
    gate.set()
    assert slow.reply()[0] == post(500_000).reply()[0] == 200


def test_idle_connections_make_room(builtin):
    builtin.start(size, limits=Limits(max_connections=2))
    silent, kept = builtin.connect(), builtin.request()
    assert kept.reply()[0] == 200
    until(lambda: time.sleep(0.2) or builtin.request().head()[0] == 200)
    assert silent.is_closed()


def test_a_handler_hears_that_its_client_has_left(host):
    waiting, left = threading.Event(), threading.Event()

    async def app(request):
        request.on_disconnect(left.set)
        if request.path == "/wait":
            waiting.set()
            await host.wait(left)
        return ServerResponse(b"ok")

    host.start(app)
    client = host.request()
    assert client.reply() == (200, b"ok")
    client.close()
    client = host.request(path="/wait")
    assert waiting.wait(PATIENCE) and not left.is_set()
    client.close()
    assert left.wait(PATIENCE)


def test_the_block_waits_for_a_handler_that_closed_the_server(builtin):
    closed, replied = threading.Event(), []

    async def app(request):
        await builtin.rt.close(builtin.server)
        closed.set()
        await builtin.rt.sleep(0.2)
        replied.append(True)
        return ServerResponse()

    builtin.start(app, limits=Limits(close_timeout=PATIENCE))
    builtin.request()
    assert closed.wait(PATIENCE)
    builtin.stop()
    assert replied


def test_the_access_log_has_a_line_for_each_request_and_no_query(host, caplog):
    caplog.set_level(logging.INFO, "sansio.http.access")
    host.start(size)
    host.request(path="/a%1B%22b?key=hush").reply()
    until(lambda: any(record.name == "sansio.http.access" for record in caplog.records))
    (line,) = [r.getMessage() for r in caplog.records if r.name == "sansio.http.access"]
    assert line.startswith("127.0.0.1") and f'"GET {host.prefix}/a%1B%22b" 200' in line


@pytest.mark.parametrize("path", ["/guarded", "/open", "/refused"])
def test_the_traffic_log_masks_what_an_authenticator_reads(host, path):
    async def app(request):
        guarded = request.confidential()
        if request.path == "/guarded":
            return ServerResponse.json([guarded.headers["x-door"], guarded.params.get("pin")])
        return ServerResponse()

    host.start(app, log=(log := TrafficLog()), limits=Limits(max_body_size=1))
    fields = "X-Door: open-sesame\r\nX-Trace: visible\r\n" + "Content-Length: 9\r\n" * (
        path == "/refused"
    )
    host.request(path=f"{path}?pin=a%2fb-secret", fields=fields).reply()
    until(lambda: log.records and log.records[-1].kind == "close")
    shown = repr(log.records)
    assert "sesame" not in shown and "b-secret" not in shown
    assert ("visible" in shown) == (path == "/guarded")


@pytest.mark.parametrize(
    "read",
    [lambda r: r.query, lambda r: dict(r.params), lambda r: r.under("/").params.items()],
    ids=["query", "params", "mounted"],
)
def test_the_traffic_log_masks_a_query_however_it_is_read(builtin, read):
    async def app(request):
        guarded = request.confidential()
        return ServerResponse.json([guarded.headers.get("x-door"), str(read(guarded))])

    builtin.start(app, log=(log := TrafficLog()))
    builtin.request(path="/?pin=open-sesame", fields="X-Trace: visible\r\n").reply()
    until(lambda: log.records and log.records[-1].kind == "close")
    assert "sesame" not in repr(log.records) and "visible" in repr(log.records)


def test_the_traffic_log_masks_what_a_slow_authenticator_has_yet_to_read(builtin, monkeypatch):
    monkeypatch.setattr("sansio.runtimes.common.http._journal._AUTHENTICATION", 0.05)

    async def app(request):
        headers = request.confidential().headers
        headers.get("x-tenant")
        while not log.records:
            await builtin.rt.sleep(0.01)
        return ServerResponse.json(headers["x-door"])

    builtin.start(app, log=(log := TrafficLog()))
    builtin.request(fields="X-Door: open-sesame\r\n").reply()
    until(lambda: log.records and log.records[-1].kind == "close")
    assert "sesame" not in repr(log.records)


def test_the_traffic_log_masks_a_credential_that_an_agent_refuses_unread():
    door = Authenticator(lambda request: request.headers.get("x-door"))
    agent = Agent(AgentCard(name="a"), str, authenticate=door)
    with (
        a2a.serve(agent, log=(log := TrafficLog())) as server,
        http.Client(proxies={}, headers={"X-Door": "open-sesame"}) as client,
        pytest.raises(HTTPError, match="403"),
    ):
        client.fetch(server.url, json={}, headers={"Origin": "https://other.example"})
    assert "X-Door" in repr(log.records) and "sesame" not in repr(log.records)
