"""`self.context`: what a handler knows of its turn, and what it can do beyond its own fields."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, overload

from typing_extensions import TypeForm

from ..model import planning
from ..model.definition import Definition
from ..model.effects import Cancel, CloseReason
from ..model.errors import Failure, FlowClosed, FlowNotFound, UnknownFlowType, UsageError
from ..model.events import event_codec, event_message
from ..model.flow import Flow, definition_of
from ..model.handlers import Step
from ..model.jobs import StepTurn
from ..model.policies import Headers, Retain, TimeToLive, rules_for
from ..model.records import OUTCOMES, Kind, Message, Notice, Target
from ..model.turn import Turn, must_await
from ..model.waits import SubFlowResult
from .handles import address_of
from .outreach import Neighbour, Outreach

T = TypeVar("T")
FlowType = type[Flow[Any, Any]] | str


class Context:
    _flow: Flow[Any, Any]

    def __init__(self, outreach: Outreach, clock: Callable[[], float], step: StepTurn | None = None) -> None:
        self._outreach = outreach
        self._turn = outreach.turn
        self._address = outreach.flow.address
        self._clock = clock
        self._step = step

    @property
    def flow_id(self) -> str:
        return self._address.id

    @property
    def attempt(self) -> int:
        """From 1. Failures, crashes and conflicts all count."""
        return self._outreach.attempt

    @property
    def idempotency_key(self) -> str:
        """The same on each attempt of this turn, and different for every other turn of any flow."""
        return self._turn.key

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._clock(), UTC)

    @property
    def timer_fired(self) -> bool:
        """A Timer, or a Join's time limit, was part of what ended this step's wait."""
        return bool(self._step and self._step.timer_fired)

    @property
    def failure(self) -> Failure | None:
        """In an `on_failure` step: the error of the step that failed."""
        return self._step.failure if self._step else None

    @property
    def close_reason(self) -> CloseReason | None:
        """In `@on_close`: "completed", "failed", "stopped" or "timed_out"."""
        return self._outreach.session.job.close_reason

    @property
    def cancelled(self) -> bool:
        """This turn was cancelled or timed out. An `async def` is interrupted; a long `def` should look."""
        return self._turn.over

    def get(self, dependency: TypeForm[T]) -> T:
        """One of the objects that the worker was given, by its type."""
        found: T = self._outreach.session.runner.dependencies.get(dependency)
        return found

    @overload
    def start(self, step: Step[None], *, key: str | None = None) -> None: ...
    @overload
    def start(self, step: Step[T], input: T, *, key: str | None = None) -> None: ...
    def start(self, step: Step[Any], input: Any = None, *, key: str | None = None) -> None:
        """Starts a step if this turn commits. `key` names the execution for `cancel`."""
        result = self._turn.effects("start a step")
        result.starts.append(planning.apart(self._flow, self._address, step, input, key))

    def cancel(self, step: Step[Any], *, key: str | None = None, requeue: bool = True) -> None:
        """Cancels the step's waiting and running executions, but none that this turn starts.

        What they had consumed goes back to the front of its channel, unless `requeue` is False.
        """
        self._cancel(Cancel(self._name(step), key, requeue=requeue))

    def cancel_siblings(self, step: Step[Any], *, requeue: bool = True) -> None:
        """Like `cancel`, for only the executions that were started together with this one."""
        if self._step is None:
            raise UsageError(f"{self._turn.label} isn't a step, so it has no siblings. Use context.cancel.")
        if self._step.start.siblings:
            self._cancel(Cancel(self._name(step), siblings=self._step.start.siblings, requeue=requeue))

    def sub_flows(self, flow: type[Flow[Any, T]]) -> list[SubFlowResult[T]]:
        """How the flows of this type ended that this step's wait took, in written order."""
        definition = definition_of(flow)
        ended = {message.name: message for message in self._step.messages} if self._step else {}
        results: list[SubFlowResult[Any]] = []
        for child in self._step.start.children if self._step else ():
            message = ended.get(OUTCOMES + child.address.id)
            if message and child.address.type == definition.name:
                value = None if message.error else definition.decode_result(message.value)
                results.append(SubFlowResult(child.address.id, message.error, value))
        return results

    def sub_flow(self, flow: type[Flow[Any, T]]) -> SubFlowResult[T]:
        for result in self.sub_flows(flow):
            return result
        raise UsageError(f"The wait of {self._turn.label} wasn't ended by a SubFlow({flow.__name__})")

    def send(self, event: object, *, headers: Headers = ()) -> None:
        """Queues an event for this flow at once, whether or not this turn commits."""
        rules = rules_for(type(event), headers)
        if rules.join or self._turn.handler.kind == "close":
            raise UsageError("context.send can't be used with JoinTransaction, or while the flow closes")
        message = event_message(self._turn.next_id("send", type(event).__name__), event, rules)
        message.keyed = True
        self._outreach.emit(self._outreach.trace(message, "send"))

    def stage_send(self, event: object, *, headers: Headers = ()) -> str:
        """Sends an event to this flow after this turn commits, and not otherwise. Gives its id."""
        return self._outreach.stage(self._address, event, headers)

    def publish(self, event: object, *, headers: Headers = ()) -> None:
        """Notifies watchers and subscribers when this turn commits; with ImmediatePublish, at once."""
        result, outreach = self._turn.effects("publish"), self._outreach
        rules = rules_for(type(event), headers)
        at_once = rules.immediate or outreach.streamed
        id = self._turn.next_id("notify", str(self.attempt) if at_once else "")
        message = outreach.trace(event_message(id, event, rules, "notify"), "publish")
        message.notice = Notice(rules.retain)
        message.expires = self._clock() + rules.ttl if rules.ttl else 0.0
        if at_once:
            outreach.emit(message)
        else:
            result.notifications.append(message)

    def publish_retained(self, event: object, *, headers: Headers = ()) -> None:
        self.publish(event, headers=[*headers, Retain()])

    def publish_timed(self, event: object, ttl: float | timedelta = 60, *, headers: Headers = ()) -> None:
        self.publish(event, headers=[TimeToLive(ttl), *headers])

    def publish_many(self, events: Iterable[object], *, headers: Headers = ()) -> None:
        for event in events:
            self.publish(event, headers=headers)

    @must_await
    async def subscribe(self, event: type, flow: FlowType, id: str, *, task_queue: str | None = None) -> None:
        """From now on, whatever becomes of this turn, that flow's notifications of this type come as events."""
        await self._subscription("subscribe", event, self._find(flow, id, task_queue)[0])

    @must_await
    async def unsubscribe(self, event: type, flow: FlowType, id: str, *, task_queue: str | None = None) -> None:
        with suppress(FlowNotFound, FlowClosed):
            await self._subscription("unsubscribe", event, self._find(flow, id, task_queue)[0])

    def locate(self, flow: FlowType, id: str, *, task_queue: str | None = None) -> Neighbour:
        """A handle on another flow. Name the task queue of one that this worker doesn't host."""
        return Neighbour(self._outreach, *self._find(flow, id, task_queue))

    @property
    def parent(self) -> Neighbour:
        """The flow that embeds this one."""
        if self._outreach.flow.parent is None:
            raise UsageError(f"{self._address.type} {self.flow_id!r} isn't embedded, so it has no parent")
        return Neighbour(self._outreach, self._outreach.flow.parent, None)

    @property
    def owner(self) -> Neighbour:
        """The root of this flow's group: the flow itself, unless it is embedded."""
        return Neighbour(self._outreach, self._outreach.owner, None)

    def _cancel(self, order: Cancel) -> None:
        self._turn.effects("cancel a step").cancels.append(order)

    def _name(self, step: Step[Any]) -> str:
        return planning.own_step(self._flow, step).name

    def _find(self, flow: FlowType, id: str, task_queue: str | None) -> tuple[Target, Definition]:
        hosted = self._outreach.session.runner.flows
        definition = hosted.get(flow) if isinstance(flow, str) else definition_of(flow)
        if definition is None or (task_queue is None and definition.name not in hosted):
            raise UnknownFlowType(
                f"This worker hosts {', '.join(hosted)}, and no {definition.name if definition else flow}. "
                "Host it too, or give its class and task_queue=."
            )
        return address_of(definition.cls, id, task_queue or self._address.task_queue), definition

    async def _subscription(self, kind: Kind, event: type, publisher: Target) -> None:
        id = self._turn.next_id(kind)
        await self._outreach.operate(publisher, Message(id, event_codec(event).name, kind=kind, to=self._address))


def instantiate(definition: Definition, turn: Turn, context: Context) -> Flow[Any, Any]:
    flow: Flow[Any, Any] = object.__new__(definition.cls)
    flow.__dict__.update(_turn=turn, context=context)
    context._flow = flow
    return flow
