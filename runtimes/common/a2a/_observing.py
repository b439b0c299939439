"""The A2A server's spans and metrics. Like `_telemetry`, it costs nothing without a provider."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from sansio.a2a.server._run import Run

from .._telemetry import current, mark, tracer

_SECONDS = [0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600]


def note_call(method: str, refusal: Exception | None) -> None:
    """Name the present span, which `AgentApp` began before the request was read."""
    if tracer():
        from opentelemetry.trace import get_current_span

        span = get_current_span()
        if method:
            span.update_name(method)
            span.set_attribute("rpc.method", method)
        if refusal:
            mark(span, refusal)


def note_failed_push(error: Exception) -> None:
    if meters := _meters():
        reason = getattr(error, "status", None) or type(error).__qualname__.lstrip("_")
        meters.failed_pushes.add(1, {"error.type": str(reason)})


def holding(run: Run) -> AbstractContextManager[object]:
    """Measure a handler's time with a task, or that of whoever has taken it."""
    return _holding(run) if tracer() or _meters() else nullcontext()


@contextmanager
def _holding(run: Run) -> Iterator[None]:
    from opentelemetry.trace import INVALID_SPAN, StatusCode

    active, meters, clock = tracer(), _meters(), run.engine.host.monotonic
    span, began = active.start_span("a2a.task") if active else INVALID_SPAN, clock()
    if meters:
        meters.running.add(1)
    try:
        with current(span) if active else nullcontext():
            yield
    finally:
        outcome = {"a2a.task.outcome": run.outcome}
        if meters:
            meters.running.add(-1)
            meters.outcomes.add(1, outcome)
            meters.durations.record(clock() - began, outcome)
        span.set_attributes({**outcome, "a2a.task.id": run.feed.id})
        if run.outcome == "failed":
            span.set_status(StatusCode.ERROR)
        span.end()


def _meters() -> SimpleNamespace | None:
    get = getattr(sys.modules.get("opentelemetry.metrics"), "get_meter_provider", None)
    return get and _meters_of(get())


@functools.cache
def _meters_of(provider: Any) -> SimpleNamespace | None:
    if type(provider).__name__ in ("NoOpMeterProvider", "_ProxyMeterProvider"):
        return None
    meter = provider.get_meter("sansio")
    count, gauge = meter.create_counter, meter.create_up_down_counter
    return SimpleNamespace(
        running=gauge("sansio.a2a.task.running", "{task}", "Tasks being worked on"),
        outcomes=count("sansio.a2a.task.outcomes", "{task}", "How work on a task ended"),
        failed_pushes=count("sansio.a2a.push.failures", "{try}", "Failed calls of webhooks"),
        durations=meter.create_histogram(
            "sansio.a2a.task.duration",
            "s",
            "How long work on a task took",
            explicit_bucket_boundaries_advisory=_SECONDS,
        ),
    )
