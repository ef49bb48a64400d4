"""What travels to and from a flow. These are stored in histories: add fields, never change them."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal, TypeAlias

from msgspec import Raw, Struct

from .errors import Failure
from .values import NULL

FORMAT = 1
PREFIX = "flowpost."
INBOX = PREFIX + "inbox"
CALLS = PREFIX + "calls"
DEAD_LETTERS = PREFIX + "dead_letters"
OUTCOMES = PREFIX + "outcome/"
ENTITIES = PREFIX + "entity/"

Kind: TypeAlias = Literal[
    # They await admission. A `signal` is raw: admission makes it a `publish` or an `event`.
    "publish", "feed", "signal", "unreadable",
    # They take a turn, one at a time. An `update` is raw: its turn finds whether it is a call or an event.
    "open", "call", "event", "update", "close",
    # The engine serves them itself.
    "notify", "subscribe", "unsubscribe", "delete", "redrive", "discard", "checkpoint", "entity",
    "start", "stop", "outcome", "commit", "abort",
]  # fmt: skip
REMOVALS = ("delete", "redrive", "discard")


class EventStatus(StrEnum):
    CONSUMED = "consumed"
    NOT_CONSUMED = "not_consumed"
    INVALID = "invalid"
    FAILED = "failed"
    DUPLICATED = "duplicated"
    FORWARDED = "forwarded"
    ACCEPTED = "accepted"
    ABORTED = "aborted"
    REJECTED = "rejected"
    UNDELIVERED = "undelivered"


TAKEN = frozenset((EventStatus.CONSUMED, EventStatus.FORWARDED, EventStatus.ACCEPTED))


class Record(Struct, omit_defaults=True):
    pass


class Target(Struct, frozen=True, omit_defaults=True):
    """A flow's address."""

    id: str
    type: str = ""  # empty: whatever it is
    task_queue: str = ""
    uid: str = ""  # set: only this flow, and no later one under the same id
    starts: bool = False  # it needs no input, so an event may start it


class Transaction(Struct, frozen=True):
    id: str
    root: Target
    turn: str  # the root's, which is the same on each of its attempts
    top: str  # the outermost transaction, if the root has itself joined one


class Notice(Record):
    """What makes a message a notification."""

    retain: bool = False
    turn: str = ""  # for a Stream's items
    attempt: int = 0


class Message(Record, gc=False):
    """The envelope of everything that is sent, queued, staged or published."""

    id: str
    name: str = ""  # a channel, NAME/KEY, an RPC or an event type
    value: Raw = NULL
    kind: Kind = "publish"
    keyed: bool = False  # the id is the caller's idempotency key
    lane: str = ""  # set while a sender awaits the answer
    seq: int = 0  # the place in that lane
    round: int = 0  # the lane's round at arrival
    in_order: bool = False  # if it fails, the rest of its lane must wait
    n: int = 0  # the place in a queue, or in the notification log
    at: float = 0.0
    expires: float = 0.0
    traceparent: str = ""
    no_tracing: bool = False
    no_forwarding: bool = False
    streamed: bool = False
    hop: Literal["", "down", "up"] = ""
    to: Target | None = None  # a staged send's target; the flow that subscribes
    notice: Notice | None = None
    error: Failure | None = None  # a dead letter's reason; a failed branch or sub-flow
    about: str = ""  # the message, transaction or entity version that an operation concerns
    callers: tuple[str, ...] = ()  # the flows whose handlers wait for this
    transaction: Transaction | None = None
    secrets: tuple[str, ...] = ()
    was_queued: bool = False  # a dead letter that came out of its channel, and so may enter it again

    @property
    def size(self) -> int:
        """No less than its length as JSON, but for the few that carry addresses."""
        size = len(self.value) + weight(self.id + self.name) + len(self.traceparent) + 110
        if self.error:
            size += 2 * weight(self.error.message) + 50
        return size + weight(self.to.id) + 100 if self.to else size

    @property
    def transient(self) -> bool:
        return self.notice is not None and not self.notice.retain and not self.expires

    def expired(self, now: float) -> bool:
        return 0 < self.expires <= now


def weight(text: str) -> int:
    """At least the length of a string in JSON."""
    return len(text) if text.isascii() and text.isprintable() else 6 * len(text)


def fitting(messages: list[Message], limit: int) -> list[Message]:
    """As many of the first messages as fit, and never none of them."""
    for count, message in enumerate(messages):
        limit -= message.size
        if limit < 0:
            return messages[: max(count, 1)]
    return messages[:]


class Batch(Record):
    """One signal or update. A lane is one sender's ordered sequence: the flow takes each `seq` once."""

    format: int
    messages: list[Message]
    to: Target | None = None
    lane: str = ""
    acked: int = 0  # the sender has the answers up to here
    sender: Target | None = None  # set by an outbox: after a failure, the rest of the lane must wait
    deadline: float = 0.0
    polled: bool = False  # a signal whose sender asks for the answers by query


class Answer(Record):
    status: EventStatus = EventStatus.CONSUMED
    value: Raw = NULL
    error: Failure | None = None
    repeat: bool = False  # an earlier message had this id, and this is its answer
    event: bool = False  # for a raw update: the name was an event's

    @property
    def ok(self) -> bool:
        return self.status in TAKEN

    @property
    def retryable(self) -> bool:
        failed = self.status in (EventStatus.FAILED, EventStatus.ABORTED)
        return failed and not (self.error and self.error.final)


def refusal(status: EventStatus, error: type[Exception], message: str) -> Answer:
    return Answer(status, error=Failure(error.__name__, message))


class Reply(Record):
    """Answers to the first messages of a batch. The sender offers the rest again."""

    answers: list[Answer] = []
    closed: bool = False
    actual_type: str = ""  # set if the batch was meant for another type
    acknowledge: bool = False  # the flow is short of room for answers, and wants to hear that these arrived


class Options(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The optional second input of a start, a signal or an update."""

    id: str | None = None
    no_tracing: bool = False
    no_forwarding: bool = False
    traceparent: str = ""
    timeout: float | None = None  # the rest are for a start
    parent: Target | None = None
    owner: Target | None = None
    report_to: Target | None = None


class Launch(Record):
    """The value of a `start` message."""

    input: Raw
    options: Options


class Identity(Record):
    """Who a flow is, as every job needs to know it."""

    address: Target
    parent: Target | None = None
    owner: Target | None = None
    traceparent: str = ""  # the root span of this run
