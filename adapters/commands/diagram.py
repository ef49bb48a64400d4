"""Mermaid flowcharts of flows: steps with their waits, channels, RPCs and events."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ...engine.waits import length
from ...model.channels import ChannelMap, Takeable
from ...model.definition import Definition
from ...model.handlers import CloseHandler, EventHandler, Handler, Query, Step
from ...model.join import Join
from ...model.waits import ChannelWait, Combination, JoinWait, SubFlow, Timer, Wait
from .reading import read
from .text import plain

# Mermaid reads HTML, Markdown and more in a label, so all but what is surely plain becomes an entity.
_SPECIAL = re.compile(r"[^\w ,()\[\].]|(?<![^\W_])[_.]|[_.](?![^\W_])|\](?=\()")


def diagram(flows: Sequence[Definition]) -> str:
    lines = ["flowchart TD"]
    for number, flow in enumerate(flows):
        chart = _Chart(flow, f"f{number}n")
        lines += [f"  subgraph f{number} [{_label(flow.name)}]", *(f"    {line}" for line in chart.lines), "  end"]
    return "\n".join(lines)


class _Chart:
    def __init__(self, flow: Definition, prefix: str) -> None:
        self._flow = flow
        self._prefix = prefix
        self._ids: dict[str, str] = {}
        self.lines: list[str] = []
        if flow.start:
            self._edge(self._node("(())", "start"), self._handler(flow.start))
        for field in flow.fields.values():
            if isinstance(field, Takeable):
                self._queue(field)
        for handler in flow.handlers:
            if not isinstance(handler, Query):
                self._draw(handler)

    def _draw(self, handler: Handler) -> None:
        node, reading = self._handler(handler), read(self._flow, handler.function)
        if isinstance(handler, Step):
            self._draw_waits(handler, node)
            if handler.recovery:
                self._edge(node, self._handler(handler.recovery), "on failure")
        for step in handler.during if isinstance(handler, EventHandler) else ():
            self._edge(self._handler(step), node, "while waiting")
        for step in reading.starts:
            self._edge(node, self._handler(step))
        for step in reading.cancels:
            self._edge(node, self._handler(step), "cancels", "-.->")
        for field in reading.publishes:
            self._edge(node, self._queue(field), arrow="-.->")
        for ending in reading.endings:
            self._edge(node, self._node("((()))", ending))

    def _draw_waits(self, step: Step[Any], node: str) -> None:
        fields = read(self._flow, step.planner).mentions if step.planner else []
        for leaf in step.wait.leaves() if step.wait is not None else ():
            if isinstance(leaf, ChannelWait | JoinWait):
                fields.append(leaf.channel if isinstance(leaf, ChannelWait) else leaf.join)
            elif isinstance(leaf, SubFlow):
                self._edge(node, self._node("[[]]", leaf.flow._definition.name), "awaits", "-.->")
        for field in [*fields, *([step.each_key] if step.each_key is not None else [])]:
            self._edge(self._queue(field), node, arrow="-.->")
        for embed in step.embeds:
            child = embed.flow if isinstance(embed, SubFlow) else embed
            self._edge(node, self._node("[[]]", child._definition.name), "embeds", "-.->")

    def _handler(self, handler: Handler) -> str:
        if isinstance(handler, EventHandler):
            events = [name for name, each in self._flow.events.items() if any(h is handler for _, h in each)]
            return self._node("([])", handler.name, f"on {', '.join(events)}")
        if not isinstance(handler, Step):
            return self._node("([])", handler.name, "on close" if isinstance(handler, CloseHandler) else "RPC")
        if handler.planner:
            reading = read(self._flow, handler.planner)
            parts = dict.fromkeys([*(_name(field) for field in reading.mentions), *reading.waits])
            return self._node("[]", handler.name, f"computes its wait from {', '.join(parts) or 'its input'}")
        return self._node("[]", handler.name, *([] if handler.wait is None else [f"waits for {_wait(handler.wait)}"]))

    def _queue(self, field: Takeable | Join[Any]) -> str:
        declared = self._flow.fields.get(_name(field), field)
        if isinstance(declared, Join):
            return self._node("{{}}", declared.name)
        private = ["private"] if isinstance(declared, Takeable) and declared.private else []
        return self._node("[()]", declared.name + ("[key]" if isinstance(declared, ChannelMap) else ""), *private)

    def _node(self, shape: str, *rows: str) -> str:
        half = len(shape) // 2
        text = shape[:half] + _label(*rows) + shape[half:]
        if text not in self._ids:
            self._ids[text] = f"{self._prefix}{len(self._ids)}"
            self.lines.append(self._ids[text] + text)
        return self._ids[text]

    def _edge(self, source: str, target: str, label: str = "", arrow: str = "-->") -> None:
        line = f"{source} {arrow}{f'|{label}|' if label else ''} {target}"
        if line not in self.lines:
            self.lines.append(line)


def _name(field: Takeable | Join[Any]) -> str:
    return field.queue.partition("/")[0] if isinstance(field, Takeable) else field.name


def _wait(wait: Wait) -> str:
    if isinstance(wait, Combination):
        parts = (f"({_wait(part)})" if isinstance(part, Combination) else _wait(part) for part in wait.parts)
        return (" and " if wait.every else " or ").join(parts)
    if isinstance(wait, Timer):
        return length(wait.seconds) if wait.moment is None else f"{datetime.fromtimestamp(wait.moment, UTC):%F %R} UTC"
    if isinstance(wait, SubFlow):
        return wait.flow._definition.name
    assert isinstance(wait, ChannelWait | JoinWait)
    within = "" if wait.within is None else f" within {length(wait.within)}"
    if isinstance(wait, JoinWait):
        return f"{wait.successes or 'all'} of {wait.join.name}{within}"
    count = f"{wait.least} or more" if wait.most is None else f"{wait.least} to {wait.most}"
    return f"{wait.least if wait.least == wait.most else count} of {wait.channel.queue.removesuffix('/')}{within}"


def _label(*rows: str) -> str:
    return '"' + "<br>".join(_SPECIAL.sub(lambda found: f"#{ord(found[0])};", plain(row)) for row in rows) + '"'
