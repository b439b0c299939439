"""WebSocket, against the `websockets` package, uvicorn, hypercorn and Starlette."""

import asyncio
import contextlib
import json
import queue
import socket
import threading

import anyio.from_thread
import pytest
import websockets
import websockets.asyncio.client
import websockets.sync.client
import websockets.sync.server

from sansio import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from sansio.http import HTTPError
from sansio.http.server import RequestRejected, ServerRequest, ServerResponse
from sansio.runtimes import aio, testing
from sansio.runtimes.aio import websocket as aio_websocket
from sansio.runtimes.blocking import TrafficLog
from tests.harness import PATIENCE, RUNTIMES, only
from tests.http.server.hosts import Host, until
from tests.runtimes.pairs import contexts

CALLS = 1000


@contextlib.contextmanager
def under_uvicorn(app):
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="wsproto", lifespan="off"))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        anyio.from_thread.start_blocking_portal() as portal,
    ):
        port, running = listener.getsockname()[1], portal.start_task_soon(server.serve, [listener])
        until(lambda: server.started)
        try:
            yield port
        finally:
            server.should_exit = True
            running.result()


class Site(Host):
    def _uvicorn(self, app, options):
        self.prefix = ""
        return self._server.enter_context(under_uvicorn(self._http.ASGIApp(app, **options)))

    def accept(self, handler, tls=None, log=None, **options):
        websocket = self.rt.module("websocket")

        async def app(request):
            if request.path == "/both" and not websocket.requested(request):
                return ServerResponse.text("plain")
            return websocket.accept(request, self.rt.handler(handler), **options)

        self.start(app, log=log, **{"tls": tls} if tls else {})
        self.ws = "ws" + self.url[4:]

    def dial(self, path="/", **options):
        return websockets.sync.client.connect(self.ws + path, proxy=None, **options)


@pytest.fixture(params=[*RUNTIMES, "uvicorn", "hypercorn"])
def site(request):
    with contextlib.closing(Site(request.param)) as site:
        yield site


builtin = pytest.mark.parametrize("site", RUNTIMES, indirect=True)


def echo(site):
    async def handler(ws):
        async for message in site.rt.iterate(ws):
            await site.rt(ws.send_message(message))

    return handler


def closing(client):
    with pytest.raises(websockets.ConnectionClosed) as caught:
        client.recv(PATIENCE)
    return caught.value.rcvd.code, caught.value.rcvd.reason


def test_messages_keep_their_kind_and_http_shares_the_path(site):
    site.accept(echo(site), subprotocols=["b", "a"], headers={"X-Server": "ours"})
    with site.dial("/both", subprotocols=["a", "b"], max_size=None) as client:
        assert (client.subprotocol, client.response.headers["x-server"]) == ("b", "ours")
        for message in "é", b"\xff", "", "x" * 3_000_000:
            client.send(message)
            assert client.recv(PATIENCE) == message
        client.send(["in ", "parts"])
        assert client.recv(PATIENCE) == "in parts"
        assert client.ping().wait(PATIENCE)
    assert site.request(path="/both").reply() == (200, b"plain")
    assert site.request(path="/").reply()[0] == 426


@pytest.mark.parametrize(
    ("origin", "origins", "allowed"),
    [
        ("own", (), True),
        ("https://other.test", (), False),
        ("null", (), False),
        ("http://127.0.0.1:1", (), False),
        ("https://app.test", ["https://APP.test/"], True),
        ("https://app.test.other.test", ["https://app.test"], False),
        ("https://other.test", ["*"], True),
    ],
)
@pytest.mark.parametrize("site", ["blocking", "uvicorn"], indirect=True)
def test_the_origin_is_checked(site, origin, origins, allowed):
    site.accept(echo(site), origins=origins)
    refusal = pytest.raises(websockets.InvalidStatus, match="403")
    origin = site.url if origin == "own" else origin
    with contextlib.nullcontext() if allowed else refusal, site.dial(origin=origin):
        pass


def test_a_page_that_points_its_own_name_here_is_refused():
    def ask(origin):
        headers = {"Host": "site.test", "Origin": origin, "Sec-WebSocket-Version": "13"}
        return aio_websocket.accept(ServerRequest("GET", "/", headers=headers), print)

    assert ask("https://site.test")
    with pytest.raises(RequestRejected, match="origins="):
        ask("http://site.test")


def test_close_codes_travel_both_ways(site, caplog):
    seen = queue.SimpleQueue()

    async def handler(ws):
        try:
            order = await site.rt(ws.receive_message())
        except ConnectionClosed as error:
            seen.put((ws.close_code, str(error)))
            raise
        if order == "close":
            await site.rt((ws.close if site.rt.blocking else ws.aclose)(4001, "enough"))
        assert order != "fail"

    site.accept(handler, max_size=100)
    for order, expected in (
        ("close", (4001, "enough")),
        ("return", (1000, "")),
        ("fail", (1011, "")),
    ):
        with site.dial() as client:
            client.send(order)
            assert closing(client) == expected
    assert caplog.text.count("handler failed") == 1
    with site.dial() as client:
        client.send(["é" * 30] * 2)
        code, reason = closing(client)
        assert code == 1009 and "max_size" in reason
    assert seen.get(timeout=PATIENCE)[0] == 1009
    with site.dial() as client:
        client.close(4002, "mine")
    code, message = seen.get(timeout=PATIENCE)
    if site.name != "hypercorn":  # It tells an application no client's code.
        assert code == 4002 and "mine" in message


@builtin
def test_a_shutdown_says_going_away(site):
    site.accept(echo(site))
    with site.dial() as client:
        client.send("x")
        client.recv(PATIENCE)
        site.stop()
        assert closing(client)[0] == 1001


HELLO = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
)


def raw_frames(client):
    data = b""
    while chunk := client.socket.recv(999):
        data += chunk
    head, _, frames = data.partition(b"\r\n\r\n")
    assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in head  # RFC 6455 §1.3
    return frames


@builtin
def test_bad_handshakes_bad_frames_and_silence(site):
    site.accept(echo(site), ping_interval=0.2, close_timeout=0.2)
    assert site.request(fields=HELLO.replace("13", "8")).reply()[0] == 426
    assert site.request(fields=HELLO.replace("==", "")).reply()[0] == 400
    unmasked = site.request(fields=HELLO)
    unmasked.send(b"\x81\x01x")
    assert raw_frames(unmasked)[2:4] == (1002).to_bytes(2)
    frames = raw_frames(site.request(fields=HELLO))
    assert frames.startswith(b"\x89\x011\x88") and b"ping_interval" in frames


def test_a_thousand_calls_in_flight_to_our_server(site):
    async def handler(ws):
        async def double(params, context):
            return params[0] * 2

        async with site.rt.enter(
            site.rt.api.Peer(ws, handlers={"double": site.rt.handler(double)})
        ) as peer:
            await site.rt(peer.wait_closed())

    site.accept(handler)
    with site.dial(max_queue=None) as client:
        for n in range(CALLS):
            client.send(json.dumps({"jsonrpc": "2.0", "id": n, "method": "double", "params": [n]}))
        replies = [json.loads(client.recv(PATIENCE)) for _ in range(CALLS)]
    assert {each["id"]: each["result"] for each in replies} == {n: n * 2 for n in range(CALLS)}


@contextlib.contextmanager
def theirs(handler, **options):
    with websockets.sync.server.serve(handler, "127.0.0.1", 0, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws{'s' * ('ssl' in options)}://127.0.0.1:{server.socket.getsockname()[1]}"


def answer_when_all_have_come(ws):
    for call in reversed([json.loads(ws.recv(PATIENCE)) for _ in range(CALLS)]):
        ws.send(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": call["params"][0]}))


async def call_all(rt, transport):
    async with rt.enter(rt.api.Peer(transport)) as peer:
        calls = [rt.spawn(peer.call, "echo", [n]) for n in range(CALLS)]
        assert [await call for call in calls] == list(range(CALLS))


async def test_a_thousand_calls_in_flight_from_our_client(rt):
    with theirs(answer_when_all_have_come, ssl=contexts()[0]) as url:
        await call_all(rt, await rt(rt.module("websocket").connect(url, tls=contexts()[1])))


@only("asyncio", "blocking")
async def test_a_connection_of_the_websockets_package_is_a_transport(rt):
    package = websockets.sync.client if rt.blocking else websockets.asyncio.client
    with theirs(answer_when_all_have_come) as url:
        async with rt.enter(package.connect(url, proxy=None)) as connection:
            await call_all(rt, connection)
            if rt.blocking:
                with pytest.raises(TypeError, match="not an async transport: it is blocking"):
                    aio.Peer(connection)


@pytest.mark.parametrize("accepted", [True, False])
def test_starlettes_websocket_is_a_transport(accepted):
    import fastapi

    app, ended = fastapi.FastAPI(), threading.Event()

    @app.websocket("/")
    async def route(ws: fastapi.WebSocket):
        if accepted:
            await ws.accept()
        async with aio.Peer(ws, handlers={"echo": lambda params, context: params}) as peer:
            await peer.wait_closed()
        ended.set()

    async def call(port):
        async with aio.Peer(await aio_websocket.connect(f"ws://127.0.0.1:{port}")) as peer:
            return await peer.call("echo", ["é"], timeout=PATIENCE)

    with under_uvicorn(app) as port:
        assert asyncio.run(call(port)) == ["é"]
        assert ended.wait(PATIENCE)


async def test_our_client(rt):
    def handler(ws):
        ws.send(f"{ws.request.path} {ws.request.headers['authorization']}")
        assert ws.ping().wait(PATIENCE)  # While our side does not receive.
        pinged.set()
        ws.send(ws.recv(PATIENCE))
        ws.close(4000, "bye")

    pinged, connect = threading.Event(), rt.module("websocket").connect
    with theirs(handler, subprotocols=["rpc"]) as url:
        url = url.replace("//", "//u:p@") + "/a b?c=d"
        async with rt.enter(connect(url, subprotocols=["other", "rpc"])) as ws:
            await rt.until(pinged.is_set)
            assert await rt(ws.ping()) >= 0
            assert (ws.subprotocol, ws.close_code) == ("rpc", None)
            assert "websockets" in ws.headers["server"]
            assert await rt(ws.receive_message()) == "/a%20b?c=d Basic dTpw"
            with pytest.raises(TimeoutError):
                await rt(ws.receive_message(timeout=0.01))
            await rt(ws.send_message(b"binary"))
            await rt.until(lambda: ws.close_code)
            assert await rt(ws.receive_message()) == b"binary"
            for call in ws.receive_message, lambda: ws.send_message("x"), ws.ping:
                with pytest.raises(ConnectionClosed, match="4000: 'bye'"):
                    await rt(call())


async def test_refusals_are_explained(rt):
    connect = rt.module("websocket").connect
    with theirs(print, process_request=lambda ws, _: ws.respond(401, "who are you?")) as url:
        with pytest.raises(HTTPError, match=r"401 Unauthorized.*who are you") as caught:
            await rt(connect(url + "/?key=hunter2"))
        assert "hunter2" not in str(caught.value)
        with pytest.raises(LocalProtocolError, match="ws://"):
            await rt(connect("http" + url[2:]))
    async with rt.enter(rt.api.listen_tcp()) as listener:
        url = f"ws://127.0.0.1:{listener.address[1]}"
        for reply, error in (b"SSH-2.0\r\n\r\n", RemoteProtocolError), (b"", TimeoutError):
            dialling = rt.spawn(connect, url, timeout=PATIENCE if reply else 0.2)
            async with rt.enter(listener.accept()) as server:
                await rt(server.send(reply))
                with pytest.raises(error):
                    await dialling


async def test_a_receiver_that_falls_behind_is_not_taken_for_dead(rt):
    websocket, count, got = rt.module("websocket"), 20, []

    async def slow(ws):
        await rt.sleep(1.5)
        got.extend(await rt.collect(ws))

    async def app(request):
        return websocket.accept(request, rt.handler(slow), ping_interval=0.1)

    async with rt.enter(rt.module("http").serve(rt.handler(app))) as server:
        async with rt.enter(websocket.connect("ws" + server.url[4:], ping_interval=0.4)) as ws:
            for _ in range(count):
                await rt(ws.send_message(bytes(20_000)))
            await rt.sleep(1.5)
        await rt.until(lambda: got)
    assert (len(got), ws.close_code) == (count, 1000)


async def test_it_passes_the_check(rt):
    websocket, accepted = rt.module("websocket"), []

    async def hold(ws):
        accepted.append(ws)
        await rt.until(lambda: (ws._inner if rt.blocking else ws)._closed)

    async def app(request):
        return websocket.accept(request, rt.handler(hold), close_timeout=0.5)

    async def make():
        client = await rt(websocket.connect("ws" + server.url[4:], close_timeout=0.5))
        await rt.until(lambda: accepted)
        return client, accepted.pop()

    check = (
        testing.check_message_transport if rt.blocking else testing.check_async_message_transport
    )
    async with rt.enter(rt.module("http").serve(rt.handler(app))) as server:
        await rt(check(rt.handler(make), timeout=60))


def test_a_servers_log_has_the_messages_with_their_secrets_masked(site):
    async def handler(ws):
        peer = site.rt.api.Peer(ws, handlers={"echo": lambda params, _: params})
        async with site.rt.enter(peer):
            await site.rt(peer.wait_closed())

    site.accept(handler, log=(log := TrafficLog()))
    call = {"jsonrpc": "2.0", "id": 1, "method": "echo", "params": {"password": "hush", "a": "b"}}
    with site.dial() as client:
        client.send(json.dumps(call))
        assert "hush" in client.recv(PATIENCE)
    until(lambda: log.records[-1].kind == "close")
    summaries = [(record.direction, record.text) for record in log.records if record.call]
    assert summaries == [("received", "request echo id=1"), ("sent", "result for echo id=1")]
    assert "hush" not in repr(log.records) and repr(log.records).count('"b"') == 2


def test_a_stop_cancels_a_running_handler_and_does_not_wait_for_a_silent_client(site, caplog):
    running, ended = threading.Event(), threading.Event()

    async def hang(params, context):
        running.set()
        try:
            await site.rt(context.sleep(3 * PATIENCE))
        finally:
            ended.set()

    async def handler(ws):
        peer = site.rt.api.Peer(ws, handlers={"hang": site.rt.handler(hang)})
        async with site.rt.enter(peer):
            await site.rt(peer.wait_closed())

    site.accept(handler)
    client = site.request(fields=HELLO)
    assert client.socket.recv(4096).startswith(b"HTTP/1.1 101")
    call = b'{"jsonrpc":"2.0","id":1,"method":"hang"}'
    client.send(bytes([0x81, 0x80 + len(call), 0, 0, 0, 0]) + call)
    assert running.wait(PATIENCE)
    site.stop()
    assert ended.is_set()
    assert "grace_period" not in caplog.text and "close_timeout" not in caplog.text
