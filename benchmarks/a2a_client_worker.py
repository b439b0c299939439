"""A client for `benchmarks.a2a_client`. It runs in a2a-sdk's environment too."""

import asyncio
import json
import sys
import time

CLIENT, URL = sys.argv[1:]


async def work(stream):
    """For each line of input, read that many streams of that many chunks. Print a chunk's cost."""
    for streams, chunks in map(json.loads, sys.stdin):
        start = time.process_time()
        texts = [await stream(str(chunks)) for _ in range(streams)]
        spent = time.process_time() - start
        if set(texts) != {"".join(f"word{index} " for index in range(chunks))}:
            sys.exit(f"{CLIENT} read another text")
        print(spent / streams / chunks, flush=True)


async def with_sdk():
    import httpx
    from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
    from a2a.types import Message, Part, Role, SendMessageRequest

    async def stream(text):
        message = Message(message_id="m", role=Role.ROLE_USER, parts=[Part(text=text)])
        events = client.send_message(SendMessageRequest(message=message))
        return "".join([p.text async for e in events for p in e.artifact_update.artifact.parts])

    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        card = await A2ACardResolver(http, URL).get_agent_card()
        client = ClientFactory(ClientConfig(httpx_client=http)).create(card)
        await work(stream)


async def with_aio():
    from sansio.runtimes.aio.a2a import Client

    async def stream(text):
        return "".join([event.text async for event in client.stream(text)])

    async with Client(URL) as client:
        await work(stream)


async def with_blocking():
    from sansio.runtimes.blocking.a2a import Client

    async def stream(text):
        return "".join([event.text for event in client.stream(text)])

    with Client(URL) as client:
        await work(stream)


if CLIENT == "trio":
    import trio

    trio.run(with_aio)
else:
    asyncio.run({"a2a-sdk": with_sdk, "asyncio": with_aio, "blocking": with_blocking}[CLIENT]())
