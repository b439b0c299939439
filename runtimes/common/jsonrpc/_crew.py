"""The running handlers of one connection."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from sansio.jsonrpc import Job
from sansio.jsonrpc._jobs import cancelled_error

from .._runtime import Work

if TYPE_CHECKING:
    from ._driver import Driver


class Handling:
    """A job that has begun. Each protocol's context for handlers is a subclass."""

    __slots__ = ("_args", "_interrupt", "_job", "_work")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._interrupt: Callable[[], object] | None = None
        self._work: Any  # A coroutine function with `_args`, or an awaitable if those are None.
        self._args: tuple[Any, ...] | None

    @property
    def method(self) -> str:
        """The name of the method that is being handled, which a fallback or middleware needs."""
        return self._job.method

    @property
    def is_request(self) -> bool:
        """Whether the peer waits for an answer. A notification's handler has its result dropped."""
        return self._job.request is not None

    @property
    def id(self) -> int | float | str | None:
        """The id that the peer gave to the request. It is None for a notification."""
        return self._job.request.id if self._job.request else None

    @property
    def cancelled(self) -> bool:
        """Whether the peer has cancelled the request, or the connection is closing."""
        return self._job.cancelled

    def _cancel(self) -> None:
        self._job.cancelled = True
        if self._interrupt:
            self._interrupt()


Settle = Callable[[Any, Any, Exception | None], object]

CURRENT: ContextVar[Handling | None] = ContextVar("sansio.jsonrpc.handler", default=None)


class Crew:
    """Runs handlers, in the context variables of its making, and ends their jobs.

    `settle(handling, result, error)` ends a job in the dispatcher. On threads, a cancelled
    handler's next wait raises `cancel_error()`.
    """

    def __init__(
        self, driver: Driver, settle: Settle | None, cancel_error: Callable[[], Exception]
    ) -> None:
        self._driver = driver
        self._rt = driver.rt
        self._dispatcher = driver.dispatcher
        self._settle = settle
        self._cancel_error = cancel_error
        self._variables = copy_context()
        self.active: dict[Job, Handling] = {}
        self.cancelled: set[Job] = set()
        # Set this where `begin` does no more than employ `job.handler(job.params, context)`, to
        # what makes that context. A burst of notifications then takes a shorter way.
        self.plain_context: Any = None

    def employ(self, handling: Handling, handler: Callable[..., Any], *args: Any) -> Any:
        """For `begin` to return: call a user's handler. On an event loop a plain one ends here."""
        if not self._rt.suspends:
            return self.run(handling, self._rt.handle, handler, *args)
        try:
            result = handler(*args)
            if result is None and self._dispatcher._queue and not self._driver.stopped:
                for job in self._following(handling._job):
                    handling = self.plain_context(job)
                    result = job.handler(job.params, handling)
                    if result is not None or self._driver.stopped:
                        break
        except BaseException as error:
            return self.end(handling, None, error)
        if result is None or not hasattr(result, "__await__"):
            return self.end(handling, result, None)
        handling._work, handling._args = result, None
        self.active[handling._job] = handling
        return handling

    def _following(self, job: Job) -> Iterable[Job]:
        return self._dispatcher.follow(job) if self.plain_context and not job.request else ()

    def run(self, handling: Handling, work: Work, *args: Any) -> Handling:
        """For `begin` to return: have a coroutine function of the library's own do the job."""
        handling._work, handling._args = work, args
        self.active[handling._job] = handling
        return handling

    def keep_open(self, handling: Handling) -> None:
        """Leave a request open with no task, until `end`. A cancel calls its `_interrupt`."""
        self.active[handling._job] = handling
        self._dispatcher.release(handling._job)

    def end(self, handling: Handling, result: Any, error: BaseException | None) -> None:
        """End a job. Outside `begin`, call `Driver.dispatch` afterwards."""
        job = handling._job
        if self.active:
            self.active.pop(job, None)
            self.cancelled.discard(job)
        if error is not None and not isinstance(error, Exception):
            self._driver.fail(error)  # As from sys.exit(), which is the owner's to raise.
            job.cancelled, error = True, cancelled_error()
        if self._settle:
            self._settle(handling, result, error)
        elif error is None:
            self._dispatcher.finish(job, result)
        else:
            self._dispatcher.fail(job, error)

    def cancel(self, job: Job) -> None:
        if job in self.active:
            self.cancelled.add(job)
            self._driver.calm_until = -math.inf
            self.active[job]._cancel()

    def own_job(self) -> Job | None:
        """The job of this connection that the caller is part of."""
        handling = CURRENT.get()
        return handling._job if handling and handling._job in self.active else None

    def describe(self) -> str:
        return "the handlers of " + ", ".join(sorted({f"{j.method!r:.80}" for j in self.active}))

    def start(self, handling: Handling | None) -> bool:
        """Start a task for a handler, or to dispatch. False if there are no more threads."""
        try:
            self._variables.copy().run(self._rt.start, self._task, handling)
        except RuntimeError as error:
            if handling:
                self.end(handling, None, error)
            return False
        return True

    async def _task(self, handling: Handling | None) -> None:
        try:
            if handling := handling or self._driver.advance():
                await self._run_jobs(handling)
        except Exception as error:
            self._driver.crash(error)

    async def _run_jobs(self, handling: Any) -> None:
        """Run one request, or as many notifications as follow one another."""
        driver, dispatcher = self._driver, self._dispatcher
        with self._rt.scope(error=self._cancel_error) as scope:
            while True:
                job, handling._interrupt = handling._job, scope.cancel
                if job.cancelled:
                    scope.cancel()
                if job.request is not None:
                    dispatcher.release(job)
                    if dispatcher._queue or dispatcher._backlog.size or dispatcher._urgent:
                        self.start(None)  # The next goes once this one is at its first wait.
                CURRENT.set(handling)
                try:
                    work, args = handling._work, handling._args
                    result = await (work if args is None else work(*args))
                    if dispatcher._queue and not (scope.cancel_called or driver.stopped):
                        active, handle, cancel = self.active, self._rt.handle, scope.cancel
                        for job in self._following(handling._job):
                            del active[handling._job]
                            active[job] = handling = self.plain_context(job)
                            handling._interrupt = cancel
                            CURRENT.set(handling)
                            result = await handle(job.handler, job.params, handling)
                            if scope.cancel_called or driver.stopped:
                                break
                except BaseException as error:
                    if self._is_cancel(error):
                        job.cancelled = True
                        self.end(handling, None, cancelled_error())
                        driver.dispatch()
                        raise
                    self.end(handling, None, error)
                else:
                    self.end(handling, result, None)
                if (handling := driver.advance()) is None:
                    return
                if job.request or handling._job.request or scope.cancel_called:
                    if not self.start(handling):
                        driver.dispatch()
                    return

    def _is_cancel(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return error.split(self._rt.cancelled)[1] is None
        return isinstance(error, (self._rt.cancelled, GeneratorExit))
