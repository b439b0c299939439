"""A virtual clock, processes that are generators, and links that fragment, stall and cut.

A process yields `(signal, timeout)` to wait. All chance comes from the world's one seed.
"""

import heapq
import itertools
import random
from collections import Counter, deque
from math import inf

_END_OF_TIME = 20_000  # Seconds. Timers go on for ever, so a hang may not empty the agenda.
_MOST_STEPS = 500_000


class Signal:
    def __init__(self, world):
        self._world = world
        self.waiters = []

    def notify_all(self):
        waiters, self.waiters = self.waiters, []
        for wake in waiters:
            self._world.at(self._world.now, wake)

    def until(self, condition, timeout=inf):
        deadline = self._world.now + timeout
        while not condition():
            if self._world.now >= deadline:
                return False
            yield self, deadline - self._world.now
        return True


class Process:
    def __init__(self, world, steps):
        self._world, self._steps = world, steps
        self._wait = 0  # The number of the current one, so that only its first wake-up counts.
        self._ended = Signal(world)
        self.done, self.result = False, None
        world.at(world.now, lambda: self._resume(0))

    def _resume(self, wait):
        if wait != self._wait:
            return
        self._wait = wait = wait + 1
        try:
            signal, timeout = next(self._steps)
        except StopIteration as end:
            self.done, self.result = True, end.value
            self._ended.notify_all()
            return
        if signal is not None:
            signal.waiters.append(lambda: self._resume(wait))
        if timeout is not None and timeout < inf:
            # The floor keeps the clock moving where a sum would round a tiny wait away.
            self._world.at(self._world.now + max(timeout, 1e-6), lambda: self._resume(wait))

    def join(self):
        yield from self._ended.until(lambda: self.done)
        return self.result


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now = 0.0
        self.tally = Counter()
        self.cuts = rng.random() < 0.6
        """Whether links may be cut. In the other runs, no call has an excuse."""
        self._fragments = rng.choice([0, 0.3, 0.7])
        self._stalls = rng.choice([0, 0.01, 0.05])
        self._agenda = []
        self._order = itertools.count()

    def at(self, time, action):
        heapq.heappush(self._agenda, (time, next(self._order), action))

    def spawn(self, steps):
        return Process(self, steps)

    def signal(self):
        return Signal(self)

    def chance(self, probability):
        return self.rng.random() < probability

    def dawdle(self, most=1.0):
        """Mostly go straight on, which is where messages bunch up, or else wait a while."""
        if self.chance(0.5):
            yield None, self.rng.choice([0.001, 0.03, most]) * self.rng.random()

    def all(self, scripts):
        for process in [self.spawn(script) for script in scripts]:
            yield from process.join()

    def run(self, scenario):
        main = self.spawn(scenario)
        for _ in range(_MOST_STEPS):
            if main.done:
                return
            assert self._agenda and self.now < _END_OF_TIME, "the run hangs"
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        raise AssertionError("the run spins")

    def link(self, *, cut_within, window=inf, silent=False):
        """Return two ends. If it is cut, that is at some byte below `cut_within`.

        A `silent` cut tells neither end. A sender waits while `window` bytes are unread.
        """
        first, second = End(self, window), End(self, window)
        first.other, second.other = second, first
        if self.cuts and self.chance(0.7):
            doomed = self.rng.choice([first, second, second])
            doomed.budget, doomed.silent = self.rng.randrange(cut_within), silent
        return first, second

    def delay(self):
        if self.chance(self._stalls):
            self.tally["stalls"] += 1
            return self.rng.uniform(1, 20)
        return self.rng.choice([0, 0, 0.001, 0.02])

    def fragments(self, data):
        while len(data) > 1 and self.chance(self._fragments):
            size = self.rng.choice([1, len(data) - 1, self.rng.randrange(1, len(data))])
            self.tally["fragments"] += 1
            yield data[:size]
            data = data[size:]
        if data:
            yield data


class End:
    def __init__(self, world, window):
        self._world, self._window = world, window
        self.other = None
        self.budget, self.silent = inf, False  # The bytes that this end sends before the cut.
        self.cut = self.closed = self.ended = False
        self.changed = Signal(world)
        self._arrived = deque()
        self._unread = 0
        self._last_arrival = 0.0

    def write(self, data):
        if self.cut or self.closed:
            return
        fatal = len(data) > self.budget
        if fatal:  # A cut just before a message is a case of its own, which chance seldom finds.
            data = data[: self._world.rng.choice([0, self.budget, self.budget])]
        self.budget -= len(data)
        for fragment in self._world.fragments(data):
            self.other._unread += len(fragment)
            self.other._deliver(fragment)
        if fatal:
            self._world.tally["cuts"] += 1
            for end in self, self.other:
                end.cut = True
                end.changed.notify_all()
                if not self.silent:
                    end._deliver(b"")

    def drain(self):
        other = self.other
        yield from self.changed.until(
            lambda: other._unread <= self._window or self.cut or other.closed
        )

    def receive(self, timeout=inf):
        """Return some bytes, b"" at the end, or None after the timeout."""
        if not (yield from self.changed.until(lambda: self.readable, timeout)):
            return None
        pieces = [self._arrived.popleft()] if self._arrived else []
        while self._arrived and self._world.chance(0.5):
            pieces.append(self._arrived.popleft())
        self._unread -= sum(map(len, pieces))
        if self._window < inf:
            self.other.changed.notify_all()
        return b"".join(pieces)

    @property
    def readable(self):
        return bool(self._arrived) or self.ended

    def close(self):
        if not self.closed and not self.cut:
            self.other._deliver(b"")
        self.closed = True
        self.other.changed.notify_all()

    def _deliver(self, data):
        def arrive():
            self._arrived += [data] if data else []
            self.ended = self.ended or not data
            self.changed.notify_all()

        self._last_arrival = max(self._last_arrival, self._world.now + self._world.delay())
        self._world.at(self._last_arrival, arrive)
