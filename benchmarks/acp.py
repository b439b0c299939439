"""ACP at both ends, beside the official SDK: `python -m benchmarks.acp`.

Each library runs its own client and its own agent, in two processes joined by pipes; the SDK on
asyncio. The agent builds a typed update for each message, and the client receives one. A cost is
the CPU time of both processes, in the best round. Each turn's count and last update are checked.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from . import contest, report
from .contest import check
from .jsonrpc import run
from .processes import module_command

PEER, SECONDS = "the official SDK", 35
# The kind of update, the number of turns, and the updates in each.
WORKLOADS = {
    "A text chunk, in a burst": ("chunk", 1, 1500),
    "A tool update, in a burst": ("tool", 1, 500),
    "A turn of one chunk": ("chunk", 100, 1),
}
CHARTED = ["ACP text chunks", None, "ACP short turns"]
MESSAGE_ID, CALL_ID = "msg_01", "call_1"
TEXTS = {
    "chunk": [f"word {number} " for number in range(1500)],
    "tool": ["some output " * 8 + str(number) for number in range(500)],
}

Prompt = Callable[[str], Awaitable[tuple[int, Any]]]
"""Runs a turn, and returns the number of its updates and the last of them."""


def script(prompt: str) -> tuple[str, list[str]]:
    """Return what an agent sends for a prompt such as "tool 500": a kind of update, and texts."""
    if prompt == "cpu":
        return "chunk", [str(time.process_time())]
    kind, count = prompt.split()
    return kind, TEXTS[kind][: int(count)]


def our_agent(runtime: str) -> Any:
    from sansio import acp

    def chunk(text: str) -> Any:
        return acp.AgentMessageChunk(acp.TextContent(text), message_id=MESSAGE_ID)

    def tool(text: str) -> Any:
        content = [acp.ToolContent(acp.TextContent(text))]
        return acp.ToolCallUpdate(CALL_ID, status="completed", content=content)

    def prompt(turn: Any) -> None:
        kind, texts = script(turn.text)
        build = chunk if kind == "chunk" else tool
        for text in texts:
            turn.update(build(text))

    async def async_prompt(turn: Any) -> None:
        kind, texts = script(turn.text)
        build = chunk if kind == "chunk" else tool
        for text in texts:
            await turn.update(build(text))

    if runtime == "blocking":
        from sansio.runtimes.blocking import acp as blocking

        return blocking.Agent(prompt)
    from sansio.runtimes.aio import acp as aio

    return aio.Agent(async_prompt)


@contextlib.asynccontextmanager
async def our_client(runtime: str, agent: Any) -> AsyncIterator[Prompt]:
    async def prompt(text: str) -> tuple[int, Any]:
        count, last = 0, None
        for update in session.stream(text):
            count, last = count + 1, update
        return count, last

    async def async_prompt(text: str) -> tuple[int, Any]:
        count, last = 0, None
        async for update in session.stream(text):
            count, last = count + 1, update
        return count, last

    if runtime == "blocking":
        from sansio.runtimes.blocking import acp as blocking

        with blocking.Client(agent) as client:
            session = client.new_session()
            yield prompt
    else:
        from sansio.runtimes.aio import acp as aio

        async with aio.Client(agent) as async_client:
            session = await async_client.new_session()
            yield async_prompt


async def sdk_agent() -> None:
    import acp
    from acp import schema

    def chunk(text: str) -> Any:
        block = schema.TextContentBlock(text=text)
        return schema.AgentMessageChunk(content=block, message_id=MESSAGE_ID)

    def tool(text: str) -> Any:
        content = [schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))]
        return schema.ToolCallProgress(tool_call_id=CALL_ID, status="completed", content=content)

    class Agent:
        def on_connect(self, client: Any) -> None:
            self.client = client

        async def initialize(self, **_: Any) -> Any:
            return schema.InitializeResponse(protocol_version=1)

        async def new_session(self, **_: Any) -> Any:
            return schema.NewSessionResponse(session_id="sess_4f9c2a71d03b")

        async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> Any:
            kind, texts = script(prompt[0].text)
            build = chunk if kind == "chunk" else tool
            for text in texts:
                await self.client.session_update(session_id=session_id, update=build(text))
            return schema.PromptResponse(stop_reason="end_turn")

    await acp.run_agent(Agent())


@contextlib.asynccontextmanager
async def sdk_client(command: list[str]) -> AsyncIterator[Prompt]:
    import acp
    from acp import schema

    count, last = 0, None

    class Client:
        async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
            nonlocal count, last
            count, last = count + 1, update

    async def prompt(text: str) -> tuple[int, Any]:
        nonlocal count
        count, blocks = 0, [schema.TextContentBlock(text=text)]
        await agent.prompt(session_id=session.session_id, prompt=blocks)
        return count, last

    async with acp.spawn_agent_process(Client(), *command) as (agent, _):
        await agent.initialize(protocol_version=1)
        session = await agent.new_session(cwd=os.getcwd(), mcp_servers=[])
        yield prompt


async def play(prompt: Prompt, kind: str, turns: int, size: int) -> None:
    """Both libraries' models spell these fields alike."""
    text = TEXTS[kind][size - 1]
    for _ in range(turns):
        count, last = await prompt(f"{kind} {size}")
        if kind == "chunk":
            check("a turn", (count, last.message_id, last.content.text), (size, MESSAGE_ID, text))
        else:
            got = count, last.tool_call_id, last.status, last.content[0].content.text
            check("a turn", got, (size, CALL_ID, "completed", text))


async def work(library: str) -> None:
    command = module_command("acp", "agent", library)
    async with sdk_client(command) if library == PEER else our_client(library, command) as prompt:

        async def cpu() -> float:
            _, chunk = await prompt("cpu")
            return float(chunk.content.text) + time.process_time()

        for _ in contest.jobs():
            costs = {}
            for name, (kind, turns, size) in WORKLOADS.items():
                start = await cpu()
                await play(prompt, kind, turns, size)
                costs[name] = (await cpu() - start) / (turns * size)
            contest.reply(costs)


def tables() -> Iterator[report.Table]:
    found = contest.between_workers("acp", [PEER], SECONDS)
    jobs = zip(WORKLOADS, CHARTED, strict=True)
    rows = [contest.row(job, PEER, found[job], chart=chart) for job, chart in jobs]
    yield report.Table("ACP", contest.HEADER, rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["agent", name] if name == PEER:
            asyncio.run(sdk_agent())
        case ["agent", "blocking"]:
            our_agent("blocking").serve()
        case ["agent", name]:
            run(name, our_agent(name).serve)
        case ["worker", name]:
            run(name, partial(work, name))
        case _:
            report.run(tables())
