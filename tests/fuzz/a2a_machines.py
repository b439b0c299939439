"""The A2A server under any requests, and the A2A client under any replies. Nothing is dialled."""

import itertools
from contextlib import suppress
from functools import cache
from math import inf
from unittest.mock import patch
from urllib.parse import unquote

import sansio.a2a
from sansio import LocalProtocolError, _json, sse
from sansio.a2a import A2AError, AgentCard, AgentInterface, Task, TaskReducer, codec
from sansio.a2a._artifacts import file_name, preview
from sansio.a2a._operations import OPERATIONS
from sansio.a2a.flows import RemoteAgent
from sansio.a2a.server import Agent, PushPolicy, TaskLimits
from sansio.http import Backoff, ConnectError, Headers, Response, flows
from sansio.http.server import RequestRejected, ServerRequest, StreamResponse
from sansio.runtimes.common.a2a import AgentApp
from sansio.runtimes.common.a2a._host import Host
from tests.simulation.a2a import Handler, Store
from tests.simulation.world import World

from .a2a import EVENTS, RESULTS, SPECIAL, example
from .mutate import JSONMutator
from .samples import lines_of, samples
from .support import Target, json_lines

URL = "http://agent.test"
JSON = {"Content-Type": "application/json"}


def headers_of(fields):
    try:
        return Headers(JSON) | fields
    except LocalProtocolError:
        return Headers(JSON)  # HTTP could not have carried them.


def play(flow, replies, on_item=repr):
    """Answer each request with the next `[status, headers, body]`, and then refuse to connect.

    A body that is a list of `[id, event]` is an event stream.
    """
    bodies, resume, outcome = {}, flow.send, None
    for step in range(2000):
        try:
            effect = resume(outcome)
        except StopIteration as end:
            return end.value
        resume, outcome = flow.send, None
        match effect:
            case flows.Open(request):
                match next(replies, None):
                    case [int(status), dict(fields), body] if 200 <= status < 600:
                        headers, pieces = headers_of(fields), [_json.dumps(body)]
                        if events := [*stream_of(body)]:
                            headers, pieces = (
                                headers | {"Content-Type": "text/event-stream"},
                                events,
                            )
                        outcome = Response(request, status, headers)
                        bodies[outcome] = iter(pieces)
                    case _:
                        resume, outcome = flow.throw, ConnectError("refused")
            case flows.Read(response):
                outcome = next(bodies[response], b"")
            case flows.Emit(items):
                for item in items:
                    on_item(item)
            case flows.Sleep(seconds):
                assert 0 <= seconds <= 86400, seconds
            case flows.Resolve():
                outcome = ["192.0.2.1"]
            case flows.Now():
                outcome = 1.9e9 + step
            case flows.Random():
                outcome = 0.5
    raise AssertionError("the flow does not end")


def stream_of(body):
    for item in body if isinstance(body, list) else ():
        match item:
            case [id, dict(event)]:
                yield sse.encode(_json.dumps(event).decode(), id=ascii(id) if id else None)


# The server


class Webhooks:
    """Stands in for the server's HTTP client, and answers from memory."""

    async def run(self, flow):
        return play(flow, itertools.repeat([204, {}, None]))


class Stream:
    async def send(self, data):
        for event in sse.SSEDecoder().receive_data(data):
            _json.loads(event.data)

    def abort(self):
        pass


async def serve(app, request):
    with suppress(RequestRejected):
        if isinstance(reply := await app(request), StreamResponse):
            await reply.producer(Stream())


def check_server(knobs, wire):
    """A line is `[method, target, headers, body]`. The first task has the id "a"."""

    async def scenario(world):
        world.cuts = True  # So a warning is no finding, though a logged exception is.
        app = AgentApp(
            world,
            Agent(AgentCard(name="fuzzed"), Handler(world)),
            store=Store(inf, 100),
            push=PushPolicy(allow=["192.0.2.0/24"]),
            deduplicate=bool(knobs[2] & 1),
            limits=TaskLimits(lease=100, grace_period=0),
            open_list=True,
        )
        async with app:
            for line in [requests()[0], *json_lines(wire, 5)]:
                match line:
                    case [str(method), str(target), dict(fields), body] if target.isascii():
                        path, _, query = target.partition("?")
                        data = b"" if body is None else _json.dumps(body)
                        options = {"query": query, "headers": headers_of(fields), "body": data}
                        world.spawn(serve(app, ServerRequest(method, unquote(path), **options)))
                        await world.sleep(knobs[1] % 3 * 1.5)

    ids = itertools.chain(["worker", "a"], map(str, itertools.count()))
    with patch.multiple(Host, new_id=lambda _: next(ids), _client=lambda *_: Webhooks()):
        World(knobs[0]).run(scenario)


@cache
def requests():
    message = sansio.a2a.Message(message_id="m", role=sansio.a2a.Role.USER, parts="go")
    hook = sansio.a2a.PushConfig(task_id="a", id="a", url="http://hook.test/", token="t")
    operations = [
        codec.SendMessage(message=message),
        codec.SetPushConfig(config=hook),
        codec.ListTasks(page_size=1),
        codec.SendStreamingMessage(
            message=message,
            configuration=codec.SendConfiguration(task_push_notification_config=hook),
        ),
        *map(example, OPERATIONS),
    ]
    found = [["GET", "/.well-known/agent-card.json", {"Host": "a", "If-None-Match": "*"}, None]]
    for operation, dialect in itertools.product(operations, codec.DIALECTS):
        method, target, body = dialect.encode_request(operation)
        fields = {"A2A-Version": dialect.version, "Last-Event-ID": "1"}
        found.insert(-1, [method, target or "/", fields, body])
    return found


@cache
def request_wires():
    return [lines_of([request]) for request in requests()]


a2a_server = Target(
    check_server, request_wires, mutate=JSONMutator(request_wires, sansio.a2a), max_size=4096
)


# The client

CALLS = {
    "stream": lambda agent: agent.stream("go"),
    "answer": lambda agent: agent.stream("go", task_id="a"),
    "send": lambda agent: agent.send("go", history_length=1),
    "subscribe": lambda agent: agent.subscribe("a"),
    "list": lambda agent: agent.iter_tasks(),
    "push": lambda agent: agent.list_push_configs("a"),
    "extended": lambda agent: agent.extended_card(),
    "omissions": lambda agent: agent.card_omissions(),
}


def check_client(knobs, wire):
    """A line names a call, or is a reply to the latest call's next request."""
    reducer = TaskReducer()

    def show(event):
        reducer.apply(event)
        for artifact in reducer.task.artifacts if reducer.task else ():
            preview(artifact)
            for part in artifact.parts:
                assert not set(file_name(part, artifact.name)) & set("/\\\0")

    agent = RemoteAgent(URL, reconnect=Backoff(max_tries=1))
    lines = json_lines(wire, 10)
    for line in lines:
        if isinstance(line, str) and line in CALLS:
            try:
                repr(play(CALLS[line](agent), lines, show))
            except (A2AError, OSError) as error:
                assert str(error).isprintable(), ascii(str(error))


@cache
def reply_wires():
    found = []
    cached = {"ETag": '"1"', "Cache-Control": "max-age=5", "Age": "1"}
    for dialect in codec.DIALECTS:
        interface = AgentInterface(
            url="/rpc", protocol_binding=dialect.binding, protocol_version=dialect.version
        )
        streaming = sansio.a2a.AgentCapabilities(streaming=True)
        card = AgentCard(name="a", supported_interfaces=(interface,), capabilities=streaming)
        hello = [200, cached, codec.encode_card(card)]

        def result(kind, value, dialect=dialect):
            return [200, {}, dialect.encode_result(example(kind), value, 1)]

        def task(state, text):
            artifact = sansio.a2a.Artifact(artifact_id="a", parts=text)
            status = sansio.a2a.TaskStatus(state=sansio.a2a.TaskState(state))
            return Task(id="a", status=status, artifacts=(artifact,))

        early, late = task("working", "x"), task("completed", "xy")
        opening, got = [1, dialect.encode_event(early)], result(codec.GetTask, late)
        for kind in EVENTS:
            event = [2, dialect.encode_event(samples(kind, SPECIAL)[1])]
            found.append(["stream", hello, [200, {}, [opening]], [200, {}, [event]], got])
        found += [
            ["subscribe", hello, [200, {}, [opening]], [200, {}, [opening]], got, got],
            [
                "answer",
                hello,
                result(codec.GetTask, task("input-required", "")),
                [200, {}, [opening]],
                got,
            ],
            ["send", hello, result(codec.SendMessage, early), got],
            ["send", hello, [429, {"Retry-After": "1"}, dialect.encode_error(A2AError())[1]]],
            [
                "omissions",
                [307, {"Location": "/card"}, None],
                hello,
                "omissions",
                [304, cached, None],
            ],
        ]
        for name, kind in (
            ("list", codec.ListTasks),
            ("push", codec.ListPushConfigs),
            ("extended", codec.GetExtendedCard),
        ):
            found.append([name, hello, result(kind, example(RESULTS[kind]))])
    return [*map(lines_of, found)]


a2a_client = Target(
    check_client, reply_wires, mutate=JSONMutator(reply_wires, sansio.a2a), max_size=6000
)
