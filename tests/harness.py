"""Runs one suite on asyncio, trio and blocking code.

A test is an `async def` that takes the `rt` fixture, and passes each call of the library
through `await rt(...)`. On the blocking runtime nothing suspends, so the coroutine is stepped
once, with no event loop.

    async def test_echo(rt):
        left, right = rt.api.memory_pair()
        async with rt.enter(left), rt.enter(right):
            reader = rt.spawn(right.receive)
            await rt(left.send(b"hi"))
            assert await reader == b"hi"

A test fails if it leaves a thread running or a descriptor open.
"""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import threading
import time
from pathlib import Path

import anyio
import anyio.to_thread
import pytest

RUNTIMES = ["asyncio", "trio", "blocking"]
PATIENCE = 30  # Seconds before a wait in the harness fails its test.


def only(*names):
    """Mark a test to run on some of the runtimes."""
    return pytest.mark.parametrize("rt", names, indirect=True)


def wait_until_asleep(pid):
    """Wait until a process is blocked, so that a signal meets its wait and not running code.

    trio raises KeyboardInterrupt at any bytecode, even between making and awaiting a coroutine.
    """
    calm, deadline = 0, time.monotonic() + PATIENCE
    while calm < 5:
        assert time.monotonic() < deadline, "the process never came to rest"
        time.sleep(0.01)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            stats = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
            calm = calm + 1 if all(stat.rpartition(") ")[2][0] == "S" for stat in stats) else 0


def is_running(pid, zombies=False):
    """Whether a process lives. One that is dead but not yet reaped counts only with `zombies`."""
    try:
        if sys.platform == "win32":  # There, os.kill(pid, 0) would press Ctrl-C.
            import _winapi

            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, int(pid))
            alive = _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
            _winapi.CloseHandle(handle)
            return alive
        os.kill(int(pid), 0)
        if zombies or sys.platform != "linux":
            return True
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def _step(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    coroutine.close()
    raise AssertionError("a coroutine suspended on the blocking runtime")


class Event:
    """An event whose `wait` is awaited on every runtime. On aio, set it from the loop only."""

    def __init__(self, blocking):
        self._event = threading.Event() if blocking else anyio.Event()
        self.set, self.is_set = self._event.set, self._event.is_set

    async def wait(self):
        if isinstance(self._event, threading.Event):
            assert self._event.wait(PATIENCE), "the event was never set"
        else:
            with anyio.move_on_after(PATIENCE):
                await self._event.wait()
            assert self._event.is_set(), "the event was never set"


class Task:
    """A background task or thread. Awaiting it gives its result or raises its error."""

    def __init__(self, rt):
        self._finished = rt.event()
        self._scope = contextlib.nullcontext() if rt.blocking else anyio.CancelScope()
        self._result = self._error = None
        self._seen = False

    @property
    def done(self):
        return self._finished.is_set()

    def cancel(self):
        """On aio only. The result of a cancelled task is None."""
        self._scope.cancel()

    async def _run(self, rt, call):
        try:
            with self._scope:
                self._result = await rt(call())
        except (Exception, pytest.fail.Exception) as error:
            self._error = error
        finally:
            self._finished.set()

    def __await__(self):
        yield from self._finished.wait().__await__()
        self._seen = True
        if self._error:
            raise self._error
        return self._result


class Runtime:
    """One of the three runtimes, behind an interface that is always awaited."""

    def __init__(self, name):
        self.name = name
        self.blocking = name == "blocking"
        self.check_leaks = True
        self._package = "sansio.runtimes." + ("blocking" if self.blocking else "aio")

    @property
    def api(self):
        """`sansio.runtimes.aio` or `sansio.runtimes.blocking`."""
        return importlib.import_module(self._package)

    def module(self, name):
        """A submodule of `api`."""
        return importlib.import_module(f"{self._package}.{name}")

    async def __call__(self, value):
        return await value if inspect.isawaitable(value) else value

    @contextlib.asynccontextmanager
    async def enter(self, manager):
        """Enter a context manager of either kind, or an awaitable that gives one."""
        if not hasattr(manager, "__aenter__"):
            manager = await self(manager)
        if not self.blocking and hasattr(manager, "__aenter__"):
            async with manager as value:
                yield value
        else:
            with manager as value:
                yield value

    async def close(self, thing):
        await self(thing.close() if self.blocking else thing.aclose())

    def handler(self, function):
        """Make an async function or generator a plain one on the blocking runtime."""
        if not self.blocking:
            return function

        def plain(*args, **kwargs):
            return _step(function(*args, **kwargs))

        def generator(*args, **kwargs):
            inner = function(*args, **kwargs)
            try:
                while True:
                    yield _step(anext(inner))
            except StopAsyncIteration:
                pass
            finally:
                _step(inner.aclose())

        wrapper = generator if inspect.isasyncgenfunction(function) else plain
        return functools.wraps(function)(wrapper)

    def iterate(self, iterable):
        """Return an async iterator over an iterable of either kind. It needs no closing."""
        return aiter(iterable) if hasattr(iterable, "__aiter__") else _Iterator(iter(iterable))

    async def collect(self, iterable):
        """Return all the items of an iterable of either kind."""
        return [item async for item in self.iterate(iterable)]

    def spawn(self, function, *args, **kwargs):
        """Start a function of either kind in a task, or on the blocking runtime in a thread.

        When the test ends, tasks are cancelled and threads must finish. An error that nobody
        awaited fails the test.
        """
        task = Task(self)
        self._tasks.append(task)
        call = functools.partial(function, *args, **kwargs)
        if self.blocking:
            threading.Thread(target=_step, args=[task._run(self, call)], daemon=True).start()
        else:
            self._group.start_soon(task._run, self, call)
        return task

    def event(self):
        return Event(self.blocking)

    async def sleep(self, seconds):
        await self(time.sleep(seconds) if self.blocking else anyio.sleep(seconds))

    async def until(self, condition):
        """Poll until `condition()` is true, for a state that no event announces."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            await self.sleep(0.005)

    async def in_thread(self, function, *args, **kwargs):
        """Run a blocking function without holding up the event loop."""
        call = functools.partial(function, *args, **kwargs)
        if self.blocking:
            return call()
        return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)

    def run(self, function, /, *args, **kwargs):
        """Run an async function to its end. A plain test, as under Hypothesis, may call this."""
        self._tasks = []
        call = functools.partial(function, *args, **kwargs)
        if self.blocking:
            result = _step(call())
            for task in self._tasks:
                _step(task._finished.wait())
        else:
            result = anyio.run(self._supervise, call, backend=self.name)
        for task in self._tasks:
            if task._error and not task._seen:
                raise task._error
        return result

    async def _supervise(self, call):
        try:
            async with anyio.create_task_group() as self._group:
                result = await call()
                self._group.cancel_scope.cancel()
                return result
        except BaseExceptionGroup as group:
            (error,) = group.exceptions  # Background tasks keep their own errors.
        raise error


class _Iterator:
    def __init__(self, iterator):
        self._iterator = iterator

    def __aiter__(self):
        return self

    async def __anext__(self):
        try:
            return next(self._iterator)
        except StopIteration:
            raise StopAsyncIteration from None


def _resources():
    """The live threads and, on Linux, the open sockets and pipes."""
    pools = ("AnyIO worker", "Trio thread", "asyncio_")
    found = {thread for thread in threading.enumerate() if not thread.name.startswith(pools)}
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                target = os.readlink(f"/proc/self/fd/{name}")
                if target.startswith(("socket:", "pipe:", "anon_inode:[pidfd]", "pidfd:")):
                    found.add(target)
    return found


@pytest.fixture(params=RUNTIMES)
def rt(request):
    """The runtime under test. Set `rt.check_leaks = False` where a third party leaks."""
    runtime = Runtime(request.param)
    before, failures = _resources(), request.session.testsfailed
    yield runtime
    if runtime.check_leaks and request.session.testsfailed == failures:
        deadline = time.monotonic() + 5
        while (leaked := _resources() - before) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not leaked, f"the test left these behind: {leaked}"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "rt" not in pyfuncitem.funcargs or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    pyfuncitem.funcargs["rt"].run(pyfuncitem.obj, **arguments)
    return True
