"""Records as Temporal payloads. They are plain JSON, and pass through the client's codec like any other."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from ..model.jobs import Report
from ..model.records import PREFIX

T = TypeVar("T")
COURIER = PREFIX + "courier"
PAGE = PREFIX + "page"
CARRIED = PREFIX + "carried"  # a second input that marks the first as carried state
CONTINUE = PREFIX + "continue_as_new"
RELEASE = "release"

_encode = msgspec.json.Encoder().encode
_METADATA = {"encoding": b"json/plain"}


def pack(value: object) -> RawValue:
    return RawValue(Payload(metadata=_METADATA, data=_encode(value)))


def unpack(value: RawValue, kind: type[T]) -> T:
    return msgspec.json.decode(value.payload.data, type=kind)


def contents(values: Sequence[RawValue]) -> list[bytes]:
    return [value.payload.data for value in values]


def from_journal(detail: str) -> Report:
    # The SDK decodes a timeout's details with no type hint, so the journal is stored as one string.
    return msgspec.json.decode(detail, type=Report)


def markdown_text(text: str) -> str:
    """Temporal's UI renders summaries and details as Markdown."""
    return re.sub(r"[\\`*\[\]<>&!~|#]|(?<!\w)_|_(?!\w)", lambda found: "\\" + found[0], " ".join(text.split()))
