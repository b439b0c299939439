"""Two peers that call, notify, cancel and time out, and whose handlers call back."""

from contextlib import suppress
from functools import partial
from math import inf

from sansio import ConnectionClosed, RemoteProtocolError
from sansio.jsonrpc import ErrorCode, HandlerFailed, NotificationMethod, RPCError, StrayResponse
from sansio.runtimes import common

from .links import link
from .world import Crash

NOTE = NotificationMethod("note")


class Side:
    def __init__(self, world, end, **options):
        self.world, self.end, self.other = world, end, None
        self.limit, self.queue = world.rng.choice([3, 1024]), world.rng.choice([50, 2**20])
        self.peer = common.Peer(
            world,
            end,
            handlers={"work": self.work, "note": self.note},
            on_problem=self.problem,
            max_requests=self.limit,
            max_queued_bytes=self.queue,
            max_unsent_bytes=world.rng.choice([100, 2**20]),
            close_timeout=600,
            **options,
        )
        self.sent = 0  # Requests and notifications share one series of numbers.
        self.notes_sent, self.notes_started = [], []
        self.arrived, self.served = set(), {}
        self.holding = False  # Whether a notification runs that later ones must wait for.
        self.abandoned = self.running = self.busy = 0

    def problem(self, problem):
        if isinstance(problem, HandlerFailed):
            assert isinstance(problem.error, Crash), problem
        elif isinstance(problem, StrayResponse):
            self.abandoned -= 1
            assert self.abandoned >= 0, f"a response is doubled: {problem}"
        else:
            assert self.end.cut, problem  # Half a line.

    def number(self):
        self.sent += 1
        return [self.sent, "é\n" * self.world.rng.choice([0, 0, 40])]

    async def call(self, timeout=None):
        params, began = self.number(), self.world.time
        try:
            outcome = await self.peer.call("work", params, timeout=timeout)
        except (RPCError, RemoteProtocolError, ConnectionClosed) as error:
            outcome = error
        except TimeoutError:
            assert abs(self.world.time - began - timeout) < 0.001, "a timeout does not hold"
            self.abandoned += 1
            self.world.tally["TimeoutError"] += 1
            return
        except self.world.cancelled:
            self.abandoned += 1
            raise
        self.check(params[0], outcome)

    async def batch(self):
        items = [(self.world.rng.choice([NOTE, "work"]), self.number()) for _ in range(3)]
        self.notes_sent += [params[0] for what, params in items if what is NOTE]
        numbers = [params[0] for what, params in items if what is not NOTE]
        try:
            outcomes = await self.peer.call_batch(items)
        except ConnectionClosed as error:
            outcomes = [error] * len(numbers)
        for number, outcome in zip(numbers, outcomes, strict=True):
            self.check(number, outcome)

    async def notify(self):
        params = self.number()
        self.notes_sent.append(params[0])
        try:
            await self.peer.notify("note", params)
        except ConnectionClosed:
            assert self.end.cut, "a notification is refused on a sound link"
        except self.world.cancelled:
            self.notes_sent.remove(params[0])
            raise

    def check(self, number, outcome):
        self.world.tally["results" if type(outcome) is dict else type(outcome).__name__] += 1
        served = self.other.served.get(number)
        if isinstance(outcome, dict):
            assert outcome == served, "a call gets another's result"
        elif isinstance(outcome, ConnectionClosed):
            assert self.end.cut, "a call is lost on a sound link"
        elif isinstance(outcome, RemoteProtocolError):
            assert "max_queued_bytes" in str(outcome) and self.queue == 50, outcome
            self.abandoned += 1
        elif outcome.code == ErrorCode.TOO_MANY_REQUESTS:
            assert number not in self.other.arrived and self.other.limit == 3
        elif outcome.code == ErrorCode.INTERNAL_ERROR:
            assert isinstance(served, Crash) and outcome.data is None
        else:
            assert (outcome.code, outcome.data) == (7, number), outcome

    def arrive(self, number):
        assert number not in self.arrived, "a message is doubled"
        assert not self.holding, "a message overtakes a running notification"
        self.arrived.add(number)

    async def work(self, params, context):
        world, number = self.world, params[0]
        self.arrive(number)
        self.running += 1
        assert self.running <= self.limit, "more requests run than max_requests allows"
        try:
            await world.dawdle(5)
            for _ in range(world.rng.choice([0, 0, 2])):
                await self.notify()
            if world.chance(0.2):
                await self.call()
        except world.cancelled:
            world.tally["cancelled handlers"] += 1
            raise
        finally:
            self.running -= 1
        outcomes = [{"number": number}] * 6 + [RPCError(7, "no", number), Crash()]
        self.served[number] = outcome = world.rng.choice(outcomes)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def note(self, params, context):
        self.arrive(params[0])
        self.notes_started.append(params[0])
        self.holding, self.busy = True, self.busy + 1
        try:
            try:
                await self.world.dawdle()
            finally:
                self.holding = False
            if self.world.chance(0.15):
                await self.call()  # Which lets later messages pass.
        finally:
            self.busy -= 1

    async def impatient(self):
        with self.world.scope() as scope:
            self.world.after(self.world.rng.choice([0, 0.02, 2]), scope.cancel)
            await self.call()

    async def script(self):
        rng, joins = self.world.rng, []
        for _ in range(rng.randint(1, 10)):
            await self.world.dawdle()
            if self.world.chance(0.3):
                await self.notify()
            else:
                call = partial(self.call, rng.choice([None, None, None, 0.02, 2]))
                act = rng.choice([call] * 4 + [self.batch, self.impatient])
                joins.append(self.world.spawn(act()))
        for join in joins:
            await join()

    async def wait_closed(self):
        with suppress(*[RemoteProtocolError] * self.end.cut):
            await self.peer.wait_closed()


async def scenario(world):
    framing = world.rng.choice(["ndjson", "content-length"])
    cancellation = world.rng.choice([None, "lsp", "acp", "mcp"])
    ends = link(world, cut_within=1500, window=world.rng.choice([10, inf]))
    sides = [Side(world, end, framing=framing, cancellation=cancellation) for end in ends]
    sides[0].other, sides[1].other = reversed(sides)
    await world.all(side.script() for side in sides)
    # A call flushes all that was sent before it. Go on until a round of them sets nothing off.
    while not ends[0].cut:
        before = [side.sent + 1 for side in sides]
        for side in sides:
            await side.call()
        quiet = not any(side.running or side.busy for side in sides)
        if before == [side.sent for side in sides] and quiet:
            await sides[0].peer.aclose()
            break
    await world.all(side.wait_closed() for side in sides)
    for side in sides:
        assert side.end.closed, "a transport is left open"
        heard, sent = side.other.notes_started, side.notes_sent
        expected = sent[: len(heard)] if ends[0].cut else sent
        assert heard == expected, "a notification is lost or out of order"
