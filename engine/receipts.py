"""What makes a message take effect once.

A caller's own id leaves a receipt, kept for a window of time and number. The library's retries need
none: each sender numbers its messages in a lane, and a mark says how far that lane has come.
"""

from __future__ import annotations

from msgspec.structs import replace

from ..model import limits
from ..model.errors import Failure
from ..model.records import Answer, Batch, EventStatus, Message, Reply
from ..model.values import NULL
from . import queues
from .state import EXPRESS, Mark, Receipt, State

OK = Answer()
_TOO_OLD = Failure("LimitExceeded", "it took effect, but its response is no longer kept")
_FORGOTTEN = Answer(EventStatus.FAILED, error=Failure("FinalError", "it was handled, but its answer is no longer kept"))
_UNCLAIMED_BYTES = 2 * limits.MIB
_UNCLAIMED_SECONDS = 30.0
_HANDED_SECONDS = 10.0  # a reply may be lost on its way, and asked for again
_REPLY_BYTES = 128 * limits.KIB


def known(s: State, message: Message) -> Answer | None:
    receipt = s.receipts.get(_key(message)) if message.keyed else None
    if receipt is None or receipt.at + limits.RECEIPT_SECONDS < s.run.now:
        return None
    return replace(receipt.answer or OK, repeat=True)


def remember(s: State, message: Message, answer: Answer) -> None:
    _forget(s, _key(message))
    receipt = s.receipts[_key(message)] = Receipt(s.run.now, _kept(answer))
    s.receipt_bytes += _size(receipt.answer)
    while len(s.receipts) > limits.RECEIPTS:
        _forget(s, next(iter(s.receipts)))
    if s.receipt_bytes > limits.RESPONSE_BYTES + 64 * limits.KIB:
        for old in s.receipts.values():
            if s.receipt_bytes > limits.RESPONSE_BYTES and old.answer and _size(old.answer):
                s.receipt_bytes -= _size(old.answer)
                old.answer = replace(old.answer, value=NULL, error=_TOO_OLD)


def is_obsolete(s: State, batch: Batch) -> bool:
    """An outbox's attempt that comes too late. Its sender may have withdrawn it, and will offer the rest again."""
    if not batch.sender or not batch.messages:
        return False
    if batch.deadline <= s.marks_dropped_at:
        return True
    own, express = s.marks.get(batch.lane), batch.lane.endswith(EXPRESS)
    if own and batch.messages[-1].seq <= own.queued:
        return False
    later = (lane for lane, mark in s.marks.items() if mark.deadline > batch.deadline and mark.sender == batch.sender)
    return any(lane.endswith(EXPRESS) == express for lane in later)


def accept(s: State, batch: Batch, awaited: bool) -> list[Message]:
    """The messages of a batch that its lane hasn't brought before."""
    if not batch.lane:
        return batch.messages
    if len(s.marks) >= s.marks_cap:
        tidy(s)
    mark = s.marks.pop(batch.lane) if batch.lane in s.marks else Mark(s.run.now, sender=batch.sender)
    s.marks[batch.lane] = mark  # the latest used come last
    if batch.polled and batch.deadline > mark.deadline:
        mark.failed = None  # a query leaves no trace, so only a new attempt shows that the sender has heard
    mark.used, mark.expires, mark.deadline = s.run.now, 0.0, max(mark.deadline, batch.deadline)
    for seq in [seq for seq in mark.answers if seq <= batch.acked]:
        s.answer_bytes -= _weight(mark.answers.pop(seq))
    fresh = [message for message in batch.messages if message.seq > mark.queued]
    if mark.failed and fresh and mark.failed[0] == fresh[0].seq:
        return []  # the sender must hear of the failure before it tries again
    mark.failed = None
    for message in fresh:
        mark.queued = max(mark.queued, message.seq)
        if awaited:
            message.lane, message.round = batch.lane, mark.round
            message.in_order = mark.sender is not None and not message.transient
        else:
            mark.settled, message.seq = mark.queued, 0
    return fresh


def is_stale(s: State, message: Message) -> bool:
    """An earlier message of its lane failed, so the sender will bring this one again."""
    mark = s.marks.get(message.lane)
    return mark is not None and mark.round != message.round


def settle(s: State, message: Message, answer: Answer) -> None:
    """Gives a message its answer. A refusal that nobody waits for becomes a dead letter."""
    if message.keyed and answer.ok and not answer.repeat:
        remember(s, message, answer)
    if ask := s.run.asks.get(message.lane):
        ask.answer = answer
    elif not (mark := s.marks.get(message.lane)):
        if not answer.ok:
            queues.bury(s, message, answer.error or Failure(answer.status.name, ""))
    elif message.in_order and answer.retryable:
        mark.failed, mark.queued = (message.seq, answer), mark.settled
        mark.round += 1
    else:
        mark.settled, mark.used = max(mark.settled, message.seq), s.run.now
        if kept := _kept(replace(answer, value=NULL) if mark.sender else answer):
            mark.answers[message.seq] = kept
            s.answer_bytes += _weight(kept)


def reply(s: State, lane: str, seqs: list[int]) -> Reply:
    """The answers that a lane has so far, up to the size of one reply."""
    answers: list[Answer] = []
    mark, room = s.marks.get(lane), _REPLY_BYTES
    for seq in seqs if mark else ():
        assert mark is not None
        if room < 0:
            return Reply(answers)
        if seq > mark.settled:
            if mark.failed and mark.failed[0] == seq:
                answers.append(mark.failed[1])
            break
        answers.append(mark.answers.get(seq, OK) if seq > mark.forgotten else _FORGOTTEN)
        room -= _weight(answers[-1])
    short = bool(mark and mark.answers and not mark.sender) and s.answer_bytes > limits.RESPONSE_BYTES
    return Reply(answers, s.ending, acknowledge=short)


def backed_up(s: State) -> float | None:
    """Until when calls must wait for callers to fetch their answers."""
    if s.answer_bytes > limits.RESPONSE_BYTES:
        _trim_answers(s)
    if s.answer_bytes <= _UNCLAIMED_BYTES:
        return None
    return min(_kept_until(mark, next(iter(mark.answers))) for mark in s.marks.values() if mark.answers)


def tidy(s: State) -> None:
    now = s.run.now
    while s.receipts and next(iter(s.receipts.values())).at + limits.RECEIPT_SECONDS < now:
        _forget(s, next(iter(s.receipts)))
    excess = sum(mark.sender is None for mark in s.marks.values()) - limits.CLIENT_LANES
    for lane, mark in list(s.marks.items()):
        if mark.sender:
            gone = 0 < mark.expires < now
            s.marks_dropped_at = now if gone else s.marks_dropped_at
        else:
            gone = mark.queued == mark.settled and (excess > 0 or mark.used + limits.RECEIPT_SECONDS < now)
            excess -= gone
        if gone:
            s.sweep_size -= 1
            s.answer_bytes -= sum(map(_weight, s.marks.pop(lane).answers.values()))
    s.marks_cap = len(s.marks) + 50


def _trim_answers(s: State) -> None:
    for mark in s.marks.values():
        for seq in list(mark.answers):
            room = limits.RESPONSE_BYTES if _handed(mark, seq) else _UNCLAIMED_BYTES
            if s.answer_bytes > room and _kept_until(mark, seq) <= s.run.now:
                s.answer_bytes -= _weight(mark.answers.pop(seq))
                mark.forgotten = seq


def _handed(mark: Mark, seq: int) -> bool:
    return seq <= mark.handed and not mark.sender


def _kept_until(mark: Mark, seq: int) -> float:
    return mark.used + (_HANDED_SECONDS if _handed(mark, seq) else _UNCLAIMED_SECONDS)


def _key(message: Message) -> str:
    return f"{message.name}\n{message.id}"


def _kept(answer: Answer) -> Answer | None:
    if answer == OK:
        return None
    return answer if answer.value is NULL else replace(answer, value=answer.value.copy())


def _forget(s: State, key: str) -> None:
    if receipt := s.receipts.pop(key, None):
        s.receipt_bytes -= _size(receipt.answer)


def _size(answer: Answer | None) -> int:
    return 0 if answer is None or answer.value == NULL else len(answer.value)


def _weight(answer: Answer) -> int:
    return len(answer.value) + 20 + (len(answer.error.message) * 2 + 80 if answer.error else 0)
