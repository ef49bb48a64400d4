"""What a turn hands back to the engine. These are stored in histories: add fields, never change them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Raw, Struct, field

from .errors import Failure
from .records import Answer, Message, Record, Target
from .values import NULL


class Take(Record, tag="take"):
    queue: str  # ending in "/": the execution's own key of that map
    least: int = 1
    most: int | None = 1
    within: float | None = None  # with fewer than `least`, ready this long after the oldest arrived


class Deadline(Record, tag="deadline"):
    after: float = 0.0
    at: float | None = None


class Gather(Record, tag="gather"):
    join: str
    successes: int | None = None  # None: every branch
    within: float | None = None


class AllOf(Record, tag="all"):
    parts: list[Condition]


class AnyOf(Record, tag="any"):
    parts: list[Condition]  # none: only a transition or a cancellation ends this wait


Condition: TypeAlias = Take | Deadline | Gather | AllOf | AnyOf


def leaves(condition: Condition | None) -> Iterator[Take | Deadline | Gather]:
    if isinstance(condition, AllOf | AnyOf):
        for part in condition.parts:
            yield from leaves(part)
    elif condition is not None:
        yield condition


class Child(Record):
    """A flow that lives as long as the execution that starts it."""

    address: Target
    input: Raw = NULL
    embedded: bool = False
    accepts: list[str] = []  # the events forwarded to it
    awaited: bool = False


class Branch(Struct, frozen=True):
    round: str  # the queue that collects the round's reports
    index: int


class Start(Record):
    """One execution of a step, with all that the engine must know of the step."""

    id: str
    step: str
    input: Raw = NULL
    wait: Condition | None = None
    planned: bool = True  # False: the wait and the locks are still to be computed by a turn
    key: str | None = None
    load: list[str] = []
    locks: list[str] = []
    streamed: bool = False
    children: list[Child] = []
    siblings: str = ""  # shared by executions that were started together
    branch: Branch | None = None
    gathers: str = ""  # the round that this execution collects
    branches: int = 0  # and how many branches that round has
    traceparent: str = ""
    no_tracing: bool = False  # the start step of a flow that was started with NoTracing


class Cancel(Record):
    step: str
    key: str | None = None
    siblings: str | None = None
    requeue: bool = True


CloseReason: TypeAlias = Literal["completed", "failed", "stopped", "timed_out"]


class Close(Record):
    reason: CloseReason
    result: Raw = NULL
    message: str = ""
    graceful: bool = False
    if_empty: list[str] = []
    otherwise: list[Start] = []


class Backoff(Record):
    first: float = 1.0
    factor: float = 2.0
    longest: float = 60.0
    max_attempts: int | None = None

    def delay(self, failures: int) -> float:
        return min(self.first * self.factor ** min(failures - 1, 64), self.longest)


class Result(Record):
    """One turn's outcome. Unless `answer` is a success, only `at_once` and `joined` count."""

    answer: Answer = field(default_factory=Answer)
    reads: list[str] = []
    writes: dict[str, Raw] = {}
    erased: list[str] = []
    publishes: list[Message] = []
    deletes: dict[str, list[str]] = {}  # ids, by queue
    strict: bool = False  # a delete that finds nothing fails the turn
    notifications: list[Message] = []
    sends: list[Message] = []
    starts: list[Start] = []
    cancels: list[Cancel] = []
    report: Message | None = None  # to the turn's Join
    close: Close | None = None
    during: str = ""  # the execution that must still be waiting
    ends: bool = False  # and this turn ends it
    at_once: list[Message] = []  # not sent while the turn ran; they stand whatever becomes of it
    joined: list[Target] = []
    then: int | None = None  # the job went on to `starts[0]`, with this many of the messages ahead
    # After a failure:
    backoff: Backoff | None = None
    recovery: Start | None = None
    # When no handler ran:
    load: list[str] = []  # it needs these channels loaded
    unfit: dict[str, Failure] = {}  # these consumed messages no longer fit their type
    unknown: bool = False  # this worker doesn't know the step
    no_forwarding: bool = False

    @property
    def changed(self) -> list[str]:
        return [*self.writes, *self.erased]
