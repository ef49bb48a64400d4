"""All that a flow is. `State` crosses continue-as-new, except for its `Scratch`."""

from __future__ import annotations

from typing import Literal

from msgspec import Raw, field

from ..model.effects import Close, Result, Start
from ..model.errors import Failure
from ..model.jobs import Bequeath, Job, Outline, Store
from ..model.records import Answer, Identity, Message, Record, Target, Transaction

EXPRESS = "\n"  # ends the name of an outbox lane that mustn't queue behind events to the same flow


class Segment(Record):
    """A stretch of a queue. It is in memory, in a page, or (unchanged since it was stored) in both."""

    key: int
    messages: list[Message] | None
    count: int = 0
    bytes: int = 0
    last: int = 0
    oldest: float = 0.0
    page: str = ""


class Queue(Record):
    segments: list[Segment] = []
    count: int = 0


class Tries(Record):
    """How often a turn has been started, and why."""

    attempt: int = 1
    failures: int = 0
    reruns: int = 0
    waited: int = 0  # for a worker that knows the step
    conflict: list[str] = []  # the cells that it has lost on, which it now locks
    error: Failure | None = None
    not_before: float = 0.0


class Execution(Record):
    start: Start
    since: float
    bytes: int
    phase: Literal["waiting", "ready", "running", "closing"] = "waiting"
    held: list[Message] = []
    timer_fired: bool = False
    ready_at: float = 0.0
    tries: Tries = field(default_factory=Tries)
    flight: str = ""
    recovers: Failure | None = None
    refused: Failure | None = None  # its next turn fails with this, and runs no handler
    serves: str = ""  # the queue of an `each_key` step
    spawned: bool = False  # because that queue wasn't empty
    close: Close | None = None  # a `complete_if_empty` that is still to be decided

    @property
    def streamed(self) -> bool:
        return self.start.streamed or any(message.streamed for message in self.held)


class Round(Record):
    """One fork of a Join."""

    branches: int
    live: dict[int, int] = {}  # by branch that hasn't reported: its executions
    successes: int = 0


class Flight(Record):
    """A Run job, from its issue until its last result is committed or refused."""

    id: str
    clock: int
    calls: list[Message] = []
    execution: str = ""
    locks: list[str] = []
    chain: bool = False  # until it reports, nothing may happen that would refuse its results
    streamed: bool = False
    ahead: list[Message] = []
    followed: int = 0
    worker: str = ""
    attached: bool = False
    withholding: bool = False
    seen: int = 0
    results: list[Result] = []  # received, and not settled yet
    end: Literal["", "done", "lost", "declined"] = ""
    void: bool = False  # a result was refused, so the later ones are too
    refused: int = 0
    heir: str = ""  # the execution that it began by itself, and wasn't given


class Prepared(Record):
    """A turn whose commit is decided elsewhere."""

    id: str  # of the transaction that this turn leads, if it has joined others
    result: Result
    transaction: Transaction | None = None
    at: float = 0.0


class Mark(Record):
    """What a flow remembers of one sender's lane."""

    used: float
    queued: int = 0
    settled: int = 0
    handed: int = 0
    forgotten: int = 0  # answers up to here made room for newer ones
    round: int = 0
    answers: dict[int, Answer] = {}  # all but plain successes
    failed: tuple[int, Answer] | None = None
    sender: Target | None = None
    deadline: float = 0.0  # of that sender's latest attempt
    expires: float = 0.0


class Receipt(Record, array_like=True, gc=False):
    at: float
    answer: Answer | None = None  # None: a plain success


class Lane(Record):
    messages: list[Message] = []
    tries: Tries = field(default_factory=Tries)
    job: str = ""


class Ask(Record):
    """An update that waits for answers."""

    lane: str = ""  # empty: a raw update, which can't be told to come back
    seqs: list[int] = []
    round: int = 0
    answer: Answer | None = None


class Checkpoint(Record):
    message: Message
    flights: dict[str, int]  # the results seen when each was last asked; -1 if it wasn't
    owed: dict[str, int] = {}  # by execution: the refused turns to run again, its own and those after it


class Feed(Record):
    message: Message
    notifications: list[Message] = []
    bytes: int = 0


class Scratch(Record):
    """What belongs to one run only."""

    now: float = 0.0
    epoch: str = ""  # differs between runs, and after a reset
    issued: int = 0
    begun: bool = False
    draining: bool = False
    jobs: dict[str, Job] = {}  # outstanding
    fresh: list[Job] = []  # not handed to the host yet
    asks: dict[str, Ask] = {}
    # The host's current task, whose commands and local results are stored together:
    task: int = -1
    spent: int = 0
    owed: int = 0
    locals: int = 0
    removals: int = 0
    signals: int = 0
    cramped: bool = False
    flood_until: float = 0.0
    calm_at: float = 0.0
    followed: int = 32  # the messages that the last job with some ahead of it consumed
    # Work to look at:
    rematch: bool = True
    next_deadline: float | None = None
    wanted: dict[int, bool] = {}  # segments that must be in memory
    searched: dict[str, list[int]] = {}
    searching: bool = False
    recount: bool = True
    will: list[Store | Bequeath] | None = None  # what is left to do before closing


class State(Record):
    flow: Identity
    run: Scratch = field(default_factory=Scratch)
    runs: int = 0
    outline: Outline = field(default_factory=Outline)
    deadline: float | None = None
    report_to: Target | None = None

    cells: dict[str, Raw] = {}
    clock: int = 0
    changed: dict[str, tuple[int, str]] = {}  # when, and by which flight
    forgotten: int = 0  # the clock of the latest change that `changed` no longer lists
    stored_bytes: int = 0

    queues: dict[str, Queue] = {}
    position: int = 0
    resident_bytes: int = 0
    name_bytes: int = 0
    pages: dict[str, bool] = {}
    admitted_at: float = 0.0
    horizon: float = 0.0  # all that arrived by then is admitted

    steps: dict[str, Execution] = {}  # in the order that they began to wait
    step_bytes: int = 0
    held_bytes: int = 0
    serving: dict[str, str] = {}
    touched: dict[str, bool] = {}  # map queues that may need an execution
    rounds: dict[str, Round] = {}
    awaited: dict[str, Target] = {}
    embedded: dict[str, bool] = {}  # the executions that embed flows

    flights: dict[str, Flight] = {}
    serial: str = ""
    call_tries: Tries = field(default_factory=Tries)
    loads: dict[str, list[str]] = {}  # by RPC or event: the channels that it loads
    prepared: list[Prepared] = []
    reruns: int = 0
    checkpoints: list[Checkpoint] = []
    feeds: list[Feed] = []

    marks: dict[str, Mark] = {}
    marks_cap: int = 0
    marks_dropped_at: float = 0.0  # when an outbox's mark was last dropped
    answer_bytes: int = 0
    receipts: dict[str, Receipt] = {}
    receipt_bytes: int = 0

    outbox: dict[str, Lane] = {}
    sent: int = 0
    outbox_count: int = 0
    outbox_bytes: int = 0

    published: int = 0
    retained: dict[str, Message] = {}
    history: list[Message] = []
    prune_at: float | None = None
    subscriptions: dict[str, dict[str, Target]] = {}
    unannounced: list[Message] = []
    buried: list[str] = []

    sweep_at: float | None = None
    sweep_pause: float = 0.0
    sweep_size: int = 0

    close: Close | None = None
    closing: bool = False  # no turn but the last may start
    tentative: str = ""  # the execution whose `complete_if_empty` this is
    overridden: Close | None = None  # a close that was asked for meanwhile
    postponed: Close | None = None  # and a graceful one from before
    disturbed: bool = False  # a signal has arrived since
    sealed: bool = False
    last: Prepared | None = None
    closed: bool = False
    courier: str = ""
    revoked: str = ""  # the courier of a close that was called off
    is_courier: bool = False
    unconfirmed: bool = False  # a courier whose flow may yet stay open

    @property
    def ending(self) -> bool:
        """It is closing for good."""
        return self.closing and not self.tentative

    @property
    def forced(self) -> bool:
        """It was asked to close now."""
        return self.close is not None and not self.close.graceful
