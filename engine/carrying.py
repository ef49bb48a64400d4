"""Takes a flow's state to its next run.

State that is too large for one payload goes through pages. The flow is frozen meanwhile, and what
arrives is carried beside it.
"""

from __future__ import annotations

import base64

import msgspec
from msgspec import Raw

from ..model.jobs import Carried, Store
from ..model.limits import KIB, MIB
from ..model.records import FORMAT, Batch
from . import backlog, receipts
from .issuing import PAYLOAD_BYTES, encode, job_id
from .state import Scratch, State

LATE_BYTES = 1536 * KIB


def snapshot(s: State) -> bytes:
    return encode(msgspec.structs.replace(s, run=Scratch()))


def pack(s: State, state: bytes) -> tuple[Carried, list[Store]]:
    """The jobs must be done before the record is used."""
    if len(state) <= PAYLOAD_BYTES:
        return Carried(FORMAT, s.flow.address, Raw(state)), []
    stores = paged(s, state)
    return Carried(FORMAT, s.flow.address, parts=[[store.page for store in stores]]), stores


def paged(s: State, data: bytes) -> list[Store]:
    chunks = [(job_id(s), data[start : start + MIB]) for start in range(0, len(data), MIB)]
    return [Store(id, s.flow.address, backlog.page_name(s, id), Raw(encode(chunk))) for id, chunk in chunks]


def unpack(carried: Carried, contents: dict[str, Raw]) -> tuple[State, list[Batch]]:
    """The state, and the batches that arrived after it was frozen."""
    parts = [b"".join(base64.b64decode(bytes(contents[page])) for page in part) for part in carried.parts]
    s = msgspec.json.decode(parts[0] if parts else carried.state, type=State)
    s.pages.update(dict.fromkeys(contents, True))
    late = [batch for part in parts[1:] for batch in msgspec.json.decode(part, type=list[Batch])]
    s.runs += 1
    for flight in s.flights.values():
        flight.attached = False
    for key, lane in list(s.outbox.items()):
        lane.job = ""
        if not lane.messages:
            del s.outbox[key]
    for waiting in s.checkpoints:
        waiting.flights = dict.fromkeys(waiting.flights, -1)
    # A step that loops for ever would otherwise stretch one trace over every run.
    trace = s.flow.traceparent[:35]
    for execution in s.steps.values():
        if trace and execution.start.traceparent.startswith(trace):
            execution.start.traceparent = ""
    return s, late + carried.late


def tidy(s: State) -> None:
    receipts.tidy(s)
    receipts.backed_up(s)
