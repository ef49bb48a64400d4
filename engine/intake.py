"""Arrivals. They pass through one inbox in order, and only what a worker has admitted enters a channel.

The few that need no order and no class, such as a subscription, are served as they arrive, so that a
handler can await them without waiting for itself.
"""

from __future__ import annotations

from msgspec.structs import replace

from ..model import limits
from ..model.effects import Close
from ..model.errors import Failure, MessageNotFound, UsageError
from ..model.jobs import Admit, Admitted, Outline
from ..model.records import (
    CALLS,
    DEAD_LETTERS,
    ENTITIES,
    INBOX,
    PREFIX,
    REMOVALS,
    Answer,
    Batch,
    EventStatus,
    Message,
    refusal,
)
from ..model.values import derive
from . import (
    backlog,
    cells,
    dispatch,
    effects,
    groups,
    matching,
    notifications,
    outbox,
    peers,
    queues,
    receipts,
    streaming,
)
from .issuing import has_local_room, issue, job_id, outstanding
from .state import Ask, Feed, State

_NEED_ADMISSION = ("publish", "feed", "signal")
_TAKE_A_TURN = ("open", "call", "event", "update")
_DIRECT = ("notify", "subscribe", "unsubscribe", "entity", "stop", "outcome", "commit", "abort")
_ADMIT_BYTES = limits.MIB
_ADMIT_MESSAGES = 2_000
_TASK_REMOVALS = 100  # each searches a queue, and a task has only so much time


def receive(s: State, batch: Batch, ticket: str | None) -> None:
    """`ticket` names the update that waits for the answers. A signal has none."""
    raw = ticket is not None and not batch.lane
    mistyped = batch.to is not None and batch.to.type not in ("", s.flow.address.type)
    for message in receipts.accept(s, batch, ticket is not None or batch.polled):
        message.at = s.run.now
        if ticket and raw:
            message.lane, s.run.asks[ticket] = ticket, Ask()
        if mistyped and batch.to:
            queues.bury(s, message, Failure("WrongFlowType", f"it was meant for a {batch.to.type}"))
        else:
            route(s, message)
    if ticket and not raw:
        s.run.asks[ticket] = Ask(batch.lane, [m.seq for m in batch.messages], s.marks[batch.lane].round)


def route(s: State, message: Message) -> None:
    message.at = s.run.now
    if message.kind in _DIRECT and not s.sealed:
        receipts.settle(s, message, receipts.known(s, message) or _serve(s, message))
    else:
        queues.push(s, INBOX, message)
        # A signal can't be refused, so a `complete_if_empty` must look again.
        s.disturbed = s.disturbed or not (message.lane or message.kind == "notify")


def learn(s: State, outline: Outline | None) -> None:
    if outline:
        s.outline, s.loads = outline, {}
        s.touched.update((name, True) for name in s.queues if "/" in name)


def advance(s: State) -> None:
    """Passes on the messages at the front of the inbox that need no worker."""
    if outstanding(s, Admit):
        return
    while messages := queues.front(s, INBOX, 500, _ADMIT_BYTES, partial=True):
        for message in messages:
            if message.kind in _NEED_ADMISSION or not _can_pass(s, message):
                return
            _pass(s, queues.take(s, INBOX, 1)[0])


def admit(s: State) -> None:
    messages = [] if s.closing else queues.front(s, INBOX, _ADMIT_MESSAGES, _ADMIT_BYTES, partial=True) or []
    if messages and messages[0].kind not in _NEED_ADMISSION:
        messages = []
    if (messages or not s.run.begun) and has_local_room(s):
        job = Admit(job_id(s), s.flow, messages, s.outline.digest)
        job.begins = "" if s.run.begun else "run" if s.runs else "flow"
        issue(s, job)


def admitted(s: State, job: Admit, outcome: Admitted) -> None:
    learn(s, outcome.outline)
    if job.begins:
        s.run.begun, s.flow.traceparent = True, outcome.traceparent
    events, untraced = set(outcome.events), set(outcome.no_tracing)
    for index, message in enumerate([] if s.closing else job.messages[: outcome.judged]):
        if not _can_pass(s, message):
            return
        [message] = queues.take(s, INBOX, 1)
        message.no_tracing = message.no_tracing or index in untraced
        if failure := outcome.refused.get(index):
            s.admitted_at = message.at
            receipts.settle(s, message, Answer(EventStatus.INVALID, error=failure))
        else:
            if message.kind == "signal":
                message.kind = "event" if index in events else "publish"
            _pass(s, message)


def _can_pass(s: State, message: Message) -> bool:
    if message.kind not in REMOVALS:
        return True
    if s.run.removals >= _TASK_REMOVALS:
        s.run.cramped = True
        return False
    if message.kind == "delete" and dispatch.chaining(s):
        return False
    return backlog.locate(s, _queue_of(message), [message.about])


def _queue_of(message: Message) -> str:
    return message.name if message.kind == "delete" else DEAD_LETTERS


def _pass(s: State, message: Message) -> None:
    s.admitted_at = message.at
    if message.kind in _TAKE_A_TURN:
        queues.push(s, CALLS, message)
    elif message.kind == "checkpoint":
        streaming.checkpoint(s, message)
    elif answer := receipts.known(s, message):
        receipts.settle(s, message, answer)
    elif message.kind in ("publish", "feed"):
        _publish(s, message)
    else:
        receipts.settle(s, message, _serve(s, message))


def _publish(s: State, message: Message) -> None:
    if "/" in message.name and (failure := queues.overflow(s, [message.name])):
        receipts.settle(s, message, Answer(EventStatus.FAILED, error=failure))
        return
    if message.kind == "feed":
        matching.advance(s)
        if streaming.under_way(s):
            receipts.settle(s, message, refusal(EventStatus.REJECTED, UsageError, "streamed work is under way"))
            return
        s.feeds.append(Feed(message))
        message = replace(message, kind="publish", lane="", seq=0)
    elif message.lane:
        receipts.settle(s, message, receipts.OK)
    if message.keyed:
        receipts.remember(s, message, receipts.OK)
        message.keyed = False  # if it is redriven later, it is no repeat
    queues.push(s, message.name, message)


def _serve(s: State, message: Message) -> Answer:
    failure = None
    match message.kind:
        case "notify" if message.notice:
            failure = notifications.overflow(s, notifications.growth(s, [message]), [message], [])
            if not failure:
                notifications.publish(s, message)
        case "subscribe" if message.to:
            failure = notifications.subscribe(s, message.to, message.name)
        case "unsubscribe" if message.to:
            outbox.unsubscribe(s, message.to, message.name)
        case "entity":
            return _change_entity(s, message)
        case "stop":
            effects.request_close(s, Close("stopped"))
        case "outcome":
            groups.finished(s, message.about, message)
        case "abort" if s.unconfirmed and message.about == s.courier:
            peers.dismiss(s)
        case "commit" | "abort":
            effects.resolve(s, message.about, message.kind == "commit")
        case "delete" | "redrive" | "discard":
            return _remove(s, message)
        case _:
            failure = message.error or Failure("UsageError", f"a {message.kind} message can't be sent")
    return Answer(EventStatus.INVALID, error=failure) if failure else receipts.OK


def _change_entity(s: State, message: Message) -> Answer:
    cell = ENTITIES + message.name
    current = s.cells.get(cell)
    if message.about != ("" if current is None else derive(bytes(current))):
        return Answer(EventStatus.REJECTED)
    growth = cells.size(cell, message.value) - cells.size(cell, current)
    if failure := notifications.overflow(s, growth, [], []):
        return Answer(EventStatus.FAILED, error=failure)
    cells.write(s, cell, message.value)
    return Answer(value=message.value)


def _remove(s: State, order: Message) -> Answer:
    queue, id = _queue_of(order), order.about
    s.run.removals += 1
    places = queues.find(s, queue, [id])
    if not places or (order.kind == "delete" and queue.startswith(PREFIX)):
        what = f"{queue} has no pending message" if order.kind == "delete" else "There is no dead letter"
        return refusal(EventStatus.FAILED, MessageNotFound, f"{what} {id!r}")
    found = places[id].message
    if order.kind == "redrive" and found.kind in ("unreadable", "close"):
        return refusal(EventStatus.FAILED, UsageError, f"{id!r} can only be discarded: {found.error}")
    queues.remove_found(s, queue, places)
    if order.kind == "redrive":
        found.error = None
        if found.to:
            outbox.stage(s, found.to, found, express=found.kind == "commit")
        else:
            route(s, found)
    return receipts.OK
