"""How a flow ends: it stops its work, takes one last turn, is sealed, and finishes.

The last turn's effects are applied only in the task that closes the flow. Until then a
`complete_if_empty` can be called off by any signal, with nothing to undo. What must outlive the flow
goes to a courier, made from a rehearsal of the finish.
"""

from __future__ import annotations

import msgspec

from ..model.effects import Close
from ..model.errors import Failure
from ..model.jobs import Bequeath, Nudge, Store
from ..model.records import CALLS, INBOX, PREFIX, Identity, Message, Target
from ..model.values import derive
from . import carrying, dispatch, effects, outbox, queues, steps
from .issuing import encode, has_room, issue, job_id, outstanding
from .state import Execution, Lane, State, Tries

_FAILURES = {"failed": "FlowFailed", "stopped": "FlowStopped", "timed_out": "FlowTimedOut"}
_TEXTS = {"stopped": "it was stopped", "timed_out": "it reached its timeout"}


def failure_of(close: Close) -> Failure | None:
    if close.reason == "completed":
        return None
    return Failure(_FAILURES[close.reason], close.message or _TEXTS.get(close.reason, ""))


def review(s: State) -> None:
    """Begins or calls off closing. It comes before anything is offered to steps."""
    if s.deadline is not None and s.deadline <= s.run.now:
        effects.request_close(s, Close("timed_out"))
    if s.tentative and (s.disturbed or s.overridden):
        _call_off(s)
    if s.closing:
        return
    undisturbable = _must_stay(s) or dispatch.chaining(s)
    if s.close and s.forced:
        if not undisturbable:
            _begin(s, s.close)
        return
    for execution in [each for each in s.steps.values() if each.close]:
        assert execution.close is not None
        if _present(s, execution.close.if_empty):
            steps.remove(s, execution)
            steps.begin(s, execution.close.otherwise)
            steps.leave_branch(s, execution)
        elif _quiet(s) and not undisturbable and not s.closing:
            s.tentative, s.disturbed, s.postponed = execution.start.id, False, s.close
            _begin(s, execution.close)
            return


def review_graceful(s: State) -> None:
    if s.close and s.close.graceful and not (s.closing or s.steps or s.serial or _must_stay(s)):
        _begin(s, s.close)


def advance(s: State) -> bool:
    """True once only the finish is left."""
    if not s.sealed:
        if not s.serial and s.call_tries.not_before <= s.run.now and s.run.begun and not s.run.draining:
            dispatch.run_calls(s, [Message("close", PREFIX + "close", kind="close", at=s.run.now)])
        return False
    if s.run.will is None:
        if outstanding(s, Store):
            return False  # their pages are the courier's to drop
        s.run.will = _will(s)
    if not outstanding(s, Store, Bequeath) and s.run.will and has_room(s):
        issue(s, s.run.will.pop(0))
    return not s.run.will and not outstanding(s, Store, Bequeath, Nudge)


def finish(s: State) -> None:
    assert s.close is not None
    _drop_steps(s)
    if s.last:
        effects.apply(s, s.last.result, s.last.id)
    if s.report_to:
        me = s.flow.address
        outcome = Message(derive(me.uid), me.type, s.close.result, "outcome", about=me.id)
        outcome.error, outcome.traceparent = failure_of(s.close), s.flow.traceparent
        outbox.stage(s, s.report_to, outcome)
    s.last, s.tentative, s.closed = None, "", True


def _must_stay(s: State) -> bool:
    """A transaction is undecided, or the courier of a close that was called off hasn't been told."""
    return bool(s.prepared) or s.revoked in s.outbox


def _present(s: State, patterns: list[str]) -> bool:
    held = (message.name for execution in s.steps.values() for message in execution.held)
    if any(queues.matching(s, pattern) for pattern in patterns):
        return True
    return any(queues.covers(pattern, name) for name in held for pattern in patterns)


def _quiet(s: State) -> bool:
    """Nothing is on its way that could publish, other than from steps that are still running."""
    parked = any(flight.results for flight in s.flights.values())
    return not (s.serial or parked or INBOX in s.queues or CALLS in s.queues)


def _begin(s: State, close: Close) -> None:
    s.close, s.closing, s.call_tries = close, True, Tries()
    # A turn that decides to close has just said whether the class has a last turn.
    s.sealed = not s.outline.on_close and close.reason in ("completed", "failed")
    if not s.tentative:
        _drop_steps(s)
        _drop_calls(s)


def _call_off(s: State) -> None:
    _drop_calls(s)
    if s.last:
        effects.decide(s, s.last.id, s.last.result.joined, commit=False)
    if s.courier:  # it must hear this before the flow closes, since it can't ask once the id is used again
        s.revoked = s.courier
        outbox.stage(s, Target(s.courier), Message(derive(s.courier), kind="abort", about=s.courier))
    s.close, s.last, s.run.will = s.overridden or s.postponed, None, None
    s.closing = s.sealed = False
    s.overridden = s.postponed = None
    s.tentative, s.courier, s.call_tries, s.run.rematch = "", "", Tries(), True


def _drop_steps(s: State) -> None:
    executions: list[Execution] = list(s.steps.values())
    s.rounds.clear()
    for execution in executions:
        steps.cancel(s, execution, requeue=False)


def _drop_calls(s: State) -> None:
    if flight := s.flights.get(s.serial):
        queues.put_back(s, CALLS, [call for call in flight.calls if call.kind != "close"])
        s.serial, flight.calls = "", []
        steps.abandon(s, flight)


def _will(s: State) -> list[Store | Bequeath]:
    rehearsal = msgspec.json.decode(carrying.snapshot(s), type=State)
    rehearsal.run.now, rehearsal.run.epoch = s.run.now, s.run.epoch
    finish(rehearsal)
    me = s.flow.address
    lanes = {key: Lane(lane.messages) for key, lane in rehearsal.outbox.items() if lane.messages and key != me.id}
    if not lanes and not s.pages:
        return []
    id = job_id(s)
    s.courier = f"{PREFIX}courier/{me.uid}/{id}"
    courier = State(Identity(me), outbox=lanes, pages=dict(s.pages), sent=rehearsal.sent, courier=s.courier)
    courier.is_courier, courier.unconfirmed = True, bool(s.tentative)
    courier.outbox_count, courier.outbox_bytes = rehearsal.outbox_count, rehearsal.outbox_bytes
    carried, stores = carrying.pack(s, encode(courier))
    return [*stores, Bequeath(id, s.courier, carried)]
