"""Keeps a flow's memory flat, by moving segments of its queues into pages and back.

A segment leaves memory only once its page is stored, and a page is dropped only once no segment names it.
"""

from __future__ import annotations

import msgspec
from msgspec import Raw

from ..model.jobs import Admit, Drop, Fetch, Fetched, Store
from ..model.limits import KIB, MIB
from ..model.records import INBOX, PREFIX, Message
from ..model.values import derive
from . import queues
from .issuing import encode, has_room, issue, job_id, outstanding
from .state import Segment, State

_PRESSURE_BYTES = 2 * MIB  # past this even the ends of queues go
_CARRY_BYTES = 3 * MIB  # past this, spilling comes before continuing as new
_PAGE_BYTES = 900 * KIB
_JOBS = 4
_SEARCH_PAGES = 16
_decode = msgspec.json.Decoder(list[Message]).decode


def page_name(s: State, id: str) -> str:
    return f"{PREFIX}page/{s.flow.address.uid}/{id}"


def locate(s: State, name: str, ids: list[str]) -> bool:
    """True once each message is in memory or known to be gone. Until then they are looked for."""
    stored = [each for each in s.queues[name].segments if each.messages is None] if name in s.queues else []
    present = queues.find(s, name, ids)
    s.run.wanted.update((place.segment.key, True) for place in present.values())
    if all(id in present for id in ids):
        return True
    search = f"{name}\n{derive(*ids)}"
    places = [(each.page, each.key) for each in stored if each.key not in s.run.searched.get(search, ())]
    if not places:
        return True
    s.run.searching = True
    if not any(job.containing for job in outstanding(s, Fetch)) and not s.run.draining and has_room(s):
        issue(s, Fetch(job_id(s), list(places[:_SEARCH_PAGES]), ids))
    return False


def advance(s: State) -> None:
    if not s.run.searching:
        s.run.searched.clear()
    if not s.pages and s.resident_bytes < queues.SEGMENT_BYTES:
        return
    for flight in s.flights.values():
        if flight.ahead:  # its results will claim these
            queues.front(s, flight.ahead[0].name, len(flight.ahead), 4 * MIB, partial=True)
    if not s.run.draining and not s.sealed:
        _fetch(s)
    needed = not s.run.draining or s.resident_bytes > _CARRY_BYTES
    # What is spilled from the inbox would be fetched to be admitted, and then spilled again.
    if needed and not (s.is_courier or s.sealed or outstanding(s, Admit)):
        _spill(s)
    if s.run.recount and not (s.run.draining or s.sealed or s.unconfirmed):
        _drop(s)


def spills_inbox(s: State) -> bool:
    """Continuing as new would move a part of the inbox to pages."""
    waiting = sum(each.bytes for name, each in _segments(s) if name == INBOX and each.messages)
    return waiting >= queues.SEGMENT_BYTES and s.resident_bytes > _CARRY_BYTES


def stored(s: State, job: Store) -> None:
    s.run.recount = True
    for _, segment in _segments(s):
        if segment.page == job.page and segment.key not in s.run.wanted:
            _evict(s, segment)


def fetched(s: State, job: Fetch, outcome: Fetched) -> None:
    messages = None if bytes(outcome.content) == b"null" else _decode(outcome.content)
    for name, segment in _segments(s):
        if segment.messages is not None or (segment.page, segment.key) not in job.places:
            continue
        if messages is None:
            s.run.searched.setdefault(f"{name}\n{derive(*job.containing)}", []).append(segment.key)
        elif (segment.page, segment.key) == job.places[outcome.index]:
            segment.messages = messages
            s.resident_bytes += segment.bytes
            s.run.rematch = True


def dropped(s: State, job: Drop) -> None:
    s.run.recount = True
    for page in job.pages:
        s.pages.pop(page, None)


def _segments(s: State) -> list[tuple[str, Segment]]:
    return [(name, segment) for name, queue in s.queues.items() for segment in queue.segments]


def _fetch(s: State) -> None:
    under_way = [job.places[0][1] for job in outstanding(s, Fetch) if not job.containing]
    for _, segment in _segments(s):
        missing = segment.messages is None and segment.key in s.run.wanted and segment.key not in under_way
        if missing and len(under_way) < _JOBS:
            under_way.append(segment.key)
            issue(s, Fetch(job_id(s), [(segment.page, segment.key)]))


def _spill(s: State) -> None:
    storing = {job.page for job in outstanding(s, Store)}
    excess = s.resident_bytes - _PRESSURE_BYTES
    chosen: list[Segment] = []
    ends: list[Segment] = []
    held: dict[str, int] = {}  # by queue: the last place that a message may be put back in
    for message in (message for execution in s.steps.values() for message in execution.held):
        held[message.name] = max(message.n, held.get(message.name, 0))
    for name, queue in s.queues.items():
        for index, segment in enumerate(queue.segments):
            if not segment.messages or segment.key in s.run.wanted or segment.messages[0].n < held.get(name, 0):
                continue
            if segment.page in storing:
                excess -= segment.bytes
            elif 0 < index < len(queue.segments) - 1:
                chosen.append(segment)
                excess -= segment.bytes
            else:
                ends.append(segment)
    if excess > 0:
        excess += queues.SEGMENT_BYTES  # so that pages aren't tiny
        for segment in sorted(ends, key=lambda each: -each.bytes):
            if excess > 0:
                chosen.append(segment)
                excess -= segment.bytes
    for segment in chosen:
        if segment.page:
            _evict(s, segment)
    chosen = [segment for segment in reversed(chosen) if not segment.page]
    while chosen and len(storing) < _JOBS and has_room(s):
        group = [chosen.pop()]
        size = group[0].bytes
        while chosen and (size := size + chosen[-1].bytes) <= _PAGE_BYTES:
            group.append(chosen.pop())
        id = job_id(s)
        page = page_name(s, id)
        for segment in group:
            segment.page = page
        s.pages[page] = True
        storing.add(page)
        issue(s, Store(id, s.flow.address, page, Raw(encode({each.key: each.messages for each in group}))))


def _evict(s: State, segment: Segment) -> None:
    if segment.messages:
        segment.oldest, segment.messages = segment.messages[0].at, None
        s.resident_bytes -= segment.bytes


def _drop(s: State) -> None:
    if outstanding(s, Drop):
        return
    s.run.recount = False
    needed = {segment.page for _, segment in _segments(s)} | {job.page for job in outstanding(s, Store)}
    if pages := [page for page in s.pages if page not in needed]:
        issue(s, Drop(job_id(s), pages[:50]))
