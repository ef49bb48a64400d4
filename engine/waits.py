"""Whether a wait is ready, and what it takes.

`&` takes nothing until all its parts hold. In `|` the first ready part wins and the others take nothing.
Parts on one queue get their minimums first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ..model.effects import AllOf, AnyOf, Condition, Deadline, Gather, Take, leaves
from ..model.records import OUTCOMES
from .queues import is_map
from .state import Round

_SEARCH_STEPS = 10_000  # alternatives that compete for one queue could otherwise take exponential time


@dataclass(frozen=True, slots=True)
class Share:
    queue: str = ""
    least: int = 0
    most: int | None = 0
    timed_out: bool = False
    elastic: bool = False  # may take fewer than `least`, if those are too large together


@dataclass(slots=True)
class Situation:
    """What one waiting execution sees."""

    count: Callable[[str], int]
    oldest: Callable[[str], float]
    now: float
    since: float
    key: str | None = None
    gathers: str = ""
    round: Round | None = None

    def deadline(self, leaf: Take | Deadline | Gather) -> float | None:
        if isinstance(leaf, Deadline):
            return self.since + leaf.after if leaf.at is None else leaf.at
        if leaf.within is None:
            return None
        if isinstance(leaf, Gather):
            return self.since + leaf.within
        queue = queue_of(leaf, self.key)
        return self.oldest(queue) + leaf.within if self.count(queue) else None


def queue_of(take: Take, key: str | None) -> str:
    return take.queue + key if key and is_map(take.queue) else take.queue


def choose(condition: Condition, at: Situation) -> list[Share] | None:
    """One share for each queue, in written order; or None if the wait isn't ready."""
    chosen = next(_ways(condition, at, {}), None)
    if chosen is None or len(chosen) < 2:
        return chosen
    merged: dict[str, Share] = {}
    for share in chosen:
        other = merged.get(share.queue, Share())
        most = None if share.most is None or other.most is None else share.most + other.most
        timed_out, elastic = share.timed_out or other.timed_out, share.elastic or other.elastic
        merged[share.queue] = Share(share.queue, share.least + other.least, most, timed_out, elastic)
    return list(merged.values())


def next_deadline(condition: Condition, at: Situation) -> float | None:
    moments = (at.deadline(leaf) for leaf in leaves(condition))
    return min((moment for moment in moments if moment is not None and moment > at.now), default=None)


def describe(condition: Condition | None, key: str | None = None, nested: bool = False, keys: bool = True) -> str:
    """Without `keys`, it names no map key, since those are users' data."""
    match condition:
        case Take(queue=queue) if queue.startswith(OUTCOMES):
            return f"the flow {queue.removeprefix(OUTCOMES)}"
        case Take(queue, least, most, within):
            name = queue_of(condition, key) if keys else queue.partition("/")[0]
            if within is not None:
                return f"{most} messages on {name}, or fewer after {length(within)}"
            if least == most:
                return f"a message on {name}" if most == 1 else f"{most} messages on {name}"
            return f"{least} {'or more' if most is None else f'to {most}'} messages on {name}"
        case Deadline(after, at):
            return f"a timer of {length(after)}" if at is None else f"the time {moment(at)}"
        case Gather(join, successes):
            return f"{'all branches' if successes is None else f'{successes} successes'} of {join}"
        case AllOf(parts) | AnyOf(parts) if parts:
            text = (" and " if isinstance(condition, AllOf) else " or ").join(
                describe(part, key, True, keys) for part in parts
            )
            return f"({text})" if nested else text
    return "an event" if condition is not None else "nothing"


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, 253402300799), UTC).isoformat(timespec="seconds")


def _ways(condition: Condition, at: Situation, used: dict[str, int]) -> Iterator[list[Share]]:
    if isinstance(condition, AnyOf):
        for part in condition.parts:
            yield from _ways(part, at, used)
    elif isinstance(condition, AllOf):
        yield from _ways_of_all(condition.parts, at, used)
    elif share := _share(condition, at, used):
        yield [share]


def _ways_of_all(parts: list[Condition], at: Situation, used: dict[str, int]) -> Iterator[list[Share]]:
    if any(next(_ways(part, at, used), None) is None for part in parts):
        return
    stack: list[tuple[Iterator[list[Share]], list[Share], dict[str, int]]]
    stack = [(_ways(parts[0], at, used), [], used)]
    for _ in range(_SEARCH_STEPS + len(parts)):
        if not stack:
            return
        ways, before, taken = stack[-1]
        way = next(ways, None)
        if way is None:
            stack.pop()
        elif len(stack) == len(parts):
            yield before + way
        else:
            taken = dict(taken)
            for share in way:
                taken[share.queue] = taken.get(share.queue, 0) + share.least
            stack.append((_ways(parts[len(stack)], at, taken), before + way, taken))


def _share(leaf: Take | Deadline | Gather, at: Situation, used: dict[str, int]) -> Share | None:
    deadline = at.deadline(leaf)
    due = deadline is not None and deadline <= at.now
    if isinstance(leaf, Deadline):
        return Share(timed_out=True) if due else None
    if isinstance(leaf, Gather):
        assert at.round is not None
        got, open_ = at.round.successes, len(at.round.live)
        need = leaf.successes
        done = not open_ or (need is not None and (got >= need or got + open_ < need))
        arrived = at.count(at.gathers) - used.get(at.gathers, 0)
        return Share(at.gathers, arrived, arrived, not done) if done or due else None
    queue = queue_of(leaf, at.key)
    free = at.count(queue) - used.get(queue, 0)
    if free >= leaf.least:
        return Share(queue, leaf.least, leaf.most, elastic=leaf.within is not None)
    return Share(queue, 1, leaf.most) if due and free > 0 else None


def length(seconds: float) -> str:
    span = timedelta(seconds=seconds)
    parts: list[tuple[float, str]] = [(span.days, "day" if span.days == 1 else "days"), (span.seconds // 3600, "h")]
    parts += [(span.seconds // 60 % 60, "min"), (span.seconds % 60 + span.microseconds / 1e6, "s")]
    return " ".join(f"{number:g} {unit}" for number, unit in parts if number) or "0 s"
