"""ACP agents, for threads."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from sansio import acp
from sansio.jsonrpc import Request

from ...common._binding import parameters_of
from ...common.acp import _agent as common
from ...common.acp import _context as contexts
from .._face import Face, blocks
from .._runtime import Threads

if TYPE_CHECKING:
    from .._transport import AnyTransport

R = TypeVar("R")
_Async = contexts.AgentContext


class AgentContext(contexts.AgentContextBase):
    __doc__ = _Async.__doc__

    _rt: Threads

    @property
    def _inner(self) -> Self:  # For `blocks`. A context is its own face, which spares a wrapper.
        return self

    def _run(self, coroutine: Coroutine[Any, Any, R]) -> R:
        return self._rt.run(coroutine)

    plan = blocks(_Async.plan)
    start_tool_call = blocks(_Async.start_tool_call)
    update_tool_call = blocks(_Async.update_tool_call)
    request_permission = blocks(_Async.request_permission)
    read_text_file = blocks(_Async.read_text_file)
    write_text_file = blocks(_Async.write_text_file)
    run_command = blocks(_Async.run_command)
    notify = blocks(_Async.notify)
    sleep = blocks(_Async.sleep)

    def update(self, update: acp.SessionUpdate) -> None:
        with self._rt.lock:
            if self._driver.ready():
                self._driver.update(self._session or self.session, update)
                return
        self._run(self._update(update))

    def say(self, text: str) -> None:
        self.update(acp.AgentMessageChunk(acp.TextContent(text)))

    def think(self, text: str) -> None:
        self.update(acp.AgentThoughtChunk(acp.TextContent(text)))

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        return self._run(self._call(request, params, timeout))

    update.__doc__, say.__doc__ = _Async.update.__doc__, _Async.say.__doc__
    think.__doc__, call.__doc__ = _Async.think.__doc__, _Async.call.__doc__


class Turn(contexts.TurnBase, AgentContext):
    __doc__ = contexts.Turn.__doc__


class _ThreadAgent(common.Agent):
    _contexts = AgentContext, Turn


class Serves(Face):
    def serve(self, transport: AnyTransport | None = None) -> None:
        self._run(self._inner.serve(transport))

    serve.__doc__ = common.Agent.serve.__doc__


class Agent(Serves, of=common.Agent):
    @parameters_of(common.Agent[AgentContext, Turn])
    def __init__(self, *args: Any, **options: Any) -> None:
        self._wrap(_ThreadAgent(Threads(), *args, **options), owned=False)
