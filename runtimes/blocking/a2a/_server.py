"""The A2A server, on threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self

from sansio.a2a.server import Agent
from sansio.a2a.server._endpoint import Endpoint
from sansio.a2a.server._engine import CLOSING_TIME
from sansio.http.server import Limits, ServerRequest, ServerResponse, StreamResponse

from ..._a2a_server import BaseApp, is_async, logger
from .. import http
from ._host import Host

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog


class AgentApp(BaseApp):
    """An agent as an HTTP application. It answers only inside its `with` block, or once `open`.

    The block owns the handlers, the lease and the pushes. `store` is a URL, or an open store that
    stays yours to close. `public_url` is what the card advertises, in place of the request's own
    address. `push=None` turns push notifications off, and `push_tls` verifies webhooks. With
    `deduplicate`, a caller's repeated message id gives its task, and the handler is not called.
    `versions` are those of the protocol that are served.
    """

    _BLOCK = "with"
    _running: tuple[Host, Endpoint] | None = None
    _closing: tuple[threading.Lock, ExitStack] | None = None

    def open(self) -> Self:
        """Enter the block by hand. Call `close` to leave it."""
        if is_async(self.agent.handler):
            raise TypeError("the handler is async, so serve it with sansio.runtimes.aio.a2a")
        self._claim()
        with ExitStack() as stack:
            stack.callback(self._closed)
            store = self._open_store()
            if store is not self._store:
                stack.callback(store.close)
            host = Host(self.agent, store, self._push_tls, self._push.timeout if self._push else 1)
            engine, endpoint = self._assemble(host, store)

            def changed(task_ids: Collection[str] | None) -> None:
                with host.lock:
                    engine.changed(task_ids)

            def close() -> None:
                host.drive(engine.close())
                if count := host.close(CLOSING_TIME):
                    logger.warning("%d handlers still run after they were cancelled", count)

            store.watch(changed)
            stack.callback(store.watch, None)
            host.drive(engine.open())
            stack.callback(close)
            self._running, self._closing = (host, endpoint), (threading.Lock(), stack.pop_all())
        return self

    def close(self) -> None:
        """Refuse new messages, fail the tasks that outlast the `grace_period`, and end streams."""
        if (closing := self._closing) and self._process == os.getpid():
            with closing[0]:
                closing[1].close()

    def _closed(self) -> None:
        self._running, self._closing, self._entered = None, None, False

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __call__(self, request: ServerRequest) -> ServerResponse | StreamResponse:
        if (running := self._running) is None or self._process != os.getpid():
            raise self._not_running()
        host, endpoint = running
        reply = host.drive(endpoint.handle(request))
        if isinstance(reply, ServerResponse):
            return reply

        def produce(stream: http.ResponseStream) -> None:
            if not host.drive(reply.work(), stream):
                stream.abort()

        return StreamResponse.sse(produce, headers=reply.headers)

    def wsgi(self, *, limits: Limits | None = None, log: TrafficLog | None = None) -> http.WSGIApp:
        """Return a WSGI application. Each process that serves it has to enter the block."""
        return http.WSGIApp(self, limits=limits, log=log)


@contextmanager
def serve(
    agent: Agent | AgentApp,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    limits: Limits | None = None,
    log: TrafficLog | None = None,
) -> Iterator[http.Server]:
    """Serve an agent in background threads while the block runs. Port 0 picks a free one."""
    app = agent if isinstance(agent, AgentApp) else AgentApp(agent)
    with app, http.serve(app, host=host, port=port, tls=tls, limits=limits, log=log) as server:
        try:
            yield server
        finally:
            app.close()  # First, so that clients hear what became of their tasks.
