"""A2A clients of every dialect against one or two servers that share a slow, faulty store."""

from collections import Counter
from contextlib import AsyncExitStack
from math import inf

from sansio import a2a
from sansio.a2a.server import Agent, TaskLimits
from sansio.a2a.server._events import decode
from sansio.a2a.server._feed import Fold
from sansio.a2a.server.storage import StoreError
from sansio.http import Backoff
from sansio.runtimes.common.a2a import AgentApp, Client
from sansio.runtimes.stores._memory import MemoryStore

from .links import Network

State = a2a.TaskState


class Store(MemoryStore):
    blocks = True  # So its calls go through `World.threaded`, which delays them and fails some.

    def renew(self, worker, seconds):
        return super().renew(worker, inf)  # Its leases run on the real clock.


class Handler:
    def __init__(self, world):
        self.world = world
        self.handled = Counter()
        self.written = {}  # By task: what the handlers have said.

    async def __call__(self, context):
        world, rng = self.world, self.world.rng
        self.handled[context.message.message_id] += 1
        written = self.written.setdefault(context.task_id, [])
        for _ in range(rng.randint(0, 7)):
            await world.dawdle(3)
            where, text = rng.choice(["status", "x", "x", "y"]), f"<{len(written)}>"
            if where != "status" and world.chance(0.3):
                text = "again"  # Equal chunks are the hardest to place.
            written.append((where, text))
            if where == "status":
                await context.working(text)
            else:
                await context.write(text, artifact_id=where)
        await world.dawdle()
        written.append(("status", text := f"<{len(written)}>"))
        await rng.choice([context.complete, context.fail, context.ask])(text)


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
        self.world, self.handler, self.store = world, Handler(world), Store(inf, 100)
        agent = Agent(a2a.AgentCard(name="simulated"), self.handler)
        self.apps = [
            AgentApp(
                world,
                agent,
                store=self.store,
                push=None,
                deduplicate=world.chance(0.3),
                limits=TaskLimits(grace_period=600),
            )
            for _ in range(world.rng.choice([1, 2]))
        ]
        self.network = Network(world, cut_within=3000)
        self.http = self.network.client()
        self.stream = None
        self.cancelled = False

    async def balance(self, request):
        return await self.world.rng.choice(self.apps)(request)

    def client(self):
        rng = self.world.rng
        return Client(
            self.world,
            "http://agent.test",
            http=self.http,
            binding=rng.choice(["jsonrpc", "rest"]),
            version=rng.choice(["1.0", "0.3"]),
            use_card=self.world.chance(0.5),
            reconnect=Backoff(max_tries=None),
        )

    async def attempt(self, call):
        """Return the result, or None after an error that the faults of this run explain."""
        try:
            return await call
        except (OSError, a2a.OutcomeUnknownError) as error:
            assert self.world.cuts, error
            self.world.tally[type(error).__name__] += 1
        except a2a.ServerError as error:
            assert self.world.thread_fault and error.status == 503, error
            self.world.tally["unavailable"] += 1
        return None

    async def follow(self, stream, view):
        async with stream:
            async for event in stream:
                view.take(event)
                await self.world.dawdle(0.1)  # A slow reader.
        return stream.result

    def stored(self, task_id):
        return Fold(decode(self.store.read(task_id, 0, 1000))).reducer.task

    async def converse(self):
        client, view, task_id = self.client(), View(), ""
        streams = self.world.chance(0.8)
        for _ in range(3):
            heard, view.may_open = dict(view.texts), not task_id or self.world.cuts
            if streams:
                self.stream = client.stream("go", task_id=task_id)
            call = self.follow(self.stream, view) if streams else client.send("go", task_id=task_id)
            try:
                task = await self.attempt(call)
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

    async def meddle(self):
        await self.world.sleep(self.world.rng.uniform(0, 8))
        if not (task_id := self.stream and self.stream.task_id):
            return
        if self.world.chance(0.6):
            view = View()
            if task := await self.attempt(self.follow(self.client().subscribe(task_id), view)):
                self.world.tally["subscriptions"] += 1
                self.check(view.texts, task)
            return
        self.cancelled = True
        try:
            task = await self.attempt(self.client().cancel_task(task_id))
            assert task is None or task.state is State.CANCELED
        except a2a.A2AError as error:
            # Where the body of a refusal is cut or stalls, its status is all there is to go by.
            vague = error.status in (400, 409)
            assert isinstance(error, a2a.TaskNotCancelableError) or vague, error
            assert self.stored(task_id).state.terminal


async def scenario(world):
    run = Run(world)
    async with AsyncExitStack() as stack:
        for each in run.network.server(run.balance), *run.apps, run.http:
            await stack.enter_async_context(each)
        if faulty := world.cuts and world.chance(0.3):
            world.thread_fault = StoreError
        await world.all([run.converse(), run.meddle()])
        # A task whose first write had an unknown outcome has no run, and fails at a later renewal.
        while run.store._kinds["running"]:
            await world.sleep(1)
        world.thread_fault = None
    run.network.check_closed()
    assert set(run.handler.handled.values()) <= {1}, "a message is handled twice"
    for task_id in run.store.get(run.handler.written):
        task, said = run.stored(task_id), View()
        for where, text in run.handler.written[task_id]:
            said.add(where, text)
        stored = view_of(task)
        if task.state is State.CANCELED:
            assert all(said.texts[where].startswith(text) for where, text in stored.items())
        elif not (faulty and "lost its connection" in task.status.text):
            assert stored == said.texts, f"the store loses or doubles: {stored}, {said.texts}"
