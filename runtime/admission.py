"""Classifies and validates arrivals by the flow's class. No handler runs here."""

from __future__ import annotations

from ..model.definition import Definition
from ..model.errors import Failure, FlowpostError
from ..model.jobs import Admit, Admitted, Outline
from ..model.planning import outline_of
from ..model.policies import rules_for
from ..model.records import Message
from . import spans

_REFUSALS = 100  # in one outcome, which is one payload


def admit(flow: Definition, job: Admit) -> Admitted:
    outcome = classify(flow, job.messages, embedded=job.flow.parent is not None)
    outcome.outline = news(flow, job.outline)
    if job.begins:
        outcome.traceparent = spans.root(job.flow, continued=job.begins == "run")
    return outcome


def news(flow: Definition, digest: str) -> Outline | None:
    outline = outline_of(flow)
    return None if outline.digest == digest else outline


def classify(flow: Definition, messages: list[Message], embedded: bool = False) -> Admitted:
    outcome = Admitted()
    for index, message in enumerate(messages):
        if message.kind not in ("publish", "feed", "signal"):
            continue
        # What an embedded flow doesn't know may be an event for its parent.
        foreign = embedded and "/" not in message.name and message.name not in flow.fields
        if message.kind == "signal" and (message.name in flow.event_types or foreign):
            outcome.events.append(index)
            continue
        try:
            channel = flow.channel(message.name)
            if not message.was_queued:
                channel.check_public()
            value = channel.codec.decode(message.value, f"A message for {channel.label}")
        except FlowpostError as error:
            outcome.refused[index] = Failure.of(error)
            if len(outcome.refused) == _REFUSALS:
                outcome.judged = index + 1
                break
        else:
            if rules_for(type(value)).no_tracing:
                outcome.no_tracing.append(index)
    return outcome
