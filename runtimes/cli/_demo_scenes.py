"""The exchanges of `sansio demo`. Each checks what it got, and returns a line about it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from sansio import a2a, acp, sse
from sansio.a2a.server import Agent
from sansio.http import Backoff, Reconnect
from sansio.http.server import ServerRequest, ServerResponse, StreamResponse

from ._demo_runtime import Runtime
from ._output import CommandError

# -P keeps a folder named sansio in the current directory from hiding the installed package.
_PYTHON = [sys.executable, "-P"]
_SANSIO = [*_PYTHON, "-m", "sansio.runtimes.cli"]
_WORDS = ["Bytes", "in,", "events", "out."]
_TEXT = " ".join(_WORDS)


def _checked(got: object, wanted: object) -> str:
    if got != wanted:
        raise CommandError(f"the demo expected {wanted!r}, but got {got!r}")
    return repr(got)


async def _echo(rt: Runtime, transport: Any, framing: str) -> str:
    async with rt.enter(rt.api.Peer(await rt(transport), framing=framing)) as peer:
        return "echo -> " + _checked(await rt(peer.call("echo", [_TEXT], timeout=60)), [_TEXT])


async def _rpc_with_child(framing: str, rt: Runtime) -> str:
    command = [*_SANSIO, "rpc", "echo", "--framing", framing, "--runtime", rt.name]
    return await _echo(rt, rt.api.spawn(command), framing)


async def _rpc_over_tcp(framing: str, rt: Runtime) -> str:
    listener, handlers = await rt(rt.api.listen_tcp()), {"echo": lambda params, _: params}
    async with rt.enter(rt.api.Server(listener, framing=framing, handlers=handlers)) as server:
        return await _echo(rt, rt.api.connect_tcp(*server.address), framing)


async def _sse_from_child(rt: Runtime) -> str:
    source = "import os, sys, sansio.sse as s; [os.write(1, s.encode(w)) for w in sys.argv[1:]]"
    async with rt.enter(rt.api.spawn([*_PYTHON, "-c", source, *_WORDS])) as child:
        events = await rt.collect(rt.api.read_frames(child, sse.SSEDecoder()))
    return f"{len(events)} events: " + _checked(" ".join(event.data for event in events), _TEXT)


async def _sse_over_http(rt: Runtime) -> str:
    async def app(request: ServerRequest) -> ServerResponse | StreamResponse:
        seen = int(request.headers.get("last-event-id") or 0)

        async def produce(stream: Any) -> None:
            for number, word in enumerate(_WORDS[seen : seen + 2], seen + 1):
                await rt(stream.send_event(word, id=str(number), retry=10))
            await rt(stream.send(b"data: half an ev"))
            await rt(stream.abort())

        more = seen < len(_WORDS)
        return StreamResponse.sse(rt.handler(produce)) if more else ServerResponse(status=204)

    http, cuts = rt.module(".http"), list[Reconnect]()
    async with (
        rt.enter(http.serve(rt.handler(app))) as server,
        rt.enter(http.Client(proxies={})) as client,
    ):
        events = await rt.collect(client.events(server.url, on_reconnect=cuts.append))
    text = _checked(" ".join(event.data for event in events), _TEXT)
    return f"cut {len(cuts)} times, and resumed: {text}"


async def _acp_turn(rt: Runtime) -> str:
    command = [*_SANSIO, "acp", "echo", "--runtime", rt.name]
    async with rt.enter(rt.module(".acp").Client(command)) as client:
        session = await rt(client.new_session())
        async with rt.enter(session.stream(_TEXT)) as turn:
            updates = await rt.collect(turn)
    chunks = [update.content for update in updates if isinstance(update, acp.AgentMessageChunk)]
    text = "".join(chunk.text for chunk in chunks if isinstance(chunk, acp.TextContent))
    return f"{len(updates)} updates, {turn.result.stop_reason}: {_checked(text, _TEXT)}"


async def _a2a_task(rt: Runtime) -> str:
    async def speak(context: Any) -> None:
        await rt(context.write(_WORDS[0]))
        while not cuts:
            await rt(context.sleep(0.01))
        for word in _WORDS[1:]:
            await rt(context.write(f" {word}"))

    async def watched(request: ServerRequest) -> Any:
        """Serve the agent, and keep each response stream, so that the first one can be cut."""
        response = await rt(app(request))
        if not isinstance(response, StreamResponse):
            return response

        async def produce(stream: Any) -> None:
            served.append(stream)
            await rt(response.producer(stream))

        return StreamResponse(rt.handler(produce), headers=response.headers)

    api, http, cuts, served = rt.module(".a2a"), rt.module(".http"), list[Reconnect](), list[Any]()
    app = api.AgentApp(Agent(a2a.AgentCard(name="demo"), rt.handler(speak)))
    options = {"reconnect": Backoff(initial=0.01), "on_reconnect": cuts.append}
    async with (
        rt.enter(http.serve(rt.handler(watched))) as server,
        rt.enter(app),
        rt.enter(http.Client(proxies={})) as direct,
        rt.enter(api.Client(server.url, http=direct, **options)) as client,
        rt.enter(client.stream("Speak")) as stream,
    ):
        first = await rt.next(stream)
        await rt(served[0].abort())
        text = "".join(event.text for event in [first, *await rt.collect(stream)])
    _checked(len(cuts), 1)
    return f"cut, resumed, {stream.state.label}: {_checked(text, _TEXT)}"


async def _eca_turn(rt: Runtime) -> str:
    command = [*_PYTHON, "-m", "sansio.runtimes.cli._demo_eca"]
    async with (
        rt.enter(rt.module(".eca").Client(command)) as client,
        rt.enter(client.stream(_TEXT)) as turn,
    ):
        updates = await rt.collect(turn)
    text = "".join(update.text for update in updates)
    return f"{len(updates)} updates, {turn.result.status}: {_checked(text, _TEXT)}"


SCENES: dict[str, Callable[[Runtime], Coroutine[Any, Any, str]]] = {
    "NDJSON, child process": partial(_rpc_with_child, "ndjson"),
    "NDJSON, TCP": partial(_rpc_over_tcp, "ndjson"),
    "Content-Length, child process": partial(_rpc_with_child, "content-length"),
    "Content-Length, TCP": partial(_rpc_over_tcp, "content-length"),
    "SSE, child process": _sse_from_child,
    "SSE, HTTP": _sse_over_http,
    "ACP turn, child process": _acp_turn,
    "A2A task, HTTP": _a2a_task,
    "ECA turn, stand-in server": _eca_turn,
}
