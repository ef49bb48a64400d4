"""Decides what becomes of each result that a flight brings: it commits, waits, fails or runs again.

Results of one flight are settled in order, and once one is refused so are the rest, since they read
its effects. A turn that runs again first locks what it lost on, so it can't be starved.
"""

from __future__ import annotations

from msgspec.structs import replace

from ..model.effects import Backoff, Close, Result
from ..model.errors import Failure
from ..model.jobs import Report
from ..model.records import CALLS, Answer, EventStatus, Message
from . import backlog, cells, dispatch, effects, groups, intake, queues, receipts, steps, streaming
from .state import Execution, Flight, Prepared, State, Tries

_UNKNOWN_STEP = Backoff(0.5, 2.0, 10.0)
_CLOSE_ATTEMPTS = 3
_PAUSE = 0.2  # before a job that was declined or lost is offered again
_CALM_SECONDS = 1.0


def reported(s: State, flight: Flight, report: Report) -> None:
    intake.learn(s, report.outline)
    if flight.chain:
        s.run.rematch = True
    flight.results += report.results
    flight.seen += len(report.results)
    flight.worker, flight.attached, flight.withholding = report.worker, False, report.withholding
    if not report.worker:
        flight.end = "lost" if report.lost else "declined" if report.declined else "done"
    settle(s, flight)
    flight.chain = False


def settle(s: State, flight: Flight) -> None:
    settled = 0
    for result in flight.results:
        for message in result.at_once:
            intake.route(s, message)
        result.at_once = []
        id = f"{flight.id}:{flight.seen - len(flight.results) + settled}"
        if not flight.void and _must_wait(s, flight, result):
            if not _gives_way(s, flight, result, id):
                break
            _rerun(s, flight, s.steps[flight.execution].tries)
        settled += 1
        if flight.void or not (_settle_call if flight.calls else _settle_step)(s, flight, result, id):
            effects.decide(s, id, result.joined, commit=False)
            flight.refused += flight.void
    del flight.results[:settled]
    # Turns that are to run again must first be counted, and their immediate sends have arrived.
    awaited = flight.withholding and (flight.execution or flight.heir)
    if flight.void and flight.id != s.serial and not awaited:
        steps.interrupt(s, flight)
    if flight.end and not flight.results:
        _land(s, flight)


def _must_wait(s: State, flight: Flight, result: Result) -> bool:
    call = flight.calls[0] if flight.calls else None
    if call and call.kind == "close":
        return False
    if s.closing:
        return True
    if not result.answer.ok and call:
        return False
    changed = result.changed
    drastic = result.cancels or result.deletes or result.close or result.ends or not result.answer.ok
    if (changed or drastic or (call and call.transaction)) and not flight.chain and dispatch.chaining(s):
        s.run.calm_at = s.run.now + _CALM_SECONDS
        return True
    if s.prepared and not call and (drastic or cells.overlap(changed, dispatch.promised(s))):
        return True
    # One that holds locks itself runs again instead, or two could wait for each other.
    if changed and not flight.locks and _locked_out(s, flight, changed):
        return True
    located = [backlog.locate(s, *each) for each in result.deletes.items()]  # each, so that all stay in memory
    return not all(located)


def _gives_way(s: State, flight: Flight, result: Result, id: str) -> bool:
    """Transactions that cross could each wait for the other's commit, so only the lower id may wait."""
    other = s.prepared[0].transaction if s.prepared else None
    return bool(other and result.joined and flight.execution and id > other.top)


def _locked_out(s: State, flight: Flight, changed: list[str]) -> list[str]:
    return cells.overlap(changed, [lock for f in s.flights.values() if f is not flight for lock in f.locks])


def _lost(s: State, flight: Flight, result: Result, tries: Tries, strict: bool) -> bool:
    lost = cells.conflicts(s, flight, result, strict)
    if flight.locks:
        lost += _locked_out(s, flight, result.changed)
    moved = result.during and (result.during not in s.steps or s.steps[result.during].phase != "waiting")
    if lost or moved:
        tries.conflict = list(dict.fromkeys([*tries.conflict, *lost]))
        _rerun(s, flight, tries)
    return flight.void


def _rerun(s: State, flight: Flight, tries: Tries) -> None:
    tries.attempt, tries.reruns, s.reruns = tries.attempt + 1, tries.reruns + 1, s.reruns + 1
    flight.void = True


def _settle_call(s: State, flight: Flight, result: Result, id: str) -> bool:
    """True if the turn's effects stand, or may yet."""
    call, answer = flight.calls[0], result.answer
    if result.load:
        s.loads[call.name] = result.load
        return False
    if answer.ok:
        writes = result.writes or result.erased or result.publishes or result.deletes or result.sends
        acts = writes or result.starts or result.cancels or result.notifications or result.close
        if call.kind != "close" and _lost(s, flight, result, s.call_tries, bool(acts or result.joined)):
            return False
        if failure := effects.overflow(s, result, result.ends):
            answer, flight.void = replace(answer, status=EventStatus.FAILED, error=failure), True
    if call.kind == "close":
        return _settle_close(s, flight, answer, Prepared(id, result))
    del flight.calls[0]
    flight.locks = []
    if s.call_tries.attempt > 1 or s.call_tries.not_before:
        s.call_tries = Tries()
    stands = answer.ok
    if stands and call.transaction:
        s.prepared.append(Prepared(id, result, call.transaction, s.run.now))
    elif stands:
        effects.apply(s, result, id)
    elif call.kind == "open":
        effects.request_close(s, Close("failed", message=f"It couldn't start: {answer.error}"))
        flight.void = True
        return False
    elif answer.status == EventStatus.NOT_CONSUMED and _bubbles(s, call, result):
        assert s.flow.parent is not None
        answer = groups.forward(s, s.flow.parent, call, up=True)
    receipts.settle(s, call, answer)
    if flight.calls and receipts.is_stale(s, flight.calls[0]):
        flight.void = True
    return stands


def _bubbles(s: State, call: Message, result: Result) -> bool:
    return s.flow.parent is not None and not (call.no_forwarding or result.no_forwarding or call.transaction)


def _settle_close(s: State, flight: Flight, answer: Answer, last: Prepared) -> bool:
    tries = s.call_tries
    if answer.ok:
        s.last = last
    elif answer.retryable and tries.failures + 1 < _CLOSE_ATTEMPTS:
        _back_off(s, tries, answer.error, Backoff())
        return False
    else:
        queues.bury(s, flight.calls[0], answer.error or Failure("Failed", ""))
    s.sealed = True
    return answer.ok


def _settle_step(s: State, flight: Flight, result: Result, id: str) -> bool:
    execution = s.steps[flight.execution]
    if result.answer.ok and not result.load:
        if not execution.start.planned:
            steps.replan(s, execution, result.starts[0])
            _detach(flight, execution)
            return True
        if _lost(s, flight, result, execution.tries, strict=False):
            return False
        # The steps after it have acted on a chain's result, and the chain was granted with room for it.
        if not (flight.chain and result.then is not None) and (failure := effects.overflow(s, result, True)):
            execution.refused, flight.void = failure, True
            return False
        flight.execution = ""
        effects.apply(s, result, id, execution)
        streaming.committed(s, execution.start.id, [start.id for start in result.starts])
        if result.then is not None:
            _follow(s, flight, result.starts[0].id, result.then)
        return True
    _detach(flight, execution)
    execution.phase, execution.refused = "ready", None
    if result.load:
        execution.start.load = result.load
    elif result.unfit:
        unfit = [message for message in execution.held if message.id in result.unfit]
        steps.hold(s, execution, [message for message in execution.held if message.id not in result.unfit])
        for message in unfit:
            message.was_queued = True
            queues.bury(s, message, result.unfit[message.id])
        steps.release(s, execution)
        steps.wait(s, execution)
    else:
        _step_failed(s, execution, result)
    return False


def _detach(flight: Flight, execution: Execution) -> None:
    flight.execution = execution.flight = ""


def _follow(s: State, flight: Flight, id: str, number: int) -> None:
    """Moves a flight on to the step that it began by itself, if that step's messages are still its own."""
    expected, flight.ahead = flight.ahead[:number], flight.ahead[number:]
    name = expected[0].name if expected else ""
    found = queues.front(s, name, number, 1 << 30) if expected else []
    execution = s.steps.get(id)
    if execution is None or s.closing or [m.n for m in found or ()] != [m.n for m in expected]:
        flight.void, flight.heir = True, id
        return
    steps.hold(s, execution, queues.take(s, name, number))
    execution.phase, execution.flight, flight.execution = "running", flight.id, id
    flight.followed += number


def _step_failed(s: State, execution: Execution, result: Result) -> None:
    tries, error = execution.tries, result.answer.error
    if result.unknown:
        tries.error, tries.waited = error, tries.waited + 1
        tries.not_before = s.run.now + _UNKNOWN_STEP.delay(tries.waited)
        return
    backoff = result.backoff or Backoff()
    if result.answer.retryable and (backoff.max_attempts is None or tries.failures + 1 < backoff.max_attempts):
        _back_off(s, tries, error, backoff)
        return
    if result.recovery:
        execution.start = replace(result.recovery, planned=True)
        execution.recovers, execution.tries = error, Tries()
        return
    branch = execution.start.branch
    steps.remove(s, execution)
    steps.leave_branch(s, execution, error)
    if branch is None:
        effects.request_close(s, Close("failed", message=f"The step {execution.start.step} failed: {error}"))


def _back_off(s: State, tries: Tries, error: Failure | None, backoff: Backoff) -> None:
    tries.attempt, tries.failures, tries.error = tries.attempt + 1, tries.failures + 1, error
    tries.not_before = s.run.now + backoff.delay(tries.failures)


def _land(s: State, flight: Flight) -> None:
    """Ends a flight. Whatever it didn't get to is ready again."""
    del s.flights[flight.id]
    streaming.landed(s, flight)
    tries = None
    if flight.id == s.serial:
        s.serial, tries = "", s.call_tries
        queues.put_back(s, CALLS, [call for call in flight.calls if call.kind != "close"])
    elif execution := s.steps.get(flight.execution):
        execution.phase, execution.flight, tries = "ready", "", execution.tries
    if flight.followed or flight.ahead:
        s.run.followed = flight.followed
    if tries and flight.end == "lost":
        tries.attempt += 1
    if tries and flight.end != "done":
        tries.not_before = s.run.now + _PAUSE * min(tries.attempt, 25)
