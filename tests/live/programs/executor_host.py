"""An a2a-sdk executor on our server, through the example: `adk|echo PORT MODEL_URL`."""

import asyncio
import sys

from a2a_executor import handler_for

from sansio.a2a import AgentCard
from sansio.a2a.server import Agent
from sansio.runtimes.aio.a2a import serve


def executor(name, model_url):
    if name == "echo":
        from a2a_server_v1 import Echo

        return Echo()
    from adk_peer import InMemoryRunner, forecaster
    from google.adk.a2a.executor.a2a_agent_executor import A2aAgentExecutor

    return A2aAgentExecutor(runner=InMemoryRunner(forecaster(model_url)))


async def main(name, port, model_url):
    agent = Agent(AgentCard(name=name), handler_for(executor(name, model_url)))
    async with serve(agent, port=int(port)):
        await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
