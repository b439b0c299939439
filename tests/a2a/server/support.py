"""An agent under test, and a client that shows the wire as it is."""

import contextlib
import json
import subprocess
import sys
import uuid

import attrs
import pytest

from sansio.a2a import AgentCard
from sansio.a2a.server import Agent
from sansio.http import Request, flows

CARD = AgentCard(name="test", description="Under test.", version="1")
# Each runtime and each store once, for tests in which the two do not interact.
PAIRS = [("asyncio", "postgresql"), ("trio", "sqlite"), ("blocking", "memory")]
each_store = pytest.mark.parametrize(("rt", "store_url"), PAIRS, indirect=True)


def message(text="hi", **more):
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **more}


def state(holder):
    """The state of a task or of an event, without its prefix."""
    inner = holder.get("task") or holder.get("statusUpdate") or holder
    return inner["status"]["state"].removeprefix("TASK_STATE_") if "status" in inner else None


def status_text(task):
    return task["status"]["message"]["parts"][0]["text"]


def text(task):
    return "".join(part["text"] for each in task.get("artifacts", ()) for part in each["parts"])


def updates(events):
    return [event["artifactUpdate"] for _, event in events if "artifactUpdate" in event]


def chunks(events):
    """The texts that were written, without the whole that ends an artifact."""
    written = [each for each in updates(events) if each.get("append") or not each.get("lastChunk")]
    return [part["text"] for each in written for part in each["artifact"]["parts"] if part["text"]]


def _exchange(request):
    response = yield flows.Open(request)
    return (yield from flows.read_body(response))


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']} {error['message']}")


def _result(reply):
    if "error" in reply:
        raise Refused(reply["error"])
    return reply["result"]


@attrs.frozen
class Wire:
    """Speaks 1.0 over JSON-RPC, and never reconnects."""

    rt: object
    http: object
    url: str
    headers: dict = attrs.Factory(dict)
    app: object = None

    def with_headers(self, headers):
        return attrs.evolve(self, headers=self.headers | headers)

    async def fetch(self, path="/", headers=(), **options):
        request = Request(self.url + path, headers=self.headers | dict(headers), **options)
        return await self.rt(self.http.run(_exchange(request)))

    async def call(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return _result((await self.fetch(json=body)).json())

    async def send(self, text="hi", configuration=None, **more):
        params = {"message": message(text, **more), "configuration": configuration or {}}
        result = await self.call("SendMessage", **params)
        return result.get("task", result)

    async def start(self, text="hi", **more):
        return (await self.send(text, {"returnImmediately": True}, **more))["id"]

    async def get(self, id, **more):
        return await self.call("GetTask", id=id, **more)

    async def settled(self, id):
        await self.replay(id, 0)
        return await self.get(id)

    @contextlib.asynccontextmanager
    async def open(self, method, last=None, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = self.headers | ({} if last is None else {"Last-Event-ID": str(last)})
        stream = self.http.events(self.url + "/", json=body, headers=headers, reconnect=None)
        async with self.rt.enter(stream):
            yield Events(self.rt.iterate(stream))

    def stream(self, text="hi", **more):
        return self.open("SendStreamingMessage", message=message(text, **more))

    def subscribe(self, id, last=None):
        return self.open("SubscribeToTask", last, id=id)

    async def replay(self, id, last):
        async with self.subscribe(id, last) as events:
            return await events.rest()


class Events:
    """Gives pairs of an event's id and its StreamResponse."""

    def __init__(self, events):
        self._events = events

    @staticmethod
    def _pair(event):
        return int(event.id or 0), _result(json.loads(event.data))

    async def take(self, count):
        return [self._pair(await anext(self._events)) for _ in range(count)]

    async def rest(self):
        return [self._pair(event) async for event in self._events]


@contextlib.asynccontextmanager
async def connected(rt, url):
    async with rt.enter(rt.module("http").Client(proxies={}, idle_timeout=30)) as http:
        yield Wire(rt, http, url)


def make_app(rt, handler, *, agent=(), card=CARD, **options):
    """`handler` is an `async def` that passes the library's calls through `await rt(...)`."""
    return rt.module("a2a").AgentApp(Agent(card, rt.handler(handler), **dict(agent)), **options)


@contextlib.asynccontextmanager
async def served(rt, handler, *, cors=(), **options):
    """Serve an agent whose list is open, and whose tasks get no time at the end."""
    app = make_app(rt, handler, **{"open_list": True} | options)
    serving = rt.module("a2a").serve(app, cors=cors)
    async with rt.enter(serving) as server, connected(rt, server.url) as wire:
        yield attrs.evolve(wire, app=app)
        await rt((app.close if rt.blocking else app.aclose)(graceful=False))


def echo(rt):
    """A handler that writes each word; "ask" asks, and "hang" waits after its words."""

    async def handler(ctx):
        if ctx.text == "ask":
            await rt(ctx.ask("What?"))
        for word in ctx.text.split():
            await rt(ctx.write(word))
        if ctx.text.startswith("hang"):
            await rt(ctx.sleep(600))

    return handler


@contextlib.contextmanager
def process(*arguments, **options):
    """Run Python with these arguments. Give the process and the URL on which it listens."""
    argv = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, **options) as child:
        try:
            line = child.stderr.readline()
            assert line.startswith("listening on "), line + child.stderr.read()
            yield child, line.split()[-1]
        finally:
            child.kill()


def command(*arguments, **options):
    return process("-m", "sansio.runtimes.cli", "a2a", *arguments, **options)
