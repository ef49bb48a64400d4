"""The work that the engine asks of a worker, and what comes back. On Temporal each job is an activity."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Raw, field

from .effects import CloseReason, Result, Start
from .errors import Failure
from .records import PREFIX, Answer, Batch, Identity, Message, Record, Target
from .values import NULL


class Outline(Record):
    """What the engine must know of a flow's class as a whole. Workers send it when theirs differs."""

    digest: str = ""
    keyed: dict[str, Start] = {}  # by ChannelMap: the pattern of its `each_key` executions
    states: list[str] = []  # the steps that `during=` names
    on_close: bool = False


class Admit(Record, tag=True):
    """Classify and validate arrivals. The first of a run also makes the run's root span."""

    id: str
    flow: Identity
    messages: list[Message]
    outline: str
    begins: Literal["", "flow", "run"] = ""


class Admitted(Record):
    """By index. A message that isn't listed goes to the channel that it names."""

    judged: int | None = None  # how many, if not all
    events: list[int] = []
    refused: dict[int, Failure] = {}
    no_tracing: list[int] = []
    outline: Outline | None = None
    traceparent: str = ""


class StepTurn(Record):
    start: Start
    messages: list[Message] = []
    timer_fired: bool = False
    failure: Failure | None = None  # set for a recovery step
    ready_at: float = 0.0
    refused: Failure | None = None  # fail with this, and run no handler


class Snapshot(Record):
    cells: dict[str, Raw] = {}
    sizes: dict[str, int] = {}
    pages: dict[str, list[Message]] = {}
    waiting: dict[str, str] = {}  # by step: its longest waiting execution
    loaded: list[str] = []  # what `pages` was filled for


class Run(Record, tag=True):
    """Run turns: either `calls` in order, or `step` and the steps that may follow it at once."""

    id: str
    flow: Identity
    snapshot: Snapshot
    outline: str
    calls: list[Message] = []
    step: StepTurn | None = None
    attempt: int = 1  # of the first turn
    conflict: list[str] = []  # the cells that made it run again
    locks: list[str] = []
    local: bool = False  # what the snapshot holds may not be stored yet
    follow: Literal["", "chain", "stream"] = ""
    ahead: list[Message] = []  # the front of the queue that the step took from
    close_reason: CloseReason | None = None


class Attach(Record, tag=True):
    """Wait for a Run that outlasted its activity, on the worker that has it."""

    id: str
    worker: str
    run: str
    seen: int
    label: str = ""


class Report(Record):
    results: list[Result] = []
    worker: str = ""  # set while the job goes on there
    outline: Outline | None = None
    lost: bool = False  # the worker died, so the turn after `results` may have begun
    declined: bool = False  # no turn began
    withholding: bool = False  # more turns have finished, whose immediate sends are still on their way


class Nudge(Record, tag=True):
    """Cancel a Run, or ask whether it has results beyond those seen."""

    id: str
    worker: str
    run: str
    cancel: bool = False
    seen: int = 0


class Nudged(Record):
    more: bool = True


class Announce(Record, tag=True):
    """Put committed notifications where watchers read them, and count new dead letters."""

    id: str
    flow: Target
    notifications: list[Message] = []
    dead_letters: list[str] = []  # the type of each one's error


class Announced(Record):
    """History keeps a local job's outcome, and a regular job's input. Both read as this."""

    notifications: list[Message] = []


class Deliver(Record, tag=True):
    id: str
    to: Target
    batch: Batch
    attempt: int = 1


class Delivered(Record):
    answers: list[Answer] = []
    error: Failure | None = None  # why the rest have none


class Store(Record, tag=True):
    """Keep a page outside the flow's history."""

    id: str
    owner: Target
    page: str
    content: Raw


class Fetch(Record, tag=True):
    """Read a page whole, or one segment of it, or the first of several segments that has one of some messages."""

    id: str
    places: list[tuple[str, int | None]]
    containing: list[str] = []


class Fetched(Record):
    content: Raw = NULL
    index: int = 0  # into `places`


class Drop(Record, tag=True):
    id: str
    pages: list[str]


class Sweep(Record, tag=True):
    """Find out what has become of other flows."""

    id: str
    peers: list[Target]
    questioned: int  # the first so many are also asked what they have pending
    at: float


class Pending(Record):
    """What a flow may still send."""

    uid: str = ""
    closed: bool = False
    lanes: list[str] = []
    undecided: list[str] = []  # jobs whose turns may yet commit a transaction
    committed: list[str] = []
    courier: str = ""


class Peer(Record):
    state: Literal["open", "closed", "terminated", "missing"]
    pending: Pending = field(default_factory=Pending)


class Swept(Record):
    peers: dict[int, Peer] = {}  # by index; one that couldn't be reached is left out


class Carried(Record):
    """A flow's state on its way to the next run, or to a courier."""

    format: int
    owner: Target
    state: Raw = NULL
    parts: list[list[str]] = []  # pages: first the state's if it was too large, then those of late arrivals
    late: list[Batch] = []


class Bequeath(Record, tag=True):
    """Start the courier that delivers what a closing flow leaves in its outbox."""

    id: str
    courier: str
    carried: Carried


class Tick(Record, tag=True):
    """Nothing, so that all before it is stored when it returns."""

    id: str


class Done(Record):
    pass


Job: TypeAlias = Admit | Run | Attach | Nudge | Announce | Deliver | Store | Fetch | Drop | Sweep | Bequeath | Tick
Outcome: TypeAlias = Admitted | Report | Nudged | Announced | Delivered | Fetched | Swept | Done

OUTCOME_OF: dict[type[Job], type[Outcome]] = {
    Admit: Admitted,
    Run: Report,
    Attach: Report,
    Nudge: Nudged,
    Announce: Announced,
    Deliver: Delivered,
    Store: Done,
    Fetch: Fetched,
    Drop: Done,
    Sweep: Swept,
    Bequeath: Done,
    Tick: Done,
}


def is_local(job: Job) -> bool:
    """A local job runs inside the flow's task, so its outcome is stored only with that task."""
    return isinstance(job, Admit | Announce) or (isinstance(job, Run) and job.local)


def outcome_if_lost(job: Job) -> Outcome | None:
    """What a host reports when a job's one attempt is lost. None: the host retries until it succeeds."""
    match job:
        case Run() | Attach():
            return Report(lost=True)
        case Deliver():
            return Delivered(error=Failure("Unavailable", "the delivery timed out"))
        case Nudge() | Sweep() | Tick():
            return OUTCOME_OF[type(job)]()
    return None


def activity_name(kind: type[Job]) -> str:
    return PREFIX + kind.__name__.lower()
