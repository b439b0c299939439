"""An agent as an HTTP application, and on the built-in server."""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

import attrs

from sansio.a2a.server import Agent, PushPolicy, TaskLimits
from sansio.a2a.server._card import requires_credentials
from sansio.a2a.server._effects import Work, query
from sansio.a2a.server._endpoint import Endpoint
from sansio.a2a.server._engine import Engine
from sansio.a2a.server._run import Run
from sansio.a2a.server._settings import Settings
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
from ._tasks import StoredTasks

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog

_PUBLIC_ONLY = PushPolicy()


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class AppOptions(TypedDict, total=False):
    """The options of an `AgentApp`, which describes them."""

    store: Store | str
    public_url: str | None
    versions: Iterable[str]
    push: PushPolicy | None
    push_tls: ssl.SSLContext | None
    deduplicate: bool
    limits: TaskLimits | None
    open_list: bool
    auth_in_front: bool
    renamed_from: str | None
    double_base64: bool | None
    sign_card: Callable[[dict[str, Any]], dict[str, Any]] | None


class AgentApp(StoredTasks):
    """An agent as an HTTP application. It answers only inside its `with` block.

    The block owns the handlers, the lease and the pushes. Leaving it normally lets running tasks
    finish, for up to the limits' `grace_period`.

    Args:
        agent: The card and the handler.
        store: A URL, or an open store that stays yours to close. It records the name on the card,
            and refuses any other agent with a `StoreError`.
        public_url: What the card advertises, in place of the request's own address.
        versions: Those of the protocol that are served.
        push: Which webhooks may be called. None turns push notifications off.
        push_tls: Verifies webhooks, in place of the system's authorities.
        deduplicate: A caller's repeated message id gives its task, and the handler is not called.
        limits: What tasks are allowed.
        open_list: Without authentication, let anyone list everyone's tasks.
        auth_in_front: Declares that a gateway checks the credentials that the card requires.
            Without that or an authenticator, such a card is refused.
        renamed_from: The agent's earlier name, whose store this agent takes over.
        double_base64: Whether 0.3 over HTTP+JSON has a file's bytes in base64 twice. By default it
            has for Python's SDKs, whose User-Agent is `python-httpx`, and for nobody else.
        sign_card: Given a card's JSON as it is served, returns it signed. It needs `public_url`.
    """

    def __init__(
        self,
        rt: Runtime,
        agent: Agent[TaskContext],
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
            public_url=public_url,
            versions=versions,
            deduplicate=deduplicate,
            open_list=open_list,
            double_base64=double_base64,
            sign_card=sign_card,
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
        self._endpoint = Endpoint(engine, self.agent, self._settings, partial(self._begin, host))
        return host, engine

    def _begin(self, host: Host, run: Run) -> None:
        try:  # From the request's own task, so that the handler has its context variables.
            host.start(self._scope_for(run), self._handle, host, run)
        except RuntimeError as error:  # There is no thread to be had.
            run.raised(error)

    async def _handle(self, host: Host, run: Run) -> None:
        with telemetry.holding(run):
            await self._call_handler(host, run)

    async def _call_handler(self, host: Host, run: Run) -> None:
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

    async def __call__(
        self, request: ServerRequest
    ) -> ServerResponse | StreamResponse[ResponseStream]:
        """Answer a request. Outside the `with` block, raise `RequestRejected` with a 503."""
        self._expect_credential(request)
        if self._open is None or self._endpoint is None or self._process != os.getpid():
            raise self._not_running()
        host = self._open[0]
        with telemetry.serving(span := telemetry.a2a_call(request.path, request.headers)):
            reply = await host.drive(self._endpoint.handle(request), None, request)
        if isinstance(reply, ServerResponse):
            if span:
                span.end()
            return reply
        events = _Events(host, reply.work)
        if span:  # If the client has left by now, the producer is dropped without being run.
            events.ended = weakref.finalize(events, span.end)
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

    def __init__(self, host: Host, work: Callable[[], Work[bool]]) -> None:
        self._rt, self._host, self._work = host._rt, host, work
        self.ended: Callable[[], object] = bool

    async def produce(self, stream: ResponseStream) -> None:
        try:
            if not await self._host.drive(self._work(), stream):
                stream.abort()
        finally:
            self.ended()


class _Guarded:
    """An application that web pages can call only from the allowed origins."""

    def __init__(self, app: AgentApp, cors: Iterable[str]) -> None:
        self._rt, self._app = app._rt, app
        exposed = "A2A-Extensions, X-A2A-Extensions, ETag, Retry-After, WWW-Authenticate"
        self._origins = Origins(app._settings.public_url, cors, exposed, "cors= (--cors)")

    async def answer(
        self, request: ServerRequest
    ) -> ServerResponse | StreamResponse[ResponseStream]:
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
    """Serve an agent on the built-in HTTP server while the block runs, and give that `Server`.

    Pass an `AgentApp` for any setting but the default. Port 0 picks a free one, and `tls`, `limits`
    and `log` are as for `http.serve`. A request from a web page is refused, unless the page's
    origin is that of the app's `public_url`, or is in `cors`.

    Leaving the block normally lets running tasks and their streams finish, for up to 25 seconds by
    default. An exception or a cancel fails them at once.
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
