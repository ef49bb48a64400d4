"""Finds the handler for a call or a step, and readies its attempt. Without one, it gives the result."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec.structs import replace

from ..model import planning
from ..model.channels import ChannelMessage
from ..model.effects import Gather, Result, leaves
from ..model.errors import Failure, FlowpostError, InvalidValue, UsageError
from ..model.events import decode_event, response_codec
from ..model.handlers import Handler, Query, Step
from ..model.jobs import StepTurn
from ..model.join import BranchFailure, Join
from ..model.policies import rules_for
from ..model.records import OUTCOMES, Answer, EventStatus, Message, refusal
from .attempts import Attempt

if TYPE_CHECKING:
    from .session import Session


def for_call(session: Session, call: Message) -> Attempt | Result:
    flow = session.flow
    event = call.kind == "event" or (call.kind == "update" and call.name not in flow.rpcs)
    try:
        if event:
            return _for_event(session, call)
        if call.kind == "open":
            return _for_opening(session, call)
        if call.kind == "close":
            return _for_handler(session, flow.on_close, call, ()) if flow.on_close else Result()
        rpc = flow.rpcs.get(call.name)
        if rpc is None or isinstance(rpc, Query):
            raise UsageError(flow.no_such("RPC", call.name))
        attempt = _for_handler(session, rpc, call, rpc.signature.arguments(call.value))
        if isinstance(attempt, Attempt):
            attempt.output, attempt.turn.result.strict = rpc.signature.output, rpc.transactional
        return attempt
    except FlowpostError as error:
        return Result(Answer(EventStatus.INVALID, error=Failure.of(error)))


def is_event(session: Session, call: Message) -> bool:
    """Whether the sender of a raw update is owed a status, and not a result or an error."""
    foreign = session.job.flow.parent and call.name not in session.flow.rpcs
    return call.kind == "update" and bool(call.name in session.flow.event_types or foreign)


def for_step(session: Session, turn: StepTurn) -> Attempt | Result:
    flow, start = session.flow, turn.start
    step = flow.steps.get(start.step)
    if step is None:
        text = f"This worker's {flow.name} has no step {start.step!r}. It waits for a worker that has."
        return Result(Answer(EventStatus.FAILED, error=Failure("UnknownStep", text)), unknown=True)
    if start.planned and not turn.refused and (result := _unloaded(session, step)):
        return result
    origin = (start.id, start.step if turn.failure else "", *(message.id for message in turn.messages[:1]))
    attempt = Attempt(session, step, origin, turn.messages, turn)
    attempt.turn.branch = start.branch
    attempt.outreach.streamed = start.streamed or any(message.streamed for message in turn.messages)
    try:
        if turn.refused:
            raise turn.refused.error()
        if unfit := _consume(session, attempt, turn):
            return Result(Answer(EventStatus.INVALID), unfit=unfit)
        attempt.arguments = step.signature.arguments(start.input, strict=False)
    except FlowpostError as error:
        attempt.body = partial(_raise, error)
        return attempt
    if not start.planned:
        attempt.body = partial(_plan, attempt, step, start.id, start.key)
    return attempt


def after_failure(session: Session, turn: StepTurn, result: Result) -> None:
    """Adds what the engine needs in order to go on from a step that failed."""
    step = session.flow.steps[turn.start.step]
    result.backoff, result.recovery = step.retry.record(), planning.recovery(session.flow, turn.start)


def _for_opening(session: Session, call: Message) -> Attempt | Result:
    step = session.flow.start
    arguments = session.flow.start_signature.arguments(call.value)
    if step is None:
        return Result()
    attempt = Attempt(session, step, ("open",), [call])
    attempt.arguments = arguments
    attempt.body = partial(_open, attempt, step, call)
    return attempt


def _for_event(session: Session, call: Message) -> Attempt | Result:
    flow, waiting = session.flow, session.job.snapshot.waiting
    if call.kind == "update" and not is_event(session, call):
        raise UsageError(flow.no_such("RPC or event", call.name))
    handlers = flow.events.get(call.name, [])
    kind = handlers[0][0] if handlers else flow.event_types.get(call.name)
    rules = rules_for(kind or object)
    chosen = [(h, waiting[step.name]) for _, h in handlers for step in h.during if step.name in waiting]
    chosen += [(handler, "") for _, handler in handlers if not handler.during]
    if kind is None or not chosen or (rules.no_forwarding and call.hop):
        text = f"{flow.name} has no handler for {call.name[:200]}" + (" just now" if handlers else "")
        return Result(refusal(EventStatus.NOT_CONSUMED, UsageError, text), no_forwarding=rules.no_forwarding)
    handler, during = chosen[0]
    attempt = _for_handler(session, handler, call, (decode_event(kind, call.value),))
    if isinstance(attempt, Attempt):
        attempt.output, attempt.turn.result.during = response_codec(kind), during
    return attempt


def _for_handler(session: Session, handler: Handler, call: Message, arguments: tuple[Any, ...]) -> Attempt | Result:
    if result := _unloaded(session, handler):
        return result
    if arguments and rules_for(type(arguments[0])).no_tracing:
        call = replace(call, no_tracing=True)
    attempt = Attempt(session, handler, (call.name, call.id), [call])
    attempt.arguments = arguments
    attempt.outreach.joins = call.transaction
    attempt.outreach.callers = (*call.callers, session.job.flow.address.id)
    return attempt


def _unloaded(session: Session, handler: Handler) -> Result | None:
    if all(channel.queue in session.job.snapshot.loaded for channel in handler.load):
        return None
    return Result(load=[channel.queue for channel in handler.load])


def _consume(session: Session, attempt: Attempt, turn: StepTurn) -> dict[str, Failure]:
    """Gives the turn its messages, and names those that no longer fit their type."""
    unfit: dict[str, Failure] = {}
    reports = [message for message in turn.messages if message.name == turn.start.gathers]
    for message in turn.messages:
        if message.name != turn.start.gathers and not message.name.startswith(OUTCOMES):
            try:
                channel = session.flow.channel(message.name)
                value = channel.codec.decode(message.value, f"A message for {channel.label}")
                attempt.turn.consumed.setdefault(message.name, []).append(ChannelMessage(message.id, value))
            except FlowpostError as error:
                if len(unfit) < 100:  # the rest are put back, and found out in turn
                    unfit[message.id] = Failure.of(error)
    if reports:
        _collect(session, attempt, turn, reports)
    return unfit


def _collect(session: Session, attempt: Attempt, turn: StepTurn, reports: list[Message]) -> None:
    name = turn.start.gathers.partition("/")[0]
    join = session.flow.fields.get(name)
    if not isinstance(join, Join):
        raise InvalidValue(f"{session.flow.name} no longer has the Join {name!r}")
    wanted = [leaf.successes for leaf in leaves(turn.start.wait) if isinstance(leaf, Gather)]
    successes = [message for message in reports if not message.error]
    late = successes[wanted[0] :] if wanted and wanted[0] else []
    collected = attempt.turn.consumed.setdefault(name, [])
    for message in sorted(reports, key=lambda each: each.seq):
        if message.error:
            collected.append(ChannelMessage(message.id, BranchFailure(message.seq, message.error)))
        elif message not in late:
            collected.append(ChannelMessage(message.id, join.codec.decode(message.value, join.label)))


def _open(attempt: Attempt, step: Step[Any], call: Message) -> None:
    try:
        _plan(attempt, step, "", None)
    except Exception:  # in the user's wait or locks, which a deploy may fix
        attempt.turn.result.starts.append(planning.unplanned(step, attempt.turn.next_id(), call.value))


def _plan(attempt: Attempt, step: Step[Any], id: str, key: str | None) -> None:
    value = attempt.arguments[0] if attempt.arguments else None
    address = attempt.outreach.flow.address
    attempt.turn.result.starts.append(planning.plan(attempt.flow, address, step, value, key, id))


def _raise(error: Exception) -> NoReturn:
    raise error
