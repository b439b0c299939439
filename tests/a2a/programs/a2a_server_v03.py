"""A2A 0.3 echo agent on the official Python SDK.

Needs:  pip install 'a2a-sdk[http-server]==0.3.26' uvicorn   (in a venv of its own)
Run:    python a2a_server_v03.py PORT

Listens on 127.0.0.1:PORT. The card is at /.well-known/agent-card.json (and agent.json),
JSON-RPC at POST /, HTTP+JSON at /v1/message:send and its siblings.

The agent returns the text as one artifact, one word per chunk; the chunks joined equal
the text. A text starting with "slow" waits 0.5 s per word. A text starting with "ask"
stops in input-required, and the next message to that task is treated like a first one.
Push notifications are delivered to loopback webhooks only. A text starting with "drip"
waits 5 ms per word, and GET /runs counts how often the agent ran for each text.
"""

import asyncio
import re
import sys
from collections import Counter

import httpx
import uvicorn
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    Part,
    TextPart,
)
from a2a.utils import new_task
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

RUNS: Counter[str] = Counter()
COUNTER = Route("/runs", lambda request: JSONResponse(RUNS))


def parts(text: str) -> list[Part]:
    return [Part(root=TextPart(text=text))]


class Echo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        task = context.current_task
        if task is None:
            task = new_task(context.message)
            await event_queue.enqueue_event(task)
        out = TaskUpdater(event_queue, task.id, task.context_id)
        text = context.get_user_input(delimiter="")
        RUNS[text] += 1
        if text.startswith("ask"):
            await out.requires_input(out.new_agent_message(parts("Echo what?")), final=True)
            return
        await out.start_work()
        words = re.findall(r"\s*\S+\s*", text) or [text]
        for n, word in enumerate(words, 1):
            if text.startswith("slow"):
                await asyncio.sleep(0.5)
            elif text.startswith("drip"):
                await asyncio.sleep(0.005)
            await out.add_artifact(parts(word), "echo", append=n > 1, last_chunk=n == len(words))
        await out.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def loopback_only(request: httpx.Request) -> None:
    if request.url.host not in ("127.0.0.1", "localhost", "::1"):
        raise httpx.RequestError("webhook is not on loopback", request=request)


def build(port: int) -> Starlette:
    url = f"http://127.0.0.1:{port}"
    card = AgentCard(
        name="echo",
        description="Sends the text back.",
        version="1.0.0",
        url=url,
        preferred_transport="JSONRPC",
        additional_interfaces=[
            AgentInterface(url=url, transport=binding) for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=True),
        supports_authenticated_extended_card=True,
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="Echo", description="Echoes.", tags=["echo"])],
    )
    extended = card.model_copy(update={"name": "echo, extended"})
    webhooks = InMemoryPushNotificationConfigStore()
    http = httpx.AsyncClient(trust_env=False, event_hooks={"request": [loopback_only]})
    handler = DefaultRequestHandler(
        Echo(),
        InMemoryTaskStore(),
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(http, webhooks),
    )
    app = A2AStarletteApplication(card, handler, extended).build(routes=[COUNTER])
    app.mount("", A2ARESTFastAPIApplication(card, handler, extended).build())
    return app


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: a2a_server_v03.py PORT")
    port = int(sys.argv[1])
    uvicorn.run(build(port), host="127.0.0.1", port=port, log_level="warning")
