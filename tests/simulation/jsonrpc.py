"""Two peers that call, notify, cancel and time out, and whose handlers call back."""

from collections import Counter
from contextlib import nullcontext
from functools import partial
from math import inf

from sansio import ConnectionClosed
from sansio.jsonrpc import Connection, ErrorCode, RPCError

from .node import Crash, Node


class Side:
    def __init__(self, world, end, connection):
        self.world, self.other = world, None
        self.limit = world.rng.choice([3, 1024])
        handlers = {"work": self.work, "note": self.note}
        queued = world.rng.choice([50, 2**20])
        self.node = Node(
            world, end, connection, handlers, max_requests=self.limit, max_queued_bytes=queued
        )
        self.sent = 0  # Requests and notifications share one series of numbers.
        self.notes_sent, self.calls, self.endings = [], {}, Counter()
        self.latest = 0
        self.notes_started, self.served = [], {}
        self.holding = None  # The notification that later messages must wait for.
        self.aside = self.running = 0

    def number(self):
        self.sent += 1
        return [self.sent, "é\n" * self.world.rng.choice([0, 0, 40])]

    def call(self, patience=None):
        params = self.number()
        self.calls[params[0]] = None
        ended = partial(self.ended, params[0])
        self.calls[params[0]] = self.node.call("work", params, ended, patience=patience)
        return params[0]

    def notify(self):
        params = self.number()
        self.notes_sent.append(params[0])
        self.node.notify("note", params)

    def ended(self, number, result, error):
        self.endings[number] += 1
        self.world.tally[type(error).__name__ if error else "results"] += 1
        served = self.other.served.get(number)
        if error is None:
            assert result == served, "a call gets another's result"
            assert len(self.notes_started) >= result["notes"], "a response overtakes"
            assert self.holding is None, "a response overtakes a running notification"
        elif isinstance(error, ConnectionClosed):
            assert self.node.end.cut, "a call is lost on a sound link"
        elif not isinstance(error, RPCError):
            assert isinstance(error, TimeoutError | InterruptedError), error
        elif error.code == ErrorCode.TOO_MANY_REQUESTS:
            assert served is None and self.other.limit == 3
        elif error.code == ErrorCode.INTERNAL_ERROR:
            assert isinstance(served, Crash) and error.data is None
        else:
            assert (error.code, error.data) == (7, number), error

    def arrive(self, number):
        assert number > self.latest, "a message is doubled or out of order"
        assert self.holding is None, "a message overtakes a running notification"
        self.latest = number

    def work(self, job):
        self.arrive(job.params[0])
        self.running += 1
        assert self.running <= self.limit, "more requests run than max_requests allows"
        return self.working(job, job.params[0])

    def working(self, job, number):
        world = self.world
        yield from world.dawdle(5)
        for _ in range(world.rng.choice([0, 0, 2])):
            self.notify()
        if world.chance(0.2):
            yield from self.wait_for(self.call())
        world.tally["cancelled handlers"] += job.cancelled
        result = {"number": number, "notes": len(self.notes_sent)}
        self.served[number] = world.rng.choice([result] * 6 + [RPCError(7, "no", number), Crash()])
        self.running -= 1
        return self.served[number]

    def note(self, job):
        self.arrive(job.params[0])
        self.notes_started.append(job.params[0])
        if self.world.chance(0.5):
            self.holding = job
            return self.noting(job)
        return None

    def noting(self, job):
        yield from self.world.dawdle()
        self.holding = None
        if self.aside < self.limit and self.world.chance(0.3):
            self.aside += 1
            number = self.call()
            self.node.release(job)
            yield from self.wait_for(number)
            self.aside -= 1

    def wait_for(self, number):
        yield from self.node.changed.until(lambda: self.endings[number])

    def script(self):
        rng = self.world.rng
        for _ in range(rng.randint(1, 8)):
            yield from self.world.dawdle()
            count = rng.choice([1, 1, 3])
            with self.node.connection.batch() if count > 1 else nullcontext():
                for _ in range(count):
                    if self.world.chance(0.4):
                        self.notify()
                    else:
                        self.call(rng.choice([None, None, None, 0.02, 2]))
            if self.calls and self.world.chance(0.3):
                yield from self.world.dawdle()
                self.node.cancel(rng.choice(list(self.calls.values())[-3:]))

    @property
    def quiet(self):
        return not self.node.pending and self.node.dispatcher.idle


def scenario(world):
    framing = world.rng.choice(["ndjson", "content-length"])
    cancellation = world.rng.choice([None, "lsp", "acp", "mcp"])
    ends = world.link(cut_within=1500, window=world.rng.choice([10, inf]))
    sides = [Side(world, end, Connection(framing, cancellation=cancellation)) for end in ends]
    sides[0].other, sides[1].other = reversed(sides)
    yield from world.all(side.script() for side in sides)
    # A call flushes all that was sent before it. Go on until a round of them sets nothing off.
    while not ends[0].cut:
        before = [side.sent + 1 for side in sides]
        for side in sides:
            yield from side.wait_for(side.call())
        if before == [side.sent for side in sides] and all(side.quiet for side in sides):
            break
    for side in sides:
        side.node.hang_up()
    yield from world.all(side.node.wind_down() for side in sides)
    for side in sides:
        assert side.endings == Counter(list(side.calls)), "a call does not end exactly once"
        heard = side.other.notes_started
        expected = side.notes_sent[: len(heard)] if ends[0].cut else side.notes_sent
        assert heard == expected, "a notification is lost"
