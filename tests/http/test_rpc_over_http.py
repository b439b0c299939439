"""A `Peer` over POSTs, and the application that serves handlers that way."""

import contextlib
import json
import subprocess
import sys
import threading

import pytest

from sansio import ConnectionClosed, RemoteProtocolError
from sansio.http import ConnectError, HTTPError
from sansio.jsonrpc import RPCError
from sansio.runtimes.blocking import Peer, http, websocket
from tests.harness import PATIENCE, RUNTIMES
from tests.http.scripted import (
    CLOSE,
    HANG,
    NO_CONTENT,
    Scripted,
    chunk,
    head,
    no_proxies,  # noqa: F401
    streamed,
    unused_url,
    whole,
)
from tests.http.server.conftest import host  # noqa: F401
from tests.http.server.hosts import until

SESSION = "X-Session"


def message(**members):
    return {"jsonrpc": "2.0", **members}


def handlers(rt, heard):
    async def greet(params, context):
        await rt(context.peer.notify("progress", params))
        return f"hello {await rt(context.peer.call('name', params))}"

    async def log_in(params, context):
        post = http.Post.of(context)
        post.headers[SESSION] = params[0]
        return post.request.headers.get(SESSION)

    async def hang(params, context):
        try:
            heard.append("hanging")
            await rt(context.sleep(3 * PATIENCE))
        finally:
            heard.append("stopped")

    table = {"greet": greet, "log_in": log_in, "hang": hang}
    plain = {"echo": lambda params, _: params, "note": lambda params, _: heard.append(params[0])}
    return plain | {name: rt.handler(handler) for name, handler in table.items()}


@contextlib.asynccontextmanager
async def connected(rt, heard, **options):
    api, seen = rt.module("http"), []
    mine = {"name": lambda params, _: f"n{params[0]}", "progress": lambda p, _: seen.append(p[0])}
    async with rt.enter(api.serve(api.RPCApp(handlers=handlers(rt, heard)))) as server:
        transport = api.PostTransport(server.url, **options)
        async with rt.enter(rt.api.Peer(transport, handlers=mine)) as peer:
            yield peer, transport, seen


@pytest.fixture
def served(host):  # noqa: F811
    """Give a function that POSTs to an application under each host, and what its handlers heard."""
    heard, options = [], {"session_header": SESSION, "cancellation": "mcp"}
    app = host.rt.module("http").RPCApp(
        handlers=handlers(host.rt, heard), origins=["https://app.example"], **options
    )

    async def call(request):
        return await host.rt(app(request))

    host.start(call)
    with http.Client(base_url=f"{host.url}/", idle_timeout=PATIENCE) as client:
        yield client, heard


async def test_overlapping_calls_each_have_their_own_stream_and_questions(rt):
    async with connected(rt, [], max_posts=5) as (peer, _, seen):
        calls = [rt.spawn(peer.call, "greet", [n]) for n in range(30)]
        assert [await call for call in calls] == [f"hello n{n}" for n in range(30)]
        assert await rt(peer.call_batch([("echo", [1]), ("greet", [2])])) == [[1], "hello n2"]
        with pytest.raises(RPCError, match="not found"):
            await rt(peer.call("nothing"))
    assert sorted(seen) == sorted([*range(30), 2])


async def test_notifications_keep_their_order_and_arrive_before_the_close(rt):
    async with connected(rt, heard := []) as (peer, _, _):
        for n in range(20):
            await rt(peer.notify("note", [n]))
    assert heard == list(range(20))


async def test_nothing_overtakes_a_slow_notification(rt, monkeypatch):
    monkeypatch.setattr("sansio.runtimes.common.http._post_transport._PACE", 0)
    api, heard = rt.module("http"), []

    async def note(params, context):
        await rt(context.sleep(params[0]))
        heard.append(params[0])

    app = api.RPCApp(handlers={"note": rt.handler(note), "heard": lambda params, _: heard})
    async with (
        rt.enter(api.serve(app)) as server,
        rt.enter(rt.api.Peer(api.PostTransport(server.url))) as peer,
    ):
        for delay in 0.2, 0:
            await rt(peer.notify("note", [delay]))
        assert await rt(peer.call("heard")) == [0.2, 0]


async def test_headers_are_visible_both_ways_and_a_session_is_kept(rt):
    async with connected(rt, [], keep=[SESSION]) as (peer, transport, _):
        assert await rt(peer.call("log_in", ["one"])) is None
        assert transport.response.headers[SESSION] == "one"
        assert await rt(peer.call("log_in", ["two"])) == "one"
        transport.headers |= {SESSION: "mine"}
        assert await rt(peer.call("log_in", ["two"])) == "mine"
    async with connected(rt, [], headers_for=lambda m: {SESSION: m["method"]}) as (peer, _, _):
        assert await rt(peer.call("log_in", ["x"])) == "log_in"


async def test_a_call_that_is_given_up_stops_its_handler_and_frees_its_place(rt):
    async with connected(rt, heard := [], max_posts=1) as (peer, transport, _):
        with pytest.raises(TimeoutError):
            await rt(peer.call("hang", timeout=1))
        assert await rt(peer.call("echo", [1])) == [1]
        await rt.until(lambda: heard == ["hanging", "stopped"])
        await rt.until(lambda: not getattr(transport, "_inner", transport)._by_id)


NOTE = b"data: %b\n\n" % json.dumps(message(method="progress", params=[1])).encode()
REFUSAL = json.dumps(message(id=None, error={"code": -32600, "message": "no session"})).encode()


@pytest.mark.parametrize(
    ("reply", "error", "text"),
    [
        (whole(b"who?", 401), HTTPError, "401"),
        (whole(REFUSAL, 400), RPCError, "no session"),
        (whole(REFUSAL), RPCError, "no session"),
        (whole(b"{oops"), RemoteProtocolError, "not JSON"),
        (NO_CONTENT, ConnectionClosed, "no result"),
        (streamed(NOTE), ConnectionClosed, "no result"),
        ([head(), chunk(NOTE), CLOSE], ConnectionClosed, "cut short"),
    ],
)
async def test_a_failed_post_ends_only_its_own_call(rt, reply, error, text):
    result = b"data: %b\n\n" % json.dumps(message(id=2, result="fine")).encode()
    with Scripted(reply, [head(), chunk(result), HANG]) as server:
        async with rt.enter(rt.api.Peer(rt.module("http").PostTransport(server.url))) as peer:
            with pytest.raises(error, match=text):
                await rt(peer.call("first"))
            assert await rt(peer.call("second")) == "fine"


async def test_what_cannot_be_delivered_is_heard_of(rt, caplog):
    sock, url = unused_url()
    with sock:
        api = rt.module("http")
        async with (
            rt.enter(api.Client(base_url=url)) as client,
            rt.enter(rt.api.Peer(api.PostTransport("/rpc", client=client))) as peer,
        ):
            with pytest.raises(ConnectError):
                await rt(peer.call("anything"))
            await rt(peer.notify("news"))
    assert "did not reach the server: cannot connect" in caplog.text


def test_only_the_caller_can_answer_its_handlers_request(served):
    client, _ = served

    def answer(its_id, session):
        body = message(id=its_id, result=session)
        return client.fetch("", json=body, headers={SESSION: session}).status

    call = message(id=1, method="greet", params=[0])
    with client.events("", json=call, headers={SESSION: "ada"}) as stream:
        assert next(stream).json() == message(method="progress", params=[0])
        asked = next(stream).json()["id"]
        for its_id, session in (1, "ada"), ("1", "ada"), (asked, "eve"), ([], "ada"):
            with pytest.raises(HTTPError, match="400"):
                answer(its_id, session)
        assert len(asked) > 20 and answer(asked, "ada") == 202
        assert [event.json() for event in stream] == [message(id=1, result="hello ada")]
    with pytest.raises(HTTPError, match="400"):
        answer(asked, "ada")


def test_a_cancel_finds_only_the_call_of_its_own_session(served):
    client, heard = served
    cancel = message(method="notifications/cancelled", params={"requestId": 1})
    call = {"json": message(id=1, method="hang"), "headers": {SESSION: "ada"}}
    caller = threading.Thread(target=client.fetch, args=[""], kwargs=call)
    caller.start()
    until(lambda: heard)
    for headers in {}, {SESSION: "eve"}:
        assert client.fetch("", json=cancel, headers=headers).status == 202
    assert heard == ["hanging"]
    client.fetch("", json=cancel, headers={SESSION: "ada"})
    caller.join()
    assert heard == ["hanging", "stopped"]


def test_a_notification_that_has_no_stream_is_logged(served, caplog):
    client, _ = served
    assert client.fetch("", json=message(method="greet", params=[1])).status == 202
    assert "notifications cannot reach 127.0.0.1" in caplog.text and "'progress'" in caplog.text


def test_plain_posts_bad_ones_and_foreign_pages(served):
    client, _ = served
    echo, greet = (message(id="a", method=name, params=[1]) for name in ("echo", "greet"))
    assert client.fetch("", json=echo).json() == message(id="a", result=[1])
    for body, code in (b"{", -32700), (b"", -32700), (b"[]", -32600), (b'{"id": []}', -32600):
        assert client.fetch("", body=body).json()["error"]["code"] == code
    assert "no stream" in client.fetch("", json=greet, headers={"Accept": "a/json"}).body.decode()
    allowed = client.fetch("", json=echo, headers={"Origin": "https://app.example"})
    assert allowed.headers["access-control-expose-headers"] == SESSION
    with pytest.raises(HTTPError, match="403"):
        client.fetch("", json=echo, headers={"Origin": "https://evil.example"})
    with pytest.raises(HTTPError, match="405"):
        client.fetch("")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_commands_speak_post_and_websocket(runtime):
    sansio = [sys.executable, "-m", "sansio.runtimes.cli", "rpc"]
    echo = [*sansio, "echo", "--http", "--port", "0", "--runtime", runtime]
    with subprocess.Popen(echo, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            for place in url, url.replace("http", "ws"):
                command = [*sansio, "call", "echo", '["é"]', "--url"]
                done = subprocess.run([*command, place], capture_output=True, encoding="utf-8")
                assert (json.loads(done.stdout), done.stderr) == (["é"], "")
            done = subprocess.run([*command, f"{place}/other"], capture_output=True, text=True)
            assert done.returncode == 1 and "404" in done.stderr
            with pytest.raises(HTTPError, match="403"):
                websocket.connect(place, headers={"Origin": "https://evil.example"})
            # Some clients that are no browser name the server itself as their origin.
            with Peer(websocket.connect(place, headers={"Origin": url})) as peer:
                calls = [peer.submit("echo", [n]) for n in range(100)]
                assert [call.result(PATIENCE) for call in calls] == [[n] for n in range(100)]
        finally:
            server.kill()


async def test_notify_keeps_the_pace_of_its_posts_so_that_a_close_has_few_left(rt):
    async with connected(rt, heard := []) as (peer, _, _):
        for n in range(40):
            await rt(peer.notify("note", [n]))
        assert len(heard) > 30
