"""The A2A server, on asyncio and trio."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, MutableMapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

import anyio
import anyio.to_thread

from sansio.a2a.server import Agent
from sansio.a2a.server._endpoint import Endpoint
from sansio.a2a.server._engine import CLOSING_TIME, Engine
from sansio.http.server import Limits, ServerRequest, ServerResponse, StreamResponse

from ..._a2a_server import BaseApp, is_async, logger
from .. import http
from .._native import native
from ._host import Host

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog

_ASGI = Callable[[MutableMapping[str, Any], Any, Any], Awaitable[None]]


class AgentApp(BaseApp):
    """An agent as an HTTP application. It answers only inside its `async with` block.

    The block owns the handlers, the lease and the pushes. `store` is a URL, or an open store that
    stays yours to close. `public_url` is what the card advertises, in place of the request's own
    address. `push=None` turns push notifications off, and `push_tls` verifies webhooks. With
    `deduplicate`, a caller's repeated message id gives its task, and the handler is not called.
    `versions` are those of the protocol that are served.
    """

    _BLOCK = "async with"
    _running: tuple[Host, Endpoint] | None = None
    _closing: tuple[Callable[[], None], anyio.Event] | None = None

    async def __aenter__(self) -> Self:
        handler = inspect.unwrap(self.agent.handler, stop=is_async)
        # A lambda or another callable may well return something to await.
        if inspect.isfunction(handler) and not is_async(handler) and handler.__name__ != "<lambda>":
            raise TypeError("the handler is plain, so serve it with sansio.runtimes.blocking.a2a")
        self._claim()
        try:
            await self._open()
        except BaseException:
            self._entered = False
            raise
        return self

    async def _open(self) -> None:
        async with AsyncExitStack() as stack:
            with anyio.CancelScope(shield=True):
                store = await anyio.to_thread.run_sync(self._open_store)
            if store is not self._store:
                stack.push_async_callback(_in_thread, store.close)
            host = Host(self.agent, store, self._push_tls, self._push.timeout if self._push else 1)
            engine, endpoint = self._assemble(host, store)
            store.watch(_relay(engine))
            stack.push_async_callback(_in_thread, store.watch, None)
            await host.drive(engine.open())
            release = stack.pop_all()
        asked, closed = anyio.Event(), anyio.Event()

        async def close() -> None:
            # A task of its own, which no cancellation of the block can interrupt.
            try:
                await asked.wait()
                await host.drive(engine.close())
                if count := await host.aclose(CLOSING_TIME):
                    logger.warning("%d handlers still run after they were cancelled", count)
                await release.aclose()
            except Exception:
                logger.exception("the agent did not close cleanly")
            finally:
                self._running, self._closing, self._entered = None, None, False
                closed.set()

        host.tasks.start(close)
        self._running, self._closing = (host, endpoint), (asked.set, closed)

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Refuse new messages, fail the tasks that outlast the `grace_period`, and end streams."""
        if self._closing:
            ask, closed = self._closing
            ask()
            await native().wait_shielded(closed)

    async def __call__(self, request: ServerRequest) -> ServerResponse | StreamResponse:
        if self._running is None:
            raise self._not_running()
        host, endpoint = self._running
        reply = await host.drive(endpoint.handle(request))
        if isinstance(reply, ServerResponse):
            return reply

        async def produce(stream: http.ResponseStream) -> None:
            if not await host.drive(reply.work(), stream):
                stream.abort()

        return StreamResponse.sse(produce, headers=reply.headers)

    def asgi(self, *, limits: Limits | None = None, log: TrafficLog | None = None) -> _ASGI:
        """Return an ASGI application, which enters the block itself if it gets lifespan events.

        A mounted one gets none, so its host's own lifespan has to enter the block.
        """
        inner = http.ASGIApp(self, limits=limits, log=log)

        async def application(scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
            if scope["type"] != "lifespan" or self._entered:
                return await inner(scope, receive, send)
            await receive()
            async with AsyncExitStack() as stack:
                try:
                    await stack.enter_async_context(self)
                except Exception as error:
                    await send({"type": "lifespan.startup.failed", "message": str(error)})
                    return None
                await send({"type": "lifespan.startup.complete"})
                await receive()
            await inner.end_streams()
            await send({"type": "lifespan.shutdown.complete"})
            return None

        return application


async def _in_thread(function: Callable[..., object], *args: Any) -> None:
    with anyio.CancelScope(shield=True):
        await anyio.to_thread.run_sync(function, *args)


def _relay(engine: Engine) -> Callable[[Collection[str] | None], None]:
    """Return a function by which the store's thread tells the engine of changes."""
    # At the limit the oldest are dropped, and the engine is told that anything may have changed.
    changes: deque[Collection[str] | None] = deque(maxlen=1024)

    def deliver() -> None:
        while changes:
            full = len(changes) == changes.maxlen
            task_ids = changes.popleft()
            engine.changed(None if full else task_ids)

    schedule = native().from_thread(deliver)

    def relay(task_ids: Collection[str] | None) -> None:
        changes.append(task_ids)
        schedule()

    return relay


@asynccontextmanager
async def serve(
    agent: Agent | AgentApp,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    limits: Limits | None = None,
    log: TrafficLog | None = None,
) -> AsyncIterator[http.Server]:
    """Serve an agent on the built-in HTTP server while the block runs. Port 0 picks a free one."""
    app = agent if isinstance(agent, AgentApp) else AgentApp(agent)
    async with (
        app,
        http.serve(app, host=host, port=port, tls=tls, limits=limits, log=log) as server,
    ):
        try:
            yield server
        finally:
            await app.aclose()  # First, so that clients hear what became of their tasks.
