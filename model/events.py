"""Event types: pydantic models and dataclasses, known by their class name."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import Raw
from pydantic import BaseModel

from .errors import UsageError
from .policies import Rules
from .records import Kind, Message
from .values import NULL, Codec, codec_of


def is_event_type(kind: object) -> bool:
    return isinstance(kind, type) and (issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind))


def event_codec(kind: type) -> Codec:
    if not is_event_type(kind):
        raise UsageError(f"An event is an instance of a pydantic model or a dataclass, not {kind.__name__}")
    return codec_of(kind)


def _response_codec(kind: type) -> Codec | None:
    declared = getattr(kind, "__flowpost_response__", None)
    return Codec(declared()) if declared else None


response_codec: Callable[[type], Codec | None] = cache(_response_codec)


def decode_event(kind: type, raw: Raw) -> Any:
    """No input at all stands for an event with no fields set."""
    return event_codec(kind).decode(Raw(b"{}") if raw == NULL else raw, kind.__name__)


def event_message(id: str, event: object, rules: Rules, kind: Kind = "event") -> Message:
    if isinstance(event, type):
        raise UsageError(f"{event.__name__} is a class. Send an instance of it: {event.__name__}(...)")
    codec = event_codec(type(event))
    return Message(
        id,
        codec.name,
        codec.encode(event, codec.name),
        kind,
        no_tracing=rules.no_tracing,
        no_forwarding=rules.no_forwarding,
        secrets=codec.secrets,
    )
