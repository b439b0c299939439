"""Spans and metrics, with the OpenTelemetry SDK's in-memory exporters."""

import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sansio import a2a
from sansio.a2a.server import Agent, PushPolicy
from sansio.http.server import ServerResponse
from sansio.jsonrpc import RPCError
from tests.harness import only

SECRET = "what the user wrote"


class Seen:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces = TracerProvider(shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.span = self.traces.get_tracer("test").start_as_current_span

    def paths(self):
        """Return each span as the names from its root down to it, with `>` after a client's."""
        spans = {span.context.span_id: span for span in self.exporter.get_finished_spans()}

        def path(span):
            name = span.name + ">" * (span.kind is trace.SpanKind.CLIENT)
            return f"{path(spans[span.parent.span_id])} {name}" if span.parent else name

        assert not any(SECRET in span.to_json() for span in spans.values())
        return {path(span): span for span in spans.values()}

    def points(self, name):
        data = self.reader.get_metrics_data()
        assert not data or SECRET not in data.to_json()
        found = data.resource_metrics[0].scope_metrics[0].metrics if data else []
        points = [point for each in found if each.name == name for point in each.data.data_points]
        return {" ".join(p.attributes.values()): getattr(p, "count", 0) or p.value for p in points}


@pytest.fixture
def seen(monkeypatch):
    seen = Seen()  # The global providers can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: seen.traces)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: seen.meters)
    return seen


def agent(rt, handler):
    return Agent(a2a.AgentCard(name=handler.__name__), rt.handler(handler))


@only("asyncio", "trio")
async def test_a_call_from_fastapi_through_two_agents_is_one_trace(rt, seen):
    module, api = rt.module("a2a"), FastAPI()

    async def back(context):
        await context.write(context.text.upper())

    async def front(context):
        async with module.Client(second.url) as client, client.stream(context.text) as events:
            async for _ in events:
                pass
        await context.write(events.result.text)

    @api.get("/ask")
    async def ask():
        with seen.span("GET /ask"):
            async with module.Client(first.url) as client:
                return (await client.send(SECRET)).text

    async with (
        module.serve(agent(rt, back)) as second,
        module.serve(agent(rt, front)) as first,
        httpx.AsyncClient(transport=httpx.ASGITransport(api)) as browser,
    ):
        assert (await browser.get("http://api.test/ask")).json() == SECRET.upper()
    paths = seen.paths()
    assert len({span.context.trace_id for span in paths.values()}) == 1
    served = "SendStreamingMessage a2a.task"
    expected = f"GET /ask SendMessage> {served} SendStreamingMessage> {served}"
    assert max(paths, key=len).endswith(expected)


async def test_tasks_and_failed_pushes_are_counted(rt, seen):
    module, go_on = rt.module("a2a"), rt.event()

    async def handler(context):
        await rt(context.working())
        await go_on.wait()
        if context.text == "fail":
            await rt(context.fail(SECRET))

    async def webhook(request):
        return ServerResponse(status=500)

    app = module.AgentApp(agent(rt, handler), push=PushPolicy(allow=["127.0.0.1"]))
    async with (
        rt.enter(rt.module("http").serve(rt.handler(webhook))) as hook,
        rt.enter(module.serve(app)) as server,
        rt.enter(module.Client(server.url)) as client,
    ):
        task = await rt(client.send(SECRET, wait=False))
        await rt.until(lambda: seen.points("sansio.a2a.task.running") == {"": 1})
        await rt(client.set_push_config(task.id, a2a.PushConfig(url=hook.url)))
        go_on.set()
        await rt(client.send("fail"))
        with pytest.raises(a2a.TaskNotFoundError):
            await rt(client.get_task(SECRET))
        await rt.until(lambda: "500" in seen.points("sansio.a2a.push.failures"))
        await rt.until(lambda: seen.points("sansio.a2a.task.running") == {"": 0})
        await rt(app.close(graceful=False) if rt.blocking else app.aclose(graceful=False))
    for name in "outcomes", "duration":
        assert seen.points(f"sansio.a2a.task.{name}") == {"completed": 1, "failed": 1}
    paths = seen.paths()
    assert "SendMessage> SendMessage a2a.task" in paths
    for path in "GetTask>", "GetTask> GetTask":
        assert dict(paths[path].attributes) == {
            "rpc.system.name": "a2a",
            "rpc.method": "GetTask",
            "rpc.status_code": "-32001",
            "error.type": "TaskNotFoundError",
        }


async def test_an_acp_turn_carries_its_trace_in_meta(rt, seen):
    module, (near, far) = rt.module("acp"), rt.api.memory_pair()

    async def prompt(turn):
        assert turn.request.meta["mine"] == 1
        with seen.span("work"):
            await rt(turn.request_permission(await rt(turn.start_tool_call(SECRET))))

    serving = rt.spawn(module.Agent(rt.handler(prompt)).serve, far)
    async with rt.enter(module.Client(near, on_permission=lambda *_: True)) as client:
        session = await rt(client.new_session())
        with seen.span("editor"):
            await rt(session.prompt(SECRET, meta={"mine": 1}))
    await serving
    asking = "session/request_permission> session/request_permission"
    assert f"editor session/prompt> session/prompt work {asking}" in seen.paths()


async def test_calls_on_a_peer_have_spans_with_their_outcome(rt, seen):
    async def refuse(params, context):
        raise RPCError(7, SECRET, SECRET)

    async def hang(params, context):
        await rt(context.sleep(60))

    near, far = rt.api.memory_pair()
    handlers = {"echo": lambda params, _: params, "refuse": rt.handler(refuse)}
    handlers["hang"] = rt.handler(hang)
    async with rt.enter(rt.api.Peer(near)) as peer, rt.enter(rt.api.Peer(far, handlers=handlers)):
        assert await rt(peer.call("echo", {"a": SECRET})) == {"a": SECRET}
        with pytest.raises(RPCError):
            await rt(peer.call("refuse"))
        with pytest.raises(TimeoutError):
            await rt(peer.call("hang", timeout=0.01))
        await rt(peer.call_batch([("batched", None)]))
    paths = seen.paths()
    assert paths["batched>"].attributes["rpc.status_code"] == "-32601"
    assert paths["echo"].status.is_ok and paths["echo>"].attributes["jsonrpc.request.id"] == "1"
    for path in "refuse", "refuse>":
        assert not paths[path].status.is_ok and paths[path].attributes["rpc.status_code"] == "7"
    assert paths["hang>"].attributes["error.type"] == "Abandoned"


async def test_json_rpc_over_http_carries_its_trace_in_headers(rt, seen):
    http = rt.module("http")
    app = http.RPCApp(handlers=dict.fromkeys(["one", "two"], lambda params, _: params))
    async with rt.enter(http.serve(app)) as server, rt.enter(http.Client()) as client:
        await rt(client.call(server.url, "one", [SECRET]))
        async with rt.enter(rt.api.Peer(http.PostTransport(server.url))) as peer:
            await rt(peer.call("two", [SECRET]))
    assert set(seen.paths()) == {"one>", "one> one", "two>", "two> two"}


UNTRACED = """
import sys
from sansio.a2a import AgentCard
from sansio.a2a.server import Agent
from sansio.runtimes import blocking
from sansio.runtimes.blocking import a2a
with a2a.serve(Agent(AgentCard(name="a"), lambda c: "hi")) as s, a2a.Client(s.url) as client:
    client.send("hi")
blocking.Peer(blocking.memory_pair()[0]).close()
print(*sys.modules)
"""


@pytest.mark.parametrize(
    ("start", "unwanted"),
    [("", "opentelemetry"), ("import opentelemetry.trace, opentelemetry.metrics", "._spans")],
)
def test_without_a_provider_nothing_is_loaded(start, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", start + UNTRACED], text=True)
    assert unwanted not in loaded
