"""An agent that plays the scenarios of the A2A conformance kit (TCK).

    python a2a_tck_agent.py PORT [STORE_URL]

The kit picks a scenario by the start of the message's id. It registers webhooks on outside hosts
too, so this agent accepts any webhook, and delivers to loopback only.
"""

import sys
from typing import Any

import anyio

from sansio.a2a import AgentCard, AgentSkill, Part
from sansio.a2a.server import Agent, PushPolicy
from sansio.runtimes.aio.a2a import AgentApp, TaskContext, serve

FILE: dict[str, Any] = {"filename": "output.txt", "media_type": "text/plain"}
ARTIFACTS: dict[str, str | Part] = {
    "tck-artifact-text": "Generated text content",
    "tck-artifact-data": Part(data={"key": "value", "count": 42}),
    "tck-artifact-file-url": Part(url="https://example.com/output.txt", **FILE),
    "tck-artifact-file": Part(raw=b"Generated file content", **FILE),
    "tck-stream-001": "Stream hello from TCK",
    "tck-stream-003": "Stream task lifecycle",
    "tck-stream-ordering-001": "Ordered output",
    "tck-stream-artifact-text": "Streamed text content",
    "tck-stream-artifact-file": Part(raw=b"Streamed file content", **FILE),
}
card = AgentCard(
    name="Conformance agent",
    description="Plays the scenarios of the A2A conformance kit.",
    version="1.0.0",
    default_input_modes=("*/*",),
    default_output_modes=("text/plain", "application/json"),
    skills=(AgentSkill(id="tck", name="Scenarios", description="Plays one.", tags=("tck",)),),
)


async def play(ctx: TaskContext) -> None:
    scenario = ctx.message.message_id
    if scenario.startswith("tck-complete-task"):
        await ctx.complete("Hello from TCK")
    if scenario.startswith("tck-message-response"):
        await ctx.reply("Direct message response")
    if scenario.startswith("tck-input-required"):
        await ctx.ask("What next?")
    if scenario.startswith("tck-reject-task"):
        await ctx.reject("Rejected")
    if scenario.startswith("test-resubscribe-message-id"):
        await ctx.working()
        await ctx.sleep(4)
    if scenario.startswith("tck-stream-artifact-chunked"):
        await ctx.write("chunk-1 ")
        await ctx.write("chunk-2", last=True)
    for prefix, content in ARTIFACTS.items():
        if scenario.startswith(prefix):
            await ctx.artifact(content)
            break


async def main(port: str, store: str = "memory:") -> None:
    push = PushPolicy(allow=["127.0.0.0/8", "::1"], public=False, accept_refused=True)
    # The kit's schema for a card allows no unknown members, such as those that 0.3 clients need.
    app = AgentApp(Agent(card, play), store=store, push=push, versions=["1.0"])
    async with serve(app, port=int(port)) as server:
        print("listening on", server.url, file=sys.stderr, flush=True)
        await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(lambda: main(*sys.argv[1:]))
