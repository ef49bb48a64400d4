"""The rules that a flow class must keep, one function each. Every error names the place and the fix."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .channels import ChannelMap, Takeable
from .errors import DefinitionError
from .fields import Field
from .handlers import CloseHandler, Handler, Query, Retry, Step
from .records import PREFIX
from .state import Attribute, AttributeMap, Key
from .waits import ChannelWait, JoinWait, SubFlow, Wait, check_wait

if TYPE_CHECKING:
    from .definition import Definition


def check(flow: Definition, members: dict[str, Any]) -> None:
    if members["__init__"] is not object.__init__ or "context" in members:
        raise DefinitionError(
            f"{flow.name} can't define __init__ or `context`. Keep state in Attributes, "
            "and reach services with self.context.get(Type)."
        )
    for rule in (_names, _one_start, _start_input, _one_handler_per_event, _queries, _close, _load, _steps):
        for fault in rule(flow):
            raise DefinitionError(fault)


def wait_faults(flow: Definition, step: Step[Any], wait: Wait) -> Iterator[str]:
    check_wait(wait, f"The wait of {step.label}")
    for leaf in wait.leaves():
        if isinstance(leaf, ChannelWait | JoinWait):
            field = leaf.channel if isinstance(leaf, ChannelWait) else leaf.join
            if not _declares(flow, getattr(field, "map", field)):
                yield f"{step.label} waits for a {type(field).__name__} that {flow.name} doesn't declare."
            if isinstance(field, ChannelMap) and step.each_key is None:
                yield f"{step.label} waits for a whole ChannelMap. Choose a key, or use each_key={field.name}."
        elif isinstance(leaf, SubFlow) and not hasattr(leaf.flow, "_definition"):
            yield f"{step.label}: SubFlow takes a Flow class, not {leaf.flow!r}."


def lock_faults(flow: Definition, step: Step[Any], locks: Any) -> Iterator[str]:
    for lock in locks if isinstance(locks, list | tuple) else [None]:
        field = lock.map if isinstance(lock, Key) else lock
        if not isinstance(field, Attribute | AttributeMap) or not _declares(flow, field):
            yield f"{step.label}: locks= takes a list of this flow's Attributes, AttributeMaps and map.key(k)."


def _declares(flow: Definition, field: Field) -> bool:
    return field.name in flow.fields and type(flow.fields[field.name]) is type(field)


def _names(flow: Definition) -> Iterator[str]:
    named: list[Field | Handler] = [*flow.attributes.values(), *flow.handlers]
    claims = [(each.name, each.label) for each in named]
    claims += [(name, f"the event {name}") for name in flow.events]
    seen: dict[str, str] = {}
    for name, label in [*claims, (flow.name, "")]:
        if "/" in name or name.startswith((PREFIX, "__")):
            yield f"{label or 'A flow'} can't be named {name!r}: no /, and no {PREFIX} or __ at the start."
        if label and name in seen:
            yield f"{seen[name]} and {label} are both named {name!r}. Give one another name=."
        seen[name] = label


def _one_start(flow: Definition) -> Iterator[str]:
    starts = [step.label for step in flow.steps.values() if step.start]
    if len(starts) > 1:
        yield f"{' and '.join(starts)} are both start steps. Keep one, and begin the other with go_to_many."


def _start_input(flow: Definition) -> Iterator[str]:
    declared, taken = flow.input_type, flow.start_signature.input_type
    if declared is not Any and (taken or type(None)) != declared:
        fault = f"{flow.start.label} takes {taken!r}" if flow.start else "it has no start step"
        yield (
            f"{flow.name} declares the input {declared!r}, but {fault}. "
            "Give Flow[...] and the @step(start=True) the same type."
        )


def _one_handler_per_event(flow: Definition) -> Iterator[str]:
    for name, handlers in flow.events.items():
        seen: dict[str, str] = {}
        for kind, handler in handlers:
            if kind is not handlers[0][0]:
                yield f"{handler.label} takes another class that is also named {name}. Rename one."
            for step in handler.during:
                if not isinstance(step, Step) or step.name not in flow.steps:
                    yield f"{handler.label}: during= takes steps of {flow.name} that are defined above it."
                    return
            for state in [step.name for step in handler.during] or [""]:
                if state in seen:
                    yield (
                        f"{seen[state]} and {handler.label} both handle {name}. "
                        "Merge them, or give each its own during= step."
                    )
                seen[state] = handler.label


def _queries(flow: Definition) -> Iterator[str]:
    for handler in flow.rpcs.values():
        if isinstance(handler, Query) and handler.is_async:
            yield f"{handler.label} is a query, which can't await. Make it a plain def, or an @rpc."


def _close(flow: Definition) -> Iterator[str]:
    handlers = [handler for handler in flow.handlers if isinstance(handler, CloseHandler)]
    if len(handlers) > 1:
        yield f"{handlers[0].label} and {handlers[1].label} are both @on_close. Merge them."
    if handlers and handlers[0].signature.input:
        yield f"{handlers[0].label} can't take an input. Read self.context.close_reason."


def _load(flow: Definition) -> Iterator[str]:
    for handler in flow.handlers:
        for channel in handler.load:
            if not isinstance(channel, Takeable) or not _declares(flow, getattr(channel, "map", channel)):
                yield f"{handler.label}: load= takes a list of channels that {flow.name} declares."


def _steps(flow: Definition) -> Iterator[str]:
    served: dict[str, str] = {}
    for step in flow.steps.values():
        if not isinstance(step.retry, Retry):
            yield f"{step.label}: retry= takes Retry(max_attempts=...), not {step.retry!r}."
        if step.wait is not None:
            yield from wait_faults(flow, step, step.wait)
        if not callable(step.locks):
            yield from lock_faults(flow, step, step.locks)
        if step.planner and len(inspect.signature(step.planner).parameters) > 1 + _takes_input(step):
            yield f"The wait_for method of {step.label} may take only self and the step's input."
        if step.recovery and _takes_input(step.recovery) > _takes_input(step):
            yield f"{step.recovery.label} takes an input, but {step.label} has none. Remove it."
        for embed in step.embeds:
            if not hasattr(embed.flow if isinstance(embed, SubFlow) else embed, "_definition"):
                yield f"{step.label}: embeds= takes Flow classes or SubFlow(FlowClass, input), not {embed!r}."
        if step.each_key is not None:
            if not isinstance(step.each_key, ChannelMap) or not _declares(flow, step.each_key):
                yield f"{step.label}: each_key= takes a ChannelMap that {flow.name} declares."
            if step.start or step.signature.input_type is not str:
                yield f"{step.label} has each_key=, so it takes the key (key: str) and isn't the start step."
            if served.setdefault(step.each_key.name, step.label) != step.label:
                yield f"{served[step.each_key.name]} and {step.label} have the same each_key=. Keep one."


def _takes_input(step: Step[Any]) -> bool:
    return step.signature.input is not None
