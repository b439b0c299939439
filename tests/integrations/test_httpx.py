"""The HTTP client on top of httpx and httpx2."""

import contextlib
import gzip
import importlib
import threading

import pytest

from sansio.a2a import AgentCard, OutcomeUnknownError
from sansio.a2a.server import Agent
from sansio.http import Backoff, CertificateError, ConnectError, HTTPError, Request, flows
from sansio.http.server import StreamResponse
from sansio.runtimes.blocking.a2a import serve
from sansio.runtimes.integrations.httpx import AsyncClient, Client
from tests.http.scripted import (
    CLOSE,
    HANG,
    NO_CONTENT,
    Authority,
    Scripted,
    chunk,
    head,
    no_proxies,  # noqa: F401
    streamed,
    unused_url,
    whole,
)
from tests.http.server.hosts import Host


@pytest.fixture(params=["httpx", "httpx2"])
def library(request):
    return importlib.import_module(request.param)


@pytest.fixture
def over(rt, library):
    @contextlib.asynccontextmanager
    async def make(**options):
        options.setdefault("verify", False)  # Loading the authorities is slow.
        theirs = (library.Client if rt.blocking else library.AsyncClient)(**options)
        async with (
            rt.enter(theirs),
            rt.enter((Client if rt.blocking else AsyncClient)(theirs)) as ours,
        ):
            yield ours

    return make


async def test_a_stream_resumes_with_the_clients_own_settings(rt, over):
    cut = [head() + chunk(b"id: 1\ndata: a\n\nid: 2\nda"), CLOSE]
    packed = streamed(gzip.compress(b"id: 2\ndata: b\n\n"), Content_Encoding="gzip")
    with Scripted(cut, packed, NO_CONTENT) as server:
        async with over(base_url=f"{server.url}/v1", auth=("me", "pw")) as client:
            events = await rt.collect(client.events("/feed", reconnect=Backoff(initial=0.001)))
    assert [event.data for event in events] == ["a", "b"]
    assert server.header("last-event-id") == [None, "1", "2"]
    assert server.header("authorization") == ["Basic bWU6cHc="] * 3
    assert (server.requests[0].target, server.connections) == ("/v1/feed", 2)


async def test_connections_are_reused_and_errors_are_ours(rt, over):
    with Scripted(whole(b"1"), whole(b"no", 404), whole(b""), whole(b"2")) as server:
        async with over() as client:
            assert (await rt(client.fetch(server.url))).json() == 1
            with pytest.raises(HTTPError, match=r"404.*no"):
                await rt(client.fetch(server.url))
            assert [(await rt(client.fetch(server.url))).body for _ in "12"] == [b"", b"2"]
    assert server.connections == 1


@pytest.mark.parametrize("last", [b"data: [DONE]\n\n: ping\n\n", b"data: more to come\n\n"])
async def test_the_connection_is_kept_only_when_the_caller_leaves_at_done(rt, over, last):
    left, sent = threading.Event(), threading.Event()

    def reply(request):
        yield from (head(), chunk(last), left, chunk(b": ping\n\n"), chunk(b""))
        sent.set()

    with Scripted(reply, whole(b"next")) as server:
        async with over() as client:
            async with rt.enter(client.events(server.url, json={})) as stream:
                await anext(rt.iterate(stream))
            if b"DONE" not in last:  # A rest that came before the cancel had landed would be read.
                await rt.sleep(0.05)
            left.set()
            await rt.until(lambda: sent.is_set() or not server.open)
            assert (await rt(client.fetch(server.url, json={}))).body == b"next"
    assert server.connections == (1 if b"DONE" in last else 2)


async def test_credentials_do_not_follow_a_redirect_to_another_origin(rt, over):
    with Scripted(whole(b"1")) as other, Scripted(whole(b"", 307, Location=other.url)) as first:
        async with over(auth=("me", "pw"), headers={"X-Key": "k"}, params={"key": "k"}) as client:
            await rt(client.fetch(first.url))
    assert (first.header("x-key"), first.requests[0].target) == (["k"], "/?key=k")
    assert not {"authorization", "x-key"} & set(other.requests[0].headers)
    assert other.requests[0].target == "/"


async def test_timeouts_and_closing_let_go_of_the_connection(rt, over):
    with Scripted([head(), chunk(b"data: 1\n\n"), HANG]) as server:
        async with over() as client:
            with pytest.raises(TimeoutError, match="total_timeout"):
                await rt.collect(client.events(server.url, total_timeout=0.3))
            await rt.until(lambda: not server.open)
            async with rt.enter(client.events(server.url)) as stream:
                assert (await anext(rt.iterate(stream))).data == "1"
            await rt.until(lambda: not server.open)


async def test_a_send_that_never_left_is_told_from_one_that_may_have(rt, over):
    a2a, (sock, nowhere) = rt.module("a2a"), unused_url()
    with sock, Scripted(CLOSE) as server:
        async with over() as client:
            for url, error in (server.url, OutcomeUnknownError), (nowhere, ConnectError):
                async with rt.enter(a2a.Client(url, http=client, use_card=False)) as agent:
                    with pytest.raises(error):
                        await rt(agent.send("hello"))


async def test_a2a_is_served_through_the_client(rt, over):
    seen = []

    async def hook(request):
        seen.append(request.method)

    with serve(Agent(AgentCard(name="a"), lambda ctx: "hello")) as server:
        async with (
            over(event_hooks={"request": [rt.handler(hook)]}) as client,
            rt.enter(rt.module("a2a").Client(server.url, http=client)) as agent,
        ):
            assert (await rt(agent.send("hi"))).text == "hello"
    assert seen[:2] == ["GET", "POST"]


async def test_pinned_addresses_and_certificates(rt, over):
    authority = Authority()

    def flow(host):
        response = yield flows.Open(Request(f"https://{host}:{server.port}/"), ["127.0.0.1"])
        return response.status

    with Scripted(NO_CONTENT, tls=authority.server("hook.invalid")) as server:
        async with over(verify=authority.client()) as client:
            assert await rt(client.run(flow("hook.invalid"))) == 204
            with pytest.raises(CertificateError):
                await rt(client.run(flow("other.invalid")))
    assert server.header("host") == [f"hook.invalid:{server.port}"]


async def test_a_mock_transport_and_the_wrong_kind_of_client(rt, over, library):
    transport = library.MockTransport(lambda request: library.Response(200, text="1\n2\n"))
    async with over(transport=transport) as client:
        assert await rt.collect(client.ndjson("http://mock.invalid")) == [1, 2]
    with pytest.raises(TypeError, match="AsyncClient of httpx"):
        AsyncClient(library.Client(verify=False))


async def test_http2_streams_share_a_connection(rt, over):
    rt.check_leaks, host, peers = False, Host("hypercorn"), set()

    async def app(request):
        async def producer(stream):
            await stream.send_json(request.json())

        peers.add(request.peer)
        return StreamResponse.sse(producer)

    await rt.in_thread(host.start, app)
    try:
        async with over(http1=False, http2=True, base_url=host.url) as client:
            streams = [client.events("/", json=n) for n in range(3)]
            async with contextlib.AsyncExitStack() as stack:
                for stream in streams:
                    await stack.enter_async_context(rt.enter(stream))
                assert [(await rt.collect(s))[0].data for s in streams] == ["0", "1", "2"]
    finally:
        await rt.in_thread(host.close)
    assert len(peers) == 1


async def test_the_clients_params_join_the_query(rt, over):
    with Scripted(whole(b"1")) as server:
        async with over(params={"v": "2"}) as client:
            await rt(client.fetch(f"{server.url}/?a=b&a=c"))
    assert sorted(server.requests[0].target[2:].split("&")) == ["a=b", "a=c", "v=2"]
