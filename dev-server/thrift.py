"""Translates OTLP spans to the Thrift batches that every Jaeger 1 collector takes.

Of the formats that Jaeger took before OTLP, Zipkin's loses span links. The field numbers are those of
jaeger.thrift, and the tags are those of OpenTelemetry's mapping to other formats.
"""

import json
import math
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, Status

_FOLLOWS_FROM = 1
_SAMPLED = 1
_KINDS = {
    Span.SPAN_KIND_INTERNAL: "internal",
    Span.SPAN_KIND_SERVER: "server",
    Span.SPAN_KIND_CLIENT: "client",
    Span.SPAN_KIND_PRODUCER: "producer",
    Span.SPAN_KIND_CONSUMER: "consumer",
}


class _Value(NamedTuple):
    """A value in Thrift's binary protocol."""

    type_code: int
    data: bytes


def encode_batch(resource_spans: ResourceSpans) -> bytes:
    """Encode the spans of one resource as a `Batch`."""
    resource = _attributes(resource_spans.resource.attributes)
    service = str(resource.pop("service.name", "unknown_service"))
    process = _struct({1: _string(service), 2: _tags(resource)})
    spans = [_span(span, group.scope) for group in resource_spans.scope_spans for span in group.spans]
    return _struct({1: process, 2: _structs(spans)}).data


def _span(span: Span, scope: InstrumentationScope) -> _Value:
    tags = _attributes(span.attributes)
    described = {
        "otel.scope.name": scope.name,
        "otel.scope.version": scope.version,
        "otel.status_description": span.status.message,
        "span.kind": _KINDS.get(span.kind),
    }
    tags.update({key: value for key, value in described.items() if value})
    if span.status.code == Status.STATUS_CODE_ERROR:
        tags.update({"otel.status_code": "ERROR", "error": True})
    elif span.status.code == Status.STATUS_CODE_OK:
        tags["otel.status_code"] = "OK"
    return _struct(
        {
            1: _id(span.trace_id[8:]),
            2: _id(span.trace_id[:8]),
            3: _id(span.span_id),
            4: _id(span.parent_span_id),
            5: _string(span.name),
            6: _structs([_reference(link) for link in span.links]),
            7: _i32(_SAMPLED),
            8: _microseconds(span.start_time_unix_nano),
            9: _microseconds(span.end_time_unix_nano - span.start_time_unix_nano),
            10: _tags(tags),
            11: _structs([_log(event) for event in span.events]),
        }
    )


def _reference(link: Span.Link) -> _Value:
    trace = link.trace_id
    return _struct({1: _i32(_FOLLOWS_FROM), 2: _id(trace[8:]), 3: _id(trace[:8]), 4: _id(link.span_id)})


def _log(event: Span.Event) -> _Value:
    fields = {"event": event.name, **_attributes(event.attributes)}
    return _struct({1: _microseconds(event.time_unix_nano), 2: _tags(fields)})


def _attributes(attributes: Iterable[KeyValue]) -> dict[str, object]:
    return {attribute.key: _plain(attribute.value) for attribute in attributes}


def _plain(value: AnyValue) -> object:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return value.bytes_value.hex()
        case scalar:
            return getattr(value, scalar)


def _tags(tags: dict[str, object]) -> _Value:
    return _structs([_tag(key, value) for key, value in tags.items()])


def _tag(key: str, value: object) -> _Value:
    match value:
        case bool():
            fields = {2: _i32(2), 5: _Value(2, struct.pack(">?", value))}
        case int():
            fields = {2: _i32(3), 6: _i64(value)}
        # Jaeger's API answers in JSON, so one NaN or infinity would make the whole trace unreadable.
        case float() if math.isfinite(value):
            fields = {2: _i32(1), 4: _Value(4, struct.pack(">d", value))}
        case str():
            fields = {2: _i32(0), 3: _string(value)}
        case _:
            fields = {2: _i32(0), 3: _string(json.dumps(value, ensure_ascii=False))}
    return _struct({1: _string(key), **fields})


def _microseconds(nanoseconds: int) -> _Value:
    return _i64(nanoseconds // 1000)


def _id(eight_bytes: bytes) -> _Value:
    return _i64(int.from_bytes(eight_bytes[:8], signed=True))


def _i32(value: int) -> _Value:
    return _Value(8, struct.pack(">i", value))


def _i64(value: int) -> _Value:
    return _Value(10, struct.pack(">q", value))


def _string(value: str) -> _Value:
    data = value.encode()
    return _Value(11, struct.pack(">i", len(data)) + data)


def _struct(fields: dict[int, _Value]) -> _Value:
    encoded = (struct.pack(">bh", value.type_code, number) + value.data for number, value in fields.items())
    return _Value(12, b"".join(encoded) + b"\0")


def _structs(items: Sequence[_Value]) -> _Value:
    return _Value(15, struct.pack(">bi", 12, len(items)) + b"".join(item.data for item in items))
