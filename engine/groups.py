"""Events and results between a flow, the flows that it embeds and its parent."""

from __future__ import annotations

from msgspec.structs import replace

from ..model.errors import Failure
from ..model.records import OUTCOMES, Answer, EventStatus, Message, Target
from . import outbox, queues
from .state import State


def embedded_taker(s: State, message: Message) -> Target | None:
    """The first embedded flow that accepts this event, unless it mustn't be forwarded."""
    if message.kind not in ("event", "update") or message.no_forwarding or message.hop == "up":
        return None
    if message.transaction:
        return None  # its turn must be the sender's, which a delivery from the outbox can't be
    children = (child for id in s.embedded for child in s.steps[id].start.children)
    return next((child.address for child in children if message.name in child.accepts), None)


def forward(s: State, to: Target, message: Message, up: bool) -> Answer:
    copy = replace(message, kind="event", keyed=False, callers=(), round=0, hop="up" if up else "down")
    copy.notice, copy.expires = None, 0.0
    if failure := outbox.overflow(s, 1, copy.size):
        return Answer(EventStatus.FAILED, error=failure, event=message.kind == "update")
    outbox.stage(s, to, copy)
    return Answer(EventStatus.FORWARDED, event=message.kind == "update")


def finished(s: State, child: str, message: Message) -> None:
    """Hands a sub-flow's result to the execution that awaits it, if one still does."""
    if s.awaited.pop(child, None):
        queue = OUTCOMES + child
        queues.push(s, queue, replace(message, name=queue, lane="", seq=0, at=s.run.now))


def terminated(s: State, child: str) -> None:
    finished(s, child, Message(child, error=Failure("FlowStopped", "the flow was terminated")))
