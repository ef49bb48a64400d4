"""Example values, made from JSON Schemas."""

from __future__ import annotations

import json
import math
from typing import Any

from msgspec import Raw

from ...model.errors import FlowpostError
from ...model.values import Codec

_DEPTH = 12
_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "time": "09:00:00",
    "duration": "PT1M",
    "email": "name@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
    "ipv4": "192.0.2.1",
    "ipvanyaddress": "192.0.2.1",
    "ipv6": "2001:db8::1",
}


def sample(codec: Codec) -> tuple[Any, bool]:
    """A value for the type, and whether the type accepts it: a pattern or a validator may not."""
    schema = public(codec.schema)
    value = _value(schema, schema.get("$defs", {}), 0)
    try:
        codec.decode(Raw(json.dumps(value).encode()), "The example")
    except FlowpostError:
        return value, False
    return value, True


def public(schema: Any) -> Any:
    """A schema without the defaults and examples of its secrets."""
    if isinstance(schema, list):
        return list(map(public, schema))
    if not isinstance(schema, dict):
        return schema
    ways = schema.get("anyOf")
    secret = any(way.get("writeOnly") is True for way in [schema, *(ways if isinstance(ways, list) else ())])
    return {key: public(item) for key, item in schema.items() if not (secret and key in ("default", "examples"))}


def _value(schema: Any, definitions: dict[str, Any], depth: int) -> Any:
    if not isinstance(schema, dict) or depth > _DEPTH:
        return None

    def inner(part: Any) -> Any:
        return _value(part, definitions, depth + 1)

    if "const" in schema:
        return schema["const"]
    if given := schema.get("examples") or schema.get("enum"):
        return given[0]
    if "$ref" in schema:
        return inner(definitions.get(schema["$ref"].rpartition("/")[2]))
    if ways := schema.get("anyOf") or schema.get("oneOf"):
        # A type that contains itself has its way out last, as in `Node | None`.
        return inner(ways[0 if depth < _DEPTH // 2 else -1])
    match schema.get("type"):
        case "object":
            fields, required = schema.get("properties", {}), schema.get("required", ())
            entries = range(schema.get("minProperties", 0))
            extra = {str(n + 1): inner(schema.get("additionalProperties")) for n in entries}
            return extra | {name: inner(fields.get(name)) for name in required}
        case "array" if "prefixItems" in schema:
            return list(map(inner, schema["prefixItems"]))
        case "array":
            wanted = min(int(depth < _DEPTH // 3), schema.get("maxItems", 1))
            return [inner(schema.get("items", {}))] * max(schema.get("minItems", 0), wanted)
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "null":
            return None
    text = "example".ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
    return _FORMATS.get(schema.get("format", ""), text)


def _number(schema: dict[str, Any]) -> float:
    least, above = schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf)
    most, below = schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf)
    low, high, unit = max(least, above), min(most, below), schema.get("multipleOf", 1)
    edges = [math.floor(edge / unit) for edge in (low, high) if math.isfinite(edge)]
    candidates = [unit, *((edge + offset) * unit for edge in edges for offset in (0, 1, -1))]
    fitting: list[float] = [each for each in candidates if least <= each <= most and above < each < below]
    return fitting[0] if fitting else float(low + high) / 2
