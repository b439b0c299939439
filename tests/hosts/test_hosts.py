"""The library under Twisted, under gevent's monkey-patching, and in a notebook's running loop."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sansio.a2a import AgentCard
from sansio.a2a.server import Agent
from sansio.runtimes.blocking import a2a
from tests.harness import is_running

HERE = Path(__file__).parent


def python(*arguments):
    path = os.pathsep.join(map(str, [HERE, HERE.parents[1] / "docs/examples"]))
    command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, cwd=HERE, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    "scene", ["rules", "peer_and_child", "cancelled_handler", "http_client", "acp_client"]
)
def test_twisted(scene):
    python("under_twisted.py", scene)


def test_the_a2a_client_under_twisted():
    agent = Agent(AgentCard(name="echo"), lambda context: context.write(context.text))
    with a2a.serve(agent) as server:
        python("under_twisted.py", "a2a_client", server.url)


def test_no_child_outlives_the_reactor():
    assert not is_running(python("under_twisted.py", "left_open"), zombies=True)


GEVENT = """
from gevent import monkey; monkey.patch_all()
import os, gevent.pool, blocking_scenes
blocking_scenes.run_all(gevent.pool.Pool().map)

# A call that waits must let other greenlets run: here, the one that will answer it.
from sansio.runtimes import blocking
with blocking.listen_tcp() as listener:
    def answer():
        with listener.accept() as client:
            client.send(client.receive())
    gevent.spawn(answer)
    with blocking.connect_tcp(*listener.address) as server:
        server.send(b"hello")
        assert server.receive() == b"hello"
"""


def test_gevent():
    python("-c", GEVENT)


NOTEBOOK = """
import asyncio, concurrent.futures, blocking_scenes
from sansio.runtimes import aio

async def first_cell():
    global peer
    with concurrent.futures.ThreadPoolExecutor() as pool:
        blocking_scenes.run_all(pool.map)
    peer = aio.Peer(await aio.spawn([*blocking_scenes.SANSIO, "rpc", "echo"]))

async def second_cell():
    assert await peer.call("echo", [1]) == [1]

async def kernel():  # Each cell runs inside the one loop, in a task of its own.
    for cell in first_cell, second_cell, lambda: peer.aclose():
        await asyncio.create_task(cell())

asyncio.run(kernel())
"""


def test_a_notebook():
    python("-c", NOTEBOOK)
