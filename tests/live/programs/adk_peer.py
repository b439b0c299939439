"""Google ADK: `serve PORT MODEL_URL`, or `call URL`."""

import asyncio
import sys

from google.adk.agents import Agent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.genai import types


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"Sunny in {city}"


def forecaster(model_url):
    model = Gemini(model="gemini-2.5-pro", base_url=model_url)
    return Agent(name="adk", model=model, tools=[weather])


def serve(port, model_url):
    import uvicorn
    from google.adk.a2a.utils.agent_to_a2a import to_a2a

    app = to_a2a(forecaster(model_url), host="127.0.0.1", port=int(port))
    uvicorn.run(app, port=int(port), log_level="warning")


async def call(url):
    """Print the final response, as an application built on ADK would take it."""
    remote = RemoteA2aAgent(name="remote", agent_card=f"{url}/.well-known/agent-card.json")
    runner, final = InMemoryRunner(remote), None
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
    message = types.Content(role="user", parts=[types.Part(text="Weather?")])
    async for event in runner.run_async(user_id="u", session_id=session.id, new_message=message):
        if event.is_final_response() and event.content and event.content.parts:
            final = "".join(part.text or "" for part in event.content.parts if not part.thought)
    print(final)


if __name__ == "__main__" and sys.argv[1] == "call":
    asyncio.run(call(*sys.argv[2:]))
elif __name__ == "__main__":
    serve(*sys.argv[2:])
