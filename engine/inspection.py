"""Read-only views of a flow's state."""

from __future__ import annotations

import json
from itertools import islice
from typing import Any

from ..model import limits
from ..model.errors import Failure
from ..model.jobs import Pending
from ..model.records import CALLS, DEAD_LETTERS, ENTITIES, INBOX, Message, fitting
from ..model.views import DeadLetter, Inspection, LaneView, Page, PageRequest, StepView, SubscriptionView
from . import carrying, queues, waits
from .state import Execution, State, Tries

_SHOWN = 200


def inspect(s: State) -> Inspection:
    attributes: dict[str, Any] = {}
    entities: dict[str, Any] = {}
    for cell, value in s.cells.items():
        name, slash, key = cell.partition("/")
        if cell.startswith(ENTITIES):
            entities[key] = value
        elif not slash:
            attributes[name] = value
        elif isinstance(entries := attributes.setdefault(name, {}), dict):
            entries[key] = value
    lanes = [
        LaneView(key.strip(), len(lane.messages), first.name or first.kind, *_tries(s, lane.tries))
        for key, lane in islice(s.outbox.items(), _SHOWN)
        for first in lane.messages[:1]
    ]
    subscriptions = (SubscriptionView(name, id) for name, ids in s.subscriptions.items() for id in ids)
    calls = s.flights[s.serial].calls if s.serial else []
    transaction = s.prepared[0].transaction if s.prepared else None
    return Inspection(
        id=s.flow.address.id,
        type=s.flow.address.type,
        status=s.close.reason if s.closed and s.close else "closing" if s.closing else "open",
        channels=queues.sizes(s),
        attributes=attributes,
        entities=entities,
        steps=[step_view(s, execution) for execution in islice(s.steps.values(), _SHOWN)],
        step_count=len(s.steps),
        outbox=lanes,
        subscriptions=list(islice(subscriptions, 5 * _SHOWN)),
        dead_letters=[dead_letter(message) for message in page(s, DEAD_LETTERS, PageRequest()).messages],
        dead_letter_count=queues.count(s, DEAD_LETTERS),
        awaiting_admission=queues.count(s, INBOX),
        calls_queued=queues.count(s, CALLS) + len(calls[1:]),
        call_running=calls[0].name if calls else None,
        transaction=transaction.root.id if transaction else None,
        reruns=s.reruns,
        notifications_stored=len(s.retained) + len(s.history),
        parent=s.flow.parent.id if s.flow.parent else None,
        courier=s.courier if s.closed and s.courier and not s.is_courier else None,
        runs=s.runs + 1,
        state_bytes=len(carrying.snapshot(s)),
    )


def step_view(s: State, execution: Execution) -> StepView:
    start = execution.start
    attempt, error, retry_at = _tries(s, execution.tries)
    return StepView(
        step=start.step,
        key=start.key,
        state="retrying" if execution.phase == "ready" and error else execution.phase,
        since=waits.moment(execution.since),
        waits_for=waits.describe(start.wait, start.key)[:500],
        holds=len(execution.held),
        attempt=attempt,
        reruns=execution.tries.reruns,
        error=error,
        retry_at=retry_at,
        flows=[child.address.id for child in start.children[:5]],
    )


def dead_letter(message: Message, parsed: bool = False) -> DeadLetter:
    error = message.error or Failure("Unknown", "")
    value = json.loads(bytes(message.value)) if parsed else message.value
    to = message.to.id if message.to else None
    return DeadLetter(message.id, message.name, value, str(error), error, to, waits.moment(message.at), message.secrets)


def page(s: State, name: str, request: PageRequest) -> Page:
    after = request.after
    segments = s.queues[name].segments if name in s.queues else []
    for segment in (segment for segment in segments if segment.last > after):
        if segment.messages is None:
            return Page(next=segment.last, stored_in=(segment.page, segment.key))
        later = (message for message in segment.messages if message.n > after)
        if messages := fitting(list(islice(later, request.limit)), limits.PAGE_BYTES):
            return Page(messages, messages[-1].n if messages[-1].n < segments[-1].last else None)
    return Page()


def pending(s: State) -> Pending:
    messages = [message for lane in s.outbox.values() for message in lane.messages]
    held = [each.id.partition(":")[0] for each in [*s.prepared, s.last] if each]
    return Pending(
        uid=s.flow.address.uid,
        closed=s.closed,
        lanes=list(dict.fromkeys(message.lane for message in messages)),
        undecided=[*(flight.id for flight in s.flights.values() if not flight.void), *held],
        committed=[message.about for message in messages if message.kind == "commit"],
        courier=s.courier,
    )


def _tries(s: State, tries: Tries) -> tuple[int, str | None, str | None]:
    retry_at = waits.moment(tries.not_before) if tries.not_before > s.run.now else None
    return tries.attempt, str(tries.error)[:500] if tries.error else None, retry_at
