"""Notices when other flows are gone, in the cases where no message can say so.

Temporal's terminate runs no code, a worker may die between a joined turn and its commit, and senders and
subscribers close without a word. So a flow that depends on others checks on them, ever more rarely,
and one that remembers many checks on those when their number has doubled.
"""

from __future__ import annotations

from ..model.effects import Close
from ..model.jobs import Peer, Sweep, Swept
from ..model.limits import RECEIPT_SECONDS
from ..model.records import Target
from . import effects, groups, outbox, receipts
from .issuing import has_room, issue, job_id, outstanding
from .state import State

_REMEMBERED = 64
_AT_ONCE = 1_000
_RELATIVES = (10.0, 900.0)  # the first pause between checks, and the longest
_UNDECIDED = (1.0, 4.0)


def advance(s: State) -> float | None:
    """Issues a sweep if one is due, and says when the next is."""
    urgent = [each.transaction.root for each in s.prepared[:1] if each.transaction]
    urgent += [s.flow.address] if s.unconfirmed else []
    parent = s.flow.parent or s.report_to
    if not (urgent or s.awaited or parent):
        s.sweep_at = None
    else:
        first, longest = _UNDECIDED if urgent else _RELATIVES
        if s.sweep_at is None or s.sweep_pause > longest:
            s.sweep_pause, s.sweep_at = first, s.run.now + (0 if s.unconfirmed else first)
    if outstanding(s, Sweep):
        return None
    if s.sweep_at is not None and s.sweep_at <= s.run.now and has_room(s):
        s.sweep_pause = min(2 * s.sweep_pause, longest)
        s.sweep_at = s.run.now + s.sweep_pause
        relatives = [parent] if parent else []
        issue(s, Sweep(job_id(s), [*urgent, *relatives, *s.awaited.values()], len(urgent), s.run.now))
    elif len(s.marks) + sum(map(len, s.subscriptions.values())) >= max(s.sweep_size, _REMEMBERED):
        _sweep_remembered(s)
    return s.sweep_at


def swept(s: State, job: Sweep, outcome: Swept) -> None:
    found = {job.peers[index]: peer for index, peer in outcome.peers.items()}
    asked = {job.peers[index]: peer for index, peer in outcome.peers.items() if index < job.questioned}
    for target, peer in found.items():
        if peer.state == "terminated":
            groups.terminated(s, target.id)
        if peer.state in ("terminated", "missing") and target == (s.flow.parent or s.report_to):
            effects.request_close(s, Close("stopped"))
        if peer.state != "open":
            outbox.unsubscribe(s, target, None)
    for lane, mark in s.marks.items():
        sender = asked.get(mark.sender) if mark.sender else None
        if sender and lane not in sender.pending.lanes and mark.used < job.at and mark.queued == mark.settled:
            # A flow whose id was taken over can't be asked, and may have left a courier.
            grace = RECEIPT_SECONDS if sender.state == "missing" else outbox.LATE_SECONDS
            mark.expires = mark.expires or s.run.now + grace
    transaction = s.prepared[0].transaction if s.prepared else None
    if transaction and transaction.root in asked and s.prepared[0].at < job.at:
        _decide(s, transaction.id, asked[transaction.root])
    if s.unconfirmed and (flow := asked.get(s.flow.address)):
        _confirm(s, flow)
    receipts.tidy(s)
    s.sweep_size = len(s.marks) + sum(map(len, s.subscriptions.values())) + max(len(_remembered(s)), _REMEMBERED)


def dismiss(s: State) -> None:
    """Ends a courier whose flow didn't close after all."""
    s.unconfirmed, s.outbox, s.pages = False, {}, {}


def _remembered(s: State) -> dict[Target, bool]:
    """By flow: whether it must be asked what it has pending."""
    known = {each: False for subscribers in s.subscriptions.values() for each in subscribers.values()}
    return known | {mark.sender: True for mark in s.marks.values() if mark.sender and not mark.expires}


def _sweep_remembered(s: State) -> None:
    known = _remembered(s)
    lanes = sum(1 for mark in s.marks.values() if mark.sender and not mark.expires)  # one for each run of a sender
    if max(len(known), lanes) < _REMEMBERED // 2:
        s.sweep_size = len(s.marks) + sum(map(len, s.subscriptions.values())) + _REMEMBERED // 2
    elif has_room(s):
        senders = [target for target, questioned in known.items() if questioned][:_AT_ONCE]
        others = [target for target, questioned in known.items() if not questioned][:_AT_ONCE]
        issue(s, Sweep(job_id(s), senders + others, len(senders), s.run.now))


def _decide(s: State, transaction: str, root: Peer) -> None:
    """A transaction that its root neither runs nor has committed is aborted."""
    if transaction in root.pending.committed:
        effects.resolve(s, transaction, commit=True)
    elif root.state == "missing" and s.run.now < s.prepared[0].at + outbox.LATE_SECONDS:
        pass  # its courier may be bringing the commit
    elif root.state != "open" or transaction.partition(":")[0] not in root.pending.undecided:
        effects.resolve(s, transaction, commit=False)


def _confirm(s: State, flow: Peer) -> None:
    if flow.state == "missing" or (flow.state == "closed" and flow.pending.courier == s.courier):
        s.unconfirmed = False
    elif flow.state != "open" or flow.pending.courier != s.courier:
        dismiss(s)
