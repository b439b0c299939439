"""What an application can count on under the built-in servers, ASGI and WSGI alike."""

import json
import logging
import shutil
import subprocess
import threading

import anyio
import h11
import httpx
import httpx_sse
import pytest

from sansio import ConnectionClosed, sse
from sansio.http.server import Limits, RequestRejected, ServerResponse, StreamResponse
from sansio.runtimes._os.traffic import TrafficLog
from tests.harness import PATIENCE
from tests.http.server.hosts import HOSTS, until


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=PATIENCE, headers={"Connection": "close"}) as client:
        yield client


def errors(caplog):
    ours = [r for r in caplog.records if r.name == "sansio.http.server"]
    return [r.exc_info[1] for r in ours if r.levelno >= logging.ERROR]


async def hello(request):
    return ServerResponse.text("hello")


def test_the_application_sees_the_request(host, http):
    async def app(request):
        seen = [request.method, request.prefix, request.path, request.params, request.json()]
        seen += [request.headers["X-Name"], request.base_url, request.peer.partition(":")[0]]
        return ServerResponse.json(seen, status=201, headers=[("X-A", "1"), ("X-A", "2")])

    host.start(app)
    reply = http.put(f"{host.url}/caf%C3%A9/a:b?q=1+%26&e=", json=["é"], headers={"x-name": "v"})
    assert reply.status_code == 201
    assert reply.headers["content-type"] == "application/json"
    assert reply.headers["x-a"] == "1, 2"
    assert reply.json() == [
        *["PUT", host.prefix, "/café/a:b", {"q": "1 &", "e": ""}, ["é"]],
        *["v", host.url, "127.0.0.1"],
    ]


@pytest.mark.parametrize("chunked", [False, True])
def test_large_bodies_go_both_ways(host, http, chunked):
    async def app(request):
        return ServerResponse(request.body)

    host.start(app)
    body = bytes(range(256)) * 12_000
    content = iter([body[:7], body[7:]]) if chunked else body
    assert http.post(f"{host.url}/", content=content).content == body


def test_failures_become_replies_that_leak_nothing(host, http, caplog):
    async def app(request):
        if request.path == "/private":
            raise RequestRejected(401, "who are you?", headers={"WWW-Authenticate": "Bearer"})
        if request.path == "/bug":
            raise KeyError("hunter2")
        return request.json()

    host.start(app)
    reply = http.get(f"{host.url}/private")
    assert (reply.status_code, reply.text) == (401, "who are you?\n")
    assert reply.headers["www-authenticate"] == "Bearer"
    reply = http.post(f"{host.url}/", content=b"{")
    assert reply.status_code == 400 and "not JSON" in reply.text
    assert errors(caplog) == []
    for reply in http.get(f"{host.url}/bug"), http.post(f"{host.url}/", content=b"{}"):
        assert (reply.status_code, reply.text) == (500, "internal server error\n")
    assert [type(error) for error in errors(caplog)] == [KeyError, TypeError]


def test_head_has_no_body_and_runs_no_producer(host, http):
    ran = []

    async def app(request):
        return StreamResponse.sse(ran.append) if request.path == "/s" else await hello(request)

    host.start(app)
    assert http.head(f"{host.url}/").headers["content-length"] == "5"
    assert http.head(f"{host.url}/s").headers["content-type"].startswith("text/event-stream")
    assert ran == []


def three_events(host):
    async def producer(stream):
        await host.rt(stream.send_event("a\nb", event="first", id="1", retry=250))
        await host.rt(stream.send_json({"é": None}, id="2"))
        await host.rt(stream.send(b""))
        await host.rt(stream.send(sse.encode("last")))

    host.stream(producer)


def test_httpx_sse_reads_a_stream(host, http):
    three_events(host)
    with httpx_sse.connect_sse(http, "GET", f"{host.url}/") as source:
        events = [(event.event, event.data, event.id, event.retry) for event in source.iter_sse()]
    assert events == [
        ("first", "a\nb", "1", 250),
        ("message", '{"é":null}', "2", None),
        ("message", "last", "2", None),
    ]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("flag", ["--http1.1", "--http1.0"])
def test_curl_reads_a_stream(builtin, flag):
    three_events(builtin)
    command = ["curl", "-sSN", "--noproxy", "*", "--compressed", flag, builtin.url]
    output = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE).stdout
    events = sse.SSEDecoder().receive_data(output)
    assert [event.data for event in events] == ["a\nb", '{"é":null}', "last"]


def test_ndjson(host, http):
    async def producer(stream):
        for n in range(2000):
            await host.rt(stream.send_json({"n": n, "text": "a\nb"}))

    host.stream(producer, "ndjson")
    reply = http.get(f"{host.url}/")
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert [json.loads(line)["n"] for line in reply.iter_lines()] == list(range(2000))


def test_the_head_and_each_event_are_flushed_and_proxies_told_not_to_buffer(host):
    gates = [threading.Event() for _ in range(3)]

    async def producer(stream):
        for gate in gates:
            await host.wait(gate)
            await host.rt(stream.send_event("x"))

    host.stream(producer)
    client = host.request(fields="Accept-Encoding: gzip\r\n")
    _, headers = client.head()
    assert headers["x-accel-buffering"] == "no"
    assert headers["cache-control"] == "no-cache, no-transform"
    assert "content-encoding" not in headers
    for gate in gates:
        gate.set()
        assert client.read(9) == b"data: x\n\n"
    assert client.body() == b""


def test_an_idle_stream_gets_comments_between_events_only(host):
    gate = threading.Event()

    async def producer(stream):
        await host.wait(gate)
        await host.rt(stream.send(b"data: half"))
        await host.rt(stream.sleep(0.1))
        await host.rt(stream.send(b"\n\n"))

    host.stream(producer, keep_alive=0.01)
    client = host.request()
    client.head()
    assert client.read(28).startswith(b": keep-alive\n\n" * 2)
    gate.set()
    assert b"data: half\n\n" in client.body()


@pytest.mark.parametrize("cause", ["disconnect", "shutdown"])
@pytest.mark.parametrize("manner", ["sleep", "own wait", "busy"])
def test_a_producer_ends_and_cleans_up(host, caplog, cause, manner):
    started, cleaned = threading.Event(), threading.Event()

    async def producer(stream):
        try:
            started.set()
            if manner == "own wait":
                woken = host.rt.event()
                stream.on_close(woken.set)
                await woken.wait()
            while manner == "busy":
                await host.rt(stream.send(b"1" * 50_000 + b"\n"))
            await host.rt(stream.sleep())
        finally:
            cleaned.set()

    host.stream(producer, "ndjson", keep_alive=None)
    client = host.request()
    client.head()
    assert started.wait(PATIENCE) and not cleaned.is_set()
    if cause == "disconnect":
        client.close()
        assert cleaned.wait(PATIENCE / 3)
    else:
        stopping = threading.Thread(target=host.stop)
        stopping.start()
        assert cleaned.wait(PATIENCE / 3)
        with pytest.raises((h11.RemoteProtocolError, ConnectionResetError)):
            client.body()  # The client must not take it for the whole stream.
        stopping.join()
    assert errors(caplog) == []


@pytest.mark.parametrize("manner", ["raise", "upstream closed", "abort"])
def test_a_failed_stream_is_cut_after_what_it_sent(host, caplog, manner):
    async def producer(stream):
        await host.rt(stream.send_event("x"))
        if manner != "abort":
            raise KeyError("bug") if manner == "raise" else ConnectionClosed("upstream")
        stream.abort()

    host.stream(producer)
    client = host.request()
    assert client.head()[0] == 200
    assert client.read(9) == b"data: x\n\n"
    with pytest.raises(h11.RemoteProtocolError):
        client.body()
    assert len(errors(caplog)) == (manner != "abort")


def test_a_slow_client_slows_only_its_own_producer_and_loses_nothing(host, http):
    sent, total, line = [], 640, b"1" * 65_535 + b"\n"

    async def producer(stream):
        for n in range(total):
            await host.rt(stream.send(line))
            sent.append(n)

    async def app(request):
        if request.path == "/slow":
            return StreamResponse.ndjson(host.rt.handler(producer))
        return await hello(request)

    host.start(app)
    client = host.request(path="/slow")
    client.head()
    until(lambda: sent)
    before = None
    while before != len(sent):
        before = len(sent)
        assert [http.get(f"{host.url}/").text for _ in range(5)] == ["hello"] * 5
    assert len(sent) < total / 2
    assert client.body() == line * total


def test_a_client_that_stops_reading_is_dropped(host):
    ended = threading.Event()

    async def producer(stream):
        stream.on_close(ended.set)
        while True:
            await host.rt(stream.send_event("x" * 100_000))

    host.stream(producer, limits=Limits(send_timeout=0.1))
    host.request()
    assert ended.wait(PATIENCE)


def test_sends_from_many_tasks_stay_whole(host):
    async def sender(stream, letter):
        for _ in range(4):
            await host.rt(stream.send_event(letter * 400_000))

    async def producer(stream):
        if host.rt.blocking:
            plain = host.rt.handler(sender)
            threads = [threading.Thread(target=plain, args=[stream, x]) for x in "abc"]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        else:
            async with anyio.create_task_group() as tasks:
                for letter in "abc":
                    tasks.start_soon(sender, stream, letter)

    host.stream(producer, keep_alive=0.001)
    events = sse.SSEDecoder().receive_data(host.request().reply()[1])
    assert sorted(event.data for event in events) == [x * 400_000 for x in "aaaabbbbcccc"]


def test_size_limits(host):
    host.start(hello, limits=Limits(max_header_size=1000, max_body_size=10))
    status, body = host.request(fields=f"X: {'x' * 1000}\r\n").reply()
    assert status == 431 and b"1000 bytes (max_header_size)" in body
    assert host.request(path="/" + "x" * 1000).reply()[0] == 414
    status, body = host.request("POST", fields="Content-Length: 11\r\n").reply()
    assert status == 413 and b"10 bytes (max_body_size)" in body
    for size, status in (10, 200), (11, 413):
        client = host.request("POST", fields="Transfer-Encoding: chunked\r\n")
        client.send(b"%x\r\n%b\r\n0\r\n\r\n" % (size, b"x" * size))
        assert client.reply()[0] == status


def test_the_connection_limit(host):
    async def producer(stream):
        await host.rt(stream.sleep())

    host.stream(producer, limits=Limits(max_connections=2))
    first, second = host.request(), host.request()
    assert first.head()[0] == second.head()[0] == 200
    status, headers = host.request().head()
    assert (status, headers["retry-after"]) == (503, "1")
    first.close()
    until(lambda: host.request().head()[0] == 200)


# WSGI cannot interrupt a read; the host's own timeout does that.
@pytest.mark.parametrize("host", [name for name in HOSTS if name != "flask"], indirect=True)
def test_a_slow_body_gets_408(host):
    host.start(hello, limits=Limits(request_timeout=0.1))
    status, body = host.request("POST", fields="Content-Length: 1\r\n").reply()
    assert status == 408 and b"request_timeout" in body


def test_the_traffic_log(host, http):
    async def producer(stream):
        await host.rt(stream.send_event("you said sk-123456"))

    log = TrafficLog()
    host.stream(producer, log=log)
    http.post(f"{host.url}/x?token=abcdefg", content=b"ping", headers={"X-API-Key": "sk-123456"})
    until(lambda: log.records[-1].kind == "close")
    assert [(r.direction, r.text or r.data) for r in log.records if r.kind != "headers"] == [
        ("received", f"POST {host.prefix}/x?token=***"),
        ("received", b"ping"),
        ("sent", f"200 for POST {host.prefix}/x?token=***"),
        ("sent", "event message, 18 bytes"),
        ("sent", b"data: you said *********\n\n"),
        ("", "closed"),
    ]
    assert "sk-123456" not in repr(log.records)
