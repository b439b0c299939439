"""The check for a runtime. It waits on nothing but the runtime that it checks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection

from ..common._runtime import Runtime
from ._runtime_rules import RULES, Rule


async def check_runtime(
    runtime: Runtime | Callable[[], Runtime], *, timeout: float = 10, skip: Collection[str] = ()
) -> None:
    """Check that a `Runtime` keeps each rule on which the library's clients and servers rely.

    Await it under the event loop that the runtime serves. It takes about a second.

    Args:
        runtime: The runtime, or its class.
        timeout: How long each rule may take, in seconds.
        skip: Rules to leave out, by their whole name or by the method that starts it. A runtime
            that has no sockets, for example, skips `"watch"`.

    Raises:
        AssertionError: A rule was broken. The message starts with its name.
        ValueError: `skip` names no rule.
    """
    rt = runtime if isinstance(runtime, Runtime) else runtime()
    names = {name: {name, name.partition(" ")[0]} for name in RULES}
    if unknown := set(skip).difference(*names.values()):
        raise ValueError(f"there is no rule {min(unknown)!r}; the rules are: {'; '.join(RULES)}")
    with rt.lock:
        for name, rule in RULES.items():
            if names[name].isdisjoint(skip):
                try:
                    await _try(rt, rule, timeout)
                except Exception as error:
                    detail = error if isinstance(error, AssertionError) else repr(error)
                    raise AssertionError(f"{name}: {detail}") from error


async def _try(rt: Runtime, rule: Rule, timeout: float) -> None:
    """Run a rule in a task of its own, so that one which hangs can be left behind."""
    outcome: list[Exception | None] = []
    ended = rt.signal()

    async def run() -> None:
        try:
            await rule(rt)
            outcome.append(None)
        except Exception as error:
            outcome.append(error)
        except rt.cancelled:
            outcome.append(AssertionError("a cancel was raised, and no scope absorbed it"))
        ended.notify_all()

    # The runtime's own timeouts may be what is broken, so a thread keeps the time too.
    alarm = threading.Timer(timeout, rt.from_thread(ended.notify_all))
    alarm.daemon = True
    alarm.start()
    try:
        rt.start(run)
        if not outcome:
            await ended.wait(timeout)
    finally:
        alarm.cancel()
    if not outcome:
        raise AssertionError(f"still waiting after {timeout} s")
    if outcome[0]:
        raise outcome[0]
