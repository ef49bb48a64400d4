"""Offers messages to waiting steps.

The step that began to wait first is offered them first; one that needs more than there are is passed
over. Timers are judged as of the last moment whose arrivals are all admitted, so that a message which
came in time is never beaten by its own timeout.
"""

from __future__ import annotations

from functools import partial

from ..model import limits
from ..model.effects import Take, leaves
from ..model.errors import Failure
from ..model.records import INBOX, Message
from . import queues, steps, waits
from .issuing import PAYLOAD_BYTES
from .state import Execution, State

_HELD_BYTES = 4 * limits.MIB  # past this, waits are served again when steps finish


def advance(s: State) -> None:
    if INBOX not in s.queues:
        s.horizon = s.run.now
    elif queues.oldest(s, INBOX) > s.admitted_at:
        s.horizon = max(s.horizon, s.admitted_at)
    due = s.run.next_deadline is not None and s.run.next_deadline <= s.horizon
    s.run.rematch = s.run.rematch or due or bool(s.touched)
    stalled = False
    while s.run.rematch:
        steps.spawn(s)
        s.run.rematch, s.run.next_deadline = False, None
        stalled = _offer(s)
    s.run.rematch = stalled


def awaited(execution: Execution) -> list[str]:
    """The queues that an execution's wait may take from."""
    takes = (leaf for leaf in leaves(execution.start.wait) if isinstance(leaf, Take))
    return [waits.queue_of(take, execution.start.key) for take in takes]


def _offer(s: State) -> bool:
    """One pass. True if some execution must be looked at again, whatever else happens."""
    # A chain may be consuming these already.
    reserved = {flight.ahead[0].name for flight in s.flights.values() if flight.chain and flight.ahead}
    pinned = [prepared.result.during for prepared in s.prepared]
    count, oldest = partial(queues.count, s), partial(queues.oldest, s)
    stalled = False
    for execution in [each for each in s.steps.values() if each.phase == "waiting"]:
        start = execution.start
        if start.id not in s.steps:
            continue
        if execution.spawned and execution.serves not in s.queues:
            steps.cancel(s, execution)
            continue
        if start.id in pinned or (reserved and not reserved.isdisjoint(awaited(execution))):
            stalled = True
            continue
        assert start.wait is not None
        round = s.rounds.get(start.gathers)
        at = waits.Situation(count, oldest, s.horizon, execution.since, start.key, start.gathers, round)
        shares = waits.choose(start.wait, at)
        if shares is None:
            deadline = waits.next_deadline(start.wait, at)
            if deadline is not None:
                s.run.next_deadline = min(deadline, s.run.next_deadline or deadline)
        elif (s.held_bytes > _HELD_BYTES and any(each.queue for each in shares)) or not _take(s, execution, shares):
            reserved.update(share.queue for share in shares if share.queue)
            stalled = True
    return stalled


def _take(s: State, execution: Execution, shares: list[waits.Share]) -> bool:
    """False if messages must be fetched first."""
    others = s.stored_bytes + 2 * s.name_bytes + execution.bytes + bool(execution.start.load) * limits.PAGE_BYTES
    limit = max(min(limits.TURN_INPUT_BYTES, PAYLOAD_BYTES - others), limits.VALUE_BYTES + 8 * limits.KIB)
    room = limit
    found: dict[str, list[Message]] = {}
    for surplus in (False, True):
        for share in shares:
            if not share.queue or (surplus and share.most == share.least):
                continue
            room += sum(message.size for message in found.get(share.queue, ()))
            messages = queues.front(s, share.queue, share.most if surplus else share.least, room)
            if messages is None:
                return False
            if len(messages) < (1 if share.elastic else share.least):
                text = f"the {share.least} messages that it waits for on {share.queue} exceed one turn's input"
                execution.refused = Failure("LimitExceeded", f"{text}, {limit:,} bytes")
                execution.start.planned = False
                steps.wait(s, execution)
                return True
            found[share.queue] = messages
            room -= sum(message.size for message in messages)
    steps.hold(s, execution, [m for name, some in found.items() for m in queues.take(s, name, len(some))])
    execution.phase, execution.ready_at = "ready", s.run.now
    execution.timer_fired = any(share.timed_out for share in shares)
    if execution.start.gathers:
        steps.end_round(s, execution.start.gathers)
    return True
