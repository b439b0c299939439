"""What the ACP tests share."""

import contextlib
import inspect
import sys
from pathlib import Path

from sansio import acp
from tests.harness import is_running as is_running

HERE = Path(__file__).parent
SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]


def program(name, *args):
    return [sys.executable, str(HERE / f"{name}.py"), *args]


def python(code):
    return [sys.executable, "-S", "-c", code]


def handlers(rt, options):
    """Make the async functions among the options fit the runtime."""

    def fit(value):
        if isinstance(value, dict):
            return {key: fit(item) for key, item in value.items()}
        return rt.handler(value) if inspect.iscoroutinefunction(value) else value

    return fit(options)


def client(rt, agent, **options):
    return rt.enter(rt.module("acp").Client(agent, **handlers(rt, options)))


@contextlib.asynccontextmanager
async def joined(rt, agent, **options):
    """Give a client of an `Agent` or a `Bridge`, which is served in the background."""
    near, far = rt.api.memory_pair()
    server = rt.spawn(agent.serve, far)
    async with client(rt, near, **options) as connected:
        yield connected
    await server


def make_agent(rt, prompt, **options):
    return rt.module("acp").Agent(rt.handler(prompt), **handlers(rt, options))


def text_of(updates):
    return "".join(each.text for each in updates if isinstance(each, acp.AgentMessageChunk))


def driver_of(client):
    return getattr(client, "_inner", client)._driver
