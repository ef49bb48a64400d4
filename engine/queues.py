"""FIFO queues: channels, the inbox, waiting calls, dead letters and the results of branches.

A queue exists only while it has messages, and they are ordered by `n`. Any segment may be out of
memory; whoever needs it marks it as wanted, and comes back when `backlog` has fetched it.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..model.errors import Failure
from ..model.limits import CHANNEL_KEYS, KIB, too_large
from ..model.records import CALLS, DEAD_LETTERS, INBOX, PREFIX, Message, fitting, weight
from .state import Queue, Segment, State

SEGMENT_BYTES = 512 * KIB
_NAME_BYTES = 256 * KIB  # every turn is told each queue's size
_OWN = (INBOX, CALLS, DEAD_LETTERS)


class Place(NamedTuple):
    segment: Segment
    position: int
    message: Message


def count(s: State, name: str) -> int:
    queue = s.queues.get(name)
    return queue.count if queue else 0


def oldest(s: State, name: str) -> float:
    segment = s.queues[name].segments[0]
    return segment.messages[0].at if segment.messages else segment.oldest


def matching(s: State, pattern: str) -> list[str]:
    """The queues of a map, if the pattern ends in "/"; else that one queue, if it exists."""
    if is_map(pattern):
        return [name for name in s.queues if name.startswith(pattern)]
    return [pattern] if pattern in s.queues else []


def is_map(pattern: str) -> bool:
    return pattern.find("/") == len(pattern) - 1


def covers(pattern: str, name: str) -> bool:
    return pattern == name or (is_map(pattern) and name.startswith(pattern))


def overflow(s: State, names: list[str]) -> Failure | None:
    new = {name for name in names if name not in s.queues and "/" in name}
    own = [name for name in _OWN if name in s.queues]  # they come and go, and mustn't move the limits
    number = len(s.queues) - len(own) + len(new)
    size = s.name_bytes - sum(map(weight, own)) + sum(map(weight, new))
    if new and number > CHANNEL_KEYS:
        text = too_large("Non-empty ChannelMap keys", number, CHANNEL_KEYS, "keys")
    elif new and size > _NAME_BYTES:
        text = too_large("The names of non-empty ChannelMap keys", size, _NAME_BYTES)
    else:
        return None
    return Failure("LimitExceeded", text)


def push(s: State, name: str, message: Message) -> None:
    queue = _open(s, name)
    s.position += 1
    message.n = s.position
    segment = queue.segments[-1] if queue.segments else None
    if segment is None or segment.messages is None or segment.bytes >= SEGMENT_BYTES:
        segment = Segment(message.n, [])
        queue.segments.append(segment)
    assert segment.messages is not None
    segment.messages.append(message)
    segment.last = message.n
    _resize(s, name, segment, 1, message.size)


def put_back(s: State, name: str, messages: list[Message]) -> None:
    """Returns messages to where they were. Only others that were put back can be ahead, and those are in memory."""
    for message in messages:
        segments = _open(s, name).segments
        index = next((i for i, each in enumerate(segments) if each.last > message.n), len(segments))
        if index == len(segments) or segments[index].messages is None:
            if index and segments[index - 1].messages is not None:
                index -= 1
            else:
                segments.insert(index, _segment(s, []))
        segment = segments[index]
        assert segment.messages is not None
        insort(segment.messages, message, key=lambda each: each.n)
        segment.last = segment.messages[-1].n
        _resize(s, name, segment, 1, message.size)
        if segment.bytes > 2 * SEGMENT_BYTES and segment.count > 1:  # it must fit in a page
            first = fitting(segment.messages, SEGMENT_BYTES)
            segments[index : index + 1] = _segment(s, first), _segment(s, segment.messages[len(first) :])


def front(s: State, name: str, most: int | None, limit: int, *, partial: bool = False) -> list[Message] | None:
    """The first messages, up to a number and a size. None if some must be fetched first.

    `partial` settles for those in memory, and for a first message that is over the size.
    """
    found: list[Message] = []
    for segment in s.queues[name].segments if name in s.queues else ():
        if len(found) == most or (partial and found and segment.messages is None):
            break
        s.run.wanted[segment.key] = True
        if segment.messages is None:
            return None
        for message in segment.messages:
            limit -= message.size
            if len(found) == most or (limit < 0 and (found or not partial)):
                return found
            found.append(message)
    return found


def take(s: State, name: str, number: int) -> list[Message]:
    """Removes the first messages, which `front` has shown to be in memory."""
    taken: list[Message] = []
    while len(taken) < number:
        segment = s.queues[name].segments[0]
        assert segment.messages is not None
        part = segment.messages[: number - len(taken)]
        del segment.messages[: len(part)]
        taken += part
        _resize(s, name, segment, -len(part), -sum(message.size for message in part))
    return taken


def resident(s: State, name: str) -> Iterator[Message]:
    for segment in s.queues[name].segments if name in s.queues else ():
        yield from segment.messages or ()


def find(s: State, name: str, ids: list[str]) -> dict[str, Place]:
    """The first message in memory with each id, in the queue's order."""
    left, found = set(ids), {}
    for segment in s.queues[name].segments if name in s.queues else ():
        for index, message in enumerate(segment.messages or ()):
            if message.id in left:
                left.remove(message.id)
                found[message.id] = Place(segment, index, message)
                if not left:
                    return found
    return found


def remove(s: State, name: str, test: Callable[[Message], bool]) -> list[Message]:
    """Removes such messages among those in memory."""
    removed: list[Message] = []
    for segment in list(s.queues[name].segments) if name in s.queues else ():
        parts: dict[bool, list[Message]] = {True: [], False: []}
        for message in segment.messages or ():
            parts[test(message)].append(message)
        if gone := parts[True]:
            segment.messages = parts[False]
            removed += gone
            _resize(s, name, segment, -len(gone), -sum(message.size for message in gone))
    return removed


def remove_found(s: State, name: str, found: dict[str, Place]) -> None:
    for segment, position, message in reversed(found.values()):
        assert segment.messages is not None
        del segment.messages[position]
        _resize(s, name, segment, -1, -message.size)


def clear(s: State, name: str) -> None:
    for segment in list(s.queues[name].segments) if name in s.queues else ():
        if segment.messages is None:
            s.resident_bytes += segment.bytes
        _resize(s, name, segment, -segment.count, -segment.bytes)


def bury(s: State, message: Message, reason: Failure) -> None:
    """Makes a dead letter."""
    message.error, message.at = reason, s.run.now
    message.lane, message.seq, message.callers, message.transaction = "", 0, (), None
    push(s, DEAD_LETTERS, message)
    s.buried.append(reason.type)


def sizes(s: State) -> dict[str, int]:
    return {name: queue.count for name, queue in s.queues.items() if not name.startswith(PREFIX)}


def _segment(s: State, messages: list[Message]) -> Segment:
    s.position += 1
    size = sum(message.size for message in messages)
    return Segment(s.position, messages, len(messages), size, messages[-1].n if messages else 0)


def _open(s: State, name: str) -> Queue:
    if name not in s.queues:
        s.queues[name] = Queue()
        s.name_bytes += weight(name)
        if "/" in name:
            s.touched[name] = True
    return s.queues[name]


def _resize(s: State, name: str, segment: Segment, number: int, size: int) -> None:
    queue = s.queues[name]
    queue.count += number
    segment.count += number
    segment.bytes += size
    s.resident_bytes += size
    if segment.page:
        segment.page, s.run.recount = "", True
    if not segment.count:
        queue.segments = [other for other in queue.segments if other is not segment]
    if not queue.count:
        del s.queues[name]
        s.name_bytes -= weight(name)
    if name not in _OWN:
        s.run.rematch = True
