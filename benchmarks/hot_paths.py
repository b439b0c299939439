"""The scenes that `benchmarks.instructions` counts. Each area yields its own, once it is set up.

Both ends are in this process, joined by TCP, unless a scene's name says which one is counted. They
use public names alone, so that they run on an earlier release too.
"""

from __future__ import annotations

import gc
import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from sansio import a2a
from sansio.a2a.server import Agent
from sansio.http.server import ServerResponse, StreamResponse

from .acp import our_agent, our_client, play
from .contest import check
from .http_client import DATA, read, read_async
from .jsonrpc import PARAMS
from .processes import answer, child, module_command
from .runtime import Runtime

Scenes = AsyncIterator[tuple[str, int, Any]]
"""A name, a number of steps, and the coroutine function that takes them."""

BURST, TURNS = 1000, 100
POSTER = """
import http.client, sys
port, count, body = sys.argv[1:]
connection, answered = http.client.HTTPConnection("127.0.0.1", int(port)), 0
for _ in range(int(count)):
    connection.request("POST", "/", body.encode(), {"Content-Type": "application/json"})
    answered += bool(connection.getresponse().read())
print(answered)
"""


def repeated(rt: Runtime, count: int, call: Any, *args: Any) -> Any:
    """Return a coroutine function that makes a call so often, with no cost of the harness's."""

    async def run() -> None:
        if rt.blocking:
            for _ in range(count):
                call(*args)
        else:
            for _ in range(count):
                await call(*args)

    return run


async def jsonrpc(rt: Runtime) -> Scenes:
    seen: list[Any] = []
    handlers = {"echo": lambda params, _: params, "update": lambda params, _: seen.append(params)}

    async def notifications() -> None:
        await repeated(rt, BURST, peer.notify, "update", PARAMS)()
        check("an echo", (await rt(peer.call("echo", PARAMS)), len(seen)), (PARAMS, BURST))
        seen.clear()

    async with rt.enter(rt.api.Server(await rt(rt.api.listen_tcp()), handlers=handlers)) as server:
        transport = await rt(rt.api.connect_tcp(*server.address))
        async with rt.enter(rt.api.Peer(transport)) as peer:
            yield "A notification", BURST, notifications
            yield "A round trip", TURNS, repeated(rt, TURNS, peer.call, "echo", PARAMS)


async def acp(rt: Runtime) -> Scenes:
    async def serve() -> None:
        await rt(our_agent(rt.name).serve(await rt(listener.accept())))

    async with rt.enter(rt.api.listen_tcp()) as listener, rt.group() as start:
        start(serve)
        async with our_client(rt.name, await rt(rt.api.connect_tcp(*listener.address))) as prompt:
            yield "An ACP chunk", BURST, partial(play, prompt, "chunk", 1, BURST)
            yield "An ACP tool update", 500, partial(play, prompt, "tool", 1, 500)
            yield "An ACP turn", TURNS, partial(play, prompt, "chunk", TURNS, 1)


async def http(rt: Runtime) -> Scenes:
    streams: list[Any] = []
    reader = read if rt.blocking else read_async

    async def produce(stream: Any) -> None:
        streams.append(stream)
        await rt(stream.send_event(DATA))
        await rt(stream.sleep())

    async def burst(stream: Any) -> None:
        await repeated(rt, 5 * BURST, stream.send_event, DATA)()

    async def app(request: Any) -> Any:
        if request.method == "POST":
            return ServerResponse.json(request.json())
        return StreamResponse.sse(rt.handler(burst if request.path == "/burst" else produce))

    async def lone_events() -> None:
        send = repeated(rt, 1, streams[0].send_event, DATA)
        for _ in range(TURNS):
            time.sleep(0.02)  # On the slowed clock, closer events would count as a burst.
            await send()
            await reader(events, 1, None)

    async def served() -> None:
        fetch = "import sys, urllib.request as r; print(len(r.urlopen(sys.argv[1]).read()))"
        argv = [sys.executable, "-c", fetch, f"{url}/burst"]
        async with rt.enter(rt.api.spawn(argv, env={"no_proxy": "*"})) as fetcher:
            check("a stream", int(await rt(fetcher.receive())) >= 5 * BURST * len(DATA), True)

    async def posted() -> None:
        argv = [sys.executable, "-c", POSTER, str(server.address[1]), str(TURNS), DATA]
        async with rt.enter(rt.api.spawn(argv)) as poster:
            check("the posts", int(await rt(poster.receive())), TURNS)

    api = rt.module(".http")
    async with rt.enter(api.Client(proxies={})) as client:
        with child(module_command("http_client", "server")) as sender:
            url = f"http://127.0.0.1:{answer(sender)}"
            async with rt.enter(client.events(f"{url}/burst")) as events:
                yield "SSE read, in a burst", 50 * BURST, partial(reader, events, 50 * BURST, None)
        async with rt.enter(api.serve(rt.handler(app))) as server:
            url = f"http://127.0.0.1:{server.address[1]}"
            yield "SSE served, in a burst", 5 * BURST, served
            yield "A small POST served", TURNS, posted
            async with rt.enter(client.events(url)) as events:
                await reader(events, 1, None)
                yield "A lone SSE event", TURNS, lone_events


async def a2a_(rt: Runtime) -> Scenes:
    async def handle(context: Any) -> None:
        await repeated(rt, int(context.text), context.write, "word ")()

    async def stream() -> None:
        events = await rt.collect(client.stream(str(BURST)))
        check("a stream", "".join(event.text for event in events), "word " * BURST)

    api, agent = rt.module(".a2a"), Agent(a2a.AgentCard(name="words"), rt.handler(handle))
    async with (
        rt.enter(api.serve(agent)) as server,
        rt.enter(rt.module(".http").Client(proxies={})) as http,
    ):
        client = api.Client(f"http://127.0.0.1:{server.address[1]}", http=http)
        yield "An A2A send", 20, repeated(rt, 20, client.send, "3")
        yield "An A2A event", BURST, stream


def instrument(state: str) -> None:
    """Uncounted code runs ten times as fast. Valgrind listens only while code runs."""
    switch = ["vgdb", f"--pid={os.getpid()}", "--max-invoke-ms=0", "instrumentation", state]
    with subprocess.Popen(switch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as vgdb:
        while vgdb.poll() is None:
            pass


def main(runtime: str, areas: list[str]) -> None:
    """Under callgrind, which writes a file of counts at each call of getppid."""
    # Valgrind runs code so slowly that no two messages would seem close enough to be a burst.
    time.monotonic = partial(next, map((1 / 100).__mul__, iter(time.monotonic, None)))

    async def count(rt: Runtime) -> None:
        for area in areas:
            async for name, steps, scene in {
                "jsonrpc": jsonrpc,
                "acp": acp,
                "http": http,
                "a2a": a2a_,
            }[area](rt):
                await scene()
                gc.collect()
                gc.freeze()
                instrument("on")
                os.getppid()
                await scene()
                os.getppid()
                instrument("off")
                counted.append((name, steps))

    counted: list[tuple[str, int]] = []
    Runtime(runtime).run(count)
    print(json.dumps(counted))
