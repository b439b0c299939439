"""A2A clients of every dialect against one or two servers that share a slow, faulty store."""

import itertools
from collections import Counter
from math import inf

from sansio import a2a
from sansio.a2a.flows import RemoteAgent
from sansio.a2a.server import Agent, TaskLimits, TaskStopped, _effects
from sansio.a2a.server._endpoint import Endpoint, Streaming
from sansio.a2a.server._engine import Engine
from sansio.a2a.server._feed import fold
from sansio.a2a.server.storage import StoreError
from sansio.http import Backoff
from sansio.http.server import StreamResponse
from sansio.runtimes.stores._memory import MemoryStore

from .http import EPOCH, Gone, Network

State = a2a.TaskState


class Store(MemoryStore):
    def renew(self, worker, seconds):
        return super().renew(worker, inf)  # Its leases run on the real clock.


class Host:
    """The least runtime for the server's work. It is also the agent, in `handle`."""

    def __init__(self, world, store, *, faulty=False):
        self.world, self.store, self.faulty = world, store, faulty
        self.random, self.new_signal = world.rng.random, world.signal
        self.new_id = map("id{}".format, itertools.count()).__next__
        self.handled = Counter()
        self.written = {}  # By task: what the handlers have said.

    def monotonic(self):
        return self.world.now

    def wall_time(self):
        return EPOCH + self.world.now

    def report(self, message, error=None):
        assert self.faulty and error is None, (message, error)

    def spawn(self, work):
        self.world.spawn(self.run(work))

    def run(self, work, stream=None):
        resume, outcome = work.send, None
        while True:
            try:
                effect = resume(outcome)
            except StopIteration as end:
                return end.value
            resume, outcome = work.send, None
            try:
                match effect:
                    case _effects.Wait(signal, timeout):
                        yield signal, timeout
                    case _effects.Query(method, args):
                        outcome = yield from self.query(method, args)
                    case _effects.Send(data):
                        stream.send(data)
                        yield from self.world.dawdle(0.1)
                    case _:
                        outcome = self.perform(effect)
            except (OSError, Gone) as error:
                resume, outcome = work.throw, error

    def perform(self, effect):
        raise AssertionError(effect)

    def query(self, method, args):
        fails = self.faulty and self.world.chance(0.03)
        yield from self.world.dawdle(0.1)
        result = None if fails and self.world.chance(0.5) else method(*args)
        yield from self.world.dawdle(0.1)
        if fails:
            self.world.tally["store faults"] += 1
            raise StoreError("away")
        return result

    def start_handler(self, run):
        self.handled[run.message.message_id] += 1
        self.world.spawn(self.handle(run))

    def handle(self, run):
        world, rng = self.world, self.world.rng
        written = self.written.setdefault(run.feed.id, [])
        try:
            for _ in range(rng.randint(0, 7)):
                yield from world.dawdle(3)
                where, text = rng.choice(["status", "x", "x", "y"]), f"<{len(written)}>"
                if where == "status":
                    run.status(State.WORKING, text)
                else:
                    text = rng.choice(
                        [text, text, "again"]
                    )  # Equal chunks are the hardest to place.
                    run.chunk(text, where, "", "", None, whole=False, last=False)
                written.append((where, text))
            yield from world.dawdle()
            text = f"<{len(written)}>"
            run.status(rng.choice([State.COMPLETED, State.FAILED, State.INPUT_REQUIRED]), text)
            written.append(("status", text))
        except TaskStopped as stopped:
            run.raised(stopped)


def endpoint_of(engine, deduplicate):
    agent = Agent(a2a.AgentCard(name="simulated"), print)
    versions = ["1.0", "0.3"]
    return Endpoint(engine, agent, public_url=None, versions=versions, deduplicate=deduplicate)


class Server:
    """Each request goes to any of the workers."""

    def __init__(self, host, workers):
        self.host = host
        self.engines = [Engine(host, host.store, TaskLimits(), None) for _ in range(workers)]
        self.endpoints = [endpoint_of(engine, host.world.chance(0.3)) for engine in self.engines]

    def __call__(self, request):
        reply = yield from self.host.run(self.host.world.rng.choice(self.endpoints).handle(request))
        if isinstance(reply, Streaming):
            return StreamResponse.sse(lambda stream: self.host.run(reply.work(), stream))
        return reply


class View:
    """What a user has pieced together from events: each artifact's text, and the messages."""

    def __init__(self):
        self.texts = {}
        self.may_open = True

    def add(self, where, text):
        self.texts[where] = self.texts.get(where, "") + text

    def take(self, event):
        if isinstance(event, a2a.Task):
            # A continued task comes whole only if the client could not get it beforehand.
            assert self.may_open, "a task is delivered twice"
            self.texts = {}
            for artifact in event.artifacts:
                self.add(artifact.artifact_id, artifact.text)
            for message in [*event.history, event.status.message]:
                if message and message.role is a2a.Role.AGENT:
                    self.add("status", message.text)
        elif isinstance(event, a2a.ArtifactUpdate):
            assert not event.replaced, "an artifact starts again"
            self.add(event.artifact.artifact_id, event.text)
        elif event.text:
            self.add("status", event.text)
        self.may_open = False


def view_of(task):
    view = View()
    view.take(task)
    return view.texts


class Run:
    def __init__(self, world):
        self.world = world
        self.host = Host(world, Store(inf, 100))
        self.server = Server(self.host, world.rng.choice([1, 2]))
        self.network = Network(world, self.server, cut_within=3000)
        self.reducer = a2a.TaskReducer()
        self.cancelled = False

    def client(self):
        rng = self.world.rng
        return RemoteAgent(
            "http://agent.test",
            binding=rng.choice(["jsonrpc", "rest"]),
            version=rng.choice(["1.0", "0.3"]),
            use_card=self.world.chance(0.5),
            reconnect=Backoff(max_tries=None),
        )

    def attempt(self, flow, on_item=None):
        """Return the result, or None after an error that the faults of this run explain."""
        try:
            return (yield from self.network.run(flow, on_item))
        except (OSError, a2a.OutcomeUnknownError) as error:
            assert self.world.cuts, error
            self.world.tally[type(error).__name__] += 1
        except a2a.ServerError as error:
            assert self.host.faulty and error.status == 503, error
            self.world.tally["unavailable"] += 1
        return None

    def stored(self, task_id):
        reducer = a2a.TaskReducer()
        fold(reducer, self.host.store.read(task_id, 0, 1000))
        return reducer.task

    def converse(self):
        client, view, task_id = self.client(), View(), ""
        streams = self.world.chance(0.8)
        for _ in range(3):
            heard, view.may_open = dict(view.texts), not task_id or self.world.cuts
            if streams:
                self.reducer = a2a.TaskReducer()
                flow = client.stream("go", reducer=self.reducer, task_id=task_id)
            else:
                flow = client.send("go", task_id=task_id)
            try:
                task = yield from self.attempt(flow, view.take)
            except a2a.A2AError as error:
                assert task_id and self.cancelled and view.texts == heard, error
                return
            if task is None:
                assert view.texts == heard, "a stream is given up"
                return
            self.world.tally[f"tasks: {task.state.label}"] += 1
            assert task.state.settled, "a call returns early"
            self.check(view.texts if streams else view_of(task), task)
            if task.state.terminal:
                return
            task_id = task.id

    def check(self, texts, task):
        stored = view_of(self.stored(task.id))
        assert texts == view_of(task), f"the events do not add up to the result: {texts}, {task}"
        if task.state.terminal:
            assert texts == stored, f"content is lost or doubled: {texts}, {stored}"
        for where, text in texts.items():
            assert stored[where].startswith(text), f"content is doubled: {texts}, {stored}"

    def meddle(self):
        yield None, self.world.rng.uniform(0, 8)
        if not (task_id := self.reducer.task_id):
            return
        if self.world.chance(0.6):
            view = View()
            if task := (yield from self.attempt(self.client().subscribe(task_id), view.take)):
                self.world.tally["subscriptions"] += 1
                self.check(view.texts, task)
            return
        self.cancelled = True
        try:
            task = yield from self.attempt(self.client().cancel_task(task_id))
            assert task is None or task.state is State.CANCELED
        except a2a.A2AError as error:
            # Where the body of a refusal is cut or stalls, its status is all there is to go by.
            vague = error.status in (400, 409)
            assert isinstance(error, a2a.TaskNotCancelableError) or vague, error
            assert self.stored(task_id).state.terminal


def scenario(world):
    run = Run(world)
    host, engines = run.host, run.server.engines
    yield from world.all(host.run(engine.open()) for engine in engines)
    host.faulty = world.cuts and world.chance(0.3)
    yield from world.all([run.converse(), run.meddle()])
    run.network.check_closed()
    # A task whose first write had an unknown outcome has no run, and fails at a later renewal.
    while any(engine.runs for engine in engines) or host.store._running:
        yield None, 1
    assert set(host.handled.values()) <= {1}, "a message is handled twice"
    for task_id in host.store.get(host.written):
        task, said = run.stored(task_id), View()
        for where, text in host.written[task_id]:
            said.add(where, text)
        stored = view_of(task)
        if task.state is State.CANCELED:
            assert all(said.texts[where].startswith(text) for where, text in stored.items())
        elif not (host.faulty and "lost its connection" in task.status.text):
            assert stored == said.texts, f"the store loses or doubles: {stored}, {said.texts}"
