"""The recipes for FastAPI, Django and Flask, each under its real server."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import fastapi
import pydantic
import pytest
import uvicorn
from fastapi.testclient import TestClient

from sansio import ConnectionClosed
from sansio.http import HTTPError
from sansio.runtimes.blocking.http import Client
from sansio.runtimes.integrations.broadcast import Broadcast
from sansio.runtimes.integrations.starlette import EventSourceResponse
from sansio.sse import Event
from tests.a2a import peers
from tests.cutting_proxy import CuttingProxy
from tests.harness import PATIENCE
from tests.http.server.hosts import until

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
EDITOR = {"Authorization": "Bearer sesame"}
NODE = """
const source = new EventSource(process.argv[1]), got = [];
source.addEventListener("gap", () => process.exit(2));
source.onmessage = ({data}) => {
  if (data !== "end") return got.push(data);
  source.close();
  process.stdout.write(JSON.stringify(got), () => process.exit(0));
};
setInterval(() => {}, 1000);
"""


@contextlib.contextmanager
def example(name, monkeypatch):
    monkeypatch.setenv("EDITOR_TOKEN", "sesame")
    port = peers.free_port()
    command = ["uvicorn", "--app-dir", EXAMPLES, f"events_{name}:app", "--log-level", "warning"]
    if name == "flask":
        command = ["flask", "--app", EXAMPLES / "events_flask.py", "run"]
    with (
        peers.listening([sys.executable, "-m", *command, "--port", str(port)], port) as url,
        Client(base_url=url, headers=EDITOR, proxies={}, total_timeout=PATIENCE) as client,
    ):
        yield port, client


@pytest.mark.parametrize("name", ["fastapi", "django", "flask"])
def test_a_recipe_streams_and_resumes(name, monkeypatch):
    with example(name, monkeypatch) as (_, client):
        assert len(list(client.events("/words", json="one two three"))) == 3
        with client.events("/news") as stream:
            first, second = client.fetch("/news", json=["a\n\nevent: b", "c"]).json()
            assert next(stream) == Event("message", "a\n\nevent: b", first)
        with client.events("/news", last_event_id=first) as stream:
            assert next(stream) == Event("message", "c", second)
        if name == "fastapi":
            with pytest.raises(HTTPError, match="401"):
                list(client.events("/words", json="x", headers={"Authorization": "no"}))


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_nodes_event_source_gets_every_event_once_through_cuts(monkeypatch):
    stories = [f"story {n}\né" for n in range(1000)]
    with (
        example("fastapi", monkeypatch) as (port, client),
        CuttingProxy(port, seed=7, cuts=30, span=(250, 2500)) as proxy,
    ):
        command = ["node", "--experimental-eventsource", "--no-warnings", "-e", NODE]
        with subprocess.Popen([*command, f"{proxy.url}/news"], stdout=subprocess.PIPE) as node:
            try:
                for start in range(0, len(stories), 20):
                    client.fetch("/news", json=stories[start : start + 20])
                client.fetch("/news", json=["end"])
                output, _ = node.communicate(timeout=3 * PATIENCE)
            finally:
                node.kill()
    assert (json.loads(output), proxy.cuts_made) == (stories, 30)


@contextlib.contextmanager
def serving(route):
    app = fastapi.FastAPI()
    app.api_route("/", methods=["GET", "POST", "HEAD"])(route)
    port = peers.free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        until(lambda: server.started)
        with Client(base_url=f"http://127.0.0.1:{port}", proxies={}, idle_timeout=PATIENCE) as http:
            yield http
    finally:
        server.should_exit = True
        thread.join(PATIENCE)
        server.force_exit = True
        assert not thread.is_alive()


class Word(pydantic.BaseModel):
    text: str


@pytest.mark.parametrize("kind", [list, iter])
def test_each_kind_of_item_with_headers_cookies_and_background_work(kind):
    items = [Event("a", "1\n2", "7"), "text", {"data": 1}, None, Word(text="é"), b"data: raw\n\n"]
    done = threading.Event()

    def route(tasks: fastapi.BackgroundTasks):
        tasks.add_task(done.set)
        response = EventSourceResponse(kind(items), 201, {"X-A": "b"})
        response.set_cookie("c", "d")
        return response

    with serving(route) as client, client.events("/", json={}) as stream:
        assert (stream.status, stream.headers["x-a"]) == (201, "b")
        assert "c=d" in stream.headers["set-cookie"] and "content-length" not in stream.headers
        events = list(stream)
        assert done.wait(PATIENCE)
        assert client.fetch("/", method="HEAD").media_type == "text/event-stream"
    assert events[0] == items[0]
    assert [e.data for e in events[1:]] == ["text", '{"data":1}', "null", '{"text":"é"}', "raw"]


@pytest.mark.parametrize("manner", ["idle", "busy", "plain"])
def test_the_producer_ends_when_the_client_leaves(manner):
    ended = threading.Event()

    async def items():
        try:
            while manner == "busy":
                yield "x" * 1000
            await anyio.sleep_forever()
        finally:
            await anyio.sleep(0.01)  # Clean-up may wait.
            ended.set()

    def plain():
        try:
            while True:
                yield "x"
        finally:
            ended.set()

    def route():
        return EventSourceResponse(plain() if manner == "plain" else items(), keep_alive=0.01)

    with serving(route) as client:
        with client.chunks("/") as stream:
            assert next(stream).startswith(b": keep-alive" if manner == "idle" else (b"data", b":"))
        assert ended.wait(PATIENCE)


@pytest.mark.parametrize("size", [0, 10, 5_000_000])
def test_the_generator_may_read_the_requests_body(size):
    async def route(request: fastapi.Request):
        async def items():
            yield "begun"
            await anyio.sleep(0.05)
            yield len(await request.body())
            yield await request.is_disconnected()

        return EventSourceResponse(items())

    with serving(route) as client:
        events = client.events("/", body=bytes(size))
        assert [event.data for event in events] == ["begun", str(size), "false"]


def test_a_client_that_leaves_is_noticed_behind_a_body_that_nobody_reads(monkeypatch):
    monkeypatch.setattr("sansio.runtimes.integrations._shared_input._PATIENCE", 0.05)
    ended = threading.Event()

    async def items():
        try:
            await anyio.sleep_forever()
            yield
        finally:
            ended.set()

    with serving(lambda: EventSourceResponse(items())) as client:
        with client.events("/", body=bytes(5_000_000)):
            pass
        assert ended.wait(PATIENCE)


def test_a_stream_does_not_hold_up_a_uvicorn_that_runs_in_a_thread():
    news = Broadcast()
    with (
        Client(proxies={}) as outsider,
        contextlib.ExitStack() as streams,
        serving(lambda: EventSourceResponse(news.subscribe())) as client,
    ):
        url = client.fetch("/", method="HEAD").request.url
        assert streams.enter_context(outsider.events(url)).status == 200


def test_a_failure_cuts_the_stream_and_reaches_the_framework(caplog):
    async def items():
        yield "first"
        raise KeyError("bug")

    got = []
    with serving(lambda: EventSourceResponse(items())) as client, pytest.raises(ConnectionClosed):
        got += (event.data for event in client.events("/", json={}))
    assert got == ["first"]
    assert [type(r.exc_info[1]) for r in caplog.records if r.exc_info] == [KeyError]


@pytest.mark.parametrize("wrong", ["text", {"a": 1}, 5, lambda: None])
def test_what_is_no_iterable_of_events_is_refused(wrong):
    with pytest.raises(TypeError, match="iterable of events"):
        EventSourceResponse(wrong)


@pytest.mark.posix("SIGTERM")
@pytest.mark.parametrize("name", ["fastapi", "django"])
def test_open_streams_do_not_hold_up_uvicorns_shutdown(name, monkeypatch):
    monkeypatch.setenv("EDITOR_TOKEN", "sesame")
    port = peers.free_port()
    command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, f"events_{name}:app"]
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.PIPE) as server:
        try:
            assert any(b"running on" in line for line in server.stderr)
            with Client(proxies={}, headers=EDITOR) as client, contextlib.ExitStack() as streams:
                for _ in range(3):
                    streams.enter_context(client.events(f"http://127.0.0.1:{port}/news"))
                for _ in range(16):  # More than the sockets hold, and these clients never read.
                    client.fetch(f"http://127.0.0.1:{port}/news", json=["x" * 1_000_000])
                server.send_signal(signal.SIGTERM)
                _, log = server.communicate(timeout=PATIENCE)
        finally:
            server.kill()
    assert b"Finished server process" in log and b"Traceback" not in log


def test_it_streams_on_trio_too():
    async def items():
        yield {"a": 1}

    app = fastapi.FastAPI()
    app.get("/")(lambda: EventSourceResponse(items()))
    assert TestClient(app, backend="trio").get("/").content == b'data: {"a":1}\n\n'
