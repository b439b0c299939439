"""What only the built-in server decides: connections, TLS and shutdown."""

import asyncio
import contextvars
import socket
import ssl
import threading

import anyio
import httpx
import pytest
import trustme

from sansio import ConnectionClosed
from sansio.http.server import Limits, ServerResponse, StreamResponse
from tests.harness import PATIENCE, only
from tests.http.server.hosts import Client, until


def mixed(host):
    async def producer(stream):
        await host.rt(stream.send_json(1))

    async def app(request):
        if request.path == "/stream":
            return StreamResponse.ndjson(host.rt.handler(producer))
        return ServerResponse(request.body or request.path.encode())

    return app


def test_one_connection_serves_replies_and_streams(builtin):
    builtin.start(mixed(builtin))
    client = builtin.connect()
    for _ in range(100):
        assert builtin.request(path="/a", client=client).reply() == (200, b"/a")
        assert builtin.request(path="/stream", client=client).reply() == (200, b"1\n")
        assert builtin.request(path="/stream", client=client).reply() == (200, b"1\n")


def test_pipelined_requests_are_answered_after_a_half_close(builtin):
    builtin.start(mixed(builtin))
    client = builtin.connect()
    client.send(b"".join(b"GET /%d HTTP/1.1\r\nHost: x\r\n\r\n" % n for n in range(50)))
    client.socket.shutdown(socket.SHUT_WR)
    assert [client.reply() for _ in range(50)] == [(200, b"/%d" % n) for n in range(50)]
    assert client.is_closed()


@pytest.mark.parametrize("path", ["/a", "/stream"])
def test_connection_close_is_obeyed(builtin, path):
    builtin.start(mixed(builtin))
    client = builtin.request(path=path, fields="Connection: close\r\n")
    assert client.reply()[0] == 200
    assert client.is_closed()


def test_a_request_behind_a_stream_ends_the_connection(builtin):
    builtin.start(mixed(builtin))
    client = builtin.connect()
    client.send(b"GET /stream HTTP/1.1\r\nHost: x\r\n\r\nGET /a HTTP/1.1\r\nHost: x\r\n\r\n")
    assert client.head()[1]["connection"] == "close"
    assert client.body() == b"1\n"
    assert client.is_closed()


def test_expect_continue(builtin):
    builtin.start(mixed(builtin))
    client = builtin.request("POST", fields="Expect: 100-continue\r\nContent-Length: 2\r\n")
    assert client.head()[0] == 100
    client.send(b"hi")
    assert client.reply() == (200, b"hi")


def test_a_client_that_is_still_uploading_gets_its_413(builtin):
    builtin.start(mixed(builtin), limits=Limits(max_body_size=10))
    client = builtin.request("POST", fields="Content-Length: 20000000\r\n")
    client.send(bytes(20_000_000))
    assert client.reply()[0] == 413


def test_slow_and_silent_clients_get_408_and_idle_ones_are_closed(builtin):
    builtin.start(mixed(builtin), limits=Limits(request_timeout=0.5, idle_timeout=0.05))
    silent, slow = builtin.connect(), builtin.connect()
    slow.send(b"GET / HTTP/1.1\r\nHo")
    for path in "/a", "/stream":
        idle = builtin.request(path=path)
        assert idle.reply()[0] == 200
        assert idle.is_closed()
    assert silent.reply()[0] == slow.reply()[0] == 408


def test_a_stream_outlives_the_request_and_idle_timeouts(builtin):
    async def producer(stream):
        await builtin.rt(stream.sleep(0.6))
        await builtin.rt(stream.send_event("late"))

    builtin.stream(producer, limits=Limits(request_timeout=0.5, idle_timeout=0.05))
    assert builtin.request().reply() == (200, b"data: late\n\n")


def test_bad_clients_do_not_disturb_the_server(builtin, caplog):
    builtin.start(mixed(builtin))
    garbage = builtin.connect()
    garbage.send(b"\x16\x03\x01 not http\r\n\r\n")
    assert garbage.reply()[0] == 400
    builtin.request("POST", fields="Content-Length: 9\r\n").close()
    builtin.connect().close()
    assert builtin.request().reply() == (200, b"/")
    builtin.close()
    assert not caplog.records


def test_tls(builtin):
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    builtin.start(mixed(builtin), tls=server, limits=Limits(max_body_size=1_000_000))
    assert builtin.server.url == builtin.url
    builtin.connect()  # A handshake that never starts holds nobody up.
    builtin.request()  # Nor does plain HTTP.
    with httpx.Client(verify=client, trust_env=False, timeout=PATIENCE) as http:
        for _ in range(3):
            assert http.get(f"{builtin.url}/stream").text == "1\n"
            assert http.post(builtin.url, content=bytes(1_000_000)).content == bytes(1_000_000)
        assert http.post(builtin.url, content=bytes(1_000_001)).status_code == 413


def test_a_producer_sees_the_handlers_context(builtin):
    user = contextvars.ContextVar("user")

    async def producer(stream):
        await builtin.rt(stream.send_json(user.get()))

    async def app(request):
        user.set("ada")
        return StreamResponse.ndjson(builtin.rt.handler(producer))

    builtin.start(app)
    assert builtin.request().reply() == (200, b'"ada"\n')


def test_a_context_variable_does_not_reach_the_next_request(builtin):
    user = contextvars.ContextVar("user", default="nobody")

    async def app(request):
        seen = user.get()
        user.set("ada")
        return ServerResponse.text(seen)

    builtin.start(app)
    client = builtin.connect()
    assert [builtin.request(client=client).reply()[1] for _ in range(2)] == [b"nobody"] * 2


def test_sending_after_the_end_raises(builtin):
    outcomes = []

    async def producer(stream):
        outcomes.append(stream)

    async def app(request):
        if not outcomes:
            return StreamResponse.sse(builtin.rt.handler(producer))
        with pytest.raises(ConnectionClosed, match="has ended"):
            await builtin.rt(outcomes[0].send_event("late"))
        outcomes[0].on_close(lambda: outcomes.append("called"))
        return ServerResponse(status=204)

    builtin.start(app)
    client = builtin.connect()
    assert builtin.request(client=client).reply() == (200, b"")
    assert builtin.request(client=client).reply() == (204, b"")
    assert outcomes[1:] == ["called"]


def test_shutdown_lets_a_running_handler_reply(builtin):
    started, gate = threading.Event(), threading.Event()

    async def app(request):
        if request.path == "/slow":
            started.set()
            await builtin.wait(gate)
        return ServerResponse(b"done")

    builtin.start(app, limits=Limits(close_timeout=PATIENCE))
    idle, busy = builtin.request(), builtin.request(path="/slow")
    assert idle.reply()[0] == 200 and started.wait(PATIENCE)
    stopping = threading.Thread(target=builtin.stop)
    stopping.start()
    assert idle.is_closed()
    gate.set()
    assert busy.head()[1]["connection"] == "close"
    assert busy.body() == b"done"
    stopping.join()
    with pytest.raises(ConnectionRefusedError):
        builtin.connect()


def test_a_handler_can_close_the_server(builtin):
    async def app(request):
        await builtin.rt.close(builtin.server)
        return ServerResponse(b"bye")

    builtin.start(app)
    assert builtin.request().reply() == (200, b"bye")
    with pytest.raises(ConnectionRefusedError):
        builtin.connect()


def test_shutdown_keeps_its_budget_and_says_what_overran(builtin, caplog):
    started, gate = threading.Event(), threading.Event()

    async def app(request):
        started.set()
        await builtin.wait(gate)
        return ServerResponse()

    builtin.start(app, limits=Limits(close_timeout=0.05))
    client = builtin.request()
    assert started.wait(PATIENCE)
    if builtin.rt.blocking:
        with pytest.raises(TimeoutError, match=r"1 handlers or producers still run after 0\.05 s"):
            builtin.stop()
    else:
        builtin.stop()
        assert "close_timeout" in caplog.text
    assert client.is_closed()
    gate.set()


def test_shutdown_does_not_wait_for_a_client_that_stopped_reading(builtin):
    sent = []

    async def producer(stream):
        while True:
            await builtin.rt(stream.send(bytes(1 << 20)))
            sent.append(1)

    builtin.stream(producer, limits=Limits(close_timeout=1000, send_timeout=1000))
    builtin.request()
    until(lambda: sent)
    builtin.stop()
    with pytest.raises(ConnectionRefusedError):
        builtin.connect()


async def test_an_error_leaves_the_block_as_itself_and_close_is_idempotent(rt):
    with pytest.raises(KeyError):
        async with rt.enter(rt.module("http").serve(None)) as server:
            await rt.spawn(rt.close, server)
            await rt.close(server)
            raise KeyError


async def test_a_port_in_use_is_an_oserror(rt):
    serve = rt.module("http").serve
    async with rt.enter(serve(None)) as server:
        with pytest.raises(OSError):
            async with rt.enter(serve(None, port=server.address[1])):
                pass


async def test_the_wrong_kind_of_function_is_named(rt, caplog):
    async def awaited(request):
        return ServerResponse()

    def fetch(port):
        client = Client(port)
        with client.socket:
            client.send(b"GET / HTTP/1.0\r\n\r\n")
            return client.reply()[0]

    app = awaited if rt.blocking else lambda request: ServerResponse()
    async with rt.enter(rt.module("http").serve(app)) as server:
        assert await rt.in_thread(fetch, server.address[1]) == 500
    assert "async" in str(caplog.records[0].exc_info[1])


@only("asyncio", "trio")
async def test_cancelling_the_block_still_lets_a_handler_reply(rt):
    scope = anyio.CancelScope()

    async def app(request):
        scope.cancel()
        await anyio.sleep(0.05)
        return ServerResponse(b"done")

    with scope:
        async with rt.module("http").serve(app) as server:
            client = Client(server.address[1])
            client.send(b"GET / HTTP/1.0\r\n\r\n")
            await anyio.sleep_forever()
    with client.socket:
        assert client.reply() == (200, b"done")


@only("asyncio", "trio")
def test_a_cancelled_send_has_sent_nothing(builtin):
    cancelled = threading.Event()

    async def producer(stream):
        await stream.send(bytes(30_000_000))
        with anyio.move_on_after(0.05):
            await stream.send(b"never")
        cancelled.set()
        await stream.send(b"last")

    builtin.stream(producer, keep_alive=None)
    client = builtin.request()
    assert cancelled.wait(PATIENCE)
    assert client.reply() == (200, bytes(30_000_000) + b"last")


@only("asyncio")
def test_a_stray_cancellation_ends_one_connection_only(builtin):
    async def app(request):
        if request.path == "/stray":
            raise asyncio.CancelledError
        return ServerResponse()

    builtin.start(app)
    assert builtin.request(path="/stray").is_closed()
    assert builtin.request().reply() == (200, b"")


@pytest.mark.parametrize("place", ["handler", "producer"])
async def test_a_handlers_exit_closes_the_server_and_comes_out_of_its_block(rt, place):
    async def leave(_):
        raise SystemExit(3)

    async def app(request):
        return StreamResponse.sse(rt.handler(leave))

    serving = rt.module("http").serve(rt.handler(app if place == "producer" else leave))
    with pytest.raises(SystemExit, match="3"), socket.socket() as client:
        async with rt.enter(serving) as server:
            client.connect(server.address)
            client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
            await rt.until(lambda: rt.blocking and not server._inner._accepting)
