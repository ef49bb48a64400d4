"""Starts turns: one job at a time for RPCs and events, and one for each ready step.

Locks are taken all at once, in the order asked. A step that is alone in its flow may chain: its job
goes on to the following steps, and until it reports nothing else commits that could refuse them.
"""

from __future__ import annotations

from typing import Literal

from ..model import limits
from ..model.errors import CallCycle, Failure
from ..model.jobs import Attach, Run, Snapshot, StepTurn
from ..model.records import CALLS, ENTITIES, INBOX, PREFIX, EventStatus, Message, refusal
from . import cells, groups, matching, queues, receipts, steps
from .issuing import PAYLOAD_BYTES, encode, has_local_room, has_room, issue, job_id
from .state import Execution, Flight, State, Tries

_STARTING = 40
_RUNNING = 500
_CALLS_BYTES = 256 * limits.KIB
_CHAIN_BYTES = 128 * limits.KIB  # what a chain may add to the state before limits are checked
_AHEAD = {"chain": (64, 128 * limits.KIB), "stream": (2_000, 512 * limits.KIB)}


def attach(s: State) -> None:
    for flight in s.flights.values():
        if flight.worker and not flight.attached and not flight.end:
            flight.attached = True
            step = s.steps[flight.execution].start.step if flight.execution else ""
            label = flight.calls[0].name if flight.calls else step
            issue(s, Attach(job_id(s), flight.worker, flight.id, flight.seen, label))


def start_steps(s: State) -> float | None:
    """Says when the next retry is due."""
    starting = _STARTING - sum(not flight.worker for flight in s.flights.values())
    # RPCs that have lost a conflict go first.
    taken = dict.fromkeys(_locked(s) + ([] if s.serial else s.call_tries.conflict))
    heirs = {flight.heir for flight in s.flights.values()}
    wake: float | None = None
    for execution in [each for each in s.steps.values() if each.phase == "ready" and each.start.id not in heirs]:
        tries = execution.tries
        if tries.not_before > s.run.now:
            wake = min(tries.not_before, wake or tries.not_before)
            continue
        if starting <= 0 or len(s.flights) >= _RUNNING:
            break
        locks = [*execution.start.locks, *tries.conflict]
        blocked = locks and (chaining(s) or cells.overlap(locks, taken))
        taken.update(dict.fromkeys(locks))
        if not blocked and has_room(s) and (snapshot := _snapshot(s, execution.start.load)):
            starting -= 1
            _start_step(s, execution, snapshot, locks)
    return wake


def start_calls(s: State) -> float | None:
    """Says when to look again, if calls must wait for a time."""
    if s.serial or CALLS not in s.queues:
        return None
    if s.call_tries.not_before > s.run.now:
        return s.call_tries.not_before
    if until := receipts.backed_up(s):
        return until
    locks = s.call_tries.conflict
    if locks and not s.prepared and (chaining(s) or cells.overlap(locks, _locked(s))):
        return None
    calls = _same_transaction(s) if s.prepared else _next_calls(s)
    if calls and run_calls(s, calls):
        if s.prepared:
            queues.remove(s, CALLS, lambda message: message is calls[0])
        else:
            queues.take(s, CALLS, len(calls))
    return None


def run_calls(s: State, calls: list[Message]) -> bool:
    tries = s.call_tries
    # A burst of signals discards the host's task, and a local job with it. And after a worker has
    # declined a job, only the task queue can bring it to another.
    local = s.run.now >= s.run.flood_until and not tries.not_before
    if not (has_local_room(s) if local else has_room(s)):
        return False
    names = dict.fromkeys(call.name for call in calls) if s.loads else {}
    snapshot = _snapshot(s, [queue for name in names for queue in s.loads.get(name, ())])
    if snapshot is None:
        return False
    for prepared in s.prepared:
        snapshot.cells.update(prepared.result.writes)
        for cell in prepared.result.erased:
            snapshot.cells.pop(cell, None)
    ended = [prepared.result.during for prepared in s.prepared if prepared.result.ends]
    for execution in s.steps.values() if s.outline.states else ():
        if execution.phase == "waiting" and execution.start.id not in ended:
            snapshot.waiting.setdefault(execution.start.step, execution.start.id)
    s.serial = job_id(s)
    s.flights[s.serial] = Flight(s.serial, s.clock, calls[:], locks=tries.conflict[:])
    job = Run(s.serial, s.flow, snapshot, s.outline.digest, calls, None, tries.attempt, tries.conflict[:])
    job.local, job.close_reason = local, s.close.reason if s.close and s.closing else None
    issue(s, job)
    return True


def chaining(s: State) -> bool:
    return any(flight.chain for flight in s.flights.values())


def promised(s: State) -> list[str]:
    """The cells that prepared turns have read or will write."""
    return [cell for each in s.prepared for cell in (*each.result.reads, *each.result.changed)]


def _locked(s: State) -> list[str]:
    return [lock for flight in s.flights.values() for lock in flight.locks] + promised(s)


def _next_calls(s: State) -> list[Message]:
    """The calls that can run together, after answering those at the front that need no turn."""
    while True:
        waiting = queues.front(s, CALLS, None, _CALLS_BYTES, partial=True) or []
        served = 0
        while served < len(waiting) and _serve(s, waiting[served]):
            served += 1
        queues.take(s, CALLS, served)
        if served:
            s.call_tries = Tries()  # they were the first call's, with its claim on locks
        if served < len(waiting) or not waiting:
            break
    calls = waiting[served : served + 1]
    ids = {(call.name, call.id) for call in calls}
    for call in waiting[served + 1 :] if calls and not calls[0].transaction else ():
        repeat = call.keyed and ((call.name, call.id) in ids or receipts.known(s, call))
        if repeat or call.transaction or receipts.is_stale(s, call) or groups.embedded_taker(s, call):
            break
        ids.add((call.name, call.id))
        calls.append(call)
    return calls


def _serve(s: State, call: Message) -> bool:
    if receipts.is_stale(s, call):
        return True
    answer = receipts.known(s, call)
    if answer is None and (child := groups.embedded_taker(s, call)):
        answer = groups.forward(s, child, call, up=False)
    if answer:
        receipts.settle(s, call, answer)
    return answer is not None


def _same_transaction(s: State) -> list[Message]:
    transaction = s.prepared[0].transaction
    assert transaction is not None

    def by_another_way(call: Message) -> bool:
        other = call.transaction
        return other is not None and other.turn != transaction.turn and other.top == transaction.top

    for call in queues.remove(s, CALLS, by_another_way):
        text = f"{s.flow.address.id} has already joined this transaction through another flow"
        receipts.settle(s, call, refusal(EventStatus.FAILED, CallCycle, text))
    return [call for call in queues.resident(s, CALLS) if call.transaction == transaction][:1]


def _snapshot(s: State, load: list[str]) -> Snapshot | None:
    own = {cell: value for cell, value in s.cells.items() if not cell.startswith(ENTITIES)}
    snapshot = Snapshot(own, queues.sizes(s), loaded=load)
    names = dict.fromkeys(name for pattern in load for name in queues.matching(s, pattern))
    room = limits.PAGE_BYTES
    for index, name in enumerate(names):
        share = room // (len(names) - index)
        page = queues.front(s, name, limits.PAGE_MESSAGES, share, partial=room > 0)
        if page is None:
            return None
        snapshot.pages[name] = page
        room -= sum(message.size for message in page)
    return snapshot


def _start_step(s: State, execution: Execution, snapshot: Snapshot, locks: list[str]) -> None:
    tries = execution.tries
    turn = StepTurn(execution.start, execution.held, execution.timer_fired, execution.recovers)
    turn.ready_at, turn.refused = execution.ready_at, execution.refused
    job = Run(job_id(s), s.flow, snapshot, s.outline.digest, [], turn, tries.attempt, tries.conflict[:], locks)
    size = len(encode(job))
    if size > PAYLOAD_BYTES and not execution.refused:
        text = limits.too_large("The turn's input, with the attributes", size, PAYLOAD_BYTES)
        execution.refused = turn.refused = Failure("LimitExceeded", text)
        steps.release(s, execution)
        execution.start.planned = False
    if execution.refused:
        turn.messages = []
    else:
        job.follow = _following(s, execution)
    if job.follow:
        job.ahead = _ahead(s, execution, *_AHEAD[job.follow], PAYLOAD_BYTES - size)
    flight = Flight(job.id, s.clock, [], execution.start.id, locks, job.follow == "chain", execution.streamed)
    flight.ahead = job.ahead[:]
    s.flights[job.id] = flight
    execution.phase, execution.flight = "running", job.id
    issue(s, job)


def _following(s: State, execution: Execution) -> Literal["", "chain", "stream"]:
    start = execution.start
    if not start.planned or start.children or start.gathers or execution.serves:
        return ""
    if execution.streamed:
        return "stream"
    busy = start.branch or s.flights or s.prepared or s.close or CALLS in s.queues or INBOX in s.queues
    if busy or s.run.now < s.run.calm_at or s.stored_bytes > limits.STATE_BYTES - _CHAIN_BYTES:
        return ""
    alone = all(each is execution or each.phase == "waiting" for each in s.steps.values())
    return "chain" if alone else ""


def _ahead(s: State, execution: Execution, most: int, size: int, room: int) -> list[Message]:
    if not execution.held:
        return []
    queue = execution.held[0].name
    others = (each for each in s.steps.values() if each.phase != "running" and each is not execution)
    if queue.startswith(PREFIX) or queue.partition("/")[0] in s.outline.keyed:
        return []
    if any(queue in matching.awaited(other) for other in others) or room < size:
        return []
    # They are written to history with the job, so send about as many as the last job used.
    most = min(most, max(4, 2 * s.run.followed))
    ahead = queues.front(s, queue, most, size, partial=True) or []
    return ahead if ahead and ahead[0].size <= size else []
