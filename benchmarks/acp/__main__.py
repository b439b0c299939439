"""ACP beside the official Python SDK, over real pipes: `python -m benchmarks.acp`.

Each agent is a child that echoes a prompt as one typed `agent_message_chunk` for each word:
`sansio acp echo`, or sdk_agent.py. "Updates" is one long prompt. "Round trips" are prompts of one
word, one after the other, so each is a request, an update and a response.

"Both ends" pairs each library's client with its own agent, on the same runtime. "Agent alone" has
a client that writes prepared bytes and only looks for the response's end. Start-up runs from the
spawn to the `initialize` reply. Every echo is checked, outside the timed part for the bare client.

A figure is the best of several rounds, in which the libraries take turns. The ratio by CPU time
(client and agent together, or the agent alone) is the steadier on a busy machine.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import acp as sdk
import anyio

from benchmarks import report
from benchmarks.processes import cpu_seconds
from benchmarks.runtime import RUNTIMES
from sansio.runtimes.aio import acp as aio
from sansio.runtimes.blocking import acp as blocking

ROUNDS = 3
REPEATS = 2
WORDS = 5000
TRIPS = 300
LONG = " ".join(f"wörd{number}" for number in range(WORDS))
WORKLOADS = {"updates": ([LONG], WORDS), "round trips": (["ping"] * TRIPS, TRIPS)}
TARGETS = {"updates": (4, 4, 4), "round trips": (2, 1.1, 2), "start-up": (3, 2.5, 3)}

best = defaultdict(lambda: (float("inf"), float("inf")))


def agent_command(name):
    if name == "SDK":
        return [sys.executable, str(Path(__file__).with_name("sdk_agent.py"))]
    return [sys.executable, "-m", "sansio.runtimes.cli", "acp", "echo", "--runtime", name]


def record(key, wall, cpu):
    best[key] = min(wall, best[key][0]), min(cpu, best[key][1])


@contextlib.contextmanager
def timing(key, *pids):
    wall, cpu = time.perf_counter(), sum(map(cpu_seconds, pids))
    yield
    record(key, time.perf_counter() - wall, sum(map(cpu_seconds, pids)) - cpu)


def runs():
    return [(work, prompts) for work, (prompts, _) in WORKLOADS.items()] * REPEATS


def check(text, stop_reason, prompt):
    if (text, stop_reason) != (prompt, "end_turn"):
        raise SystemExit(f"a wrong echo: {text!r:.100}, {stop_reason}")


async def sdk_client():
    chunks = []

    class Collector:
        async def session_update(self, session_id, update, **_):
            chunks.append(update.content.text)

    async with sdk.spawn_agent_process(Collector(), *agent_command("SDK")) as (agent, process):
        await agent.initialize(protocol_version=1)
        session = await agent.new_session(cwd=os.getcwd(), mcp_servers=[])
        for work, prompts in runs():
            with timing(("both ends", work, "SDK"), os.getpid(), process.pid):
                for prompt in prompts:
                    chunks.clear()
                    blocks = [sdk.schema.TextContentBlock(text=prompt)]
                    response = await agent.prompt(session_id=session.session_id, prompt=blocks)
                    check("".join(chunks), response.stop_reason, prompt)


async def aio_client(name):
    async with aio.Client(agent_command(name)) as client:
        session = await client.new_session()
        for work, prompts in runs():
            with timing(("both ends", work, name), os.getpid(), client.transport.pid):
                for prompt in prompts:
                    turn = session.stream(prompt)
                    chunks = [update.content.text async for update in turn]
                    check("".join(chunks), turn.result.stop_reason, prompt)


def blocking_client():
    with blocking.Client(agent_command("blocking")) as client:
        session = client.new_session()
        for work, prompts in runs():
            with timing(("both ends", work, "blocking"), os.getpid(), client.transport.pid):
                for prompt in prompts:
                    turn = session.stream(prompt)
                    chunks = [update.content.text for update in turn]
                    check("".join(chunks), turn.result.stop_reason, prompt)


def request(number, method, **params):
    message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


def exchange(agent, data):
    """Send a request, and return everything up to the end of its response."""
    agent.stdin.write(data)
    agent.stdin.flush()
    reads, tail = [], b""
    while not (b'"result"' in tail and tail.endswith(b"\n")):
        reads.append(os.read(agent.stdout.fileno(), 65536))
        if not reads[-1]:
            raise SystemExit("the agent has exited")
        tail = (tail + reads[-1])[-2000:]
    return b"".join(reads)


@contextlib.contextmanager
def started(name):
    start, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen(agent_command(name), stdin=pipe, stdout=pipe) as agent:
        reply = exchange(agent, request(1, "initialize", protocolVersion=1))
        record(
            ("agent alone", "start-up", name), time.perf_counter() - start, cpu_seconds(agent.pid)
        )
        if json.loads(reply)["result"]["protocolVersion"] != 1:
            raise SystemExit(f"a wrong reply to initialize: {reply!r}")
        exchange(agent, request(2, "session/new", cwd=os.getcwd(), mcpServers=[]))
        yield agent


def bare_client():
    with contextlib.ExitStack() as stack:
        agents = {name: stack.enter_context(started(name)) for name in ["SDK", *RUNTIMES]}
        prompt_request = partial(request, method="session/prompt", sessionId="echo-1")
        for work, prompts in runs() * 2:
            requests = [
                prompt_request(number, prompt=[{"type": "text", "text": prompt}])
                for number, prompt in enumerate(prompts, 3)
            ]
            for name, agent in agents.items():
                with timing(("agent alone", work, name), agent.pid):
                    replies = [exchange(agent, data) for data in requests]
                for prompt, reply in zip(prompts, replies, strict=True):
                    *updates, response = map(json.loads, reply.splitlines())
                    text = "".join(each["params"]["update"]["content"]["text"] for each in updates)
                    check(text, response["result"]["stopReason"], prompt)


def figure(work, seconds):
    if work == "start-up":
        return report.Figure(seconds * 1000, "{:,.0f} ms")
    return report.Figure(WORKLOADS[work][1] / seconds, "{:,.0f}/s")


def tables():
    for number in range(ROUNDS):
        report.progress(f"round {number + 1} of {ROUNDS}")
        asyncio.run(sdk_client())
        for name in RUNTIMES[:2]:
            anyio.run(aio_client, name, backend=name)
        blocking_client()
        bare_client()
    table = report.Table(
        "ACP over pipes, beside the official SDK",
        ["Measure", "Runtime", "sansio", "SDK", "Ratio", "By CPU time"],
        note="A round trip is a prompt of one word: its request, one update and the response. "
        "The SDK runs on asyncio in every row.",
    )
    for ends, work in dict.fromkeys(key[:2] for key in best):
        theirs = best[ends, work, "SDK"]
        for name, target in zip(RUNTIMES, TARGETS[work], strict=True):
            ours = best[ends, work, name]
            charted = name == "asyncio" and (ends == "both ends" or work == "start-up")
            table.rows.append(
                [
                    f"{work}, {ends}",
                    name,
                    figure(work, ours[0]),
                    figure(work, theirs[0]),
                    report.ratio(
                        theirs[0] / ours[0],
                        target,
                        chart=f"ACP {work} vs the official SDK" if charted else None,
                    ),
                    report.ratio(theirs[1] / ours[1]),
                ]
            )
    yield table


if __name__ == "__main__":
    report.run(tables())
