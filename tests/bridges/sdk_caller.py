"""The official A2A client, which prints what became of its tasks as JSON.

    python sdk_caller.py URL TOKEN TEXT_AS_JSON

It expects tests/acp/sdk_agent.py behind the URL.
"""

import asyncio
import json
import sys
import uuid

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    TaskState,
)


async def converse(client, text):
    async def send(text, task_id=None, cancel=False):
        message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, task_id=task_id)
        message.parts.append(Part(text=text))
        message.context_id = "the only one"
        said, texts = "", {}
        async for event in client.send_message(SendMessageRequest(message=message)):
            task_id = task_id or event.task.id
            update = event.artifact_update
            for each in (*event.task.artifacts, update.artifact):
                before = texts.get(each.artifact_id, "") if update.append else ""
                texts[each.artifact_id] = before + "".join(part.text for part in each.parts)
            said = "".join(texts.values())
            if cancel and said:
                cancel = False
                await client.cancel_task(CancelTaskRequest(id=task_id))
        task = await client.get_task(GetTaskRequest(id=task_id))
        results.append([TaskState.Name(task.status.state).removeprefix("TASK_STATE_"), said])
        return task_id

    results = []
    await send(text)
    for answer in ("yes", "No"):
        await send(answer, await send("ask"))
    await client.cancel_task(CancelTaskRequest(id=await send("ask")))
    await send("wait", cancel=True)
    await send("again")
    return results


async def main(url, token, text):
    results = []
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        http.headers["Authorization"] = f"Bearer {token}"
        for binding in ("JSONRPC", "HTTP+JSON"):
            config = ClientConfig(httpx_client=http, supported_protocol_bindings=[binding])
            results.append(await converse(ClientFactory(config).create(card), json.loads(text)))
    print(json.dumps(results))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
