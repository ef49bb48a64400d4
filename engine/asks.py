"""Updates that wait for answers. Temporal allows ten at a time, so few are kept waiting."""

from __future__ import annotations

from ..model.errors import FlowClosed, Unavailable
from ..model.limits import KIB, RESPONSE_BYTES
from ..model.records import EventStatus, Reply, refusal
from . import receipts
from .issuing import encode, local_running
from .state import Ask, State

_PARKED = 5
_TASK_BYTES = 2800 * KIB
_CLOSED = refusal(EventStatus.UNDELIVERED, FlowClosed, "the flow closed before it handled this")
STILL_QUEUED = refusal(
    EventStatus.FAILED,
    Unavailable,
    "the flow continued as new with this still queued. Repeat it under the same id to get its answer",
)


def has_raw(s: State) -> bool:
    return any(not ask.lane for ask in s.run.asks.values())


def replies(s: State, leaving: bool) -> list[tuple[str, Reply]]:
    """Those that are due. `leaving`: the run ends with this task, so all are."""
    due: list[tuple[str, Reply]] = []
    # While a local job runs the task goes on, and more answers may join the same reply.
    resting = not local_running(s)
    held_up = s.prepared or s.run.searching or (s.serial in s.flights and s.flights[s.serial].worker)
    for ticket, ask in list(s.run.asks.items()):
        if ask.lane:
            mark = s.marks[ask.lane]
            complete = mark.settled >= min(ask.seqs[-1], mark.queued) or mark.failed or mark.round != ask.round
            begun = mark.settled >= ask.seqs[0] and (held_up or s.answer_bytes > RESPONSE_BYTES)
            crowded = len(s.run.asks) > _PARKED
            if not (leaving or s.ending or complete or (resting and (begun or crowded))):
                continue
        elif not (leaving or s.ending or ask.answer):
            continue
        if s.run.spent < _TASK_BYTES or (leaving and not ask.lane):
            reply = _reply(s, ask)
        elif leaving:
            reply = Reply()
        else:
            s.run.cramped = True
            break
        s.run.spent += len(encode(reply))
        due.append((ticket, reply))
        del s.run.asks[ticket]
    return due


def _reply(s: State, ask: Ask) -> Reply:
    if not ask.lane:
        return Reply([ask.answer or (_CLOSED if s.ending else STILL_QUEUED)])
    reply = receipts.reply(s, ask.lane, ask.seqs)
    if reply.answers:
        mark = s.marks[ask.lane]
        mark.handed, mark.used = max(mark.handed, ask.seqs[len(reply.answers) - 1]), s.run.now
        if mark.failed and mark.failed[0] == mark.handed:
            mark.failed, mark.handed = None, mark.settled
    return reply
