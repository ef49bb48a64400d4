"""What a flow takes, as JSON Schemas and Temporal CLI commands."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...model.channels import ChannelMap, Takeable
from ...model.definition import Definition
from ...model.events import event_codec, response_codec
from ...model.handlers import Query
from ...model.records import PREFIX
from ...model.values import Codec
from .diagram import diagram
from .reading import read
from .samples import public, sample
from .text import as_json

_VERBS = {
    "start": ["start"],
    "query": ["query"],
    "rpc": ["update", "execute"],
    "event": ["update", "execute"],
    "channel": ["signal"],
}


@dataclass
class Entry:
    """One way into a flow."""

    kind: str  # start, query, rpc, event, channel or private channel
    name: str
    input_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    example_is_valid: bool = True
    setup: list[str] | None = None  # starts a new flow, if an earlier command may have closed the last one
    command: list[str] | None = None  # both are the arguments after `temporal`


@dataclass
class Description:
    flow: str
    doc: str
    diagram: str
    entries: list[Entry] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)  # the start, then those whose examples are valid


def describe(flow: Definition, task_queue: str) -> Description:
    description = Description(flow.name, (flow.cls.__doc__ or "").strip().partition("\n")[0], diagram([flow]))
    may_close = any(read(flow, handler.function).endings for handler in flow.handlers)
    stem = re.sub(r"\W+", "-", flow.name.lower()).strip("-") or "flow"
    number, changed = 1, False

    def command(kind: str, name: str, codec: Codec | None) -> list[str]:
        target = ["--task-queue", task_queue, "--type", name] if kind == "start" else ["--name", name]
        input = ["--input", as_json(sample(codec)[0])] if codec else []
        return ["workflow", *_VERBS[kind], "-w", f"{stem}-{number}", *target, *input]

    for kind, name, input, output in _ways_in(flow):
        entry = Entry(kind, name, public(input and input.schema), public(output and output.schema))
        description.entries.append(entry)
        if kind not in _VERBS:
            continue
        entry.example_is_valid = input is None or sample(input)[1]
        if changed and may_close and entry.example_is_valid:
            number += 1
            entry.setup = command("start", flow.name, flow.start_signature.input)
            description.commands.append(entry.setup)
        entry.command = command(kind, name, input)
        if entry.example_is_valid or kind == "start":
            description.commands.append(entry.command)
            changed = kind not in ("start", "query")
    return description


def _ways_in(flow: Definition) -> Iterator[tuple[str, str, Codec | None, Codec | None]]:
    """Those that change nothing come first."""
    yield "start", flow.name, flow.start_signature.input, flow.result
    yield "query", PREFIX + "inspect", None, None
    for name, rpc in sorted(flow.rpcs.items(), key=lambda item: not isinstance(item[1], Query)):
        yield rpc.kind, name, rpc.signature.input, rpc.signature.output
    for name, event in flow.event_types.items():
        yield "event", name, event_codec(event), response_codec(event)
    for name, channel in flow.fields.items():
        if isinstance(channel, Takeable):
            queue = f"{name}/KEY" if isinstance(channel, ChannelMap) else name
            yield "private channel" if channel.private else "channel", queue, channel.codec, None
