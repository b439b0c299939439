"""An agent as an HTTP application, and on the built-in server."""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import attrs

from sansio.a2a.server import Agent, PushPolicy, TaskLimits
from sansio.a2a.server._agent import ContextT, Settings
from sansio.a2a.server._card import requires_credentials
from sansio.a2a.server._effects import Work, query
from sansio.a2a.server._endpoint import PUBLIC_PATHS, Endpoint
from sansio.a2a.server._engine import Engine
from sansio.a2a.server._run import Run
from sansio.http.server import (
    Limits,
    RequestRejected,
    ServerRequest,
    ServerResponse,
    StreamResponse,
)
from sansio.http.server._origins import Origins, preflight

from ...stores import Store, StoreError
from .. import _telemetry as telemetry
from .._runtime import Runtime
from ..http import ResponseStream, Server
from ..http._server import start
from ._context import TaskContext
from ._host import Host, logger
from ._observing import holding
from ._tasks import StoredTasks

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog

_PUBLIC_ONLY = PushPolicy()
_Reply: TypeAlias = ServerResponse | StreamResponse[ResponseStream]


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class AgentApp(StoredTasks, Generic[ContextT]):
    """An agent as an HTTP application, with the settings of its server.

    Pass it to `serve`, or mount it under an ASGI or a WSGI host. It answers requests only inside
    its `with` block, which `serve` enters for you. The block owns the running handlers, the lease
    in the store, and the pushes. Leaving it normally lets running tasks finish, for up to the
    `grace_period` of `limits`.

    Args:
        agent: The card and the handler.
        store: Where tasks are kept: a URL for `open_store`, or an open store that stays yours to
            close.
        public_url: The address that the card gives. By default it is the one that each request
            was sent to.
        versions: The versions of the protocol that are served.
        push: Which webhooks may be called. None turns push notifications off.
        push_tls: The TLS context that verifies webhooks, in place of the system's authorities.
        deduplicate: Answer a caller's repeated message id with the task of the first message,
            and do not call the handler again. Without authentication callers cannot be told
            apart, so there an id that is not a random UUID counts only with the same message.
        limits: What tasks are allowed.
        open_list: Without authentication, let anyone list everyone's tasks.
        auth_in_front: Declares that a gateway checks the credentials that the card requires.
        renamed_from: The agent's earlier name, whose store this agent takes over.
        double_base64: Whether 0.3 over HTTP+JSON has a file's bytes in base64 twice. By default it
            has for Python's SDKs, whose User-Agent is `python-httpx`, and for nobody else.
        sign_card: Is given the card's JSON as it is served, and returns it signed, as the result
            of `card_signer` does. It needs `public_url`.

    Raises:
        ValueError: An option is not valid, or the card requires credentials and nothing would
            check them.
        StoreError: On entering the block, the store cannot be used or belongs to another agent.
    """

    def __init__(
        self,
        rt: Runtime,
        agent: Agent[ContextT],
        *,
        store: Store | str = "memory:",
        public_url: str | None = None,
        versions: Iterable[str] = ("1.0", "0.3"),
        push: PushPolicy | None = _PUBLIC_ONLY,
        push_tls: ssl.SSLContext | None = None,
        deduplicate: bool = False,
        limits: TaskLimits | None = None,
        open_list: bool = False,
        auth_in_front: bool = False,
        renamed_from: str | None = None,
        double_base64: bool | None = None,
        sign_card: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"expected an Agent(card, handler), not {type(agent).__name__}")
        if requires_credentials(agent.card) and not (agent.authenticate or auth_in_front):
            raise ValueError(
                "the card requires credentials, and nothing would check them: give the Agent "
                "authenticate=, or say auth_in_front=True (--auth-in-front) if a gateway does"
            )
        super().__init__(rt, store, limits=limits)
        self.agent = agent
        self._push, self._push_tls, self._renamed_from = push, push_tls, renamed_from
        self._settings = Settings(
            agent, public_url, versions, deduplicate, open_list, double_base64, sign_card
        )
        self._endpoint: Endpoint | None = None

    def _check_handler(self) -> None:
        handler = self.agent.handler
        if is_async(handler) and not self._rt.suspends:
            raise TypeError("the handler is async, so serve it with sansio.runtimes.aio.a2a")
        # A lambda or another callable may well return something to await.
        handler = inspect.unwrap(handler, stop=is_async)
        plain = inspect.isfunction(handler) and handler.__name__ != "<lambda>"
        if plain and not is_async(handler) and self._rt.suspends:
            raise TypeError("the handler is plain, so serve it with sansio.runtimes.blocking.a2a")

    async def _assemble(self, store: Store) -> tuple[Host, Engine]:
        self._check_handler()
        timeout = self._push.timeout if self._push else None
        host = Host(self._rt, store, self._limits.lease, tls=self._push_tls, total_timeout=timeout)
        name = self.agent.card.name
        if (known := await host.drive(query(store.record_agent, name, self._renamed_from))) != name:
            raise StoreError(
                f"the store belongs to the agent {known!r}, not {name!r}: give each agent its own, "
                f"or say renamed_from={known!r} (--renamed-from) if this is the same one"
            )
        engine = Engine(host, store, self._limits, self._push)
        self._endpoint = Endpoint(engine, self._settings, partial(self._begin, host))
        return host, engine

    def _begin(self, host: Host, run: Run) -> None:
        try:  # From the request's own task, so that the handler has its context variables.
            host.start(self._scope_for(run), self._handle, host, run)
        except RuntimeError as error:  # There is no thread to be had.
            run.raised(error)

    async def _handle(self, host: Host, run: Run) -> None:
        with holding(run):
            try:
                if not run.started:
                    await host.drive(run.wait_to_start())
                run.check()
                result = await self._rt.handle(self.agent.handler, self._context(run, host))
            except BaseException as error:
                cancelled, rest = BaseExceptionGroup("", [error]).split(self._rt.cancelled)
                if cancelled is None or not run.over:
                    run.raised(error)  # On asyncio, awaiting a cancelled future comes here too.
                elif rest is not None:
                    run.raised(rest)
                if isinstance(error, GeneratorExit | KeyboardInterrupt) and self._rt.suspends:
                    raise
            else:
                run.returned(result)

    async def __call__(self, request: ServerRequest) -> _Reply:
        """Answer one HTTP request, as a server or your own middleware asks it to.

        Outside the `with` block it raises `RequestRejected`, with a 503 that says why.
        """
        self._expect_credential(request)
        if self._open is None or self._endpoint is None or self._process != os.getpid():
            raise self._not_running()
        host, work = self._open[0], self._endpoint.handle(request)
        is_traced = telemetry.tracer() and not request.path.endswith(PUBLIC_PATHS)
        with ExitStack() as ending:
            if span := is_traced and telemetry.begin("SERVER", "a2a", None, request.headers):
                ending.push(lambda _, error, __: telemetry.end(span, error))
            with telemetry.current(span) if span else nullcontext():
                reply = await host.drive(work, None, request)
            if isinstance(reply, ServerResponse):
                return reply
            events = _Events(host, reply.work, ending.pop_all().close)
            return StreamResponse.sse(events.produce, headers=reply.headers)

    def _expect_credential(self, request: ServerRequest) -> None:
        """A client sends its credential with any request, even one that is refused unread."""
        if self.agent.authenticate:
            request.confidential()

    def _not_running(self) -> RequestRejected:
        block = "async with" if self._rt.suspends else "with"
        message = f"the agent is not running: its host must serve it inside `{block} app:`"
        if self._process not in (0, os.getpid()):
            message += ", entered after the process has forked"
        logger.warning("%s", message)
        return RequestRejected(503, message)


class _Events:
    """A producer. On threads, the server finds the lock to take by the `_rt` of its object."""

    def __init__(self, host: Host, work: Work[bool], ended: Callable[[], object]) -> None:
        self._rt, self._host, self._work = host._rt, host, work
        # If the client has left by now, the producer is dropped without being run.
        self._ended = weakref.finalize(self, ended)

    async def produce(self, stream: ResponseStream) -> None:
        try:
            if not await self._host.drive(self._work, stream):
                stream.abort()
        finally:
            self._ended()


class _Guarded:
    """An application that web pages can call only from the allowed origins."""

    def __init__(self, app: AgentApp, cors: Iterable[str]) -> None:
        self._rt, self._app = app._rt, app
        exposed = "A2A-Extensions, X-A2A-Extensions, ETag, Retry-After, WWW-Authenticate"
        self._origins = Origins(app._settings.public_url, cors, exposed, "cors= (--cors)")

    async def answer(self, request: ServerRequest) -> _Reply:
        self._app._expect_credential(request)
        if not (headers := self._origins.admit(request)):
            return await self._app(request)
        try:
            reply = preflight(request) or await self._app(request)
        except RequestRejected as rejection:
            reply = rejection.response
        return attrs.evolve(reply, headers=reply.headers | headers)


@asynccontextmanager
async def serve(
    rt: Runtime,
    agent: Agent[TaskContext] | AgentApp,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    cors: Iterable[str] = (),
    limits: Limits | None = None,
    log: TrafficLog | None = None,
) -> AsyncIterator[Server]:
    """Serve an agent on the built-in HTTP server for the length of a `with` block.

    The block gets the `Server`, whose `url` is the agent's address. Leaving it normally lets
    running tasks and their streams finish, for up to 25 seconds by default. Leaving it by an
    exception or a cancel fails them at once.

    Args:
        agent: An `Agent`, or an `AgentApp` if you need other settings than the defaults.
        host: The address to bind.
        port: The port to bind. 0 picks a free one.
        tls: A server's TLS context, to serve https.
        cors: The origins of the web pages that may call the agent, beside that of its
            `public_url`. A request from any other page gets a 403.
        limits: The HTTP server's limits, such as the size of a request.
        log: Records the traffic.

    Raises:
        OSError: The address cannot be bound, or the store cannot be used.
    """
    app = agent if isinstance(agent, AgentApp) else AgentApp(rt, agent)
    guarded, server, rt = _Guarded(app, cors), None, app._rt
    try:
        async with app:  # It closes first, so that clients hear what became of their tasks.
            server = await rt.call(start, rt.new(), guarded.answer, host, port, tls, limits, log)
            yield server
    finally:
        if server:
            await rt.call(server.__aexit__, sys.exc_info()[0])
