"""What ACP's two sides share over a JSON-RPC peer."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sansio import LocalProtocolError
from sansio.acp import _methods as methods
from sansio.jsonrpc import ErrorCode, InvalidMessage, Job, Notification, RPCError, ValidationError
from sansio.jsonrpc._dispatch import _route
from sansio.jsonrpc._model import message_reader

from ._peer import BaseContext
from ._turns import BaseTurnPeer

LOGGER = logging.getLogger("sansio.acp")

Handler = Callable[..., Any]


class Route(NamedTuple):
    handler: Handler
    model: Any = None  # The class of an extension's params, if it has one.


def routes(
    named: Mapping[str, Handler | None], handlers: Mapping[Any, Handler] | None, blocking: bool
) -> dict[str, Route]:
    """Join the handlers that have a keyword with those given by method name or class."""
    found = {method: Route(handler) for method, handler in named.items() if handler}
    for key, handler in (handlers or {}).items():
        method, route = _route(key, handler)
        found[method] = Route(*route)
    for method, (handler, _) in found.items():
        if not callable(handler) or (blocking and inspect.iscoroutinefunction(handler)):
            kind = "a plain function on the blocking runtime" if blocking else "a function"
            raise TypeError(f"the handler of {method} must be {kind}")
    return found


def typed(message: Any, params: Any, standard: Mapping[str, str]) -> tuple[Any, Any]:
    """Give a standard method that is spelled by its name its model, so that no rule is skipped."""
    if not isinstance(message, str) or message not in standard:
        return message, params
    try:
        return message_reader(methods.model_of(message))(params), None
    except ValidationError as error:
        raise LocalProtocolError(f"invalid params of {message}: {error}") from None


class ACPPeer(BaseTurnPeer):
    """Hands every message to `_receive`, in wire order, and every handler's end to `_settle`."""

    def __init__(self, transport: Any, routes: dict[str, Route], **options: Any) -> None:
        self._routes = routes
        super().__init__(transport, fallback=bool, cancellation="acp", batches=False, **options)

    def _receive(self, job: Job) -> BaseContext[Any] | None:
        """Deal with a job, or return a context whose `_work` is to run."""
        raise NotImplementedError

    def _settle(self, context: Any, outcome: Any) -> None:
        """Call `_respond` with what a handler's result or exception amounts to."""
        raise NotImplementedError

    def _begin(self, job: Job) -> BaseContext[Any] | None:
        try:
            return self._receive(job)
        except ValidationError as error:
            if job.request is None:
                self._report(InvalidMessage(f"invalid params of {job.method!r:.80}: {error}"))
                self._dispatcher.finish(job)
            else:
                reason, data = f"invalid params: {error}", {"path": error.path}
                self._dispatcher.fail(job, RPCError(ErrorCode.INVALID_PARAMS, reason, data))
        except Exception as error:
            self._dispatcher.fail(job, error)
        return None

    def _fits(self, job: Job, model: Any) -> bool:
        """Whether a job is the request or notification that `model` is. If not, it is over."""
        if model and issubclass(model, Notification) == (job.request is None):
            return True
        if job.request is not None:
            raise methods.no_such_method(job.method)
        self._dispatcher.finish(job)
        return False

    def _employ(self, context: Any, handler: Handler, *args: Any) -> Any:
        self._active[context._job] = context
        context._work = self._work(handler, *args)
        return context

    def _defer(self, context: Any) -> None:
        """Leave a request open with no task, until someone calls `_finish`."""
        self._active[context._job] = context
        self._dispatcher.release(context._job)

    def _finish(self, context: BaseContext[Any], result: Any) -> None:
        self._settle(context, result)

    def _fail(self, context: BaseContext[Any], error: BaseException) -> None:
        if isinstance(error, Exception):
            self._settle(context, error)
        else:
            super()._fail(context, error)

    def _respond(self, context: Any, outcome: Any) -> None:
        self._active.pop(context._job, None)
        if isinstance(outcome, Exception):
            self._dispatcher.fail(context._job, outcome)
        else:
            self._dispatcher.finish(context._job, outcome)

    def _push(self) -> None:
        """Write what is queued without waiting for more, and wake whoever it concerns."""
        if not self._dispatcher._queue:
            self._burst_ends = 0.0
        self._flush()
        self._changed.notify_all()
