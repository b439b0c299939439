"""One run of one client for `benchmarks.a2a_client`. Prints CPU seconds: import, then stream."""

import sys
import time

CLIENT, BINDING, URL, COUNT = sys.argv[1:]
if CLIENT == "base":
    sys.modules["msgspec"] = None

began = time.process_time()
if CLIENT == "a2a-sdk":
    from a2a.client import ClientFactory
elif CLIENT == "blocking":
    from sansio.runtimes.blocking.a2a import Client
else:
    from sansio.runtimes.aio.a2a import Client
print(time.process_time() - began)


def report(began, pieces):
    spent = time.process_time() - began
    assert "".join(pieces) == "".join(f"word{index} " for index in range(int(COUNT)))
    print(spent)


async def with_sdk():
    import httpx
    from a2a.client import A2ACardResolver, ClientConfig
    from a2a.types import Message, Part, Role, SendMessageRequest

    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        card = await A2ACardResolver(http, URL).get_agent_card()
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=[BINDING])
        client = ClientFactory(config).create(card)
        for count in "100", COUNT:
            began = time.process_time()
            message = Message(message_id="m", role=Role.ROLE_USER, parts=[Part(text=count)])
            pieces = [
                part.text
                async for event in client.send_message(SendMessageRequest(message=message))
                for part in event.artifact_update.artifact.parts
            ]
    report(began, pieces)


async def with_aio():
    async with Client(URL, binding=BINDING) as client:
        for count in "100", COUNT:
            began = time.process_time()
            pieces = [event.text async for event in client.stream(count)]
    report(began, pieces)


def with_blocking():
    with Client(URL, binding=BINDING) as client:
        for count in "100", COUNT:
            began = time.process_time()
            pieces = [event.text for event in client.stream(count)]
    report(began, pieces)


if CLIENT == "blocking":
    with_blocking()
elif CLIENT == "trio":
    import trio

    trio.run(with_aio)
else:
    import asyncio

    asyncio.run(with_sdk() if CLIENT == "a2a-sdk" else with_aio())
