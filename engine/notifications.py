"""The notification log: what is kept, who is subscribed, and what watchers are told.

Retained: the latest of each type. With a TTL only: all, until each expires. Neither: nothing is kept.
Every notification gets the next `n`, and is announced once, in that order.
"""

from __future__ import annotations

from msgspec.structs import replace

from ..model import limits
from ..model.errors import Failure
from ..model.jobs import Announce
from ..model.records import Message, Target, fitting
from . import outbox
from .issuing import job_id
from .state import State

_ANNOUNCE_BYTES = 512 * limits.KIB
_PRUNE_SLACK = 30.0  # one timer serves all that expires this close together


def publish(s: State, message: Message) -> None:
    assert message.notice is not None
    s.published += 1
    message = replace(message, n=s.published, at=s.run.now, kind="event", lane="", seq=0)
    s.unannounced.append(message)
    for feed in s.feeds:
        feed.bytes += message.size
        if feed.bytes <= limits.RESPONSE_BYTES:
            feed.notifications.append(message)
    retain = bool(message.notice and message.notice.retain)
    if not message.transient:
        message.value = message.value.copy()
        s.stored_bytes += message.size
        if retain:
            if old := s.retained.pop(message.name, None):
                s.stored_bytes -= old.size
            s.retained[message.name] = message
        else:
            s.history.append(message)
        if message.expires:
            s.prune_at = min(s.prune_at or message.expires, message.expires)
    for subscriber in s.subscriptions.get(message.name, {}).values():
        if retain:
            _supersede(s, subscriber, message.name)
        _offer(s, subscriber, message)


def growth(s: State, messages: list[Message]) -> int:
    """How much these would add to the stored state."""
    if not messages:
        return 0
    prune(s)
    latest = {m.name: m.size for m in messages if m.notice and m.notice.retain}
    timed = sum(m.size for m in messages if m.expires and m.notice and not m.notice.retain)
    return timed + sum(size - (s.retained[n].size if n in s.retained else 0) for n, size in latest.items())


def overflow(s: State, growth: int, published: list[Message], sends: list[Message]) -> Failure | None:
    """Whether a change would pass the limit of the stored state, or of the outbox."""
    if growth > 0 and s.stored_bytes + growth > limits.STATE_BYTES:
        what = "The attributes, stored notifications and subscriptions"
        return Failure("LimitExceeded", limits.too_large(what, s.stored_bytes + growth, limits.STATE_BYTES))
    number, size = len(sends), sum(message.size for message in sends)
    for message in published:
        copies = len(s.subscriptions.get(message.name, ()))
        number, size = number + copies, size + copies * (message.size + 150)
    return outbox.overflow(s, number, size)


def subscribe(s: State, subscriber: Target, name: str) -> Failure | None:
    old = s.subscriptions.get(name, {}).get(subscriber.id)
    if old == subscriber:
        return None
    if old:
        outbox.unsubscribe(s, old, None)  # an earlier flow under the same id
    size = outbox.subscription_size(name, subscriber)
    if failure := overflow(s, size, [], []):
        return failure
    s.stored_bytes += size
    s.subscriptions.setdefault(name, {})[subscriber.id] = subscriber
    if name in s.retained:
        _offer(s, subscriber, s.retained[name])
    return None


def stored(s: State, names: list[str], since: float | None, now: float) -> list[Message]:
    # `since` comes from a datetime, which rounds to microseconds.
    found = [*s.retained.values(), *(m for m in s.history if since is not None and m.at >= since - 1e-6)]
    return sorted((m for m in found if not m.expired(now) and (not names or m.name in names)), key=lambda m: m.n)


def prune(s: State) -> None:
    if s.prune_at is None or s.prune_at > s.run.now:
        return
    now = s.run.now
    s.stored_bytes -= sum(m.size for m in [*s.history, *s.retained.values()] if m.expired(now))
    s.history = [message for message in s.history if not message.expired(now)]
    s.retained = {name: message for name, message in s.retained.items() if not message.expired(now)}
    s.prune_at = min((m.expires for m in [*s.history, *s.retained.values()] if m.expires), default=None)


def next_prune(s: State) -> float | None:
    if not s.history and not any(message.expires for message in s.retained.values()):
        s.prune_at = None
    return s.prune_at and s.prune_at + _PRUNE_SLACK


def announcement(s: State, everything: bool = False) -> Announce:
    messages = s.unannounced[:] if everything else fitting(s.unannounced, _ANNOUNCE_BYTES)
    del s.unannounced[: len(messages)]
    buried, s.buried = s.buried, []
    return Announce(job_id(s), s.flow.address, messages, buried)


def _supersede(s: State, subscriber: Target, name: str) -> None:
    outbox.withdraw(s, subscriber.id, lambda m: m.name == name and bool(m.notice and m.notice.retain))


def _offer(s: State, subscriber: Target, message: Message) -> None:
    # A new id each time, since one flow may subscribe, leave and get the same retained value again.
    outbox.stage(s, subscriber, replace(message, id=f"{message.id}-{s.sent}", no_forwarding=False))
