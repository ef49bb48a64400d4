"""What callers get back."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw

from ..model.errors import EventRefused, Failure, FlowClosed, FlowNotFound, FlowpostError
from ..model.events import decode_event
from ..model.records import TAKEN, Answer, EventStatus, Message
from ..model.values import Codec

T = TypeVar("T")


@dataclass(slots=True)
class Sent:
    """What became of an event."""

    id: str
    status: EventStatus
    error: Failure | None = None

    def raise_for_status(self) -> None:
        """Raises unless the event was consumed, forwarded or accepted, now or under the same id before."""
        if self.status not in TAKEN and self.status != EventStatus.DUPLICATED:
            raise self._exception()

    def _exception(self) -> FlowpostError:
        error = self.error
        if error and self.status == EventStatus.UNDELIVERED:
            return (FlowNotFound if error.type == "FlowNotFound" else FlowClosed)(error.message)
        if error and self.status in (EventStatus.FAILED, EventStatus.INVALID):
            return error.error()
        return EventRefused(f"The event was {self.status.name}" + (f": {error.message}" if error else ""))


@dataclass(slots=True)
class Answered(Sent, Generic[T]):
    """What became of a request."""

    _raw: Raw = field(default_factory=Raw, repr=False)
    _codec: Codec | None = field(default=None, repr=False)

    @property
    def response(self) -> T:
        """Raises if there is none."""
        self.raise_for_status()
        if self._codec is None or self.error:
            raise EventRefused(f"The request has no response: {self.error or self.status.name}")
        response: T = self._codec.decode(self._raw, "The response")
        return response


@dataclass(frozen=True)
class Notification:
    """A notification with its envelope. `value` is plain JSON, and `as_type` gives the event."""

    message: Message = field(repr=False)
    name: str
    sequence: int
    published_at: datetime

    @classmethod
    def of(cls, message: Message) -> Notification:
        return cls(message, message.name, message.n, datetime.fromtimestamp(message.at, UTC))

    @property
    def id(self) -> str:
        return self.message.id

    @property
    def value(self) -> Any:
        return json.loads(bytes(self.message.value))

    @property
    def retained(self) -> bool:
        return bool(self.message.notice and self.message.notice.retain)

    @property
    def expires_at(self) -> datetime | None:
        return datetime.fromtimestamp(self.message.expires, UTC) if self.message.expires else None

    def as_type(self, kind: type[T]) -> T:
        event: T = decode_event(kind, self.message.value)
        return event


@dataclass(slots=True)
class Fed(Sent):
    """What became of a fed input, with the notifications published until the flow came to rest."""

    notifications: list[Notification] = field(default_factory=list)


def published_in(answer: Answer) -> list[Message]:
    """The notifications in a feed's answer."""
    return msgspec.json.decode(answer.value, type=list[Message] | None) or []
