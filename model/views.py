"""The questions that a flow answers by query, and the answers."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta

from .errors import Failure
from .limits import PAGE_MESSAGES
from .records import Message, Record


class PageRequest(Record):
    channel: str = ""
    after: int = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = PAGE_MESSAGES


class Page(Record):
    """Messages that follow a place in a queue; or where they are kept, if the flow has spilled them."""

    messages: list[Message] = []
    next: int | None = None
    stored_in: tuple[str, int] | None = None


class LogRequest(Record):
    names: list[str] = []
    since: float | None = None


class Log(Record):
    notifications: list[Message]
    published: int  # later ones are still to be announced
    uid: str
    run: str
    closed: bool
    type: str


class AnswersRequest(Record):
    lane: str
    seqs: list[int]


class StepView(Record, omit_defaults=False):
    step: str
    key: str | None
    state: str  # waiting, ready, running, retrying or closing
    since: str
    waits_for: str
    holds: int
    attempt: int
    reruns: int
    error: str | None
    retry_at: str | None
    flows: list[str]  # that it embeds or awaits


class LaneView(Record, omit_defaults=False):
    to: str
    pending: int
    next: str
    attempt: int
    error: str | None
    retry_at: str | None


class SubscriptionView(Record):
    event: str
    subscriber: str


class DeadLetter(Record, omit_defaults=False):
    id: str
    name: str  # the channel or event that it was for
    value: Any
    reason: str
    error: Failure
    to: str | None  # the flow that a send was for
    at: str
    secrets: tuple[str, ...]


class Inspection(Record, omit_defaults=False):
    """What a flow holds and waits for. Lists show their first entries; the counts are complete."""

    id: str
    type: str
    status: str
    channels: dict[str, int]
    attributes: dict[str, Any]
    entities: dict[str, Any]
    steps: list[StepView]
    step_count: int
    outbox: list[LaneView]
    subscriptions: list[SubscriptionView]
    dead_letters: list[DeadLetter]
    dead_letter_count: int
    awaiting_admission: int
    calls_queued: int
    call_running: str | None
    transaction: str | None  # the flow whose commit this one awaits
    reruns: int
    notifications_stored: int
    parent: str | None
    courier: str | None
    runs: int
    state_bytes: int
