"""Policies. Each decorates an event type, or goes in the `headers=` of one message."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeAlias, TypeVar

from .errors import DefinitionError, InvalidValue, UsageError

_Type = TypeVar("_Type", bound=type)


class Policy:
    """The base of the policies."""

    def __new__(cls, *arguments: object, **_: object) -> Self:
        if arguments and isinstance(arguments[0], type):
            call = f"@{cls.__name__}({'seconds' if cls is TimeToLive else ''})"
            raise DefinitionError(f"@{cls.__name__} on {arguments[0].__name__} needs parentheses: {call}")
        return super().__new__(cls)

    def __init__(self) -> None:
        """Unlike `object`'s, this refuses arguments although `__new__` takes them."""

    def __call__(self, event_type: _Type) -> _Type:
        setattr(event_type, "__flowpost_policies__", (*policies_of(event_type), self))  # noqa: B010
        return event_type


Headers: TypeAlias = Sequence[Policy]


class Retain(Policy):
    """Keep the latest notification of this type, for requests and for new subscribers and watchers."""


class TimeToLive(Policy):
    """Keep a notification, or go on trying a staged send, for this long and no longer."""

    def __init__(self, seconds: float | timedelta) -> None:
        self.seconds = duration(seconds, "TimeToLive")


class ImmediatePublish(Policy):
    """Publish while the handler still runs. The notification stands even if the turn fails."""


class NoForwarding(Policy):
    """Neither pass this event down to an embedded flow, nor up to a parent."""


class NoTracing(Policy):
    """Make no span and no execution metric for this message."""


class JoinTransaction(Policy):
    """On an awaited send: the target's turn commits with the sender's, or not at all."""


@dataclass(slots=True)
class Rules:
    """The policies that hold for one message."""

    retain: bool = False
    ttl: float = 0.0
    immediate: bool = False
    no_forwarding: bool = False
    no_tracing: bool = False
    join: bool = False


_NO_RULES = Rules()


def policies_of(event_type: type) -> tuple[Policy, ...]:
    return getattr(event_type, "__flowpost_policies__", ())


def rules_for(event_type: type, headers: Headers = ()) -> Rules:
    # The type's come last, so that its TimeToLive wins.
    policies = (*headers, *policies_of(event_type))
    if not policies:
        return _NO_RULES
    rules = Rules()
    for policy in policies:
        match policy:
            case Retain():
                rules.retain = True
            case TimeToLive():
                rules.ttl = policy.seconds
            case ImmediatePublish():
                rules.immediate = True
            case NoForwarding():
                rules.no_forwarding = True
            case NoTracing():
                rules.no_tracing = True
            case JoinTransaction():
                rules.join = True
            case _:
                raise UsageError(f"headers= takes policy objects such as NoTracing(), not {policy!r}")
    return rules


def duration(value: float | timedelta, what: str) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not math.isfinite(seconds) or seconds < 0:
        raise InvalidValue(f"{what} takes a timedelta or seconds, from 0 up, not {value!r}")
    return float(seconds)
