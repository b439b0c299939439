"""The agent as ASGI and WSGI, under real hosts."""

import contextlib
import socket
import threading

import fastapi
import flask
import pytest
import uvicorn
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from tests.a2a.server.support import chunks, connected, make_app, message, process, state
from tests.harness import only


@contextlib.asynccontextmanager
async def under_uvicorn(rt, site):
    server = uvicorn.Server(uvicorn.Config(site, log_config=None, ws="none", lifespan="on"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = rt.spawn(server.serve, [listener])
        await rt.until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


def gated_app(rt):
    go = rt.event()

    async def handler(ctx):
        await go.wait()
        await rt(ctx.write("late"))

    return make_app(rt, handler), go


async def check_a_task_outlives_its_request(rt, url, go):
    async with connected(rt, url) as wire:
        id = await wire.start()
    async with connected(rt, url) as wire, wire.subscribe(id) as stream:
        go.set()
        events = await stream.rest()
    assert (chunks(events), state(events[-1][1])) == (["late"], "COMPLETED")
    for binding in ("jsonrpc", "rest"):  # By way of the card.
        async with rt.enter(rt.module("a2a").Client(url, binding=binding)) as client:
            assert (await rt(client.get_task(id))).text == "late"


async def check_it_says_what_is_missing(rt, url, words):
    async with connected(rt, url) as wire:
        response = await wire.fetch("/message:send", json={"message": message()})
    assert response.status == 503 and words in response.body.decode()


@only("asyncio")
async def test_asgi_by_itself_uses_lifespan_events(rt):
    app, go = gated_app(rt)
    async with under_uvicorn(rt, app.asgi()) as url:
        await check_a_task_outlives_its_request(rt, url, go)
    async with app:  # It was closed, or this would be refused.
        pass


UNDER_UVICORN = """
import socket, sys, uvicorn
from sansio.a2a import AgentCard
from sansio.a2a.server import Agent
from sansio.runtimes.aio.a2a import AgentApp

async def handler(ctx):
    if ctx.text == "ask":
        await ctx.ask("What?")
    await ctx.write("a")
    await ctx.sleep(1.5)
    await ctx.write("b")

listener = socket.create_server(("127.0.0.1", 0))
print("listening on http://127.0.0.1:%d" % listener.getsockname()[1], file=sys.stderr, flush=True)
site = AgentApp(Agent(AgentCard(name="a"), handler)).asgi()
uvicorn.Server(uvicorn.Config(site, log_config=None, ws="none")).run([listener])
"""


@pytest.mark.posix("SIGTERM")
@only("blocking")
async def test_under_uvicorn_sigterm_lets_streams_finish(rt):
    with process("-c", UNDER_UVICORN) as (child, url):
        async with connected(rt, url) as wire:
            waiting = (await wire.send("ask"))["id"]
            async with wire.subscribe(waiting), wire.stream() as stream:
                events = await stream.take(3)
                child.terminate()
                events += await stream.rest()
                child.wait()  # The subscription, which would never end, does not hold it.
    assert (chunks(events), state(events[-1][1])) == (["a", "b"], "COMPLETED")


@only("asyncio")
async def test_mounted_in_fastapi(rt):
    app, go = gated_app(rt)

    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with app:
            yield

    forgetful, careful = fastapi.FastAPI(), fastapi.FastAPI(lifespan=lifespan)
    for site in (forgetful, careful):
        site.mount("/agents/a", app.asgi())
    async with under_uvicorn(rt, forgetful) as url:
        await check_it_says_what_is_missing(rt, url + "/agents/a", "inside `async with app:`")
    async with under_uvicorn(rt, careful) as url:
        await check_a_task_outlives_its_request(rt, url + "/agents/a", go)


@only("blocking")
async def test_mounted_in_flask(rt):
    app, go = gated_app(rt)
    site = flask.Flask(__name__)
    site.wsgi_app = DispatcherMiddleware(site.wsgi_app, {"/a2a": app.wsgi()})
    server = make_server("127.0.0.1", 0, site, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        url = f"http://127.0.0.1:{server.server_port}/a2a"
        await check_it_says_what_is_missing(rt, url, "inside `with app:`")
        with app:
            await check_a_task_outlives_its_request(rt, url, go)
    finally:
        server.shutdown()
        thread.join()
