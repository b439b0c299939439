"""Runs one scene on the example's Twisted runtime. A reactor runs once, so each has a process."""

import sys

from twisted.internet import defer, reactor, task
from twisted_runtime import TwistedRuntime

from sansio.http.server import StreamResponse
from sansio.runtimes import common
from sansio.runtimes.common import http
from sansio.runtimes.testing import check_runtime

SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]
rt = TwistedRuntime()


async def rules():
    await check_runtime(TwistedRuntime)


async def peer_and_child():
    async with common.Peer(rt, await common.spawn(rt, [*SANSIO, "rpc", "echo"])) as peer:
        params = [[number, "x" * 5000] for number in range(300)]
        calls = [defer.ensureDeferred(peer.call("echo", each)) for each in params]
        assert await defer.gatherResults(calls) == params


async def cancelled_handler():
    started, stopped = defer.Deferred(), defer.Deferred()

    async def sleep(params, context):
        started.callback(None)
        await defer.Deferred(lambda _: stopped.callback(None))

    handlers = {"sleep": sleep, "later": lambda params, _: task.deferLater(reactor, 0, lambda: 7)}
    async with await common.listen_tcp(rt) as listener:
        near, far = await common.connect_tcp(rt, *listener.address), await listener.accept()
    client = common.Peer(rt, near, cancellation="lsp")
    async with client, common.Peer(rt, far, handlers=handlers, cancellation="lsp"):
        call = defer.ensureDeferred(client.call("sleep"))
        await started
        call.cancel()
        assert await call.addErrback(lambda failure: failure.type) is defer.CancelledError
        await stopped
        assert await client.call("later") == 7


async def http_client():
    async def app(request):
        async def produce(stream):
            number = int(request.headers.get("last-event-id", "0")) + 1
            await stream.send_event("x" * 300_000, id=str(number), retry=0)

        return StreamResponse.sse(produce)

    async with http.serve(rt, app) as server, http.Client(rt, proxies={}) as client:
        async with client.events(server.url.replace("127.0.0.1", "localhost")) as events:
            received = [await anext(events) for _ in range(3)]
        assert [(event.id, len(event.data)) for event in received] == [(n, 300_000) for n in "123"]


async def acp_client():
    from sansio.runtimes.common import acp

    async with acp.Client(rt, [*SANSIO, "acp", "echo"]) as client:
        session = await client.new_session()
        assert (await session.prompt_text("hello there")).text == "hello there"


async def a2a_client(url):
    from sansio.runtimes.common import a2a

    async with a2a.Client(rt, url) as client:
        assert (await client.send("hello")).text == "hello"
        async with client.stream("hello again") as events:
            assert [event async for event in events]
        assert events.result.text == "hello again"


async def left_open():
    """The reactor stops while a child still runs. The test looks for the process afterwards."""
    child = await common.spawn(rt, [sys.executable, "-c", "import time; time.sleep(600)"])
    common.Peer(rt, child)
    print(child.pid)


task.react(lambda _: globals()[sys.argv[1]](*sys.argv[2:]))
