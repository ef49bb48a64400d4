"""Spans. Context travels in each message as a W3C `traceparent`, and no payload is recorded."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from ..model.errors import Failure
from ..model.records import Identity, Message

_tracer = trace.get_tracer("flowpost")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})")
_NOTHING = Context()

# A span with no parent would start a trace, so suppressing takes an unsampled one.
UNTRACED = trace.set_span_in_context(NonRecordingSpan(SpanContext(1, 1, is_remote=True)), _NOTHING)
UNTRACED_ID = 1


def enabled() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def ids_in(traceparent: str) -> SpanContext:
    if found := _TRACEPARENT.fullmatch(traceparent):
        return SpanContext(int(found[1], 16), int(found[2], 16), True, TraceFlags(int(found[3], 16)))
    return trace.INVALID_SPAN_CONTEXT


def context_of(traceparent: str) -> Context:
    return trace.set_span_in_context(NonRecordingSpan(ids_in(traceparent)), _NOTHING) if traceparent else _NOTHING


def traceparent_of(span: Span) -> str:
    ids = span.get_span_context()
    if not ids.is_valid or ids.trace_id == UNTRACED_ID:
        return ""
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"


def current() -> str:
    return traceparent_of(trace.get_current_span())


def start(name: str, kind: SpanKind, causes: Sequence[str], attributes: dict[str, AttributeValue]) -> Span:
    """A child of the first cause, with links to the others."""
    links = [Link(ids_in(each)) for each in causes[1:129]]
    return _tracer.start_span(name, context_of(causes[0] if causes else ""), kind, attributes, links)


def messaging(operation: str, kind: str, message: Message) -> dict[str, AttributeValue]:
    return {
        "messaging.system": "flowpost",
        "messaging.operation.name": operation,
        "messaging.operation.type": kind,
        "messaging.destination.name": message.name.partition("/")[0],
        "messaging.message.id": message.id,
    }


def sending(message: Message, operation: str, flow_id: str, cause: str, kind: str = "send") -> Span | None:
    """Starts a message's span, and makes it the message's context."""
    if message.no_tracing:
        return None
    if not enabled():
        message.traceparent = cause
        return None
    attributes = messaging(operation, kind, message) | {"flowpost.flow.id": flow_id}
    name = f"{operation} {message.name.partition('/')[0]}"
    span = start(name, SpanKind.PRODUCER, [cause], attributes)
    message.traceparent = traceparent_of(span) or cause
    return span


def end(span: Span | None, failure: Failure | None = None, error: BaseException | None = None) -> None:
    if span is None:
        return
    if failure:
        span.set_status(StatusCode.ERROR, str(failure))
        span.set_attribute("error.type", failure.type)
    if failure and error:
        details = {"exception.type": failure.type, "exception.message": failure.message}
        span.add_event("exception", details | {"exception.stacktrace": stack(error, failure)})
    span.end()


def stack(error: BaseException, failure: Failure) -> str:
    # Not format_exception, since pydantic's errors quote their input.
    return "".join(["Traceback (most recent call last):\n", *traceback.format_tb(error.__traceback__), str(failure)])


def root(flow: Identity, continued: bool) -> str:
    """Makes the span that a run's trace hangs from."""
    if not enabled():
        return "" if continued else flow.traceparent
    causes = ["", flow.traceparent] if continued and flow.traceparent else [flow.traceparent]
    attributes: dict[str, AttributeValue] = {
        "flowpost.flow.id": flow.address.id,
        "flowpost.flow.type": flow.address.type,
    }
    span = start(flow.address.type + (" (continued)" if continued else ""), SpanKind.INTERNAL, causes, attributes)
    span.end()
    return traceparent_of(span)
