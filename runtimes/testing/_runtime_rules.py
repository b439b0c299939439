"""The rules of `Runtime`, each as a coroutine that raises if it is broken.

A rule relies only on those above it, so the first one that fails is the one at fault. None can
fail because the machine is slow: a wait that must end has no timeout.
"""

from __future__ import annotations

import contextvars
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from ..common._runtime import Runtime, Scope, Signal, Watch

Rule: TypeAlias = Callable[[Runtime], Awaitable[None]]

RULES: dict[str, Rule] = {}
_MOMENT = 0.02
_VARIABLE = contextvars.ContextVar("sansio.check_runtime", default="unset")


def _rule(name: str) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.setdefault(name, rule)


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


class _Notes(list[Any]):
    """What other tasks have done, and a way to wait for more of it."""

    def __init__(self, rt: Runtime) -> None:
        self._changed = rt.signal()

    def add(self, note: object) -> None:
        self.append(note)
        self._changed.notify_all()

    async def later(self, note: object) -> None:
        self.add(note)

    async def reach(self, count: int) -> None:
        while len(self) < count:
            await self._changed.wait()


async def _pause(rt: Runtime) -> None:
    await rt.signal().wait(_MOMENT)


async def _is_cancelled(rt: Runtime, wait: Awaitable[object]) -> bool:
    try:
        await wait
    except rt.cancelled:
        return True
    return False


async def _cancel(scope: Scope) -> None:
    scope.cancel()


async def _waiters(rt: Runtime, signal: Signal, count: int) -> _Notes:
    """Have tasks wait on `signal`. The notes get each one's place and result, as it wakes."""
    waiting, woken = _Notes(rt), _Notes(rt)

    async def wait() -> None:
        place = len(waiting)
        waiting.add(place)
        woken.add((place, await signal.wait(None if place % 2 else 3600)))

    for _ in range(count):
        rt.start(wait)
    while len(waiting) < count:
        await _pause(rt)
    return woken


@_rule("start runs the work")
async def _start(rt: Runtime) -> None:
    """This rule is itself run by `start`."""


@_rule("start does not run the work inside its caller")
async def _start_later(rt: Runtime) -> None:
    notes = _Notes(rt)
    rt.start(notes.later, "begun")
    _expect(not notes, "the task began before the caller's next await")


@_rule("signal waits end at their timeout")
async def _timeout(rt: Runtime) -> None:
    for timeout in 0, _MOMENT:
        result = await rt.signal().wait(timeout)
        _expect(result is False, f"wait({timeout}) returned {result!r}, not False")


@_rule("now follows the clock of the timeouts")
async def _now(rt: Runtime) -> None:
    before = rt.now()
    await rt.signal().wait(5 * _MOMENT)
    passed = rt.now() - before
    # Some systems' clocks tick only every 16 ms.
    _expect(passed >= 4 * _MOMENT, f"it moved by {passed} in a wait of {5 * _MOMENT} s")


@_rule("signal keeps no state")
async def _stateless(rt: Runtime) -> None:
    signal = rt.signal()
    signal.notify_all()
    _expect(not await signal.wait(_MOMENT), "a wait was ended by an earlier notify_all")


@_rule("signal wakes every waiter")
async def _notify(rt: Runtime) -> None:
    signal = rt.signal()
    for _ in range(2):
        woken = await _waiters(rt, signal, 3)
        signal.notify_all()
        while len(woken) < 3:
            await _pause(rt)
        _expect(all(result is True for _, result in woken), f"the waits returned {woken}")


@_rule("signal wakes its waiters later")
async def _order(rt: Runtime) -> None:
    signal = rt.signal()
    woken = await _waiters(rt, signal, 4)
    signal.notify_all()
    _expect(not woken, "a waiter ran inside notify_all")
    await woken.reach(4)


@_rule("start copies the caller's context variables")
async def _context(rt: Runtime) -> None:
    notes = _Notes(rt)

    async def work() -> None:
        inherited = _VARIABLE.get()
        _VARIABLE.set("the task's")
        await _pause(rt)
        notes.add((inherited, _VARIABLE.get()))

    _VARIABLE.set("the caller's")
    rt.start(work)
    _VARIABLE.set("the caller's later one")
    await notes.reach(1)
    seen = [*notes[0], _VARIABLE.get()]
    expected = ["the caller's", "the task's", "the caller's later one"]
    _expect(seen == expected, f"the values were {seen}, not {expected}")


@_rule("cancelled is not an Exception")
async def _cancelled(rt: Runtime) -> None:
    _expect(not issubclass(rt.cancelled, Exception), "`except Exception` would swallow a cancel")


@_rule("scope lets errors through")
async def _errors(rt: Runtime) -> None:
    for cancelled in False, True:
        with suppress(KeyError):
            with rt.scope() as scope:
                if cancelled:
                    scope.cancel()
                raise KeyError("an error")
            _expect(False, "it absorbed a KeyError")


@_rule("scope tells whether it was cancelled")
async def _cancel_called(rt: Runtime) -> None:
    scope = rt.scope()
    before = scope.cancel_called
    scope.cancel()
    _expect(not before and scope.cancel_called, "cancel_called does not follow cancel()")


@_rule("scope cancels the next wait")
async def _cancel_next(rt: Runtime) -> None:
    for early in True, False:
        scope, raised = rt.scope(), False
        if early:
            scope.cancel()
        with scope:
            scope.cancel()
            raised = await _is_cancelled(rt, rt.signal().wait())
        _expect(raised, "the wait returned")


@_rule("scope cancels the present wait")
async def _cancel_present(rt: Runtime) -> None:
    raised = False
    with rt.scope() as scope:
        rt.start(_cancel, scope)
        raised = await _is_cancelled(rt, rt.signal().wait())
    _expect(raised, "the wait returned")


@_rule("scope absorbs its own cancel, and no other")
async def _absorbs(rt: Runtime) -> None:
    with rt.scope() as outer:
        with rt.scope():
            rt.start(_cancel, outer)
            await rt.signal().wait()
        _expect(False, "an inner scope absorbed the cancel of an outer one")


@_rule("scope cancels nothing after its block")
async def _cancel_late(rt: Runtime) -> None:
    with rt.scope() as unused:
        unused.cancel()
    with rt.scope() as late:
        pass
    late.cancel()
    _expect(not await _is_cancelled(rt, _pause(rt)), "a wait after the block was cancelled")


@_rule("scope with a shield puts an outer cancel off")
async def _shield(rt: Runtime) -> None:
    with rt.scope() as outer:
        outer.cancel()
        with rt.scope(shield=True) as shield:
            _expect(not await _is_cancelled(rt, _pause(rt)), "a shielded wait was cancelled")
            shield.cancel()
            await rt.signal().wait()
        _expect(await _is_cancelled(rt, _pause(rt)), "the cancel was lost behind the shield")


@_rule("start leaves the caller's scopes behind")
async def _outside(rt: Runtime) -> None:
    notes = _Notes(rt)

    async def work() -> None:
        notes.add(await _is_cancelled(rt, _pause(rt)))

    with rt.scope() as scope:
        rt.start(work)
        scope.cancel()
        with rt.scope(shield=True):
            await notes.reach(1)
    _expect(notes == [False], "the task was cancelled with the scope in which it was started")


@_rule("check_cancelled raises a cancel once, and then returns True")
async def _check_cancelled(rt: Runtime) -> None:
    results: list[object] = []
    with rt.scope() as scope:
        results.append(await rt.check_cancelled())
        scope.cancel()
        try:
            results.append(await rt.check_cancelled())
        except rt.cancelled:
            results.append("raised")
            results.append(await rt.check_cancelled())
            raise
    results.append(await rt.check_cancelled())
    expected = [False, "raised", True, False]
    _expect(results == expected, f"it gave {results} around a cancel, not {expected}")


@_rule("give_way lets other tasks run")
async def _give_way(rt: Runtime) -> None:
    notes, deadline = _Notes(rt), rt.now() + 5
    rt.start(notes.later, "ran")
    for turns in range(1_000_000):
        await rt.give_way()
        if notes or (turns > 1000 and (rt.suspends or rt.now() > deadline)):
            break
    _expect(notes, "a task that was ready never ran")


@_rule("give_way raises no cancel")
async def _give_way_quietly(rt: Runtime) -> None:
    with rt.scope() as scope:
        scope.cancel()
        _expect(not await _is_cancelled(rt, rt.give_way()), "it raised the scope's cancel")


@_rule("threaded returns the result, or raises the error")
async def _threaded(rt: Runtime) -> None:
    for timeout in None, 3600:
        result = await rt.threaded(divmod, 7, 2, timeout=timeout)
        _expect(result == (3, 1), f"divmod(7, 2) gave {result!r}")
        with suppress(ZeroDivisionError):
            await rt.threaded(divmod, 7, 0, timeout=timeout)
            _expect(False, "divmod(7, 0) raised nothing")


@_rule("threaded holds nothing up")
async def _threaded_apart(rt: Runtime) -> None:
    begun, event = threading.Event(), threading.Event()

    async def release() -> None:
        while not begun.is_set():
            await _pause(rt)
        event.set()

    def block() -> bool:
        begun.set()
        return event.wait(5)

    rt.start(release)
    _expect(await rt.threaded(block), "no task ran while the function was blocked")


@_rule("threaded gives up at its timeout")
async def _threaded_timeout(rt: Runtime) -> None:
    event = threading.Event()
    try:
        with suppress(TimeoutError):
            await rt.threaded(event.wait, 5, timeout=_MOMENT)
            _expect(False, "it waited for the function")
    finally:
        event.set()


@_rule("from_thread calls the function as the connection's code")
async def _from_thread(rt: Runtime) -> None:
    notes = _Notes(rt)
    thread = threading.Thread(target=rt.from_thread(lambda: notes.add("called")), daemon=True)
    thread.start()
    thread.join(5 * _MOMENT)  # This task does not await, so nothing else of the connection may run.
    _expect(not notes, "it ran while a task was between two awaits")
    await notes.reach(1)


@_rule("call gives the result of a method")
async def _call(rt: Runtime) -> None:
    async def method(_: Runtime, first: int, *, second: int) -> int:
        return first + second

    result = await rt.call(method, rt, 1, second=2)
    _expect(result == 3, f"it gave {result!r}, not 3")


@_rule("handle gives the result of a user's function")
async def _handle(rt: Runtime) -> None:
    async def waits(value: str) -> str:
        await _pause(rt)
        return plain(value)

    def plain(value: str) -> str:
        return value + _VARIABLE.get()

    _VARIABLE.set("b")
    functions: list[Callable[[str], object]] = [plain, waits] if rt.suspends else [plain]
    for function in functions:
        result = await rt.handle(function, "a")
        _expect(result == "ab", f"it gave {result!r}, not 'ab' from the caller's context")


@_rule("ending does its work once, when it is begun")
async def _ending(rt: Runtime) -> None:
    notes = _Notes(rt)

    async def work() -> None:
        await _pause(rt)
        notes.add("worked")

    ending = rt.ending(lambda: notes.add("stopped"), work)
    for _ in range(3):
        await _pause(rt)
    _expect(not notes, f"it {notes and notes[0]} before begin()")
    with rt.scope() as scope:
        scope.cancel()
        ending.begin()
        ending.begin()
        await ending.wait(shield=True)
    _expect(notes == ["worked"] and ending.done, f"what happened was {notes}")


@_rule("new gives a runtime for another connection")
async def _new(rt: Runtime) -> None:
    other = rt.new()
    _expect(isinstance(other, Runtime), f"it gave {other!r}")
    await rt.call(_pause, other)


@contextmanager
def _watched(rt: Runtime, *, full: bool = False) -> Iterator[tuple[Watch, Any, Any]]:
    """Give a watch, its socket and the other end. With `full`, the socket takes no more."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        theirs.setblocking(False)
        with suppress(BlockingIOError):
            while full:
                ours.send(bytes(65536))
        watch = rt.watch(ours)
        try:
            yield watch, ours, theirs
        finally:
            watch.close()


@_rule("watch waits end at their timeout")
async def _watch_timeout(rt: Runtime) -> None:
    with _watched(rt, full=True) as (watch, _, _):
        _expect(await watch.read(bool, _MOMENT) is False, "read did not return False")
        _expect(await watch.writable(_MOMENT) is False, "writable did not return False")


@_rule("watch reads until the attempt succeeds, and no further")
async def _watch_read(rt: Runtime) -> None:
    received = bytearray()

    def attempt() -> bool:
        with suppress(BlockingIOError):
            received.extend(ours.recv(1))
        return received.endswith(b".")

    with _watched(rt) as (watch, ours, theirs):
        theirs.send(b"one.two.")
        for expected in b"one.", b"one.two.":
            result = await watch.read(attempt)
            await _pause(rt)
            _expect(result is True and bytes(received) == expected, f"it read {bytes(received)!r}")


@_rule("watch tells when there is room to write")
async def _watch_write(rt: Runtime) -> None:
    notes = _Notes(rt)

    async def write() -> None:
        notes.add(await watch.writable())

    with _watched(rt, full=True) as (watch, _, theirs):
        rt.start(write)
        while not notes:
            await watch.read(bool, _MOMENT)  # A reader must not be in the writer's way.
            with suppress(BlockingIOError):
                theirs.recv(2**24)
        _expect(notes == [True], f"writable returned {notes[0]!r}")


@_rule("watch waits can be cancelled")
async def _watch_cancel(rt: Runtime) -> None:
    with _watched(rt, full=True) as (watch, _, _):
        for reading in True, False:
            raised = False
            with rt.scope() as scope:
                rt.start(_cancel, scope)
                raised = await _is_cancelled(rt, watch.read(bool) if reading else watch.writable())
            _expect(raised, "the wait returned")


@_rule("watch ends its waits when it is closed")
async def _watch_close(rt: Runtime) -> None:
    notes = _Notes(rt)

    async def wait(call: Callable[[], Awaitable[bool]]) -> None:
        notes.append("waiting")
        notes.add(await call())

    with _watched(rt, full=True) as (watch, _, _):
        rt.start(wait, lambda: watch.read(bool))
        rt.start(wait, watch.writable)
        while len(notes) < 2:
            await _pause(rt)
        watch.close()
        await notes.reach(4)
        _expect(notes[2:] == [True, True], f"the waits returned {notes[2:]}")
