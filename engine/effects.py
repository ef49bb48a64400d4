"""Applies a turn's effects: all of them, or none if a limit would be passed."""

from __future__ import annotations

from ..model import limits
from ..model.effects import Close, Result, Start
from ..model.errors import Failure
from ..model.records import Message, Target
from ..model.values import derive
from . import cells, notifications, outbox, queues, steps
from .issuing import encode, job_id
from .state import Execution, State


def overflow(s: State, result: Result, ends: bool) -> Failure | None:
    """`ends`: the turn ends an execution, which makes room for another."""
    if result.strict:
        for queue, ids in result.deletes.items():
            present = queues.find(s, queue, ids)
            if missing := [id for id in ids if id not in present]:
                return Failure("MessageNotFound", f"{queue} has no pending message {missing[0]!r}")
    growth = cells.growth(s, result) + notifications.growth(s, result.notifications)
    failure = notifications.overflow(s, growth, result.notifications, result.sends)
    if result.publishes:
        failure = failure or queues.overflow(s, [message.name for message in result.publishes])
    if result.starts:
        failure = failure or _steps_overflow(s, result.starts, ends)
    return failure


def apply(s: State, result: Result, id: str, execution: Execution | None = None) -> None:
    """`id` is the turn's place in its flight. `execution` is the one whose turn it was."""
    flight = id.partition(":")[0]
    for cell, value in result.writes.items():
        cells.write(s, cell, value, flight)
    for cell in result.erased:
        cells.write(s, cell, None, flight)
    for queue, ids in result.deletes.items():
        queues.remove_found(s, queue, queues.find(s, queue, ids))
    if result.ends:
        execution = s.steps.get(result.during)
    if execution:
        steps.remove(s, execution)
    if result.cancels:
        steps.cancel_matching(s, result.cancels)
    for message in result.publishes:
        message.at = s.run.now
        queues.push(s, message.name, message)
    for message in result.notifications:
        notifications.publish(s, message)
    for message in result.sends:
        assert message.to is not None
        outbox.stage(s, message.to, message)
    decide(s, id, result.joined, commit=True)
    branch = execution.start.branch if execution else None
    if branch and result.report:
        steps.report(s, branch, result.report)
    if not s.closing:
        _go_on(s, result, execution)
    if execution:
        steps.leave_branch(s, execution)


def decide(s: State, id: str, joined: list[Target], commit: bool) -> None:
    """Tells the flows that joined a turn's transaction what became of it."""
    for target in joined:  # they take no event until they hear it
        outbox.stage(s, target, Message(derive(id), kind="commit" if commit else "abort", about=id), express=True)


def resolve(s: State, transaction: str, commit: bool) -> None:
    """Ends a transaction that this flow has joined."""
    ending = [each for each in s.prepared if each.transaction and each.transaction.id == transaction]
    if not ending:
        return
    s.prepared, s.run.rematch = [], True
    if flight := s.flights.get(s.serial):
        flight.void = True  # it read what was prepared, for a sender that no longer waits
    for prepared in ending:
        if commit:
            apply(s, prepared.result, prepared.id)
        else:
            decide(s, prepared.id, prepared.result.joined, commit=False)


def request_close(s: State, close: Close) -> None:
    """The first request stands, except that closing now overrides closing later."""
    if s.close is None or (s.close.graceful and not close.graceful and not s.closing):
        s.close = close
    elif s.tentative:
        s.overridden = s.overridden or close


def _go_on(s: State, result: Result, execution: Execution | None) -> None:
    close = result.close
    if execution and result.ends:
        for start in result.starts:
            start.branch = start.branch or execution.start.branch
    steps.begin(s, result.starts)
    if close and close.if_empty:
        branch = execution.start.branch if execution else None
        if pending := steps.add(s, Start(job_id(s), "complete_if_empty", branch=branch)):
            pending.phase, pending.close = "closing", close
    elif close:
        request_close(s, close)


def _steps_overflow(s: State, starts: list[Start], ends: bool) -> Failure | None:
    number, size = len(s.steps) - len(s.serving) + len(starts) - ends, s.step_bytes + len(encode(starts))
    if number > limits.EXECUTIONS:
        text = limits.too_large("Unfinished steps", number, limits.EXECUTIONS, "steps")
    elif size > limits.EXECUTION_BYTES:
        text = limits.too_large("The inputs of unfinished steps", size, limits.EXECUTION_BYTES)
    else:
        launches = [len(child.input) + 500 for start in starts for child in start.children]
        return outbox.overflow(s, len(launches), sum(launches))
    return Failure("LimitExceeded", text)
