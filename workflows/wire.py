"""Records as Temporal payloads. They are plain JSON, and pass through the client's codec like any other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import msgspec
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from ..model.errors import Failure
from ..model.jobs import Report
from ..model.records import PREFIX

T = TypeVar("T")
COURIER = PREFIX + "courier"
PAGE = PREFIX + "page"
CARRIED = PREFIX + "carried"  # a second input that marks the first as carried state
CONTINUE = PREFIX + "continue_as_new"
AS_RESULT = PREFIX + "as_result"  # a second input of a query: its failure is to come as a Refusal
IF_SETTLED = PREFIX + "if_settled"  # the same, and it is refused while a local job is out
PAGES_QUEUE = PREFIX + "pages/"  # before the flow's own task queue
RELEASE = "release"

_METADATA = {"encoding": b"json/plain"}


class Refusal(msgspec.Struct):
    """Temporal passes on only a failed query's message, which a failure converter may have encrypted."""

    flowpost_refusal: Failure


def pack(value: object) -> RawValue:
    return RawValue(Payload(metadata=_METADATA, data=msgspec.json.encode(value)))


def unpack(value: RawValue, kind: type[T]) -> T:
    return msgspec.json.decode(value.payload.data, type=kind)


def refusal_in(value: RawValue) -> Failure | None:
    return unpack(value, Refusal).flowpost_refusal if value.payload.data.startswith(b'{"flowpost_refusal":') else None


def marked(inputs: Sequence[RawValue], mark: str) -> bool:
    return contents(inputs[1:]) == [msgspec.json.encode(mark)]


def contents(values: Sequence[RawValue]) -> list[bytes]:
    return [value.payload.data for value in values]


def from_journal(detail: str) -> Report:
    # The SDK decodes a timeout's details with no type hint, so the journal is stored as one string.
    return msgspec.json.decode(detail, type=Report)
