"""Reads what any Temporal client may send: signals, updates and start input, as bytes.

Nothing here raises for bad input, or consults a flow's class. A fault travels on with its message, and
ends as a dead letter or as an error for the sender.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ..engine.machine import Engine
from ..model import limits
from ..model.errors import Failure, FlowpostError, InvalidValue, LimitExceeded, UsageError, printable
from ..model.records import FORMAT, PREFIX, Answer, Batch, EventStatus, Kind, Message, Options, Target
from ..model.values import NULL, check_json, check_name
from . import spans
from .answers import published_in

T = TypeVar("T")
BATCH = PREFIX + "batch"
_BATCH_BYTES = 2 * limits.MIB
_ENVELOPE_BYTES = 32 * limits.KIB
_INTERNAL = ("open", "close", "start", "unreadable")
_EXCERPT = 1_000


class _Versioned(msgspec.Struct):
    format: int


class _Operation(msgspec.Struct, forbid_unknown_fields=True):
    channel: str = ""
    id: str = ""
    value: Raw = NULL


# By name: the kind of message, and the fields that its input must have.
_OPERATIONS: dict[str, tuple[Kind, tuple[str, ...]]] = {
    PREFIX + "delete": ("delete", ("channel", "id")),
    PREFIX + "redrive": ("redrive", ("id",)),
    PREFIX + "discard": ("discard", ("id",)),
    PREFIX + "checkpoint": ("checkpoint", ()),
    PREFIX + "feed": ("feed", ("channel",)),
    PREFIX + "stream": ("publish", ("channel",)),
}


def read(name: str, inputs: Sequence[bytes], id: str, update: bool) -> Batch:
    """`id` is for a message that brings none of its own."""
    try:
        if name == BATCH:
            return _batch(inputs)
        value, options = _read_inputs(inputs)
        message = Message(options.id or id, name, value, "update" if update else "signal")
        message.keyed = update or options.id is not None
        message.no_tracing, message.no_forwarding = options.no_tracing, options.no_forwarding
        message.traceparent = options.traceparent
        if name.startswith(PREFIX):
            _operation(message)
        return Batch(FORMAT, [message])
    except FlowpostError as error:
        excerpt = b" ".join(inputs)[:_EXCERPT].decode(errors="replace")
        raw = Raw(msgspec.json.encode(excerpt))
        return Batch(FORMAT, [Message(id, name, raw, "unreadable", error=Failure.of(error), secrets=("",))])


def start(address: Target, inputs: Sequence[bytes], now: float) -> Engine:
    try:
        return Engine.start(address, *_read_inputs(inputs), now)
    except FlowpostError as error:
        return Engine.start(address, NULL, Options(), now, Failure.of(error))


def _read_inputs(inputs: Sequence[bytes]) -> tuple[Raw, Options]:
    if len(inputs) > 2:
        raise UsageError(f"It came with {len(inputs)} inputs. Give one value, and optionally one of options.")
    value = read_value(inputs[0] if inputs else b"", "The input")
    options = parse(read_value(inputs[1], "The options") if inputs[1:] else NULL, Options, "The second input")
    if options.id is not None:
        check_name(options.id, "The option id")
    if options.traceparent and not spans.ids_in(options.traceparent).is_valid:
        raise InvalidValue("The option traceparent must be a W3C traceparent: 00-TRACE-SPAN-01")
    if options.timeout is not None and not 0 <= options.timeout < math.inf:
        raise InvalidValue("The option timeout takes seconds, from 0 up")
    return value, options


def read_value(data: bytes, what: str) -> Raw:
    data = data.strip()
    if data in (b"", b"null"):
        return NULL
    check_json(data, what)
    return Raw(data)


def check_wire(data: bytes, what: str) -> None:
    """For flowpost's own records, which are larger and deeper than the values in them."""
    check_json(data, what, _BATCH_BYTES, padding=30)


def parse(raw: Raw, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(b"{}" if raw == NULL else raw, type=kind)
    except msgspec.DecodeError as error:
        fields = ", ".join(getattr(kind, "__struct_fields__", ())[:4])
        raise InvalidValue(printable(f"{what} takes a JSON object with {fields}: {error}")) from None


def plain_answer(message: Message, answer: Answer) -> Raw:
    """What the sender of a raw update gets: an RPC's result, or an event's or input's status. Else it raises."""
    if message.kind == "feed" and answer.ok:
        published = [{"name": each.name, "value": each.value} for each in published_in(answer)]
        answer = replace(answer, value=Raw(msgspec.json.encode(published)))
    elif message.streamed and answer.ok:
        answer = replace(answer, status=EventStatus.ACCEPTED)
    elif not answer.event:
        if answer.error:
            raise answer.error.error()
        return answer.value
    body: dict[str, object] = {
        "status": "duplicated" if answer.repeat else answer.status,
        "response": answer.value,
    }
    if answer.error:
        body |= {"error": str(answer.error), "fields": answer.error.fields}
    return Raw(msgspec.json.encode(body))


def _operation(message: Message) -> None:
    name = message.name
    if name not in _OPERATIONS:
        raise UsageError(f"There is no operation {name[:200]!r}. There are {', '.join(_OPERATIONS)}.")
    message.kind, needed = _OPERATIONS[name]
    given = parse(message.value, _Operation, name)
    for field in needed:
        if not 0 < len(getattr(given, field)) <= 2 * limits.NAME_LENGTH:
            raise InvalidValue(f'{name} needs an input with "{field}"')
    message.name, message.about, message.value = given.channel or name, given.id, given.value
    message.streamed = message.kind == "publish"


def _batch(inputs: Sequence[bytes]) -> Batch:
    if len(inputs) != 1:
        raise UsageError(f"{BATCH} is flowpost's own, and takes one input")
    check_wire(inputs[0], "The batch")
    try:
        batch = parse(Raw(inputs[0]), Batch, BATCH)
    except InvalidValue:  # a newer format may not read as a Batch
        _check_format(parse(Raw(inputs[0]), _Versioned, BATCH).format)
        raise
    _check_format(batch.format)
    seqs = [0, *(message.seq for message in batch.messages)]
    numbered = 0 < len(batch.lane) <= limits.NAME_LENGTH and all(a < b for a, b in pairwise(seqs))
    if not numbered or any(message.kind in _INTERNAL for message in batch.messages):
        raise UsageError(f"{BATCH} is flowpost's own, and this isn't one that it sends")
    large = len(inputs[0]) > _ENVELOPE_BYTES
    for message in batch.messages:
        if large and (len(message.value) > limits.VALUE_BYTES or _envelope_size(message) > _ENVELOPE_BYTES):
            raise LimitExceeded("A message of the batch is too large")
        message.lane, message.was_queued = "", False
        if message.kind not in ("subscribe", "unsubscribe"):
            message.to = None
    return batch


def _check_format(format: int) -> None:
    if format > FORMAT:
        raise UsageError(f"The batch has format {format}. Upgrade flowpost on the workers first.")


def _envelope_size(message: Message) -> int:
    return len(msgspec.json.encode(message)) - len(message.value)
