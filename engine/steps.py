"""The lives of step executions, with the Join rounds and the child flows that end with them."""

from __future__ import annotations

from msgspec import Raw
from msgspec.structs import replace

from ..model.effects import Branch, Cancel, Start
from ..model.errors import Failure
from ..model.jobs import Nudge
from ..model.records import OUTCOMES, Launch, Message, Options
from ..model.values import derive
from . import outbox, queues
from .issuing import encode, issue, job_id
from .state import Execution, Flight, Round, State

_CANCELLED = Failure("Cancelled", "the branch was cancelled")
_SERVED = Failure("UsageError", "the branch's step already has an execution for that key")
_SILENT = Failure("NoReport", "the branch ended without a report")


def begin(s: State, starts: list[Start]) -> None:
    for start in starts:
        if start.gathers:
            s.rounds[start.gathers] = Round(start.branches, dict.fromkeys(range(start.branches), 0))
    for start in [start for start in starts if add(s, start) is None]:
        if start.branch and (live := _live(s, start.branch)) and not live[start.branch.index]:
            report(s, start.branch, Message(start.id, start.branch.round, error=_SERVED))


def add(s: State, start: Start) -> Execution | None:
    served = next((f"{n}/{start.key}" for n, each in s.outline.keyed.items() if each.step == start.step), "")
    if served in s.serving:
        return None
    start.input = start.input.copy()
    execution = s.steps[start.id] = Execution(start, s.run.now, len(encode(start)), serves=served)
    s.step_bytes += execution.bytes
    if served:
        s.serving[served] = start.id
    if start.branch and (live := _live(s, start.branch)):
        live[start.branch.index] += 1
    wait(s, execution)
    _start_children(s, execution)
    return execution


def wait(s: State, execution: Execution) -> None:
    """Sends an execution to its wait, or past it if it has none."""
    at_once = execution.start.wait is None or not execution.start.planned
    execution.phase, execution.ready_at = "ready" if at_once else "waiting", s.run.now
    s.run.rematch = True


def replan(s: State, execution: Execution, planned: Start) -> None:
    old = execution.start
    execution.start = replace(old, planned=True, wait=planned.wait, locks=planned.locks, load=planned.load)
    if not old.children:
        execution.start.children = planned.children
        _start_children(s, execution)
    wait(s, execution)


def spawn(s: State) -> None:
    """Gives each non-empty key of an `each_key` map its execution."""
    for queue in s.touched:
        name, _, key = queue.partition("/")
        pattern = s.outline.keyed.get(name)
        if pattern and queue in s.queues and queue not in s.serving:
            start = replace(pattern, id=derive(job_id(s)), key=key, input=Raw(encode(key)))
            if execution := add(s, start):
                execution.spawned = True
    s.touched.clear()


def hold(s: State, execution: Execution, messages: list[Message]) -> None:
    s.held_bytes += sum(message.size for message in messages) - sum(m.size for m in execution.held)
    execution.held = messages


def release(s: State, execution: Execution) -> None:
    """Puts back what an execution holds."""
    held = execution.held
    hold(s, execution, [])
    for name in dict.fromkeys(message.name for message in held):
        queues.put_back(s, name, [message for message in held if message.name == name])


def remove(s: State, execution: Execution) -> None:
    """Takes an execution away. Call `leave_branch` once its successors are added."""
    start = execution.start
    del s.steps[start.id]
    hold(s, execution, [])
    s.step_bytes -= execution.bytes
    s.run.rematch = True
    if execution.serves:
        del s.serving[execution.serves]
        s.touched[execution.serves] = True
    if start.gathers:
        end_round(s, start.gathers)
        s.rounds.pop(start.gathers, None)
        queues.clear(s, start.gathers)
    s.embedded.pop(start.id, None)
    for child in start.children:
        queues.clear(s, OUTCOMES + child.address.id)
        if s.awaited.pop(child.address.id, None) or not child.awaited:
            outbox.stage(s, child.address, Message(derive(start.id, "stop"), kind="stop"))


def leave_branch(s: State, execution: Execution, failure: Failure | None = None) -> None:
    branch = execution.start.branch
    if branch and (live := _live(s, branch)):
        live[branch.index] -= 1
        if not live[branch.index]:
            report(s, branch, Message(execution.start.id, branch.round, error=failure or _SILENT))


def report(s: State, branch: Branch, message: Message) -> None:
    if live := _live(s, branch):
        del live[branch.index]
        s.rounds[branch.round].successes += message.error is None
        message.seq, message.at = branch.index, s.run.now
        queues.push(s, branch.round, message)


def end_round(s: State, name: str) -> None:
    for execution in list(s.steps.values()):
        branch = execution.start.branch
        if branch and branch.round == name and _live(s, branch):
            cancel(s, execution)


def cancel_matching(s: State, orders: list[Cancel]) -> None:
    requeue = {(order.step, order.key, order.siblings): order.requeue for order in reversed(orders)}

    def order_for(start: Start) -> bool | None:
        names = ((start.step, start.key, None), (start.step, None, start.siblings), (start.step, None, None))
        return next((requeue[name] for name in names if name in requeue), None)

    for execution in list(s.steps.values()):
        if execution.close and execution.close.otherwise:  # it stands for the steps that it may lead to
            execution.close.otherwise = [each for each in execution.close.otherwise if order_for(each) is None]
            if not execution.close.otherwise:
                cancel(s, execution)
        elif (put_back := order_for(execution.start)) is not None:
            cancel(s, execution, put_back)


def cancel(s: State, execution: Execution, requeue: bool = True) -> None:
    if execution.start.id not in s.steps:
        return  # it went with the round of an execution cancelled just before
    if flight := s.flights.get(execution.flight):
        abandon(s, flight)
    if requeue:
        release(s, execution)
    remove(s, execution)
    leave_branch(s, execution, _CANCELLED)


def abandon(s: State, flight: Flight) -> None:
    """Refuses whatever a flight brings from now on, and tells its handler."""
    flight.void, flight.execution, flight.locks = True, "", []
    interrupt(s, flight)


def interrupt(s: State, flight: Flight) -> None:
    """Ends a void flight whose last turn goes on in a worker."""
    if flight.worker and not flight.end:
        issue(s, Nudge(job_id(s), flight.worker, flight.id, cancel=True))
        flight.end, flight.refused = "done", flight.refused + 1  # that turn may have finished


def _live(s: State, branch: Branch) -> dict[int, int] | None:
    """The round's table of open branches, if this one is among them."""
    round = s.rounds.get(branch.round)
    return round.live if round and branch.index in round.live else None


def _start_children(s: State, execution: Execution) -> None:
    me = s.flow.address
    for child in execution.start.children:
        options = Options(traceparent=execution.start.traceparent or s.flow.traceparent)
        if child.embedded:
            options.parent, options.owner = me, s.flow.owner or me
            s.embedded[execution.start.id] = True
        if child.awaited:
            options.report_to = me
            s.awaited[child.address.id] = child.address
        launch = Raw(encode(Launch(child.input, options)))
        outbox.stage(s, child.address, Message(derive(child.address.id), child.address.type, launch, "start"))
