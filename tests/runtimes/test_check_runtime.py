"""The shipped runtimes pass `check_runtime`, and a runtime that breaks one rule fails by it."""

import asyncio
import contextvars
import time

import anyio
import pytest

from sansio.runtimes import Ending
from sansio.runtimes.aio import EventLoop
from sansio.runtimes.blocking import Threads
from sansio.runtimes.testing import check_runtime
from sansio.runtimes.testing._runtime_rules import RULES


async def test_a_shipped_runtime_passes(rt):
    await check_runtime(Threads if rt.blocking else EventLoop)


def test_rules_can_be_skipped_by_name_or_by_method():
    class Bare(EventLoop):
        watch = None

    anyio.run(lambda: check_runtime(Bare(), skip=["watch", "threaded holds nothing up"]))
    with pytest.raises(ValueError, match="there is no rule 'wacth'"):
        anyio.run(lambda: check_runtime(Bare(), skip=["wacth"]))


class Proxy:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __enter__(self):
        self.inner.__enter__()
        return self

    def __exit__(self, *error):
        return self.inner.__exit__(*error)


def with_broken(method, **members):
    """Return the members of a runtime whose `method` makes objects with these members."""
    kind = type("Broken", (Proxy,), members)
    return {method: lambda rt, *a, **k: kind(getattr(EventLoop, method)(rt, *a, **k))}


async def returns(value):
    return value


def start_eagerly(rt, work, *args):
    if work.__name__ != "later":
        EventLoop.start(rt, work, *args)
    else:
        with pytest.raises(StopIteration):
            work(*args).send(None)


def remember_notify(signal):
    signal.set = not signal.inner._waiters
    signal.inner.notify_all()


def notify_one(signal):
    for waiter in list(signal.inner._waiters)[:1]:
        waiter.done() or waiter.set_result(True)


def notify_inline(signal):
    waiters = list(signal.inner._waiters)
    signal.inner.notify_all()
    if len(waiters) == 4:  # Step the loop's ready tasks, as firing a Deferred would.
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        asyncio._leave_task(loop, task)
        for _ in waiters:
            loop._ready.pop()._run()
        asyncio._enter_task(loop, task)


def cancel_only_later(scope):
    if scope.inner._host_task is not asyncio.current_task() and scope.inner._active:
        scope.inner.cancel()
    scope.cancel_called = True


def cancel_only_itself(scope):
    if scope.inner._host_task in (None, asyncio.current_task()):
        scope.inner.cancel()


def absorb_any_cancel(scope, kind, *rest):
    return scope.inner.__exit__(kind, *rest) or kind is asyncio.CancelledError


def exit_late(scope, *error):
    scope.left = True
    return scope.inner.__exit__(*error)


def cancel_late(scope):
    asyncio.current_task().cancel() if vars(scope).get("left") else scope.inner.cancel()


class StartsInScope(EventLoop):
    latest = None

    def scope(self, **options):
        self.latest = super().scope(**options)
        return self.latest

    def start(self, work, *args):
        outer = self.latest

        async def inside():
            with anyio.CancelScope() as scope:
                if outer and outer._active and outer._shield:
                    scope.cancel()
                await work(*args)

        async def later():
            nonlocal outer
            outer = self.latest
            await inside()

        super().start(later)


async def give_way_and_raise(rt, backed_up=True):
    await anyio.lowlevel.checkpoint()


async def threaded_swallows(rt, function, *args, timeout=None):
    try:
        return await EventLoop.threaded(rt, function, *args, timeout=timeout)
    except ZeroDivisionError:
        return None


def eager_ending(rt, stop, work):
    ending = EventLoop.ending(rt, stop, work)
    Ending.begin(ending)
    return ending


async def read_once(watch, attempt, timeout=None):
    return await watch.inner.read(lambda: attempt() or True, timeout)


async def read_until_closed(watch, attempt, timeout=None):
    return await watch.inner.read(attempt, timeout) and attempt is not bool


async def read_shielded(watch, attempt, timeout=None):
    with anyio.CancelScope(shield=True):
        return await watch.inner.read(attempt, timeout)


BROKEN = {
    "start runs the work": {"start": lambda rt, work, *args: None},
    "start does not run the work inside its caller": {"start": start_eagerly},
    "signal waits end at their timeout": with_broken(
        "signal", wait=lambda signal, timeout=None: signal.inner.wait()
    ),
    "now follows the clock of the timeouts": {"now": lambda rt: time.process_time() / 100},
    "signal keeps no state": with_broken(
        "signal",
        set=False,
        notify_all=remember_notify,
        wait=lambda s, timeout=None: returns(True) if s.set else s.inner.wait(timeout),
    ),
    "signal wakes every waiter": with_broken("signal", notify_all=notify_one),
    "signal wakes its waiters later": with_broken("signal", notify_all=notify_inline),
    "start copies the caller's context variables": {
        "start": lambda rt, *args: contextvars.Context().run(EventLoop.start, rt, *args)
    },
    "cancelled is not an Exception": {"cancelled": TimeoutError},
    "scope lets errors through": with_broken(
        "scope", __exit__=lambda scope, *error: scope.inner.__exit__(*error) or True
    ),
    "scope tells whether it was cancelled": with_broken("scope", cancel_called=False),
    "scope cancels the next wait": with_broken("scope", cancel=cancel_only_later),
    "scope cancels the present wait": with_broken("scope", cancel=cancel_only_itself),
    "scope absorbs its own cancel, and no other": with_broken("scope", __exit__=absorb_any_cancel),
    "scope cancels nothing after its block": with_broken(
        "scope", __exit__=exit_late, cancel=cancel_late
    ),
    "scope with a shield puts an outer cancel off": {"scope": lambda rt, **_: EventLoop.scope(rt)},
    "start leaves the caller's scopes behind": StartsInScope,
    "check_cancelled raises a cancel once, and then returns True": {
        "check_cancelled": lambda rt: returns(False)
    },
    "give_way lets other tasks run": {"give_way": lambda rt: returns(None)},
    "give_way raises no cancel": {"give_way": give_way_and_raise},
    "threaded returns the result, or raises the error": {"threaded": threaded_swallows},
    "threaded holds nothing up": {"threaded": lambda rt, f, *args, timeout=None: returns(f(*args))},
    "threaded gives up at its timeout": {
        "threaded": lambda rt, f, *args, timeout=None: EventLoop.threaded(rt, f, *args)
    },
    "from_thread calls the function as the connection's code": {"from_thread": lambda rt, f: f},
    "call gives the result of a method": {"call": lambda rt, f, *args, **_: f(*args)},
    "handle gives the result of a user's function": {"handle": lambda rt, f, *args: f(*args)},
    "ending does its work once, when it is begun": {"ending": eager_ending},
    "new gives a runtime for another connection": {"new": lambda rt: None},
    "watch waits end at their timeout": with_broken("watch", writable=lambda *_: returns(True)),
    "watch reads until the attempt succeeds, and no further": with_broken("watch", read=read_once),
    "watch tells when there is room to write": with_broken(
        "watch", writable=lambda *_: returns(False)
    ),
    "watch waits can be cancelled": with_broken("watch", read=read_shielded),
    "watch ends its waits when it is closed": with_broken("watch", read=read_until_closed),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_broken_runtime_fails_by_its_rule(rule):
    members = BROKEN[rule]
    kind = members if isinstance(members, type) else type("Broken", (EventLoop,), members)
    later = list(RULES)[list(RULES).index(rule) :]

    async def check():
        # Only the broken rule gets a short timeout, so that a busy machine fails no other.
        if later != list(RULES):
            await check_runtime(kind, skip=later)
        with pytest.raises(AssertionError) as caught:
            await check_runtime(kind, timeout=0.3, skip=set(RULES) - {rule})
        assert str(caught.value).startswith(f"{rule}: ")

    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(check())
        for task in asyncio.all_tasks(loop):
            task.cancel()
        loop.run_until_complete(asyncio.sleep(0.01))
    finally:
        loop.close()
