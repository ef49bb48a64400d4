"""`checkpoint` and `feed`: callers that wait for the flow's steps to come to a point."""

from __future__ import annotations

from msgspec import Raw

from ..model import limits
from ..model.errors import LimitExceeded
from ..model.jobs import Nudge, Nudged
from ..model.records import CALLS, Answer, EventStatus, Message, refusal
from . import queues, receipts
from .issuing import encode, issue, job_id
from .state import Checkpoint, Flight, State

_MOST_TURNS = 4_096  # more than one job's report has room for


def under_way(s: State) -> bool:
    return any(each.phase in ("ready", "running") and each.streamed for each in s.steps.values())


def checkpoint(s: State, message: Message) -> None:
    s.checkpoints.append(Checkpoint(message, {id: -1 for id, each in s.flights.items() if each.streamed}))


def landed(s: State, flight: Flight) -> None:
    for waiting in s.checkpoints:
        if waiting.flights.pop(flight.id, None) is not None and (flight.void or flight.end == "lost"):
            # Nothing runs a cancelled step's turns again. Its id is empty, and holds up only a flow that is closing.
            waiting.owed[flight.execution or flight.heir] = _MOST_TURNS if flight.end == "lost" else flight.refused


def committed(s: State, execution: str, successors: list[str]) -> None:
    for waiting in s.checkpoints:
        if (owed := waiting.owed.pop(execution, 0)) > 1:
            waiting.owed.update(dict.fromkeys(successors, owed - 1))


def nudged(s: State, job: Nudge, outcome: Nudged) -> None:
    for waiting in s.checkpoints:
        if not job.cancel and not outcome.more and waiting.flights.get(job.run) == job.seen:
            del waiting.flights[job.run]


def advance(s: State) -> None:
    for waiting in s.checkpoints[:]:
        for id, asked in waiting.flights.items():
            flight = s.flights[id]
            # A slow turn needn't be waited for, if its worker says that nothing before it is unstored.
            slow = flight.worker and not (flight.results or flight.end or flight.void)
            if slow and asked != flight.seen:
                waiting.flights[id] = flight.seen
                issue(s, Nudge(job_id(s), flight.worker, id, seen=flight.seen))
        owing = any(s.ending or (id in s.steps and s.steps[id].phase != "waiting") for id in waiting.owed)
        if not waiting.flights and not owing:
            s.checkpoints.remove(waiting)
            receipts.settle(s, waiting.message, receipts.OK)
    if s.feeds and (s.ending or _at_rest(s)):
        for feed in s.feeds:
            if feed.bytes > limits.RESPONSE_BYTES:
                what = "The input was handled, but the notifications to return"
                text = limits.too_large(what, feed.bytes, limits.RESPONSE_BYTES)
                answer = refusal(EventStatus.FAILED, LimitExceeded, text)
            else:
                answer = Answer(value=Raw(encode(feed.notifications)))
            receipts.settle(s, feed.message, answer)
        s.feeds = []


def _at_rest(s: State) -> bool:
    # A call that came before the feed may start the step that takes it. Later ones mustn't starve it.
    calls = s.flights[s.serial].calls if s.serial else []
    oldest = calls[0].at if calls else queues.oldest(s, CALLS) if CALLS in s.queues else None
    if s.run.rematch or (oldest is not None and oldest <= s.feeds[-1].message.at):
        return False
    return all(each.phase == "waiting" for each in s.steps.values())
