"""A `Runtime` on a virtual clock, which runs one task at a time. One seed decides everything."""

import contextvars
import heapq
import itertools
import logging
import random
import types
from collections import Counter, deque
from math import inf

from sansio.runtimes import Runtime

_END_OF_TIME = 20_000  # Seconds. Timers go on for ever, so a hang may not empty the agenda.
_MOST_STEPS = 500_000


class Cancelled(BaseException):
    pass


class Crash(Exception):
    """A handler's bug, on purpose."""


class Task:
    def __init__(self, coroutine):
        self.coroutine, self.context = coroutine, contextvars.copy_context()
        self.scopes = []  # Those that can cancel it now, outermost first.
        self.waiting = None  # The waiters among which it is.
        self.waits = 0

    def __repr__(self):
        names, step = [], self.coroutine
        while hasattr(step, "cr_await"):
            names, step = [*names, step.__qualname__], step.cr_await
        return " > ".join(names)


class Scope:
    def __init__(self, world, shield):
        self._world, self._shield, self._task = world, shield, None
        self.cancel_called = self.raised = False

    def cancel(self):
        if not self.cancel_called:
            self.cancel_called = True
            if self._task and self in self._task.scopes:
                self._world.wake(self._task, None)

    def __enter__(self):
        task = self._task = self._world.task
        self._outer, task.scopes = task.scopes, [self] if self._shield else [*task.scopes, self]
        return self

    def __exit__(self, kind, error, traceback):
        self._task.scopes = self._outer
        return kind is Cancelled and error.args == (self,)


class Signal:
    def __init__(self, world):
        self._world, self._waiters = world, {}

    def notify_all(self):
        for task in list(self._waiters):
            self._world.wake(task, True)

    async def wait(self, timeout=None):
        world, task = self._world, self._world.task
        world.raise_cancel(again=world.insistent)
        self._waiters[task], task.waiting = None, self._waiters
        task.waits = wait = task.waits + 1
        if timeout is not None and timeout < inf:
            # The floor keeps the clock moving where a sum would round a tiny wait away.
            world.after(max(timeout, 1e-6), lambda: task.waits == wait and world.wake(task, False))
        if (notified := await _suspend()) is None:
            world.raise_cancel(again=True)
        return notified

    async def until(self, condition, timeout=inf):
        deadline = self._world.time + timeout
        while not condition():
            if self._world.time >= deadline:
                return False
            await self.wait(deadline - self._world.time)
        return True


@types.coroutine
def _suspend():
    return (yield)


class World(Runtime):
    cancelled = Cancelled

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.time = 0.0
        self.tally = Counter()
        self.cuts = rng.random() < 0.6
        """Whether links may be cut. In the other runs, no call has an excuse."""
        self.insistent = rng.random() < 0.5
        """Whether a cancel is raised by every wait, as on anyio, or by one, as on threads."""
        self.fragmenting = rng.choice([0, 0.3, 0.7])
        self.stalling = rng.choice([0, 0.01, 0.05])
        self.longest_stall = 20
        self.thread_fault = None
        """What some calls of a store raise, before or after they have had their effect."""
        self._shuffles = rng.random() < 0.3  # As trio and threads do.
        self.task, self._tasks, self._ready = None, {}, deque()
        self._agenda, self._order = [], itertools.count()
        self._failure = None

    # The runtime

    def now(self):
        return self.time

    def signal(self):
        return Signal(self)

    def scope(self, *, shield=False, error=None):
        return Scope(self, shield)

    def start(self, work, /, *args):
        self._tasks[task := Task(work(*args))] = None
        self._ready.append((task, None))

    async def give_way(self, backed_up=True, /):
        self._ready.append((self.task, None))
        await _suspend()

    async def check_cancelled(self):
        return self.raise_cancel(again=False)

    async def threaded(self, function, /, *args, timeout=None):
        fault = self.chance(0.03) and self.thread_fault
        await self.dawdle(0.1)
        result = None if fault and self.chance(0.5) else function(*args)
        await self.dawdle(0.1)
        if fault:
            self.tally["store faults"] += 1
            raise fault("away")
        return result

    def from_thread(self, function, /):
        return lambda: self.after(0, function)

    def raise_cancel(self, *, again):
        for scope in self.task.scopes:
            if scope.cancel_called and (again or not scope.raised):
                scope.raised = True
                raise Cancelled(scope)
        return any(scope.raised for scope in self.task.scopes)

    def wake(self, task, result):
        if task.waiting is not None:
            del task.waiting[task]
            task.waiting = None
            self._ready.append((task, result))

    # For the scenarios

    def after(self, seconds, action):
        self.at(self.time + seconds, action)

    def at(self, time, action):
        heapq.heappush(self._agenda, (time, next(self._order), action))

    def chance(self, probability):
        return self.rng.random() < probability

    async def sleep(self, seconds):
        await self.signal().wait(seconds)

    async def dawdle(self, most=1.0):
        """Mostly go straight on, which is where messages bunch up, or else wait a while."""
        if self.chance(0.5):
            await self.sleep(self.rng.choice([0.001, 0.03, most]) * self.rng.random())

    def spawn(self, coroutine):
        """Start a task, and return a function that waits for its result."""
        results, ended = [], self.signal()

        async def run():
            results.append(await coroutine)
            ended.notify_all()

        async def join():
            await ended.until(lambda: results)
            return results[0]

        self.start(run)
        return join

    async def all(self, coroutines):
        return [await join() for join in [self.spawn(each) for each in coroutines]]

    def _logged(self, record):
        """A warning needs a cut to excuse it, and a logged exception must be a planted one."""
        error = record.exc_info and record.exc_info[1]
        if not isinstance(error, Crash) and (error or not self.cuts):
            self.fail(error or AssertionError(f"the library logged: {record.getMessage()}"))

    def fail(self, error):
        self._failure = self._failure or error

    def run(self, main):
        """Run until every task has ended, the library's own included."""
        # A failed assert in a handler or a callback ends up in the log.
        logger, listener = logging.getLogger("sansio"), logging.Handler(logging.WARNING)
        listener.emit = self._logged
        logger.addHandler(listener)
        self.start(main, self)
        try:
            for _ in range(_MOST_STEPS):
                if self._failure:
                    raise self._failure
                if self._ready:
                    self._step()
                elif self._tasks:
                    hangs = not self._agenda or self.time > _END_OF_TIME
                    assert not hangs, "these hang:\n" + "\n".join(map(repr, self._tasks))
                    self.time, _, action = heapq.heappop(self._agenda)
                    action()
                else:
                    return
            raise AssertionError("the run spins")
        finally:
            logger.removeHandler(listener)

    def _step(self):
        if self._shuffles:
            self._ready.rotate(self.rng.randrange(len(self._ready)))
        self.task, result = self._ready.popleft()
        try:
            self.task.context.run(self.task.coroutine.send, result)
        except StopIteration:
            del self._tasks[self.task]
