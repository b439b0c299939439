"""The soak's other process: a server for each protocol. It ends with its standard input."""

from __future__ import annotations

import contextlib
import itertools
import random
import sys
from typing import Any

from sansio import a2a
from sansio.a2a.server import Agent
from sansio.http.server import ServerResponse, StreamResponse
from sansio.runtimes.stores import open_store

from ..runtime import Runtime
from . import gauges


def piece(number: int, size: int) -> str:
    return f"{number}é".ljust(size, "x")


def rpc_handlers(rt: Runtime) -> dict[str, Any]:
    async def flood(params: Any, context: Any) -> int:
        for number in range(params[0]):
            await rt(context.peer.notify("piece", [piece(number, params[1])]))
        return params[0]

    async def hang(params: Any, context: Any) -> None:
        await rt(context.sleep(3600))

    async def call_back(params: Any, context: Any) -> Any:
        return await rt(context.peer.call("echo", params))

    handlers = {"flood": flood, "hang": hang, "call back": call_back}
    return {"echo": lambda params, _: params} | {k: rt.handler(v) for k, v in handlers.items()}


def http_app(rt: Runtime) -> Any:
    async def app(request: Any) -> Any:
        if request.path == "/echo":
            return ServerResponse.json(request.json())
        count, size = int(request.params["count"]), int(request.params["size"])
        start = int(request.headers.get("last-event-id", -1)) + 1

        async def produce(stream: Any) -> None:
            for number in range(start, count):
                await rt(stream.send_event(piece(number, size), id=str(number), retry=1))
            if "hang" in request.params:
                await rt(stream.sleep())

        if start == count:
            return ServerResponse(status=204)
        return StreamResponse.sse(rt.handler(produce))

    return rt.handler(app)


def acp_agent(rt: Runtime) -> Any:
    async def prompt(turn: Any) -> None:
        if turn.text == "endless":
            for number in itertools.count():
                await rt(turn.say(piece(number, 4000)))
        count, size, *options = turn.text.split()
        if "ask" in options:
            call = await rt(turn.start_tool_call("Soak"))
            allowed = await rt(turn.request_permission(call))
            await rt(turn.update_tool_call(call, status="completed" if allowed else "failed"))
        for number in range(int(count)):
            await rt(turn.say(piece(number, int(size))))
        if "hang" in options:
            await rt(turn.sleep(3600))

    return rt.module(".acp").Agent(rt.handler(prompt), close_session=lambda *_: None)


def a2a_agent(rt: Runtime) -> Agent:
    async def handle(context: Any) -> None:
        count, size, *options = context.text.split()
        if "ask" in options:
            await rt(context.ask("Go on?"))
        for number in range(int(count)):
            await rt(context.write(piece(number, int(size))))
        if "hang" in options:
            await rt(context.sleep(3600))

    return Agent(a2a.AgentCard(name="Soak", description="Counts."), rt.handler(handle))


async def cut(rt: Runtime, client: Any, address: Any) -> None:
    """Relay a connection, and cut it at some byte after an event stream's first event."""
    async with rt.enter(client), rt.enter(rt.api.connect_tcp(*address)) as server:

        async def requests() -> None:
            with contextlib.suppress(OSError):
                while data := await rt(client.receive()):
                    await rt(server.send(data))
            await rt.close(server)

        async with rt.group() as start:
            start(requests)
            streaming = False
            with contextlib.suppress(OSError):
                while data := await rt(server.receive(random.randint(500, 3000))):
                    await rt(client.send(data))
                    if streaming and random.random() < 0.3:
                        break
                    streaming = streaming or b"}\n\n" in data or b"x\n\n" in data
            await rt.close(client)


async def serve(rt: Runtime) -> None:
    complaints, agent, ports = gauges.Complaints().install(), acp_agent(rt), {}

    async def accept(listener: Any, handle: Any) -> None:
        with contextlib.suppress(OSError):
            while True:
                start(handle, await rt(listener.accept()))

    async def listen(name: str, handle: Any) -> None:
        listener = await stack.enter_async_context(rt.enter(rt.api.listen_tcp()))
        ports[name] = listener.address[1]
        start(accept, listener, handle)

    async def serve_acp(transport: Any) -> None:
        await rt(agent.serve(transport))

    async with rt.group() as start, contextlib.AsyncExitStack() as stack:
        # Memory can be flat only once the store is full.
        store = stack.enter_context(open_store(max_tasks=50))
        app = rt.module(".a2a").AgentApp(a2a_agent(rt), store=store, push=None)
        options = {"handlers": rpc_handlers(rt), "cancellation": "lsp"}
        for name, manager in {
            "rpc": rt.api.Server(await rt(rt.api.listen_tcp()), **options),
            "http": rt.module(".http").serve(http_app(rt)),
            "a2a": rt.module(".a2a").serve(app),
        }.items():
            address = (await stack.enter_async_context(rt.enter(manager))).address
            ports[name] = address[1]
            if name != "rpc":
                await listen(f"cut {name}", lambda client, to=address: cut(rt, client, to))
        await listen("acp", serve_acp)

        async def settle(*_: Any) -> dict[str, float]:
            # Which tasks the store holds is chance, so put the same ones there for each sample.
            url = f"http://127.0.0.1:{ports['a2a']}"
            async with rt.enter(rt.module(".http").Client(proxies={})) as http:
                client = rt.module(".a2a").Client(url, http=http)
                for _ in range(50):
                    await rt(client.send("0 0"))
            return {}

        handlers = {
            "ports": lambda *_: ports,
            "settle": rt.handler(settle),
            "gauges": lambda *_: gauges.read(rt.name),
            "complaints": lambda *_: complaints.count,
        }
        async with rt.enter(rt.api.Peer(await rt(rt.api.stdio()), handlers=handlers)) as peer:
            await rt(peer.wait_closed())


if __name__ == "__main__":
    gauges.use_one_arena()
    Runtime(sys.argv[1]).run(serve)
