"""Turns decisions and waits into records, so that the engine never needs the class."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw

from . import rules
from .channels import Takeable
from .decisions import Decision
from .definition import Definition, parameters_of
from .effects import AllOf, AnyOf, Branch, Child, Close, Condition, Deadline, Gather, Start, Take, leaves
from .errors import DefinitionError, UsageError, printable
from .handlers import Step
from .jobs import Outline
from .records import OUTCOMES, Target
from .state import AttributeMap, Key
from .values import NULL, check_name, derive
from .waits import ChannelWait, Combination, JoinWait, SubFlow, Timer, Wait

if TYPE_CHECKING:
    from .flow import Flow

_count_parameters = cache(lambda function: len(parameters_of(function)))


def decide(flow: Flow[Any, Any], address: Target, decision: Decision) -> None:
    """Adds a decision to the effects of the flow's turn."""
    turn, definition = flow._turn, flow._definition
    starts = [plan(flow, address, step, value) for step, value in decision.moves]
    for start in starts:
        start.branch = None if turn.result.report else turn.branch
    if decision.join is not None:
        *branches, collector = starts
        collector.gathers, collector.branches = f"{decision.join.name}/{collector.id}", len(branches)
        for index, start in enumerate(branches):
            start.branch = Branch(collector.gathers, index)
    for start in starts:
        _check_join(definition, start)
    if decision.closes == "failed":
        turn.result.close = Close("failed", message=printable(str(decision.value)))
    elif decision.closes:
        if not all(isinstance(channel, Takeable) for channel in decision.if_empty):
            raise UsageError("complete_if_empty takes the result first, then channels")
        queues = [channel.queue for channel in decision.if_empty]
        result = definition.encode_result(decision.value)
        turn.result.close = Close("completed", result, "", decision.graceful, queues, starts)
    else:
        turn.result.starts += starts


def apart(flow: Flow[Any, Any], address: Target, step: Step[Any], value: Any, key: str | None) -> Start:
    """An execution that is no successor of the turn's own, and so belongs to none of its branches."""
    start = plan(flow, address, step, value, key)
    _check_join(flow._definition, start)
    return start


def own_step(flow: Flow[Any, Any], step: Step[Any]) -> Step[Any]:
    if not isinstance(step, Step) or flow._definition.steps.get(step.name) is not step:
        raise UsageError(f"{step!r} is not a step of {flow._definition.name}")
    return step


def plan(
    flow: Flow[Any, Any], address: Target, step: Step[Any], value: Any, key: str | None = None, id: str = ""
) -> Start:
    definition = flow._definition
    signature = own_step(flow, step).signature
    start = _pattern(step)
    start.id, start.input = id or flow._turn.next_id(), signature.encode(value)
    if value is None and signature.input:
        [value] = signature.arguments(NULL)
    key = value if step.each_key is not None else key
    start.key = None if key is None else check_name(key, "A step's key")
    if callable(step.locks):
        locks = step.locks(value)
        for fault in rules.lock_faults(definition, step, locks):
            raise DefinitionError(fault)
        start.locks = _cells(locks)
    wait = step.wait
    if step.planner:
        wait = step.planner(flow, *[value][: _count_parameters(step.planner)])
        for fault in () if wait is None else rules.wait_faults(definition, step, wait):
            raise DefinitionError(fault)
    for embed in step.embeds:
        if not isinstance(embed, SubFlow):
            embed = SubFlow(embed, value if embed._definition.needs_input else None)
        child = _child(start, address, embed)
        child.embedded, child.accepts = True, embed.flow._definition.forwardable
    if wait is not None:
        start.wait = _condition(wait, start, address)
    elif not step.planner and (step.embeds or step.name in definition.states) and start.wait is None:
        start.wait = AnyOf([])
    return start


def unplanned(step: Step[Any], id: str, input: Raw) -> Start:
    """An execution whose wait and locks are worked out in a turn of its own, which is retried like any other."""
    return msgspec.structs.replace(_pattern(step), id=id, input=input, planned=False)


def recovery(flow: Definition, failed: Start) -> Start | None:
    step = flow.steps[failed.step].recovery
    if step is None:
        return None
    return msgspec.structs.replace(failed, step=step.name, streamed=False)


@cache
def outline_of(flow: Definition) -> Outline:
    outline = Outline(states=sorted(flow.states), on_close=flow.on_close is not None)
    for step in flow.steps.values():
        if step.each_key is not None:
            start = outline.keyed[step.each_key.name] = _pattern(step)
            waits = [] if step.wait is None else step.wait.leaves()
            computed = step.planner or callable(step.locks) or step.embeds
            start.planned = not computed and not any(isinstance(leaf, SubFlow) for leaf in waits)
            if start.planned and step.wait is not None:
                start.wait = _condition(step.wait, start, Target(""))
    outline.digest = derive(msgspec.json.encode(outline))
    return outline


def _check_join(flow: Definition, start: Start) -> None:
    if start.wait is None and not start.gathers:
        return
    joins = {leaf.join for leaf in leaves(start.wait) if isinstance(leaf, Gather)}
    if joins != ({start.gathers.partition("/")[0]} if start.gathers else set()):
        raise UsageError(
            f"{flow.steps[start.step].label} must wait for a Join (wait_for=join.all()) "
            "exactly when it is started by that Join's fork(..., then=)"
        )


def _pattern(step: Step[Any]) -> Start:
    start = Start("", step.name, streamed=step.streamed, load=[channel.queue for channel in step.load])
    if not callable(step.locks):
        start.locks = _cells(step.locks)
    if step.each_key is not None:
        start.wait = Take(step.each_key.queue)
    return start


def _cells(locks: Any) -> list[str]:
    def cell(lock: Any) -> str:
        if isinstance(lock, Key):
            return f"{lock.map.name}/{lock.key}"
        return str(lock.name) + ("/" if isinstance(lock, AttributeMap) else "")

    return [cell(lock) for lock in locks]


def _child(start: Start, parent: Target, sub: SubFlow) -> Child:
    definition = sub.flow._definition
    name = f"{parent.id[-150:]}/{definition.name}-{derive(start.id, len(start.children))[:16]}"
    address = Target(name, definition.name, parent.task_queue)
    start.children.append(Child(address, definition.start_signature.encode(sub.input)))
    return start.children[-1]


def _condition(wait: Wait, start: Start, address: Target) -> Condition:
    match wait:
        case ChannelWait():
            return Take(wait.channel.queue, wait.least, wait.most, wait.within)
        case Timer():
            return Deadline(wait.seconds, wait.moment)
        case JoinWait():
            return Gather(wait.join.name, wait.successes, wait.within)
        case SubFlow():
            # A step that embeds a flow and waits for one of the same type means that very flow.
            name = wait.flow._definition.name
            embedded = (c for c in start.children if c.embedded and not c.awaited and c.address.type == name)
            child = next(embedded, None) or _child(start, address, wait)
            child.awaited = True
            return Take(OUTCOMES + child.address.id)
    assert isinstance(wait, Combination)
    parts = [_condition(part, start, address) for part in wait.parts]
    return AllOf(parts) if wait.every else AnyOf(parts)
