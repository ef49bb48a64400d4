"""The engine as a host sees it: give it inputs, call `advance`, and do what that returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec import Raw, Struct

from ..model.effects import Close
from ..model.errors import Failure
from ..model.jobs import (
    Admit,
    Admitted,
    Announce,
    Attach,
    Carried,
    Deliver,
    Delivered,
    Drop,
    Fetch,
    Fetched,
    Job,
    Nudge,
    Nudged,
    Outcome,
    Report,
    Run,
    Store,
    Sweep,
    Swept,
    Tick,
    is_local,
)
from ..model.limits import KIB, MIB
from ..model.records import (
    DEAD_LETTERS,
    FORMAT,
    INBOX,
    PREFIX,
    Batch,
    Identity,
    Message,
    Options,
    Reply,
    Target,
)
from ..model.values import NULL
from . import (
    asks,
    backlog,
    carrying,
    cells,
    closing,
    commit,
    dispatch,
    intake,
    matching,
    notifications,
    outbox,
    peers,
    queues,
    receipts,
    streaming,
)
from .issuing import encode, has_local_room, has_room, issue, job_id, outstanding
from .state import State

_FLOOD_SIGNALS = 20  # in one task
_FLOOD_SECONDS = 2.0
_FAREWELL_BYTES = 256 * KIB


class Closed(Struct):
    result: Raw = NULL
    failure: Failure | None = None
    farewell: Announce | None = None  # to be recorded with the close; it needn't run


@dataclass
class Output:
    jobs: list[Job] = field(default_factory=list)
    replies: list[tuple[str, Reply]] = field(default_factory=list)
    wake_at: float | None = None
    exit: Closed | Carried | None = None  # this task must end the run, and no input may come between


class Engine:
    """One run of one flow."""

    def __init__(self, state: State, arriving: Carried | None = None) -> None:
        self.state = state
        self._arriving = arriving  # its pages are still to be fetched
        self.carried_bytes = 0  # what the run took over
        self._contents: dict[str, Raw] = {}
        self._leaving: Carried | None = None  # its pages are still to be stored
        self._stores: list[Store] = []
        self._late: list[tuple[Batch, str | None]] = []
        self._replies: list[tuple[str, Reply]] = []

    @classmethod
    def start(cls, address: Target, input: Raw, options: Options, now: float, fault: Failure | None = None) -> Engine:
        s = State(Identity(address, options.parent, options.owner, options.traceparent))
        s.report_to, s.deadline = (
            options.report_to,
            None if options.timeout is None else now + options.timeout,
        )
        opening = Message("open", PREFIX + "open", input, "open", at=now, no_tracing=options.no_tracing)
        if fault:
            s.close = Close("failed", message=f"It couldn't start: {fault}")
        else:
            queues.push(s, INBOX, opening)
        return cls(s)

    @classmethod
    def resume(cls, carried: Carried) -> Engine:
        if carried.format > FORMAT:
            raise RuntimeError(f"This flow's state has format {carried.format}. Upgrade flowpost on this worker.")
        engine = cls(State(Identity(carried.owner)), carried) if carried.parts else cls(carrying.unpack(carried, {})[0])
        engine.carried_bytes = len(encode(carried))
        return engine

    @property
    def readable(self) -> bool:
        return self._arriving is None

    @property
    def answering_by_hand(self) -> bool:
        """An update waits whose sender won't ask again, so continuing as new should wait if it can."""
        return asks.has_raw(self.state)

    def set_time(self, now: float, epoch: str) -> None:
        """Call before other inputs. `epoch` is unique to the run, and changes when it is reset."""
        run = self.state.run
        run.now, run.epoch = max(now, run.now), epoch

    def receive(self, batch: Batch, ticket: str | None = None, size: int = 0) -> None:
        """A signal, or an update of this size that `ticket` names."""
        s = self.state
        s.run.owed += size
        s.run.signals += ticket is None
        me, to = s.flow.address, batch.to
        if self._arriving or self._leaving:
            self._late.append((batch, ticket))
        elif ticket and to and to.type not in ("", me.type):
            self._replies.append((ticket, Reply(actual_type=me.type)))
        elif to and to.uid not in ("", me.uid):  # for an earlier flow under this id
            self._replies += [(ticket, Reply(closed=True))] if ticket else []
        elif (ticket and not batch.messages) or receipts.is_obsolete(s, batch):
            self._replies += [(ticket, Reply())] if ticket else []
        else:
            intake.receive(s, batch, ticket)

    def stop(self) -> None:
        self.receive(Batch(FORMAT, [Message("stop", kind="stop")]))

    def complete(self, id: str, outcome: Outcome, size: int = 0) -> None:
        s = self.state
        job = s.run.jobs.pop(id)
        s.run.spent += size * is_local(job)
        if self._leaving:
            return  # the next run issues it again
        match job, outcome:
            case Fetch(), Fetched() if self._arriving:
                self._contents[job.places[0][0]] = outcome.content
                self.carried_bytes += len(outcome.content)
            case Run() | Attach(), Report():
                flight = s.flights.get(job.run if isinstance(job, Attach) else id)
                if flight and not flight.end:
                    commit.reported(s, flight, outcome)
            case Admit(), Admitted():
                intake.admitted(s, job, outcome)
            case Deliver(), Delivered():
                outbox.delivered(s, job, outcome)
            case Nudge(), Nudged():
                streaming.nudged(s, job, outcome)
            case Sweep(), Swept() if not s.sealed:
                peers.swept(s, job, outcome)
            case Store(), _:
                backlog.stored(s, job)
            case Fetch(), Fetched():
                backlog.fetched(s, job, outcome)
            case Drop(), _:
                backlog.dropped(s, job)

    def advance(self, task: int, draining: bool = False) -> Output:
        """`task` changes whenever the host has stored all before. `draining`: continue as new soon."""
        output = Output()
        self._open_task(task)
        if self._arriving:
            self._arrive(self._arriving)
        s = self.state
        if not self._arriving and not self._leaving:
            s.run.draining = draining
            self._work(output)
        if self._leaving:
            self._leave(self._leaving, output)
        output.replies, self._replies = self._replies, []
        if not self._arriving:
            output.replies += asks.replies(s, leaving=bool(output.exit or self._leaving))
        if s.run.cramped and not output.exit and not outstanding(s, Tick):
            issue(s, Tick(job_id(s)))
        output.jobs, s.run.fresh = [] if output.exit else s.run.fresh, []
        return output

    def _open_task(self, task: int) -> None:
        run = self.state.run
        if task != run.task:
            run.task, run.spent, run.locals, run.removals = task, 0, 0, 0
        if run.signals >= _FLOOD_SIGNALS:
            run.flood_until = run.now + _FLOOD_SECONDS
        run.spent += run.owed
        run.owed, run.signals, run.cramped, run.searching, run.wanted = 0, 0, False, False, {}

    def _work(self, output: Output) -> None:
        s = self.state
        _decide(s)
        wake = [] if s.run.draining or s.sealed else _issue_regular(s)
        ready = s.closing and closing.advance(s)
        if not s.run.draining or s.sealed:
            wake += _issue_local(s, ready)
        else:
            _lighten(s)
        if not (s.run.draining or s.sealed or s.unconfirmed):
            wake.append(outbox.advance(s))  # last, since answering calls may have forwarded some
        streaming.advance(s)
        backlog.advance(s)
        cells.tidy(s)
        output.wake_at = min((moment for moment in wake if moment is not None), default=None)
        if s.is_courier and not (s.outbox or s.pages or s.unconfirmed or s.buried or s.run.jobs):
            if self._can_exit():
                lost = queues.count(s, DEAD_LETTERS)
                failure = Failure("DeadLetters", f"{lost} of the last sends of {s.flow.address.id} failed")
                output.exit = Closed(failure=failure if lost else None)
        elif ready:
            if not s.buried and _fits_farewell(s) and self._can_exit():
                output.exit = self._close()
        elif s.run.draining and not s.sealed and not _busy(s) and self._can_exit():
            carrying.tidy(s)
            self._leaving, self._stores = carrying.pack(s, carrying.snapshot(s))

    def _can_exit(self) -> bool:
        # Leaving is refused if anything arrives during the task, which would discard its local jobs.
        s = self.state
        s.run.cramped = s.run.cramped or bool(s.run.locals)
        return not s.run.locals and has_room(s)

    def _close(self) -> Closed:
        s = self.state
        assert s.close is not None
        closing.finish(s)
        streaming.advance(s)
        s.outbox = {key: lane for key, lane in s.outbox.items() if key == s.flow.address.id}
        farewell = notifications.announcement(s, everything=True) if s.unannounced else None
        return Closed(s.close.result, closing.failure_of(s.close), farewell)

    def _leave(self, carried: Carried, output: Output) -> None:
        s = self.state
        for batch, ticket in self._late:
            if ticket:
                self._replies.append((ticket, Reply([] if batch.lane else [asks.STILL_QUEUED])))
            if not (ticket and batch.lane):
                carried.late.append(batch)
        self._late = []
        if len(late := encode(carried.late)) > carrying.LATE_BYTES:
            stores = carrying.paged(s, late)
            carried.parts.append([store.page for store in stores])
            carried.late, self._stores = [], self._stores + stores
        while self._stores and has_room(s):
            issue(s, self._stores.pop(0))
        if not self._stores and not outstanding(s, Store) and has_room(s):
            output.exit = carried

    def _arrive(self, carried: Carried) -> None:
        shell = self.state
        pages = [page for part in carried.parts for page in part]
        if len(self._contents) < len(pages):
            if not shell.run.issued:
                for page in pages:
                    issue(shell, Fetch(job_id(shell), [(page, None)]))
            return
        self.state, late = carrying.unpack(carried, self._contents)
        self.state.run, self._arriving, self._contents = shell.run, None, {}
        arrivals, self._late = self._late, []
        for batch, ticket in [*((batch, None) for batch in late), *arrivals]:
            self.receive(batch, ticket)


def _decide(s: State) -> None:
    """All that needs no job."""
    notifications.prune(s)
    closing.review(s)
    for flight in list(s.flights.values()):
        if flight.results or flight.end:
            commit.settle(s, flight)
    if not s.closing:
        intake.advance(s)
    closing.review(s)
    if not s.closing and not s.forced:
        matching.advance(s)
        closing.review_graceful(s)
    for flight in list(s.flights.values()):
        if flight.void and flight.end:
            commit.settle(s, flight)


def _issue_regular(s: State) -> list[float | None]:
    dispatch.attach(s)
    wake = [peers.advance(s)]
    if s.closing:
        return [*wake, s.call_tries.not_before if s.call_tries.not_before > s.run.now else None]
    if s.run.begun and not s.forced:
        wake.append(dispatch.start_steps(s))
    timers = (s.deadline, s.run.next_deadline, notifications.next_prune(s))
    return wake + [moment for moment in timers if moment and moment > s.run.now]


def _issue_local(s: State, ready: bool) -> list[float | None]:
    # What is left when the flow can close goes with the close, unless it is too much.
    farewell = ready and _fits_farewell(s)
    if (s.buried or (s.unannounced and not farewell)) and has_local_room(s):
        issue(s, notifications.announcement(s))
    if s.is_courier or s.sealed:
        return []
    forced = s.forced and not s.prepared
    intake.admit(s)
    claimed = s.call_tries.conflict
    wake = [dispatch.start_calls(s) if s.run.begun and not s.closing and not forced else None]
    if claimed and not s.call_tries.conflict:
        wake.append(dispatch.start_steps(s))  # some may have been passed over for that claim
    return wake


def _lighten(s: State) -> None:
    """Before continuing as new: the local jobs whose messages would otherwise go to pages and straight back."""
    if _unannounced_bytes(s) > MIB and has_local_room(s):
        issue(s, notifications.announcement(s))
    if backlog.spills_inbox(s):
        intake.admit(s)


def _fits_farewell(s: State) -> bool:
    return _unannounced_bytes(s) < _FAREWELL_BYTES


def _unannounced_bytes(s: State) -> int:
    return sum(message.size for message in s.unannounced)


def _busy(s: State) -> bool:
    """Jobs are out whose outcome the next run couldn't get again."""
    return any(not isinstance(job, Attach | Deliver | Sweep | Tick) for job in s.run.jobs.values())
