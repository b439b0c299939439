"""Strands Agents: `serve PORT MODEL_URL`, or `call URL`."""

import sys

from strands import Agent, tool
from strands.agent.a2a_agent import A2AAgent
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer


@tool
def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"Sunny in {city}"


def serve(port, model_url):
    def forecaster(context_id):
        arguments = {"base_url": f"{model_url}/v1", "api_key": "dummy"}
        model = OpenAIModel(client_args=arguments, model_id="big")
        about = {"name": "strands", "description": "Tells the weather."}
        return Agent(model, tools=[weather], callback_handler=None, **about)

    A2AServer(agent_factory=forecaster, port=int(port)).serve()


def call(url):
    print(A2AAgent(endpoint=url)("Weather?"))


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
