"""What real APIs need of the client: defaults, retries, Unix sockets, and odd replies."""

import json
import os
import socket
import threading

import anyio
import pytest

from sansio import ConnectionClosed
from sansio.http import Backoff, ContentTypeError, HTTPError, Request, flows
from sansio.http.server import StreamResponse
from sansio.runtimes.aio.http import Client
from tests.harness import only
from tests.http.scripted import (
    CLOSE,
    HANG,
    Scripted,
    chunk,
    head,
    new_client,
    no_proxies,  # noqa: F401
    streamed,
    whole,
)

QUICKLY = Backoff(initial=0.001, max_tries=2)
UNTYPED = b"HTTP/1.1 200 OK\r\n\r\n"


async def test_a_base_url_and_default_headers_that_stay_with_it(rt):
    with (
        Scripted(whole(b"1")) as other,
        Scripted(whole(b"1"), whole(b"1"), whole(b"", 302, Location=other.url)) as home,
    ):
        headers = {"X-Key": "k", "User-Agent": "mine"}
        async with new_client(rt, base_url=f"{home.url}/v1/?v=2", headers=headers) as client:
            await rt(client.fetch("/models?a=b"))
            await rt(client.fetch("files:list", headers={"x-key": "own"}))
            await rt(client.fetch(""))
            await rt(client.fetch(other.url))
    targets = ["/v1/models?v=2&a=b", "/v1/files:list?v=2", "/v1/?v=2"]
    assert [request.target for request in home.requests] == targets
    assert home.header("x-key") == ["k", "own", "k"]
    assert (other.header("x-key"), other.header("user-agent")) == ([None] * 2, ["mine"] * 2)


async def test_default_headers_do_not_come_back_from_another_origin(rt):
    with (
        Scripted(lambda _: whole(b"", 302, Location=home.url)) as other,
        Scripted(whole(b"", 302, Location=other.url), whole(b"1")) as home,
    ):
        async with new_client(rt, headers={"X-Key": "k"}) as client:
            await rt(client.fetch(home.url))
    assert home.header("x-key") + other.header("x-key") == ["k", None, None]


async def test_only_a_refusal_is_tried_again_and_only_on_request(rt):
    busy, cut = whole(b"later", 429, Retry_After="0"), [head(), chunk(b"data: 1\n\n"), CLOSE]
    replies = busy, busy, whole(b"", 503), cut, whole(b"", 500), busy
    with Scripted(*replies) as server:
        async with new_client(rt) as client:
            with pytest.raises(HTTPError, match="429"):
                await rt(client.fetch(server.url, json=0))
        async with new_client(rt, retry=QUICKLY) as client:
            with pytest.raises(ConnectionClosed):
                await rt.collect(client.events(server.url, json=1))
            with pytest.raises(HTTPError, match="500"):
                await rt(client.fetch(server.url, json=2))
            with pytest.raises(HTTPError, match="later"):
                await rt(client.fetch(server.url, json=3))
    assert b"".join(request.body for request in server.requests) == b"01112333"


@pytest.mark.parametrize(
    ("replies", "options", "posts"),
    [
        ([whole(b"", 429), whole(b"", 503), streamed(b"data: a\n\n")], {}, 3),
        ([streamed(b"data: a\n\n")], {"resend": True}, 1),
        ([streamed(b"id: 1\n\n"), streamed(b"data: a\n\n")], {"resend": True}, 2),
    ],
    ids=["refused", "no ids", "ids"],
)
async def test_a_streaming_post_is_answered_once(rt, replies, options, posts):
    with Scripted(*replies) as server:
        async with new_client(rt) as client:
            stream = client.events(server.url, json={}, reconnect=QUICKLY, **options)
            assert [event.data for event in await rt.collect(stream)] == ["a"]
    assert len(server.requests) == posts


DONE, PING = b"data: [DONE]\n\n", b": ping\n\n"


@pytest.mark.parametrize("rest", [[], [chunk(PING)]])
@pytest.mark.parametrize("last", [DONE, DONE + 9 * PING, b"data: more to come\n\n"])
async def test_the_connection_is_kept_only_when_the_caller_leaves_at_done(rt, last, rest):
    left, sent = threading.Event(), threading.Event()

    def reply(request):
        yield from (head(), chunk(last), left, *rest, chunk(b""))
        sent.set()

    with Scripted(reply, whole(b"next")) as server:
        async with new_client(rt) as client:
            async with rt.enter(client.events(server.url, json={})) as stream:
                await anext(rt.iterate(stream))
            left.set()
            await rt.until(lambda: sent.is_set() or not server.open)
            assert (await rt(client.fetch(server.url, json={}))).body == b"next"
    assert server.connections == (1 if b"DONE" in last else 2)


@pytest.mark.parametrize("rest", [[HANG], [chunk(b"data: stale\n\n"), chunk(b"")]])
async def test_a_reply_that_goes_on_after_done_is_not_taken_for_the_next(rt, rest):
    left = threading.Event()
    with Scripted([head(), chunk(b"data: [DONE]\n\n"), left, *rest], whole(b"next")) as server:
        async with new_client(rt) as client:
            async with rt.enter(client.events(server.url, json={})) as stream:
                await anext(rt.iterate(stream))
            left.set()
            assert (await rt(client.fetch(server.url, json={}))).body == b"next"


async def test_replies_that_name_no_type(rt):
    result = {"jsonrpc": "2.0", "id": 1, "result": 3}
    line, pretty = json.dumps(result).encode(), json.dumps(result, indent=1).encode()

    async def ask(body, method, *args, **options):
        with Scripted([UNTYPED, body[:3], body[3:], CLOSE]) as server:
            async with new_client(rt) as client:
                outcome = getattr(client, method)(server.url, *args, **options)
                return await (rt(outcome) if method == "call" else rt.collect(outcome))

    assert [e.data for e in await ask(b"\n\ndata: a\n\n", "events", json={})] == ["a"]
    assert await ask(b"1\n2\n", "ndjson") == [1, 2]
    for body in line, pretty, b'{"jsonrpc":"2.0","method":"n"}\n' + line, b"data: %b\n\n" % line:
        assert await ask(body, "call", "m") == 3
    for body in b'{"error": "no"}\n\n', b"<h1>Sign in</h1>":
        with pytest.raises(ContentTypeError, match=r"no Content-Type.*(no|Sign in)"):
            await ask(body, "events")


async def test_calls_have_distinct_ids(rt):
    def reply(request):
        its_id = json.loads(request.body)["id"]
        return whole(json.dumps({"jsonrpc": "2.0", "id": its_id, "result": its_id}).encode())

    with Scripted(reply) as server:
        async with new_client(rt) as client:
            calls = [rt.spawn(client.call, server.url, "m") for _ in range(5)]
            calls += [rt.spawn(client.run, flows.call(Request(server.url), "m")) for _ in range(5)]
            assert len({await call for call in calls}) == 10


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY", "all_proxy"])
@pytest.mark.parametrize("reply", [whole(b"Bad Gateway", 502), whole(kind="text/html"), CLOSE])
async def test_a_failure_behind_a_proxy_names_it(rt, monkeypatch, variable, reply):
    with Scripted(reply) as proxy:
        monkeypatch.setenv(variable, proxy.url)
        async with new_client(rt) as client:
            with pytest.raises(Exception, match=f"through the proxy 127.0.0.1:{proxy.port}"):
                await rt.collect(client.events("http://far.invalid", json={}))


@pytest.mark.posix("Unix sockets")
async def test_a_unix_socket_takes_every_request_and_no_proxy(rt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.invalid")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("docker.sock")
        listener.listen()
        async with new_client(rt, unix_socket="docker.sock", base_url="http://docker") as client:
            call = rt.spawn(client.fetch, "/version")
            with (await rt.in_thread(listener.accept))[0] as connection:
                request = await rt.in_thread(connection.recv, 1000)
                connection.sendall(whole(b"27"))
                assert (await call).json() == 27
    assert request.startswith(b"GET /version HTTP/1.1\r\nHost: docker\r\n")


@only("blocking")
@pytest.mark.posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_process_has_connections_of_its_own(rt):
    with Scripted(lambda request: whole(request.body)) as server:
        async with new_client(rt) as client:
            client.fetch(server.url, json=0)
            if (child := os.fork()) == 0:
                try:
                    os._exit(client.fetch(server.url, json=7).json())
                finally:
                    os._exit(1)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            assert client.fetch(server.url, json=2).json() == 2
    assert server.connections == 2


@only("blocking")
async def test_a_callback_that_blocks_holds_up_no_other_thread(rt):
    entered, fetched = threading.Event(), threading.Event()

    def flow():
        entered.set()
        assert fetched.wait(30)
        yield flows.Now()

    with Scripted(whole(b"1")) as server:
        async with new_client(rt) as client:
            slow = rt.spawn(client.run, flow())
            await rt.until(entered.is_set)
            client.fetch(server.url)
            fetched.set()
            await slow


async def test_a_producer_that_relays_a_stream_ends_with_its_own_client(rt):
    async def relay(stream):
        async with new_client(rt) as client:
            async for event in rt.iterate(client.events(upstream.url, reconnect=QUICKLY)):
                await rt(stream.send_event(event.data))

    async def app(request):
        return StreamResponse.sse(rt.handler(relay))

    with Scripted([head(), chunk(b"data: 1\n\n"), HANG]) as upstream:
        async with rt.enter(rt.module("http").serve(rt.handler(app))) as server:
            async with new_client(rt) as client, rt.enter(client.events(server.url)) as stream:
                await anext(rt.iterate(stream))
            await rt.until(lambda: not upstream.open)
    assert upstream.connections == 1


def test_an_async_client_serves_one_event_loop_after_another():
    async def twice():
        return [(await client.fetch(server.url)).json() for _ in range(2)]

    client = Client()
    with Scripted(whole(b"1")) as server:
        for backend in "asyncio", "asyncio", "trio", "trio", "asyncio":
            assert anyio.run(twice, backend=backend) == [1, 1]
        anyio.run(client.aclose, backend="trio")
    assert server.connections == 5


async def test_a_default_content_type_names_a_json_body(rt):
    with Scripted(whole(b"1")) as server:
        async with new_client(rt, headers={"Content-Type": "application/vnd.api+json"}) as client:
            await rt(client.fetch(server.url, json={}))
            await rt(client.fetch(server.url, json={}, headers={"content-type": "text/json"}))
    assert server.header("content-type") == ["application/vnd.api+json", "text/json"]


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_a_proxy_that_cannot_be_used_is_not_passed_over_in_silence(scheme, monkeypatch, caplog):
    monkeypatch.setenv("all_proxy", f"{scheme}://ada:hush@127.0.0.1:1")
    Client()
    assert ("ALL_PROXY" in caplog.text) == (scheme == "socks5") and "hush" not in caplog.text
