"""Carries W3C trace context to and from OpenTelemetry, if that is installed."""

from collections.abc import Iterator
from contextlib import contextmanager

try:
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    _propagator: "TraceContextTextMapPropagator | None" = TraceContextTextMapPropagator()
except ImportError:
    _propagator = None


@contextmanager
def continue_trace(traceparent: str) -> Iterator[None]:
    if _propagator is None:
        yield
        return
    token = context.attach(_propagator.extract({"traceparent": traceparent}))
    try:
        yield
    finally:
        context.detach(token)


def current_trace() -> dict[str, str]:
    """The `_meta` members that make a call part of the current trace."""
    members: dict[str, str] = {}
    if _propagator is not None:
        _propagator.inject(members)
    return members
