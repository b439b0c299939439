"""The A2A server, on threads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, Concatenate, Self

import attrs

from sansio.a2a.server import Agent
from sansio.http.server import Limits, ServerRequest, ServerResponse, StreamResponse

from ...common import a2a as common
from ...common._binding import P, imitate, parameters_of
from .._face import Closes, Shown, blocks, show
from .._runtime import Threads
from ..http import ResponseStream, Server, WSGIApp
from ._context import TaskContext

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog


class _Block(AbstractContextManager[Any]):
    """A `with` block for a common function's `async with` block."""

    def __init__(self, rt: Threads, block: AbstractAsyncContextManager[Any]) -> None:
        self._run, self._block = rt.run, block

    def __enter__(self) -> Any:
        return show(self._run(self._block.__aenter__()))

    def __exit__(self, *exc_info: Any) -> bool | None:
        return self._run(self._block.__aexit__(*exc_info))


class StoredTasks(Closes, of=common.StoredTasks):
    @parameters_of(common.StoredTasks)
    def __init__(self, *args: Any, **options: Any) -> None:
        self._become(common.StoredTasks(Threads(), *args, **options))

    def _become(self, inner: common.StoredTasks) -> None:
        inner._context = TaskContext
        self._wrap(inner, owned=False)

    def open(self) -> Self:
        """Do what entering the `with` block does, and return this object. Call `close` later.

        Use it where there is no block to enter, as in the hook that starts a WSGI worker.
        """
        return self.__enter__()

    def take(
        self, task_id: str, *, timeout: float | None = None, wait: float | None = None
    ) -> AbstractContextManager[TaskContext]:
        return _Block(self._rt, self._inner.take(task_id, timeout=timeout, wait=wait))

    take.__doc__ = common.StoredTasks.take.__doc__
    delete_task = blocks(common.StoredTasks.delete_task)
    close = blocks(common.StoredTasks.aclose)


class AgentApp(StoredTasks, of=common.AgentApp):
    agent = Shown[Agent[TaskContext]]()

    @parameters_of(common.AgentApp[TaskContext])
    def __init__(self, *args: Any, **options: Any) -> None:
        self._become(common.AgentApp(Threads(), *args, **options))

    def __call__(self, request: ServerRequest) -> ServerResponse | StreamResponse[ResponseStream]:
        """Answer one HTTP request. Outside the `with` block, raise `RequestRejected` with a 503."""
        reply: ServerResponse | StreamResponse[Any] = self._run(self._inner(request))
        if isinstance(reply, ServerResponse):
            return reply
        produce: Any = reply.producer  # Middleware that wraps it expects a plain function.
        return attrs.evolve(reply, producer=lambda stream: self._run(produce(stream)))

    def wsgi(self, *, limits: Limits | None = None, log: TrafficLog | None = None) -> WSGIApp:
        """Return a WSGI application that serves this agent, for a host with threads.

        Each process that serves it must call `open` after it has forked, and `close` when it
        stops. `limits` and `log` are as for `WSGIApp`.
        """
        return WSGIApp(self, limits=limits, log=log)


def _serving(
    function: Callable[Concatenate[Any, Any, P], AbstractAsyncContextManager[Any]],
) -> Callable[Concatenate[Agent[TaskContext] | AgentApp, P], AbstractContextManager[Server]]:
    def serve(agent: Agent[TaskContext] | AgentApp, *args: Any, **options: Any) -> Any:
        app = agent if isinstance(agent, AgentApp) else AgentApp(agent)
        return _Block(app._rt, function(app._rt, app._inner, *args, **options))

    return imitate(serve, function)  # type: ignore[no-any-return]


serve = _serving(common.serve)
