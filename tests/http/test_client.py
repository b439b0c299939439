"""The client over real sockets: requests, the pool, redirects, errors, timeouts and closing."""

import gzip
import pickle
import threading
import time
import tracemalloc
import zlib

import anyio
import pytest

from sansio import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from sansio.http import ConnectError, ContentTypeError, HTTPError, Request, flows
from sansio.runtimes._os.traffic import TrafficLog
from tests.harness import only
from tests.http.scripted import (
    CLOSE,
    HANG,
    NO_CONTENT,
    Scripted,
    chunk,
    head,
    new_client,
    no_proxies,  # noqa: F401
    streamed,
    unused_url,
    whole,
)

NDJSON = "application/x-ndjson"
ONE_EVENT = [head(), chunk(b"data: 1\n\n"), HANG]


async def test_fetch_sends_json_and_skips_1xx_replies(rt):
    early = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    with Scripted([early, whole(b'{"ok": true}', X_Id="7")]) as server:
        async with new_client(rt) as client:
            response = await rt(client.fetch(f"{server.url}/é b?q=1#part", json={"a": "é"}))
    assert (response.status, response.headers["x-id"], response.json()) == (200, "7", {"ok": True})
    (request,) = server.requests
    assert (request.method, request.target) == ("POST", "/%C3%A9%20b?q=1")
    assert (request.headers["content-type"], request.body) == (
        "application/json",
        '{"a":"é"}'.encode(),
    )


async def test_large_bodies_go_both_ways(rt):
    body = bytes(range(256)) * 8000
    with Scripted(lambda request: whole(request.body)) as server:
        async with new_client(rt) as client:
            assert (await rt(client.fetch(server.url, body=body))).body == body


async def test_one_connection_serves_many_requests(rt):
    replies = whole(b"1"), streamed(b"data: 2\n\n"), whole(b"no", 404), NO_CONTENT, whole(b"3")
    with Scripted(*replies, head(chunked=False, Content_Length=9), whole(b"4")) as server:
        async with new_client(rt) as client:
            await rt(client.fetch(server.url))
            assert len(await rt.collect(client.events(server.url, json={}))) == 1
            with pytest.raises(HTTPError):
                await rt(client.fetch(server.url))
            assert await rt.collect(client.ndjson(server.url)) == []
            assert (await rt(client.fetch(server.url))).body == b"3"
            assert (await rt(client.fetch(server.url, method="HEAD"))).body == b""
            assert (await rt(client.fetch(server.url))).body == b"4"
    assert server.connections == 1


async def test_a_post_avoids_a_connection_that_the_server_has_closed(rt):
    with Scripted([whole(b"1"), CLOSE], whole(b"2")) as server:
        async with new_client(rt) as client:
            await rt(client.fetch(server.url))
            while server.open:
                time.sleep(0.005)  # The event loop gets no chance to see the close.
            assert (await rt(client.fetch(server.url, json=1))).body == b"2"


async def test_only_a_get_is_sent_again_after_crossing_a_close(rt):
    with Scripted(whole(b"1"), CLOSE, whole(b"2"), CLOSE, whole(b"3")) as server:
        async with new_client(rt) as client:
            await rt(client.fetch(server.url))
            assert (await rt(client.fetch(server.url))).body == b"2"
            with pytest.raises(ConnectionClosed, match=r"before POST .* was answered"):
                await rt(client.fetch(server.url, json=1))
    assert [request.method for request in server.requests] == ["GET", "GET", "GET", "POST"]


async def test_concurrent_requests_get_their_own_replies_and_the_pool_stays_small(rt):
    everyone = threading.Barrier(24)

    def reply(request):
        everyone.wait(30)
        return whole(request.body)

    with Scripted(reply) as server:
        async with new_client(rt) as client:
            tasks = [rt.spawn(client.fetch, server.url, json=n) for n in range(24)]
            assert [(await task).json() for task in tasks] == list(range(24))
            await rt.until(lambda: len(server.open) == 16)


@pytest.mark.parametrize(
    ("status", "method"), [(301, "GET"), (302, "GET"), (303, "GET"), (307, "POST"), (308, "POST")]
)
async def test_redirects_follow_the_method_rules(rt, status, method):
    with Scripted(whole(b"", status, Location="../b?x=é"), whole(b"1")) as server:
        async with new_client(rt) as client:
            await rt(client.fetch(f"{server.url}/a/a/a", json=[1], headers={"X-Key": "k"}))
    second = server.requests[1]
    assert (second.method, second.target, second.headers["x-key"]) == (method, "/a/b?x=%E9", "k")
    assert second.body == (b"[1]" if method == "POST" else b"")
    assert ("content-type" in second.headers) == (method == "POST")


async def test_credentials_never_cross_origins_or_come_back(rt):
    secrets = {"Cookie": "a=b", "X-Anything": "k", "Proxy-Authorization": "p"}
    with (
        Scripted(lambda _: whole(b"", 302, Location=first.url)) as other,
        Scripted(whole(b"", 307, Location=other.url), whole(b"1")) as first,
    ):
        async with new_client(rt) as client:
            await rt(client.fetch(first.url.replace("//", "//me:p%40ss@"), headers=secrets))
    assert first.header("authorization") == ["Basic bWU6cEBzcw==", None]
    for request in other.requests[0], first.requests[1]:
        assert set(request.headers) == {"host", "user-agent", "accept", "accept-encoding"}


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (whole(b"", 302, Location="/"), RemoteProtocolError, "more than 10 redirects"),
        (whole(b"", 302, Location="file:///x"), RemoteProtocolError, "redirected to a bad place"),
        (whole(b"", 302), HTTPError, "HTTP 302"),
        (b"SSH-2.0-x\r\n\r\n", RemoteProtocolError, "is not HTTP/1.1"),
        ([b"HTTP/1.1 200 OK\r\nA: ", b"a" * 200_000], RemoteProtocolError, "limit of 65536"),
        ([whole(b"12345")[:-2], CLOSE], ConnectionClosed, "before its last 2 bytes"),
        ([head(), chunk(b"1"), CLOSE], ConnectionClosed, "before its last chunk"),
        ([head(), b"oops\r\n"], RemoteProtocolError, "size of a chunk"),
        (whole(b"x", Content_Encoding="br"), RemoteProtocolError, "'br', and only gzip"),
        (whole(b"xyzzy", Content_Encoding="gzip"), RemoteProtocolError, "corrupt"),
        (whole(gzip.compress(b"1")[:-4], Content_Encoding="gzip"), ConnectionClosed, "cut short"),
    ],
)
async def test_bad_replies_are_named(rt, reply, error, message):
    with Scripted(reply) as server:
        async with new_client(rt) as client:
            with pytest.raises(error, match=message):
                await rt(client.fetch(server.url))


async def test_a_refused_connection_is_an_error_at_once(rt):
    sock, url = unused_url()
    with sock:
        async with new_client(rt) as client:
            with pytest.raises(ConnectError, match=r"cannot connect to 127\.0\.0\.1"):
                await rt.collect(client.events(url))


async def test_an_error_reply_comes_before_the_content_type(rt):
    body = b'{"error": "bad token sesame-123\x1b[2J"}' + b" " * 200_000
    reply = whole(body, 401, WWW_Authenticate='Bearer realm="x"', Retry_After="7")
    with Scripted(reply) as server:
        async with new_client(rt) as client:
            headers = {"Authorization": "Bearer sesame-123"}
            with pytest.raises(HTTPError) as caught:
                await rt.collect(client.events(f"{server.url}/?key=hush", headers=headers))
    error = caught.value
    assert (error.status, error.www_authenticate, error.retry_after) == (401, 'Bearer realm="x"', 7)
    assert error.body == body[:65536]
    assert "bad token ***\\x1b" in str(error)
    assert "sesame" not in f"{error} {error!r}" and "hush" not in f"{error} {error!r}"
    assert pickle.loads(pickle.dumps(error)).status == 401


async def test_a_wrong_content_type_says_what_came(rt):
    with Scripted(whole(b"<h1>Sign in</h1>", kind="text/html; charset=utf-8")) as server:
        async with new_client(rt) as client:
            for method in client.events, client.ndjson:
                with pytest.raises(ContentTypeError, match=r"text/html, not .*<h1>Sign in"):
                    await rt.collect(method(server.url))
    assert len(server.requests) == 2


@pytest.mark.parametrize(("coding", "window"), [("gzip", 31), ("deflate", 15), ("deflate", -15)])
async def test_each_compressed_event_arrives_on_its_last_byte(rt, coding, window):
    packer, seen = zlib.compressobj(wbits=window), threading.Event()
    first = packer.compress(b"data: 1\n\n") + packer.flush(zlib.Z_SYNC_FLUSH)
    rest = packer.compress(b"data: 2\n\n") + packer.flush()
    start = head(kind="Text/Event-Stream; charset=utf-8", Content_Encoding=coding)
    with Scripted([start, chunk(first)[:-2], seen, b"\r\n", chunk(rest), chunk(b"")]) as server:
        async with (
            new_client(rt, idle_timeout=10) as client,
            rt.enter(client.events(server.url, reconnect=None)) as stream,
        ):
            assert (stream.status, stream.headers["content-encoding"]) == (200, coding)
            assert (await anext(rt.iterate(stream))).data == "1"
            seen.set()
            assert [event.data for event in await rt.collect(stream)] == ["2"]


BOMB = gzip.compress(b"a" * 50_000_000)


@pytest.mark.parametrize("method", ["fetch", "chunks", "events", "ndjson"])
@only("blocking")
async def test_a_compression_bomb_is_stopped_at_the_limit(rt, method):
    kind = NDJSON if method == "ndjson" else "text/event-stream"
    with Scripted(whole(BOMB, kind=kind, Content_Encoding="gzip")) as server:
        async with new_client(rt) as client:
            tracemalloc.start()
            try:
                with pytest.raises(RemoteProtocolError, match="limit of 100000 bytes"):
                    list(getattr(client, method)(server.url, max_size=100_000))
                assert tracemalloc.get_traced_memory()[1] < 5_000_000
            finally:
                tracemalloc.stop()


@pytest.mark.parametrize(
    ("tail", "error"), [(chunk(b"{oops\n3\n"), RemoteProtocolError), (b"", ConnectionClosed)]
)
async def test_ndjson_delivers_what_came_before_a_fault(rt, tail, error):
    with Scripted([head(kind=NDJSON) + chunk(b'{"a":1}\r\n\nnull\n') + tail, CLOSE]) as server:
        async with new_client(rt) as client:
            stream, got = client.ndjson(server.url), []
            for _ in range(2):  # A second look does not turn the fault into a clean end.
                with pytest.raises(error):
                    async for message in rt.iterate(stream):
                        got.append(message)
    assert got == [{"a": 1}, None]


async def test_a_body_may_end_with_the_connection(rt):
    with Scripted([b"HTTP/1.0 200 OK\r\nContent-Type: application/jsonl\r\n\r\n1\n2", CLOSE]) as s:
        async with new_client(rt) as client:
            assert await rt.collect(client.ndjson(s.url)) == [1, 2]


def comments(count):
    yield head()
    for _ in range(count):
        yield chunk(b": ping\n\n")
        time.sleep(0.02)
    yield chunk(b"data: late\n\n")
    yield HANG


async def test_any_byte_resets_the_idle_timeout(rt):
    with Scripted(comments(35)) as server:
        async with new_client(rt, idle_timeout=0.5) as client:
            events = rt.iterate(client.events(server.url, reconnect=None))
            assert (await anext(events)).data == "late"
            with pytest.raises(TimeoutError, match=r"silent for 0.5 s \(idle_timeout\)"):
                await anext(events)


@pytest.mark.parametrize("reply", [HANG, lambda _: comments(10**6), streamed(b"retry: 60000\n\n")])
async def test_the_total_timeout_ends_a_stream_for_good(rt, reply):
    with Scripted(reply) as server:
        async with new_client(rt) as client:
            with pytest.raises(TimeoutError, match=r"took over 0.2 s \(total_timeout\)"):
                await rt.collect(client.events(server.url, total_timeout=0.2))
    assert len(server.requests) <= 1


async def test_a_flow_may_outlive_the_total_timeout_of_one_request(rt):
    def flow():
        with pytest.raises(TimeoutError, match="total_timeout"):
            yield from flows.fetch(Request(slow.url, total_timeout=0.05))
        return (yield from flows.fetch(Request(quick.url))).body

    with Scripted(HANG) as slow, Scripted(whole(b"2")) as quick:
        async with new_client(rt) as client:
            assert await rt(client.run(flow())) == b"2"


async def test_the_connection_is_released_on_every_way_out(rt):
    with Scripted(ONE_EVENT) as server:
        async with new_client(rt) as client:
            async for _ in rt.iterate(client.events(server.url)):
                break
            await rt.until(lambda: not server.open)
            with pytest.raises(KeyError):
                async with rt.enter(client.events(server.url)) as stream:
                    raise KeyError
            await rt.until(lambda: not server.open)
            assert await rt.collect(stream) == []
            with pytest.raises(ZeroDivisionError):
                await rt(client.run(flows.events(Request(server.url)), on_item=lambda _: 1 / 0))
            await rt.until(lambda: not server.open)
    assert server.connections == 3


@pytest.mark.parametrize("reply", [ONE_EVENT, streamed(b"retry: 60000\ndata: 1\n\n")])
async def test_closing_wakes_a_reader(rt, reply):
    with Scripted(reply) as server:
        async with new_client(rt) as client:
            streams = client.events(server.url), client.events(server.url)
            for stream in streams:
                await anext(rt.iterate(stream))
            first, second = (rt.spawn(rt.collect, stream) for stream in streams)
            await rt.until(
                lambda: all(getattr(stream, "_inner", stream)._busy for stream in streams)
            )
            with pytest.raises(LocalProtocolError, match="another task or thread"):
                await rt.collect(streams[0])
            await rt.close(streams[0])
            assert await first == []
        with pytest.raises(ConnectionClosed, match="client was closed"):
            await second
        with pytest.raises(ConnectionClosed, match="client is closed"):
            await rt(client.fetch(server.url))
    assert len(server.requests) == 2


@only("asyncio", "trio")
async def test_cancelling_a_call_closes_its_connection(rt):
    with Scripted(HANG) as server:
        async with new_client(rt) as client:
            task = rt.spawn(client.fetch, server.url)
            await rt.until(lambda: server.requests)
            task.cancel()
            await rt.until(lambda: not server.open)


@only("asyncio", "trio")
async def test_a_stream_may_be_polled_with_short_timeouts(rt):
    with Scripted(streamed(b"retry: 100\n\n"), comments(5)) as server:
        async with new_client(rt) as client, client.events(server.url) as stream:
            event, polls = None, 0
            while event is None:
                polls += 1
                with anyio.move_on_after(0.001):
                    event = await anext(stream)
    assert event.data == "late" and polls > 1 and len(server.requests) == 2


async def test_a_flow_can_pin_the_address_that_it_has_vetted(rt):
    def flow():
        addresses = yield flows.Resolve("127.0.0.1")
        response = yield flows.Open(Request(f"http://hook.invalid:{server.port}/"), addresses)
        return addresses, response.status

    with Scripted(NO_CONTENT) as server, Scripted(CLOSE) as proxy:
        async with new_client(rt, proxies={"http": proxy.url}) as client:
            assert await rt(client.run(flow())) == (["127.0.0.1"], 204)
    assert server.header("host") == [f"hook.invalid:{server.port}"]


async def test_a_flow_that_forgets_yield_from_is_told(rt):
    def flow():
        yield flows.fetch(Request("http://unused.invalid"))

    async with new_client(rt) as client:
        with pytest.raises(LocalProtocolError, match="use `yield from`"):
            await rt(client.run(flow()))


async def test_traffic_is_logged_with_secrets_masked(rt):
    log = TrafficLog()
    with Scripted(streamed(b"data: hello\n\n")) as server:
        async with new_client(rt, log=log) as client:
            headers = {"Authorization": "Bearer sesame-123"}
            await rt.collect(client.events(server.url, json={"q": 1}, headers=headers))
    kinds = [record.kind for record in log.records if record.kind in ("request", "reply", "close")]
    assert kinds == ["request", "reply", "close"]
    assert b"".join(record.data for record in log.records) == b'{"q":1}data: hello\n\n'
    assert "sesame" not in repr(log.records)
