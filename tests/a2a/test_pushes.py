"""Receiving push notifications."""

import json
import queue
import subprocess
import sys

import attrs
import httpx
import pytest

from sansio.a2a import AgentCard, PushConfig, TaskState
from sansio.a2a.codec import DIALECTS
from sansio.a2a.flows import PushReader
from sansio.a2a.server import Agent, PushPolicy
from sansio.http import Headers
from sansio.http.server import RequestRejected, ServerRequest
from sansio.runtimes.aio.http import ASGIApp
from sansio.runtimes.blocking.a2a import AgentApp, Client, PushReceiver, serve
from sansio.runtimes.blocking.http import WSGIApp
from sansio.runtimes.blocking.http import serve as serve_http
from tests.a2a import peers
from tests.a2a.scripted import chunk, task, update
from tests.http.scripted import no_proxies  # noqa: F401

OLD, NEW = DIALECTS[1:3]
TOKEN = {"X-A2A-Notification-Token": "t0ken"}


def push(event, headers=(), method="POST"):
    body = event if isinstance(event, bytes) else json.dumps(NEW.encode_event(event)).encode()
    return ServerRequest(method=method, path="/", headers=Headers(headers), body=body)


def test_a_repeat_of_any_push_adds_nothing():
    log = [task(), update("working", "Hm"), chunk("a", False), chunk("b"), chunk("c")]
    reader = PushReader(token=None)
    for event in log:
        assert reader.receive(push(event)) == reader.receive(push(event))
    for event in (*log[:3], update("completed"), *log):
        last = reader.receive(push(event))
    assert (last.text, last.state, len(last.history)) == ("abc", TaskState.COMPLETED, 1)


def test_numbers_tell_a_repeat_from_a_chunk_that_is_the_same():
    reader = PushReader(token=None)
    for parts, numbers in (
        ("a", "1-1"),
        ("a", "2-2"),
        ("a", "2-2"),
        (["a", "b"], "2-3"),
        ("a", "1-1"),
    ):
        last = reader.receive(push(chunk(parts), {"X-A2A-Event-Range": numbers}))
    assert last.text == "aab"


@pytest.mark.parametrize("sender", ["python-httpx/0.28", "node"])
def test_equal_chunks_from_an_official_sdk_all_count(sender):
    reader = PushReader(token=None)
    texts = [reader.receive(push(chunk("ha"), {"User-Agent": sender})).text for _ in range(2)]
    assert texts == ["ha", "haha"]


def test_an_old_whole_task_takes_nothing_away():
    reader = PushReader(token=None)
    for each in task("working", "a"), task("completed", "a", "b"), task("working", "a", ""):
        last = reader.receive(push(json.dumps(OLD.encode_event(each)["result"]).encode()))
    assert (last.text, last.state) == ("ab", TaskState.COMPLETED)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (push(task()), 401),
        (push(task(), {"X-A2A-Notification-Token": "é"}), 401),
        (push(task(), {"Authorization": "Basic t0ken"}), 401),
        (push(task(), TOKEN, "GET"), 405),
        *((push(body, TOKEN), 400) for body in (b"", b"[]", b"{}", b'{"task": 1}', b"\xff")),
    ],
)
def test_a_bad_push_is_refused(request_, status):
    reader = PushReader(token="t0ken")
    with pytest.raises(RequestRejected) as caught:
        reader.receive(request_)
    assert caught.value.status == status
    assert reader.receive(push(task(), {"Authorization": "bearer t0ken"})).id == "t"


def test_only_tasks_that_have_ended_are_forgotten_to_make_room():
    reader, other = PushReader(token=None, max_size=1), push(attrs.evolve(task(), id="other"))
    reader.receive(push(chunk("a")))
    with pytest.raises(RequestRejected, match=r"503.*max_size"):
        reader.receive(other)
    assert reader.receive(push(update("completed"))).text == "a"
    assert reader.receive(other).id == "other"


def laugh(ctx):
    for text in "ha", "ha", "!":
        ctx.write(text)
        ctx.sleep(0.01)


def work(agent_url, version, hook_url):
    with Client(agent_url, version=version) as client:
        return client.ask("ha ha ha !", push_config=PushConfig(url=hook_url, token="t0ken")).text


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_our_agents_pushes_make_its_task(rt, version):
    tasks = []
    app = AgentApp(Agent(AgentCard(name="a"), laugh), push=PushPolicy(allow=["127.0.0.1"]))
    receiver = rt.module("a2a").PushReceiver(tasks.append, token="t0ken")
    async with rt.enter(rt.module("http").serve(receiver)) as hook:
        with serve(app) as server:
            await rt.in_thread(work, server.url, version, hook.url)
            await rt.until(lambda: tasks and tasks[-1].state.terminal)
    assert tasks[-1].text == "haha!"
    assert all("haha!".startswith(each.text) for each in tasks)


@pytest.mark.timeout(900)  # It may install the SDK.
@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_the_sdks_pushes_make_its_task(version):
    tasks = queue.Queue()
    with (
        peers.sdk_server(version) as url,
        serve_http(PushReceiver(tasks.put, token="t0ken")) as hook,
    ):
        work(url, version, hook.url)
        while not (last := tasks.get(timeout=60)).state.terminal:
            pass
    assert last.text == "ha ha ha !"


def test_under_wsgi():
    tasks = []
    app = WSGIApp(PushReceiver(tasks.append, token="t0ken"))
    with httpx.Client(transport=httpx.WSGITransport(app), base_url="http://hook.test") as client:
        body = NEW.encode_event(task())
        assert [client.post("/", json=body, headers=h).status_code for h in ({}, TOKEN)] == [
            401,
            204,
        ]
    assert tasks == [task()]


async def test_under_asgi(rt):
    if rt.blocking:
        with pytest.raises(TypeError, match="plain function"):
            PushReceiver(rt.sleep, token=None)
        return
    tasks = []

    async def on_task(pushed):
        tasks.append(pushed)

    app = ASGIApp(rt.module("a2a").PushReceiver(on_task, token="t0ken"))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        reply = await client.post("http://hook.test", json=NEW.encode_event(task()), headers=TOKEN)
    assert (reply.status_code, tasks) == (204, [task()])


def test_the_listen_command():
    argv = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", "listen", "--token", "t0ken"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            url = child.stderr.readline().split()[-1]
            for event, headers in (chunk("x"), {}), (task(), TOKEN), (chunk("a"), TOKEN):
                httpx.post(url, json=NEW.encode_event(event), headers=headers)
            lines = [json.loads(child.stdout.readline()) for _ in range(2)]
        finally:
            child.terminate()
    assert lines == [task().to_json(), task("submitted", "a").to_json()]
