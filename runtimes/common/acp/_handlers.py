"""What ACP's two sides share: the table of a user's handlers, and the base of their contexts."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar, overload

from sansio.jsonrpc import Notification, Request
from sansio.jsonrpc._jobs import cancelled_error, route

from .._runtime import Runtime, Signal
from .._waits import check_callback, until
from ..jsonrpc._crew import Handling

LOGGER = logging.getLogger("sansio.acp")

Params = TypeVar("Params")
Context = TypeVar("Context")
R = TypeVar("R")
Handler: TypeAlias = Callable[[Params, Context], R | Awaitable[R]] | None


class Handlers(dict[str, Callable[..., Any]]):
    """Handlers by method name. `handled` names the same methods as the connections take them."""

    def __init__(self, rt: Runtime, *tables: Mapping[Any, Any] | None) -> None:
        given = {k: v for table in tables for k, v in (table or {}).items() if v is not None}
        self.handled = list(given)
        for key, handler in given.items():
            self[method := route(key, handler)[0]] = handler
            check_callback(rt, f"the handler of {method}", handler)


class Caller:
    """The methods by which a client, or an agent's handler, sends any message at all."""

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self: Any, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Make any call, given as a typed request or as a method and params, and return its result.

        Use it for an extension, or for a standard request that no other method sends in full. It
        raises as `Peer.call` does, and `acp.CapabilityError` for what was not advertised.
        """
        return await self._call(request, params, timeout)

    async def notify(self: Any, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification, given as a typed one or as a method and params.

        This waits only while the other side is behind with its reading. It raises
        `ConnectionClosed` if the connection has ended.
        """
        await self._driver.notify(notification, params)


class ContextBase(Handling):
    """A context has no face of its own on threads: the blocking class is a subclass of this."""

    _rt: Runtime
    _woken: Signal | None = None

    async def _sleep(self, seconds: float) -> None:
        """Wait for `seconds`. A cancel ends the wait, and with it the handler.

        On threads the cancel is raised as an `RPCError`, which the handler is to let through.
        """
        self._woken = self._woken or self._rt.signal()
        if await until(self._rt, self._woken, lambda: self.cancelled, seconds):
            await self._rt.check_cancelled()
            raise cancelled_error()  # The caller is a task or thread beside the handler.

    def _cancel(self) -> None:
        super()._cancel()
        if self._woken:
            self._woken.notify_all()
