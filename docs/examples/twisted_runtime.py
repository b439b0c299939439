"""A fourth runtime: every client and server of the library, under Twisted's reactor.

Give a `TwistedRuntime()` to the classes and functions of `sansio.runtimes.common`. Handlers may
be coroutines that await Deferreds, or may return one. Run this file to check the runtime.
"""

import contextvars
import threading
import types
from functools import partial

from twisted.internet import defer, reactor, task
from twisted.python.failure import Failure

from sansio.runtimes import Runtime

SCOPE = contextvars.ContextVar("scope", default=None)


class Cancelled(BaseException):
    """What a cancelled wait raises. Twisted's own would be caught by `except Exception`."""


class Scope:
    """A cancel is a flag, which wakes the wait under way, and which one wait raises."""

    def __init__(self, shield):
        self.shield = shield
        self.outer = None
        self.wakers = []
        self.cancel_called = self.raised = False

    def cancel(self):
        if not self.cancel_called:
            self.cancel_called = True
            for wake in list(self.wakers):
                wake()

    def __enter__(self):
        self.outer = None if self.shield else SCOPE.get()
        self.token = SCOPE.set(self)
        return self

    def __exit__(self, kind, error, traceback):
        if kind is not GeneratorExit:  # The collector closes a task in some other context.
            SCOPE.reset(self.token)
        return kind is Cancelled and error.args == (self,)


def scopes():
    """Return the scopes that can cancel the running task, from the innermost outwards."""
    found, scope = [], SCOPE.get()
    while scope:
        found.append(scope)
        scope = scope.outer
    return found


def raise_cancel():
    """Raise the cancel that is due, if any. Return whether one was raised earlier."""
    for scope in scopes():
        if scope.cancel_called and not scope.raised:
            scope.raised = True
            raise Cancelled(scope)
    return any(scope.raised for scope in scopes())


class Wait(defer.Deferred):
    """A Deferred of the runtime's own, which already obeys the scopes."""


class Signal:
    def __init__(self):
        self.waits = {}

    def notify_all(self):
        for wait in list(self.waits):
            self.settle(wait, True)

    def settle(self, wait, result):
        # Only the first outcome counts. A Deferred would resume its task at once, inside ours.
        if self.waits.pop(wait, False):
            reactor.callLater(0, wait.callback, result)

    async def wait(self, timeout=None):
        raise_cancel()
        wait, around = Wait(), scopes()
        self.waits[wait] = True
        give_up = partial(self.settle, wait, False)
        timer = None if timeout is None else reactor.callLater(max(0, timeout), give_up)
        for scope in around:
            scope.wakers.append(give_up)
        try:
            notified = await wait
        finally:
            self.waits.pop(wait, None)
            for scope in around:
                scope.wakers.remove(give_up)
            if timer and timer.active():
                timer.cancel()
        if not notified:
            raise_cancel()
        return notified


class Watch:
    """One socket or pipe, in the shape that the reactor's addReader and addWriter take."""

    def __init__(self, file):
        self.number = file.fileno()
        self.attempt = None
        self.has_read, self.can_write = Signal(), Signal()

    async def read(self, attempt, timeout=None):
        self.attempt = attempt
        reactor.addReader(self)
        try:
            return await self.has_read.wait(timeout)
        finally:
            self.attempt = None
            reactor.removeReader(self)

    async def writable(self, timeout=None):
        reactor.addWriter(self)
        try:
            return await self.can_write.wait(timeout)
        finally:
            reactor.removeWriter(self)

    def close(self):
        reactor.removeReader(self)
        reactor.removeWriter(self)
        self.has_read.notify_all()
        self.can_write.notify_all()

    def doRead(self):
        # A wait that has been cancelled, or has timed out, must take no more data.
        if not self.has_read.waits or self.attempt():
            reactor.removeReader(self)
            self.has_read.notify_all()

    def doWrite(self):
        reactor.removeWriter(self)
        self.can_write.notify_all()

    def connectionLost(self, reason):
        """The reactor saw a hang-up and dropped the file. Reading or writing will tell of it."""
        if self.has_read.waits:
            reactor.addReader(self)
        self.doRead()
        self.doWrite()

    def fileno(self):
        return self.number

    def logPrefix(self):
        return "sansio"


async def until_fired(deferred):
    """Wait for a Deferred that is not the runtime's, and leave its result in it."""
    fired, signal = [], Signal()

    def fire(result):
        fired.append(True)
        signal.notify_all()
        return result

    deferred.addBoth(fire)
    try:
        while not fired:
            await signal.wait()
    except (Cancelled, defer.CancelledError):
        deferred.addErrback(lambda failure: failure.trap(defer.CancelledError)).cancel()
        raise


@types.coroutine
def cancellable(awaitable):
    """Await a task's coroutine, so that a scope also cancels any Deferred that a handler awaits."""
    steps, error = awaitable.__await__(), None
    while True:
        try:
            deferred = steps.throw(error) if error else steps.send(None)
        except StopIteration as end:
            return end.value
        try:
            error = None
            if isinstance(deferred, Wait):
                yield deferred
            else:
                yield from until_fired(deferred)
        except BaseException as caught:
            error = caught


class TwistedRuntime(Runtime):
    cancelled = Cancelled

    def now(self):
        return reactor.seconds()

    def signal(self):
        return Signal()

    def scope(self, *, shield=False, error=None):
        return Scope(shield)

    def watch(self, file, /):
        return Watch(file)

    def start(self, work, /, *args):
        async def run():
            SCOPE.set(None)
            await cancellable(work(*args))

        reactor.callLater(0, contextvars.copy_context().run, lambda: defer.ensureDeferred(run()))

    async def give_way(self, backed_up=True, /):
        wait = Wait()
        reactor.callLater(0, wait.callback, None)
        await wait

    async def check_cancelled(self):
        return raise_cancel()

    def from_thread(self, function, /):
        return partial(reactor.callFromThread, function)

    async def threaded(self, function, /, *args, timeout=None):
        # Not deferToThread: a few stuck calls would fill the reactor's pool, and delay its end.
        outcome, ended = [], Signal()

        def run():
            try:
                outcome.append(function(*args))
            except BaseException:
                outcome.append(Failure())
            reactor.callFromThread(ended.notify_all)

        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
        if not await ended.wait(timeout):
            raise TimeoutError("timed out")
        if isinstance(outcome[0], Failure):
            outcome[0].raiseException()
        return outcome[0]

    def ending(self, stop, work, abort=bool):
        """Twisted cancels no task as it stops, so the clean-up needs a trigger."""

        async def work_once():
            try:
                await work()
            finally:
                if not stopping:
                    reactor.removeSystemEventTrigger(trigger)

        def shut_down():
            stopping.append(True)
            stop()
            ending.begin()
            return defer.ensureDeferred(ending.wait())

        stopping = []
        trigger = reactor.addSystemEventTrigger("before", "shutdown", shut_down)
        ending = super().ending(stop, work_once, abort)
        return ending


async def main(_):
    from sansio.runtimes.testing import check_runtime

    await check_runtime(TwistedRuntime)
    print("TwistedRuntime keeps every rule.")


if __name__ == "__main__":
    task.react(main)
