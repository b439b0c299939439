"""Runs the client's flows against agents that are plain functions, with no sockets or waiting."""

import json
import random
from urllib.parse import parse_qsl, unquote, urlsplit

from sansio import ConnectionClosed
from sansio.a2a import (
    Artifact,
    ArtifactUpdate,
    Message,
    Role,
    StatusUpdate,
    Task,
    TaskState,
    TaskStatus,
)
from sansio.a2a.codec import JSONRPC, match_method, match_route
from sansio.http import Headers, Response, flows
from sansio.sse import encode as encode_sse

URL = "https://agent.test"
CUT = ConnectionClosed("the line was cut")


class Network:
    """`answer(request)` returns a status, headers, and the body's pieces, or raises."""

    def __init__(self, answer):
        self.answer = answer
        self.requests = []
        self.items = []
        self.sleeps = []
        self.timeouts = []
        self.now = 1e9
        self._random = random.Random(0)
        self._bodies = {}

    def run(self, flow):
        resume, value = flow.send, None
        for _ in range(100_000):
            try:
                effect = resume(value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = flow.send, self._perform(effect)
            except OSError as error:
                resume, value = flow.throw, error
        raise AssertionError("the flow does not end")

    def _perform(self, effect):
        match effect:
            case flows.Open(request):
                self.requests.append(request)
                status, headers, pieces = self.answer(request)
                response = Response(request, status, Headers(headers))
                self._bodies[response] = iter(pieces)
                return response
            case flows.Read(response, timeout):
                self.timeouts.append(timeout)
                piece = next(self._bodies[response], b"")
                if isinstance(piece, Exception):
                    raise piece
                return piece
            case flows.Close(response):
                self._bodies.pop(response, None)
            case flows.Sleep(seconds):
                self.sleeps.append(seconds)
                self.now += seconds
            case flows.Now():
                return self.now
            case flows.Random():
                return self._random.random()
            case flows.Emit(items):
                self.items += items
        return None

    @property
    def text(self):
        return "".join(event.text for event in self.items)


def reply(value, status=200, **headers):
    fields = {name.replace("_", "-"): text for name, text in headers.items()}
    return status, {"Content-Type": "application/json"} | fields, [json.dumps(value).encode()]


def events(pieces):
    return 200, {"Content-Type": "text/event-stream"}, pieces


def frame(dialect, event, **fields):
    return encode_sse(json.dumps(dialect.encode_event(event, 1)), **fields)


def card(url=URL, version="1.0", binding=JSONRPC, **members):
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": version}
    base = {"name": "a", "supportedInterfaces": [interface], "capabilities": {"streaming": True}}
    return base | members


def decode(method, url, body):
    """Return the dialect and the operation of a request, as a server would find them."""
    target, body = urlsplit(url), json.loads(body or "{}")
    if "jsonrpc" in body:
        dialect, kind = match_method(body["method"])
        return dialect, dialect.decode_request(kind, body.get("params"))
    dialect, kind, found = match_route(method, unquote(target.path))
    return dialect, dialect.decode_request(kind, body | dict(parse_qsl(target.query)) | found)


def agent(handle, served=None):
    """An agent with a card, whose `handle(dialect, operation, request)` answers the calls."""

    def answer(request):
        if ".well-known" in request.url:
            return reply(served or card())
        return handle(*decode(request.method, request.url, request.body), request)

    return answer


def status(state, text=None, id=None):
    message = text and Message(message_id=id or text, role=Role.AGENT, parts=text)
    return TaskStatus(state=TaskState(state), message=message)


def task(state="submitted", *texts, **fields):
    artifacts = (Artifact(artifact_id="a", parts=texts),) if texts else ()
    fields = {"status": status(state), "artifacts": artifacts} | fields
    return Task(id="t", context_id="c", **fields)


def update(state, text=None):
    return StatusUpdate(task_id="t", context_id="c", status=status(state, text))


def chunk(content, append=True, id="a"):
    artifact = Artifact(artifact_id=id, parts=content)
    return ArtifactUpdate(task_id="t", context_id="c", artifact=artifact, append=append)
