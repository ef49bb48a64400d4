"""Answers queries from a flow's state. They aren't replayed, so they may use the flow's class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from ..engine import inspection, notifications, queues, receipts
from ..engine.machine import Engine
from ..engine.state import State
from ..model.channels import Channel
from ..model.definition import Definition
from ..model.errors import Failure, Unavailable, UsageError
from ..model.events import event_codec
from ..model.handlers import Query
from ..model.jobs import Snapshot
from ..model.records import DEAD_LETTERS, ENTITIES, PREFIX, Answer, Batch, EventStatus, Message, Reply
from ..model.state import Attribute, AttributeMap
from ..model.turn import Turn
from ..model.values import NULL
from ..model.views import AnswersRequest, Inspection, Log, LogRequest, PageRequest
from . import admission
from .arrivals import check_wire, parse, read_value
from .context import Context, instantiate
from .outreach import Outreach


def answer(engine: Engine, flow: Definition | None, name: str, inputs: Sequence[bytes], now: float, run: str) -> Raw:
    """`flow` is None for a courier."""
    if not engine.readable:
        raise Unavailable("The flow is loading its state. Ask again in a moment.")
    if len(inputs) > 1:
        raise UsageError(f"The query came with {len(inputs)} inputs, and takes one or none")
    s = engine.state
    if not name.startswith(PREFIX):
        return _call(s, flow, name, read_value(inputs[0] if inputs else b"", "The input"), now)
    argument = Raw(inputs[0].strip() or b"null") if inputs else NULL
    check_wire(bytes(argument), "The input")
    found: Any
    match name.removeprefix(PREFIX):
        case "inspect":
            found = _inspect(s, flow)
        case "messages":
            request = parse(argument, PageRequest, name)
            if flow and request.channel != DEAD_LETTERS and request.channel not in s.queues:
                flow.channel(request.channel)
            found = inspection.page(s, request.channel, request)
        case "dead_letters":
            found = inspection.page(s, DEAD_LETTERS, parse(argument, PageRequest, name))
        case "notifications":
            wanted, me = parse(argument, LogRequest, name), s.flow.address
            stored = notifications.stored(s, wanted.names, wanted.since, now)
            found = Log(stored, s.published, me.uid, run, s.closed, me.type)
        case "answers":
            asked = parse(argument, AnswersRequest, name)
            found = receipts.reply(s, asked.lane, asked.seqs)
        case "lane":
            mark = s.marks.get(parse(argument, str, name))
            found = mark.queued if mark else 0
        case "draining":
            found = s.run.draining
        case "pending":
            found = inspection.pending(s)
        case "entity":
            cell = ENTITIES + parse(argument, str, name)
            found = [s.cells[cell]] if cell in s.cells else []
        case "call":
            found = _typed_call(s, flow, parse(argument, Batch, name), now)
        case "check" if flow:
            found = admission.classify(flow, parse(argument, list[Message], name))
        case "secrets":
            found = _secrets(flow) if flow else {}
        case _:
            raise UsageError(f"There is no query {name[:200]!r}. Try {PREFIX}inspect.")
    return Raw(msgspec.json.encode(found))


def _inspect(s: State, flow: Definition | None) -> Inspection:
    view = inspection.inspect(s)
    for name, field in flow.fields.items() if flow else ():
        if isinstance(field, Channel):
            view.channels.setdefault(name, 0)
        elif isinstance(field, AttributeMap):
            view.attributes.setdefault(name, {})
        elif isinstance(field, Attribute) and field.default is not None:
            view.attributes.setdefault(name, field.default)
    return view


def _secrets(flow: Definition) -> dict[str, tuple[str, ...]]:
    found = {name: field.codec.secrets for name, field in flow.fields.items()}
    found |= {name: rpc.signature.input.secrets for name, rpc in flow.rpcs.items() if rpc.signature.input}
    return found | {name: event_codec(kind).secrets for name, kind in flow.event_types.items()}


def _typed_call(s: State, flow: Definition | None, batch: Batch, now: float) -> Reply:
    if batch.to and batch.to.type not in ("", s.flow.address.type):
        return Reply(actual_type=s.flow.address.type)
    try:
        return Reply([Answer(value=_call(s, flow, batch.messages[0].name, batch.messages[0].value, now))])
    except Exception as error:
        return Reply([Answer(EventStatus.FAILED, error=Failure.of(error))])


def _call(s: State, flow: Definition | None, name: str, input: Raw, now: float) -> Raw:
    handler = flow.rpcs.get(name) if flow else None
    if flow is None or not isinstance(handler, Query):
        raise UsageError(flow.no_such("query", name) if flow else "A courier has no queries of its own")
    turn = Turn(handler, Snapshot(s.cells, queues.sizes(s)), (s.flow.address.uid, name))
    instance = instantiate(flow, turn, Context(Outreach(turn, s.flow, None), lambda: now))
    value = handler.function(instance, *handler.signature.arguments(input))
    turn.collect()
    output = handler.signature.output
    return output.encode(value, f"The result of {handler.label}") if output else NULL
