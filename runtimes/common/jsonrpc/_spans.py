"""Spans for a connection's calls and requests. It is loaded only if the program traces."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

from sansio.jsonrpc import Job

from .. import _telemetry as telemetry

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from ._crew import Handling
    from ._driver import Callback, Driver


class Spans:
    """Wraps the methods of one driver, so that the others pay nothing for each message."""

    def __init__(self, driver: Driver) -> None:
        self._calls: dict[int, Span] = {}
        self._jobs: dict[Job, Span] = {}
        # ACP has a place for a trace in its params, and a transport of POSTs in its headers.
        self._in_meta = hasattr(driver, "acp")
        self._headers: dict[int, Any] = getattr(driver.transport, "_headers_of_calls", {})
        for owner, name, wrapper in (
            (driver, "start", self._start),
            (driver, "abandon", self._abandon),
            (driver, "_begin", self._begin),
            (driver.crew, "employ", self._employ),
            (driver.dispatcher, "finish", self._finish),
            (driver.dispatcher, "fail", self._fail),
        ):
            setattr(owner, name, partial(wrapper, getattr(owner, name)))

    def _start(self, start: Any, request: Any, params: Any, callback: Callback) -> int:
        def ended(result: Any, error: Exception | None) -> None:
            self._end_call(call_id, error)
            callback(result, error)

        span = telemetry.begin("CLIENT", "jsonrpc", telemetry.name_of(request))
        call_id = -1
        carrier = telemetry.carrier_of(span)
        if self._in_meta and hasattr(request, "meta"):
            request = attrs.evolve(request, meta={**(request.meta or {}), **carrier})
        elif self._in_meta and isinstance(params, dict):
            params = {**params, "_meta": {**(params.get("_meta") or {}), **carrier}}
        try:
            call_id = int(start(request, params, ended))
        except BaseException as error:
            telemetry.end(span, error)
            raise
        span.set_attribute("jsonrpc.request.id", str(call_id))
        self._calls[call_id], self._headers[call_id] = span, carrier
        return call_id

    def _abandon(self, abandon: Any, call_id: int) -> Any:
        self._end_call(call_id, Abandoned())
        return abandon(call_id)

    def _end_call(self, call_id: int, error: Exception | None) -> None:
        if span := self._calls.pop(call_id, None):
            del self._headers[call_id]
            telemetry.end(span, error)

    def _begin(self, begin: Any, job: Job) -> Any:
        if job.request and job not in self._jobs:  # ACP may put a job off, and begin it again.
            params = job.request.params
            meta = params.get("_meta") if self._in_meta and isinstance(params, Mapping) else None
            span = self._jobs[job] = telemetry.begin("SERVER", "jsonrpc", job.method[:200], meta)
            span.set_attribute("jsonrpc.request.id", str(job.request.id)[:200])
        return begin(job)

    def _employ(self, employ: Any, handling: Handling, handler: Any, *args: Any) -> Any:
        span = self._jobs.get(handling._job)
        return employ(handling, partial(_within, span, handler) if span else handler, *args)

    def _finish(self, finish: Any, job: Job, result: Any = None) -> None:
        finish(job, result)  # If the result cannot be sent, this comes to `_fail`.
        if span := self._jobs.pop(job, None):
            telemetry.end(span)

    def _fail(self, fail: Any, job: Job, error: BaseException) -> None:
        if span := self._jobs.pop(job, None):
            telemetry.end(span, error)
        fail(job, error)


class Abandoned(Exception):
    """The `error.type` of a call that timed out or was cancelled."""


def _within(span: Span, handler: Callable[..., Any], *args: Any) -> Any:
    async def rest() -> Any:
        with telemetry.current(span):
            return await result

    with telemetry.current(span):
        result = handler(*args)
    return rest() if hasattr(result, "__await__") else result
