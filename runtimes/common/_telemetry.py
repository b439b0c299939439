"""OpenTelemetry's spans and metrics, by its conventions for RPC.

Nothing here imports OpenTelemetry unless the program has. No span gets params, results, message
text, headers or an error's message, since any of those may be private.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

    from sansio.a2a.server._run import Run

T = TypeVar("T")

_NOTHING = nullcontext()
_A2A_CALL: ContextVar[Span | None] = ContextVar("sansio.a2a.span", default=None)
_SECONDS = [0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600]


def tracer() -> Tracer | None:
    """Return the library's tracer, if the program has set a provider."""
    # Another thread may be half-way into that import.
    get = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    return get and _tracer_of(get())


@functools.cache
def _tracer_of(provider: Any) -> Tracer | None:
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    idle = isinstance(provider, NoOpTracerProvider | ProxyTracerProvider)
    return None if idle else provider.get_tracer("sansio")


def begin(kind: str, system: str, method: str | None, carrier: object = None) -> Span:
    """Start the span of a call, on its "CLIENT" or its "SERVER". `method` is None if unknown."""
    from opentelemetry.trace import SpanKind

    active = tracer()
    assert active
    attributes = {"rpc.system.name": system, "rpc.method": method or "_OTHER"}
    return active.start_span(method or system, _context_from(carrier), SpanKind[kind], attributes)


def end(span: Span, error: BaseException | None = None) -> None:
    if error is not None:
        _mark(span, error)
    span.end()


def _mark(span: Span, error: BaseException) -> None:
    from opentelemetry.trace import StatusCode

    if isinstance(error, Exception):  # Anything else is a cancel, or the end of the program.
        span.set_status(StatusCode.ERROR)
        span.set_attribute("error.type", type(error).__qualname__)
        if isinstance(code := getattr(error, "code", None), int):
            span.set_attribute("rpc.status_code", str(int(code)))


def current(span: Span) -> AbstractContextManager[object]:
    from opentelemetry.trace import use_span

    return use_span(span, record_exception=False, set_status_on_exception=False)


def carrier_of(span: Span) -> dict[str, str]:
    """Return `traceparent` and its like, which make the peer's spans children of this one."""
    from opentelemetry import propagate, trace

    propagate.inject(carrier := dict[str, str](), trace.set_span_in_context(span))
    return carrier


def _context_from(carrier: Any) -> Any:
    """Return the present context, with the peer's trace if `carrier` has one."""
    from opentelemetry import context, propagate, trace

    fields = propagate.get_global_textmap().fields if hasattr(carrier, "get") else ()
    given = {name: value for name in fields if isinstance(value := carrier.get(name), str)}
    theirs, ours = propagate.extract(given, context.get_current()), context.get_current()
    traces = {trace.get_current_span(each).get_span_context().trace_id for each in (theirs, ours)}
    # A web framework's own instrumentation may have continued the trace already.
    return ours if len(traces) == 1 else theirs


def continuing(headers: object) -> AbstractContextManager[object]:
    """Make the spans of a block part of the trace that a request's headers name."""
    return _continuing(headers) if tracer() else _NOTHING


@contextmanager
def _continuing(headers: object) -> Iterator[None]:
    from opentelemetry import context

    token = context.attach(_context_from(headers))
    try:
        yield
    finally:
        context.detach(token)


# Calls over HTTP


def traced(flow: Generator[Any, Any, T], system: str, method: Any) -> Generator[Any, Any, T]:
    """Make one span of a client's flow, with its retries, and put it in each request's headers."""
    return _traced(flow, system, name_of(method)) if method and tracer() else flow


def name_of(method: Any) -> str:
    return str(getattr(method, "METHOD", None) or getattr(method, "name", method))


def _traced(flow: Generator[Any, Any, T], system: str, method: str) -> Generator[Any, Any, T]:
    import attrs

    from sansio.http.flows import Open

    span, failure = begin("CLIENT", system, method), None
    headers, outcome = carrier_of(span), None
    step: Callable[[Any], Any] = flow.send
    try:
        while True:
            effect = step(outcome)
            if type(effect) is Open:
                request = effect.request.replace(headers=effect.request.headers | headers)
                effect = attrs.evolve(effect, request=request)
            try:
                step, outcome = flow.send, (yield effect)
            except Exception as error:
                step, outcome = flow.throw, error
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    except Exception as error:
        failure = error
        raise
    finally:
        flow.close()
        end(span, failure)


# The A2A server


def a2a_call(path: str, headers: object) -> Span | None:
    """Start the span of a request, which `serving` is given next. A card or a probe has none."""
    if not tracer() or path.endswith("/healthz") or "/.well-known/" in path:
        return None
    return begin("SERVER", "a2a", None, headers)


def serving(span: Span | None) -> AbstractContextManager[object]:
    """Have what the core notes in a block go to `span`, which ends if the block fails."""
    return _serving(span) if span else _NOTHING


@contextmanager
def _serving(span: Span) -> Iterator[None]:
    token = _A2A_CALL.set(span)
    try:
        with current(span):
            yield
    except BaseException as error:
        end(span, error)
        raise
    finally:
        _A2A_CALL.reset(token)


def note_call(method: str) -> None:
    if span := _A2A_CALL.get():
        span.update_name(method)
        span.set_attribute("rpc.method", method)


def note_refusal(error: Exception) -> None:
    if span := _A2A_CALL.get():
        _mark(span, error)


def note_failed_push(error: Exception) -> None:
    if meters := _meters():
        reason = getattr(error, "status", None) or type(error).__qualname__.lstrip("_")
        meters.failed_pushes.add(1, {"error.type": str(reason)})


def holding(run: Run) -> AbstractContextManager[object]:
    """Measure a handler's time with a task, or that of whoever has taken it."""
    return _holding(run) if tracer() or _meters() else _NOTHING


@contextmanager
def _holding(run: Run) -> Iterator[None]:
    active, meters, clock = tracer(), _meters(), run.engine.host.monotonic
    span, began = active and active.start_span("a2a.task"), clock()
    if meters:
        meters.running.add(1)
    try:
        with current(span) if span else _NOTHING:
            yield
    finally:
        outcome = {"a2a.task.outcome": run.outcome}
        if meters:
            meters.running.add(-1)
            meters.outcomes.add(1, outcome)
            meters.durations.record(clock() - began, outcome)
        if span:
            from opentelemetry.trace import StatusCode

            span.set_attributes({**outcome, "a2a.task.id": run.feed.id})
            if run.outcome == "failed":
                span.set_status(StatusCode.ERROR)
            span.end()


class _Meters(NamedTuple):
    running: Any
    outcomes: Any
    durations: Any
    failed_pushes: Any


def _meters() -> _Meters | None:
    get = getattr(sys.modules.get("opentelemetry.metrics"), "get_meter_provider", None)
    return get and _meters_of(get())


@functools.cache
def _meters_of(provider: Any) -> _Meters | None:
    if type(provider).__name__ in ("NoOpMeterProvider", "_ProxyMeterProvider"):
        return None
    meter = provider.get_meter("sansio")
    return _Meters(
        meter.create_up_down_counter("sansio.a2a.task.running", "{task}", "Tasks being worked on"),
        meter.create_counter("sansio.a2a.task.outcomes", "{task}", "How work on a task ended"),
        meter.create_histogram(
            "sansio.a2a.task.duration",
            "s",
            "How long work on a task took",
            explicit_bucket_boundaries_advisory=_SECONDS,
        ),
        meter.create_counter("sansio.a2a.push.failures", "{try}", "Failed calls of webhooks"),
    )
