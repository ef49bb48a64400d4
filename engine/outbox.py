"""Messages for other flows, in one lane for each target.

A message leaves its lane only when the target has answered it for good, or when it expires or is
superseded. One job at a time works on a lane, and no lane waits for another.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from ..model import limits
from ..model.effects import Backoff
from ..model.errors import Failure
from ..model.jobs import Bequeath, Deliver, Delivered
from ..model.records import FORMAT, INBOX, Answer, Batch, EventStatus, Message, Target, fitting, weight
from . import queues
from .issuing import encode, has_room, issue, job_id, outstanding
from .state import EXPRESS, Lane, State, Tries

LATE_SECONDS = 60.0  # a target may ignore an attempt older than this, so it can forget finished lanes
_BATCH_BYTES = 256 * limits.KIB
_JOBS = 50  # of first attempts, and as many again of retries
_BACKOFF = Backoff(0.5, 2.0, 30.0)


def stage(s: State, to: Target, message: Message, express: bool = False) -> None:
    suffix = EXPRESS if express else ""
    s.sent += 1
    message.to, message.lane, message.seq, message.at = to, s.run.epoch + suffix, s.sent, s.run.now
    if (lane := s.outbox.get(to.id + suffix)) is None:
        lane = s.outbox[to.id + suffix] = Lane()
    lane.messages.append(message)
    s.outbox_count += 1
    s.outbox_bytes += message.size
    if message.kind == "stop":
        lane.tries.not_before = 0.0


def overflow(s: State, number: int, size: int) -> Failure | None:
    if number and s.outbox_count + number > limits.OUTBOX_SENDS:
        text = limits.too_large("The outbox", s.outbox_count + number, limits.OUTBOX_SENDS, "messages")
    elif number and s.outbox_bytes + size > limits.OUTBOX_BYTES:
        text = limits.too_large("The outbox", s.outbox_bytes + size, limits.OUTBOX_BYTES)
    else:
        return None
    return Failure("LimitExceeded", text)


def withdraw(s: State, key: str, test: Callable[[Message], bool]) -> None:
    lane = s.outbox.get(key)
    if lane is None:
        return
    kept = []
    for message in lane.messages:
        if test(message):
            s.outbox_count -= 1
            s.outbox_bytes -= message.size
        else:
            kept.append(message)
    if kept and kept[0] is not lane.messages[0]:
        lane.tries = Tries()
    lane.messages = kept
    if not kept and not lane.job:
        del s.outbox[key]


def subscription_size(name: str, subscriber: Target) -> int:
    return weight(name) + len(encode(subscriber)) + weight(subscriber.id)


def unsubscribe(s: State, subscriber: Target, name: str | None) -> None:
    """Ends one subscription, or all of a subscriber's, with their pending deliveries."""
    for each in [name] if name else list(s.subscriptions):
        subscribers = s.subscriptions.get(each, {})
        if subscribers.get(subscriber.id) == subscriber:
            del subscribers[subscriber.id]
            s.stored_bytes -= subscription_size(each, subscriber)
            if not subscribers:
                del s.subscriptions[each]
    withdraw(s, subscriber.id, lambda m: bool(m.notice) and m.to == subscriber and name in (None, m.name))


def advance(s: State) -> float | None:
    """Issues deliveries, and says when the next retry is due."""
    jobs = outstanding(s, Deliver)
    retries = sum(job.attempt > 1 for job in jobs)
    free = {False: _JOBS - len(jobs) + retries, True: _JOBS - retries}
    wake: list[float] = []
    for key, lane in list(s.outbox.items()):
        retry = lane.tries.attempt > 1
        if lane.job or (key == s.revoked and outstanding(s, Bequeath)):
            continue
        if lane.tries.not_before > s.run.now and not lane.messages[0].expired(s.run.now):
            wake.append(min(lane.tries.not_before, lane.messages[0].expires or lane.tries.not_before))
        elif free[retry] > 0 and has_room(s):
            withdraw(s, key, lambda message: message.expired(s.run.now))
            if lane.messages:
                free[retry] -= 1
                _deliver(s, lane)
    return min(wake, default=None)


def delivered(s: State, job: Deliver, outcome: Delivered) -> None:
    key = job.to.id + (EXPRESS if job.batch.lane.endswith(EXPRESS) else "")
    lane = s.outbox[key]
    lane.job = ""
    if s.run.will is not None:
        outcome = Delivered()  # the courier has these messages, and will get the same answers
    pending = {message.seq: message for message in lane.messages}
    finished: dict[int, Answer | None] = {}
    error = outcome.error
    for sent, answer in zip(job.batch.messages, outcome.answers, strict=False):
        if answer.retryable and not sent.transient:
            error = answer.error
            _hurry_stop(s, key)
            break
        finished[sent.seq] = answer
    if outcome.error:
        unanswered = job.batch.messages[len(outcome.answers) :]
        finished.update((message.seq, None) for message in unanswered if message.transient)
    withdraw(s, key, lambda message: message.seq in finished)
    for seq, final in finished.items():
        if final and not final.ok and seq in pending:
            _refused(s, job.to, pending[seq], final)
    if error and lane.messages and lane.messages[0].seq <= job.batch.messages[-1].seq:
        tries = lane.tries
        tries.attempt, tries.error = tries.attempt + 1, error
        # A slow handler times out too, and its answer should be fetched soon.
        tries.failures = 1 if error.type == "Unavailable" else tries.failures + 1
        tries.not_before = s.run.now + _BACKOFF.delay(tries.failures)


def _hurry_stop(s: State, key: str) -> None:
    """An embedded flow must be stopped, even if it keeps failing on what was sent to it before."""
    for stop in [message for message in s.outbox[key].messages if message.kind == "stop"]:
        assert stop.to is not None
        withdraw(s, key, lambda message: message.kind == "stop")
        stage(s, stop.to, stop, express=True)


def _deliver(s: State, lane: Lane) -> None:
    first = lane.messages[0]
    assert first.to is not None
    messages = []
    for message in fitting(lane.messages, _BATCH_BYTES) if first.kind == "event" else [first]:
        if (message.to, message.lane, message.kind) != (first.to, first.lane, first.kind):
            break
        messages.append(replace(message, to=None, lane="", at=0.0, n=0))
    batch = Batch(FORMAT, messages, first.to, first.lane, first.seq - 1, s.flow.address, s.run.now + LATE_SECONDS)
    lane.job = job_id(s)
    issue(s, Deliver(lane.job, first.to, batch, lane.tries.attempt))


def _refused(s: State, to: Target, message: Message, answer: Answer) -> None:
    gone = answer.status == EventStatus.UNDELIVERED
    if message.hop == "down" and gone and not s.closing and not s.is_courier:
        queues.push(s, INBOX, replace(message, to=None, lane="", seq=0, hop="up", at=s.run.now))
    elif message.notice and gone:
        unsubscribe(s, to, None)
    elif message.notice and (message.transient or answer.status == EventStatus.NOT_CONSUMED):
        pass  # a subscriber needn't want every notification
    elif message.kind in ("event", "commit", "start"):
        queues.bury(s, message, answer.error or Failure(answer.status.name, ""))
