"""A `Peer` over pipes, beside python-lsp-jsonrpc: `python -m benchmarks.jsonrpc`.

Round trips and notifications have the same library at both ends, and cost the CPU time of both
processes, in the best round. Latency is the median time from one sender's write to each library's
handler, at a message a millisecond. All that arrives is checked.
"""

from __future__ import annotations

import asyncio
import contextlib
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pylsp_jsonrpc.endpoint import Endpoint
from pylsp_jsonrpc.streams import JsonRpcStreamReader, JsonRpcStreamWriter

from . import contest, report
from .contest import check
from .processes import module_command

PEER = "python-lsp-jsonrpc"
SECONDS, TRIPS, FLOOD, TICKS = 35, 200, 2000, 60
PARAMS = {"sessionId": "sess_4f9c2a71d03b", "text": "some words " * 5}


def run(library: str, main: Callable[[], Any]) -> None:
    """The threaded libraries' coroutines only ever block."""
    if library == "trio":
        import trio

        trio.run(main)
    else:
        asyncio.run(main())


def flood(notify: Callable[[str, Any], object]) -> bool:
    for _ in range(FLOOD):
        notify("update", PARAMS)
    return True


def tick(notify: Callable[[str, Any], object]) -> bool:
    for _ in range(TICKS):
        time.sleep(0.001)
        notify("stamp", {**PARAMS, "time": time.perf_counter()})
    return True


def serve(library: str) -> None:
    handlers: dict[str, Any] = {
        "echo": lambda params, _=None: params,
        "cpu": lambda params, _=None: time.process_time(),
    }
    if library == PEER:
        handlers["flood"] = lambda _: flood(endpoint.notify)
        handlers["tick"] = lambda _: tick(endpoint.notify)
        endpoint = Endpoint(handlers, JsonRpcStreamWriter(sys.stdout.buffer).write)
        JsonRpcStreamReader(sys.stdin.buffer).listen(endpoint.consume)
    elif library == "blocking":
        from sansio.runtimes import blocking

        handlers["flood"] = lambda _, context: flood(context.peer.notify)
        with blocking.Peer(blocking.stdio(), framing="content-length", handlers=handlers) as peer:
            peer.wait_closed()
    else:
        from sansio.runtimes import aio

        async def flood_async(_: Any, context: Any) -> None:
            for _ in range(FLOOD):
                await context.peer.notify("update", PARAMS)

        async def main() -> None:
            transport = await aio.stdio()
            async with aio.Peer(transport, framing="content-length", handlers=handlers) as peer:
                await peer.wait_closed()

        handlers["flood"] = flood_async
        run(library, main)


async def connect(library: str, server: str, handlers: Any, stack: Any) -> Any:
    """Start a server, and return an async function that calls it."""
    argv = module_command("jsonrpc", "server", server)
    if library == PEER:
        child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.callback(child.wait)
        stack.callback(child.stdin.close)
        endpoint = Endpoint(handlers, JsonRpcStreamWriter(child.stdin).write)
        listen = JsonRpcStreamReader(child.stdout).listen
        threading.Thread(target=listen, args=[endpoint.consume], daemon=True).start()

        async def call_peer(method: str, params: Any) -> Any:
            return endpoint.request(method, params).result()

        return call_peer
    options = {"framing": "content-length", "handlers": handlers}
    if library == "blocking":
        from sansio.runtimes import blocking

        peer = stack.enter_context(blocking.Peer(blocking.spawn(argv), **options))

        async def call_blocking(method: str, params: Any) -> Any:
            return peer.call(method, params)

        return call_blocking
    from sansio.runtimes import aio

    return (await stack.enter_async_context(aio.Peer(await aio.spawn(argv), **options))).call


async def work(library: str) -> None:
    updates: list[bool] = []
    delays: list[float] = []
    handlers = {
        "update": lambda params, _=None: updates.append(params == PARAMS),
        "stamp": lambda params, _=None: delays.append(time.perf_counter() - params["time"]),
    }
    async with contextlib.AsyncExitStack() as stack:
        call = await connect(library, library, handlers, stack)
        call_sender = await connect(library, PEER, handlers, stack)

        async def cpu() -> float:
            return await call("cpu", {}) + time.process_time()

        for _ in contest.jobs():
            start = await cpu()
            for _ in range(TRIPS):
                check("an echo", await call("echo", PARAMS), PARAMS)
            middle = await cpu()
            await call("flood", {})
            end = await cpu()
            await call_sender("tick", {})
            check("a notification", (updates, len(delays)), ([True] * FLOOD, TICKS))
            trip, notification = (middle - start) / TRIPS, (end - middle) / FLOOD
            contest.reply({"trip": trip, "notification": notification, "latency": delays})
            updates.clear()
            delays.clear()


def tables() -> Iterator[report.Table]:
    found = contest.between_workers("jsonrpc", [PEER], SECONDS)
    rows = [
        contest.row("A round trip", PEER, found["trip"], chart="JSON-RPC round trips"),
        contest.row("A notification, in a burst", PEER, found["notification"]),
        contest.row("Latency of a lone one", PEER, found["latency"], summary=contest.median_of_all),
    ]
    yield report.Table("JSON-RPC", contest.HEADER, rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["server", name]:
            serve(name)
        case ["worker", name]:
            run(name, partial(work, name))
        case _:
            report.run(tables())
