"""A JSON-RPC connection on a transport, under asyncio or trio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, Self, TypeVar, Unpack, overload

import anyio
from anyio.lowlevel import cancel_shielded_checkpoint, checkpoint_if_cancelled

from sansio.jsonrpc import Notification, Request
from sansio.jsonrpc._dispatch import cancelled_error

from .._outcomes import Outcomes
from .._peer import (
    BURST,
    CURRENT,
    LAST_WORDS_SECONDS,
    BaseContext,
    BasePeer,
    BatchItem,
    Later,
    timeout_error,
)
from .._peer_options import PeerOptions
from ._native import native
from ._tasks import Signal, Tasks
from ._transport import Transport, adapt

R = TypeVar("R")

_CANCELLED = "the connection's own tasks were cancelled, as at the end of the event loop"


class Context(BaseContext["Peer"]):
    """A handler's second argument: the `peer`, the `method`, and whether it is `cancelled`."""

    __slots__ = ()

    async def sleep(self, seconds: float) -> None:
        """Wait. A cancel ends the wait, and the handler, as it would any other `await`."""
        await anyio.sleep(seconds)


class Peer(BasePeer):
    """Calls and serves JSON-RPC over `transport`, which it owns. It starts reading at once.

    A handler is `async def handler(params, context)`, or a plain function that never blocks.
    """

    _changed: Signal
    _writable: Signal
    _context_class = Context
    _inline_handlers = object

    def __init__(self, transport: Transport, **options: Unpack[PeerOptions]) -> None:
        super().__init__(adapt(transport), **options)
        self._tasks = Tasks()
        self._changed, self._writable = Signal(self._tasks), Signal(self._tasks)
        self._finished = self._tasks.new_event()
        self._loops: set[anyio.CancelScope] = set()
        self._ending = self._tasks.new_event()
        self._next_checkpoint = 0.0
        for loop in (self._read, self._write):
            scope = anyio.CancelScope(shield=True)
            self._loops.add(scope)
            self._tasks.start(self._run_loop, loop, scope)
        self._tasks.start(self._close)

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Return the result, or raise `RPCError`, `ConnectionClosed` or `TimeoutError`.

        A call that is cancelled or times out is cancelled at the peer too, if the connection
        has a `cancellation`.
        """
        if timeout is None:
            return (await self._exchange(self._start, request, params)).single()
        with anyio.move_on_after(timeout):
            return await self.call(request, params)
        raise timeout_error(request, timeout)

    async def call_batch(
        self, items: Iterable[BatchItem], /, *, timeout: float | None = None
    ) -> list[Any]:
        """Send typed messages and `(method, params)` calls as one batch.

        Return, for each call in order, its result or its error.
        """
        with anyio.move_on_after(timeout):
            return (await self._exchange(self._start_batch, items)).several()
        raise timeout_error(None, timeout)

    async def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send a notification. This waits only while too much is unsent."""
        # A turn of the loop for each message would cost more than the message.
        due = monotonic() > self._next_checkpoint
        if due:
            await checkpoint_if_cancelled()
        while not self._has_room():
            await self._changed.wait()
        self._post(notification, params)
        if due:  # Only now, or a later task's message would overtake this one.
            await cancel_shielded_checkpoint()
            self._next_checkpoint = monotonic() + BURST

    async def wait_closed(self) -> None:
        """Serve until the connection ends. Raise `RemoteProtocolError` if its framing broke."""
        await self._finished.wait()
        self._raise_failure()
        if self._fault:
            raise self._fault

    async def aclose(self) -> None:
        """Fail pending calls, cancel handlers, flush, and close the transport.

        Any task may call this. In one of the peer's own handlers it returns at once.
        """
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stop()
        if self._own_job() is None:
            try:
                await native().wait_shielded(self._finished)
            except self._tasks.cancelled as cancellation:
                self._raise_failure(cancellation)
                raise
            self._raise_failure(error)

    async def _make_room(self) -> None:
        """Get ready to call."""
        if self._step_aside():
            self._dispatch()
        while not self._has_room(calling=True):
            await self._changed.wait()

    async def _exchange(self, start: Callable[..., object], *args: Any) -> Outcomes:
        await self._make_room()
        event = self._tasks.new_event()
        outcomes = Outcomes(event.set)
        start(*args, outcomes.expect)
        if outcomes.values:
            try:
                await event.wait()
            except BaseException:
                for call_id in outcomes.values:
                    self._abandon(call_id)
                raise
        return outcomes

    async def _run_loop(
        self, loop: Callable[[], Awaitable[None]], scope: anyio.CancelScope
    ) -> None:
        try:
            with scope:
                await loop()
        except self._tasks.cancelled:
            self._stop_because(_CANCELLED)
        except GeneratorExit:
            raise
        except BaseException as error:
            self._crash(error)
        finally:
            self._loops.remove(scope)
            self._changed.notify_all()

    async def _read(self) -> None:
        error = None
        while True:
            while not self._wants_input():
                await self._changed.wait()
            try:
                data = await self._transport.receive()
            except OSError as caught:
                data, error = b"", caught
            if not data:
                break
            self._feed(data)
            self._dispatch()
        await self._lose(error)

    async def _write(self) -> None:
        while not self._broken:
            data = self._next_write()
            try:
                await (self._transport.send(data) if data else self._writable.wait())
            except OSError as error:
                self._write_failed(error)
                await self._changed.wait_for(lambda: self._ended, LAST_WORDS_SECONDS)
                await self._lose(error)
            except self._tasks.cancelled:
                if self._broken:
                    raise
                # asyncio has no shield against Task.cancel(). Trying again is safe, since a
                # transport refuses whatever follows a send that was cut part-way.
                self._backlog = self._backlog or data
                self._stop_because(_CANCELLED)

    async def _lose(self, error: OSError | None) -> None:
        if not self._ended:
            self._end_input(await self._transport._cause(), error)
            self._dispatch()

    def _dispatch(self) -> None:
        if context := self._advance():
            self._tasks.start(self._handle, context)

    async def _dispatch_soon(self) -> None:
        try:
            self._dispatch()
        except Exception as error:
            self._crash(error)

    def _work_for(self, result: Any) -> Any:
        if type(result) is Later:
            return result()
        return result if hasattr(result, "__await__") else None

    async def _handle(self, context: Context) -> None:
        try:
            await self._run_jobs(context)
        except Exception as error:
            self._crash(error)

    async def _run_jobs(self, context: Context) -> None:
        """Run one request, or as many notifications as follow one another."""
        with self._tasks.new_scope() as scope:
            while True:
                job = context._job
                context._interrupt = scope.cancel
                if job.cancelled:
                    scope.cancel()
                if job.request is not None:
                    self._dispatcher.release(job)
                    if self._dispatcher._queue:  # They go once the handler is at its first wait.
                        self._tasks.start(self._dispatch_soon)
                CURRENT.set(context)
                try:
                    result = await context._work
                except BaseException as error:
                    if _is_cancellation(error):
                        job.cancelled = True
                        self._fail(context, cancelled_error())
                        self._dispatch()
                        raise
                    self._fail(context, error)
                else:
                    self._finish(context, result)
                context = self._advance()
                if context is None:
                    return
                if job.request is not None or context.is_request or scope.cancel_called:
                    self._tasks.start(self._handle, context)
                    return

    def _begin_closing(self) -> None:
        self._ending.set()

    async def _close(self) -> None:
        """Waits from the start, so that the end of the event loop closes a peer left open."""
        cancelled = self._tasks.cancelled
        try:
            await self._ending.wait()
            while not self._wound_down():
                if not await self._changed.wait(self._grace_period) and not self._writing:
                    self._give_up()
            self._stop()
        except cancelled:
            self._stop_because(_CANCELLED)
        half = self._close_timeout / 2
        await self._outlast(lambda: not self._active and self._flushed(), half)
        self._drop_output()
        failure: Exception | None = None
        try:
            budget = max(self._close_timeout, 1)
            with suppress(cancelled), anyio.move_on_after(budget, shield=True) as limit:
                await self._transport.aclose()
            if limit.cancelled_caught:
                failure = self._close_overdue()
        except Exception as error:
            failure = error
        for scope in self._loops:
            scope.cancel()
        for context in list(self._active.values()):
            context._cancel()
        await self._outlast(lambda: not self._active and not self._loops, half)
        try:
            self._conclude(failure)
        finally:
            self._finished.set()

    async def _outlast(self, condition: Callable[[], object], seconds: float) -> None:
        """Wait through every kind of cancellation."""
        deadline = anyio.current_time() + seconds
        while not condition() and (left := deadline - anyio.current_time()) > 0:
            with suppress(self._tasks.cancelled), anyio.CancelScope(shield=True):
                await self._changed.wait(left)


def _is_cancellation(error: BaseException) -> bool:
    cancelled = anyio.get_cancelled_exc_class()
    if isinstance(error, BaseExceptionGroup):
        return error.split(cancelled)[1] is None
    return isinstance(error, (cancelled, GeneratorExit))
