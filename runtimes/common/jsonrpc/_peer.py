"""A JSON-RPC connection on a transport, on any runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypedDict, TypeVar, overload

import attrs

from sansio import RemoteProtocolError
from sansio._framing import MAX_SIZE
from sansio._json import MAX_DEPTH
from sansio.jsonrpc import (
    Connection,
    Dispatcher,
    Job,
    Method,
    Notification,
    NotificationMethod,
    Problem,
    Request,
    RPCError,
)
from sansio.jsonrpc._dialects import CancellationChoice, FramingChoice
from sansio.jsonrpc._model import quick

from .._runtime import Runtime
from .._waits import check_callback, deadline_after, sleep, time_left, until
from ..transports._adapters import adapt, stream_of
from ._crew import Handling
from ._driver import Driver, check_options, timeout_error

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

C = TypeVar("C")
P = TypeVar("P")
R = TypeVar("R")

Handler: TypeAlias = Callable[[Any, C], Any]
Middleware: TypeAlias = Callable[[Any, C, Callable[[Any, C], Any]], Any]
BatchItem: TypeAlias = "Request[Any] | Notification | tuple[Any, Any]"

ONLY_CHECK = object()  # In place of a transport, it has the options checked and nothing started.


class PeerOptions(TypedDict, Generic[C], total=False):
    """The type of `Peer`'s keyword options, for a function of yours that passes them on.

    `C` is the class of the handlers' context. `Peer` says what each option means.
    """

    framing: FramingChoice
    handlers: Mapping[Any, Handler[C]] | None
    fallback: Handler[C] | None
    middleware: Sequence[Middleware[C]]
    cancellation: CancellationChoice | None
    lenient: bool
    batches: bool
    jsonrpc_member: bool
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None
    max_size: int
    max_depth: int
    max_requests: int
    max_queued_bytes: int
    max_unsent_bytes: int
    grace_period: float | None
    close_timeout: float


@quick
@attrs.define(eq=False, repr=False, weakref_slot=False)
class Context(Handling):
    """A handler's second argument. It says what is being handled, and for which `peer`."""

    peer: Peer
    """The connection, on which the handler may call and notify in its turn."""
    _job: Job
    _interrupt: Callable[[], object] | None = attrs.field(default=None, init=False)

    async def sleep(self, seconds: float) -> None:
        """Wait. A cancel ends the wait, and the handler, as it would any other `await`."""
        await sleep(self.peer._rt, seconds)


class Peer:
    """Calls and serves JSON-RPC over `transport`, which it owns. It starts reading at once.

    Use it in a `with` block, or close it yourself. A handler is called as
    `handler(params, context)`, and its result is the answer. To answer with an error, it raises
    `RPCError`. On an event loop it is `async def`, or a plain function that never blocks.

    Args:
        transport: A stream of bytes, or a transport of whole messages such as a WebSocket.
        framing: `"ndjson"`, `"content-length"` or a `Framing`. Whole messages need none.
        handlers: The handler for each method name, declared `Method` or typed class. A `Router`
            fills such a table by decorators.
        fallback: The handler of every other method.
        middleware: Functions that wrap each handler, outermost first. Each is called as
            `wrap(params, context, call_next)`, and goes on by `call_next(params, context)`, which
            it must await on an event loop.
        cancellation: `"lsp"`, `"acp"` or `"mcp"`: the cancel notification to send and obey.
        lenient: Report what is not JSON-RPC, such as a banner, and do not answer it.
        batches: False refuses batches.
        jsonrpc_member: False leaves out `"jsonrpc": "2.0"` and does not ask for it.
        on_problem: Gets handlers' exceptions, invalid messages, noise and stray responses, and
            must not block. By default they go to the logger `sansio.jsonrpc`.
        log: A traffic log, which records what goes each way.
        max_size: The most bytes in a message, in either direction.
        max_depth: The most levels of nesting in a message.
        max_requests: The most requests that are handled at once. Further ones wait their turn.
        max_queued_bytes: How much may wait for handlers before reading pauses.
        max_unsent_bytes: How much may wait for the peer before `call` and `notify` wait.
        grace_period: After the end of input, handlers are cancelled when nothing has moved for
            this many seconds. By default they may take as long as they need while anyone can read
            their answers, and get 5 s otherwise.
        close_timeout: Closing gives half of this to unsent bytes, and warns of any that are left.
            It gives all of it to cancelled handlers, and raises `TimeoutError` for any that are
            left. The transport gets as long again, and at least 1 s, to close.
    """

    _context: Callable[[Any, Job], Handling] = Context

    def __init__(
        self,
        rt: Runtime,
        transport: object,
        *,
        framing: FramingChoice = "ndjson",
        handlers: Mapping[Any, Handler[Context]] | None = None,
        fallback: Handler[Context] | None = None,
        middleware: Sequence[Middleware[Context]] = (),
        cancellation: CancellationChoice | None = None,
        lenient: bool = False,
        batches: bool = True,
        jsonrpc_member: bool = True,
        on_problem: Callable[[Problem], object] | None = None,
        log: TrafficLog | None = None,
        max_size: int = MAX_SIZE,
        max_depth: int = MAX_DEPTH,
        max_requests: int = 1024,
        max_queued_bytes: int = 1024 * 1024,
        max_unsent_bytes: int = 1024 * 1024,
        grace_period: float | None = None,
        close_timeout: float = 5,
    ) -> None:
        whole = transport is not ONLY_CHECK and stream_of(rt, transport)._messages
        if framing is None and not whole:
            raise ValueError("a byte stream needs a framing")
        for handler in (*(handlers or {}).values(), fallback, *middleware):
            check_callback(rt, "a handler, fallback or middleware", handler)
        connection = Connection(
            None if whole else framing,
            cancellation=cancellation,
            lenient=lenient,
            batches=batches,
            jsonrpc_member=jsonrpc_member,
            max_size=max_size,
            max_depth=max_depth,
        )
        dispatcher = Dispatcher(
            connection,
            handlers,
            fallback=fallback,
            max_requests=max_requests,
            max_queued_bytes=max_queued_bytes,
        )
        if transport is ONLY_CHECK:
            check_options(rt, on_problem, max_unsent_bytes, grace_period, close_timeout)
            return
        stream = adapt(rt, transport)
        self._rt = stream._rt
        self._middleware = middleware[::-1]
        self.state: dict[Any, Any] = {}
        """Yours, for what belongs to this connection. Handlers find it in `context.peer`."""
        self._driver = Driver(
            stream,
            dispatcher,
            self._begin,
            framing=framing if isinstance(framing, str) else "custom",
            on_problem=on_problem,
            log=log,
            max_unsent_bytes=max_unsent_bytes,
            grace_period=grace_period,
            close_timeout=close_timeout,
        )
        if not middleware:
            self._driver.crew.plain_context = partial(self._context, self)

    @property
    def closed(self) -> bool:
        """Whether the connection has ended, so that no call can succeed."""
        return self._driver.ended

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(self, method: Method[None, R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: Method[P, R], /, params: P, *, timeout: float | None = None
    ) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Call a method, and return its result.

        `timeout` covers the send too. A call that times out, or is cancelled or interrupted, is
        cancelled at the peer as well, if the connection has a `cancellation`.

        Raises:
            RPCError: The peer answered with an error.
            RemoteProtocolError: The response could not be read, or does not fit its type.
            LocalProtocolError: The params are not JSON, or too large.
            ConnectionClosed: The connection ended first.
            TimeoutError: `timeout` seconds passed first.
        """
        return await self._driver.call(request, params, timeout)

    async def call_batch(
        self, items: Iterable[BatchItem], /, *, timeout: float | None = None
    ) -> list[Any]:
        """Send typed messages and `(method, params)` pairs as one batch.

        Return, for each call in order, its result or its `RPCError` or `RemoteProtocolError`.
        Anything else is raised, as by `call`.
        """
        driver, rt, items = self._driver, self._rt, list(items)
        deadline = deadline_after(rt, timeout)
        if not await driver.make_room(timeout, calling=True):
            raise timeout_error(None, timeout)
        call_ids, outcomes, ended = list[int](), dict[int, Any](), rt.signal()

        def end(place: int, result: Any, error: Exception | None) -> None:
            outcomes[place] = result, error
            if len(outcomes) == len(call_ids):
                ended.notify_all()

        try:
            with driver.connection.batch():
                for item in items:
                    what, params = item if isinstance(item, tuple) else (item, None)
                    if isinstance(what, Notification | NotificationMethod):
                        driver.connection.send_notification(what, params)
                    else:
                        call_ids.append(driver.start(what, params, partial(end, len(call_ids))))
            driver.flush()
            left = time_left(rt, deadline)
            if not await until(rt, ended, lambda: len(outcomes) == len(call_ids), left):
                raise timeout_error(None, timeout)
        finally:
            for place, call_id in enumerate(call_ids):
                if place not in outcomes:
                    driver.abandon(call_id)
        for _, error in outcomes.values():
            if error and not isinstance(error, RPCError | RemoteProtocolError):
                raise error
        return [error or result for _, (result, error) in sorted(outcomes.items())]

    @overload
    async def notify(self, notification: Notification | NotificationMethod[None], /) -> None: ...
    @overload
    async def notify(self, method: NotificationMethod[P], /, params: P) -> None: ...
    @overload
    async def notify(self, method: str, /, params: Any = None) -> None: ...
    async def notify(self, notification: Any, /, params: Any = None) -> None:
        """Send a notification. This returns once it is queued, and waits only for room.

        It raises `ConnectionClosed` after the end, and `LocalProtocolError` as `call` does.
        """
        if not self._driver.offer(notification, params):
            await self._driver.notify(notification, params)

    async def wait_closed(self) -> None:
        """Serve until the connection ends.

        It raises `RemoteProtocolError` if the peer broke the framing, and a handler's `SystemExit`.
        """
        await self._driver.closing.wait()

    async def aclose(self) -> None:
        """Fail pending calls, cancel handlers, send what is queued, and close the transport.

        Leaving the `with` block does the same. It may be called from anywhere, any number of
        times, and a cancel does not cut it short. In one of the peer's own handlers it returns at
        once, and that handler's answer still goes out.
        """
        await self._driver.closing.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        await self._driver.closing.close(error)

    def _shown(self) -> Any:
        """The object that users know this peer by."""
        return self

    def _begin(self, job: Job) -> Handling | None:
        context, handler = self._context(self, job), job.handler
        for wrap in self._middleware:
            call_next = partial(self._rt.handle, handler) if self._rt.suspends else handler
            handler = partial(_wrapped, wrap, call_next)
        return self._driver.crew.employ(context, handler, job.params, context)  # type: ignore[no-any-return]


def _wrapped(wrap: Middleware[C], call_next: Handler[C], params: Any, context: C) -> Any:
    return wrap(params, context, call_next)
