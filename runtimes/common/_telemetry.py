"""OpenTelemetry's spans, by its conventions for RPC.

Nothing here imports OpenTelemetry unless the program has. No span gets params, results, message
text, headers or an error's message, since any of those may be private.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

T = TypeVar("T")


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
        mark(span, error)
    span.end()


def mark(span: Span, error: BaseException) -> None:
    """Record on a span that its call has failed."""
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
    return _continuing(headers) if tracer() else nullcontext()


@contextmanager
def _continuing(headers: object) -> Iterator[None]:
    from opentelemetry import context

    token = context.attach(_context_from(headers))
    try:
        yield
    finally:
        context.detach(token)


def traced(flow: Generator[Any, Any, T], system: str, method: Any) -> Generator[Any, Any, T]:
    """Make one span of a client's flow, with its retries, and put it in each request's headers."""
    return _traced(flow, system, name_of(method)) if method and tracer() else flow


def name_of(method: Any) -> str:
    return str(getattr(method, "METHOD", None) or getattr(method, "name", method))


def _traced(flow: Generator[Any, Any, T], system: str, method: str) -> Generator[Any, Any, T]:
    from sansio.http.flows import Open

    span = begin("CLIENT", system, method)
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
        mark(span, error)
        raise
    finally:
        flow.close()
        span.end()
