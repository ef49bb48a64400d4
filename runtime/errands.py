"""The jobs that run no user code: deliveries, pages, and looking after other flows."""

from __future__ import annotations

import asyncio
import logging
import random
from contextlib import aclosing, suppress

import msgspec
from msgspec import Raw

from ..model.errors import Failure, FlowAlreadyStarted, FlowClosed, FlowNotFound, FlowpostError, WrongFlowType
from ..model.jobs import Announce, Announced, Deliver, Delivered, Fetch, Fetched, Peer, Pending, Sweep, Swept
from ..model.records import Answer, EventStatus, Launch, Message, Target
from . import measures, spans
from .post import Post
from .transport import Transport

logger = logging.getLogger("flowpost")

ERRAND_SECONDS = 6.0  # a host may take a job for lost soon after this
_SWEEPERS = 8


async def deliver(post: Post, job: Deliver) -> Delivered:
    messages, sender = job.batch.messages, job.batch.sender
    assert sender is not None
    events = [message for message in messages if message.kind == "event"]
    traced = [spans.sending(message, "deliver", job.to.id, message.traceparent) for message in events]
    if job.attempt > 1 and not messages[0].no_tracing:
        measures.delivery_retries.add(1, {"flowpost.flow.type": sender.type})
    outcome = Delivered()
    try:
        async with asyncio.timeout(ERRAND_SECONDS):
            await _deliver(post, job, outcome.answers)
    except (FlowClosed, FlowNotFound, WrongFlowType) as error:
        # A flow that doesn't exist may yet be started, unless the message is for one that did.
        if isinstance(error, FlowNotFound) and events and not job.to.uid and not events[0].hop:
            outcome.error = Failure.of(error)
        else:
            status = EventStatus.INVALID if isinstance(error, WrongFlowType) else EventStatus.UNDELIVERED
            outcome.answers += [Answer(status, error=Failure.of(error))] * (len(messages) - len(outcome.answers))
    except TimeoutError:
        outcome.error = Failure("Unavailable", f"no answer in {ERRAND_SECONDS:g} s: it is busy, or has no worker")
    except Exception as error:
        outcome.error = Failure.of(error)
    failures = [answer.error for answer in outcome.answers]
    failures += [outcome.error or Failure("Deferred", "an earlier send must succeed first")] * len(traced)
    for span, failure in zip(traced, failures, strict=False):
        spans.end(span, failure)
    return outcome


async def _deliver(post: Post, job: Deliver, answers: list[Answer]) -> None:
    first = job.batch.messages[0]
    if first.kind == "start":
        launch = msgspec.json.decode(first.value, type=Launch)
        with suppress(FlowAlreadyStarted):
            await post.start(job.to, launch.input, launch.options, reuse=False)
        answers.append(Answer())
        return
    async with aclosing(post.exchange(job.to, job.batch, uncertain=True)) as exchange:
        async for more in exchange:
            answers += more
            if more[-1].retryable and not job.batch.messages[len(answers) - 1].transient:
                return


def announce(job: Announce) -> Announced:
    for reason in dict.fromkeys(job.dead_letters):
        count = job.dead_letters.count(reason)
        measures.dead_letters.add(count, {"flowpost.flow.type": job.flow.type, "error.type": reason})
        logger.warning("%s %r has %d new dead letter(s): %s", job.flow.type, job.flow.id, count, reason)
    return Announced(job.notifications)


async def read_segment(transport: Transport, page: str, segment: int | None) -> Raw:
    content = await transport.get_page(page)
    return content if segment is None else msgspec.json.decode(content, type=dict[int, Raw])[segment]


async def fetch(transport: Transport, job: Fetch) -> Fetched:
    wanted = set(job.containing)
    for index, place in enumerate(job.places):
        content = await read_segment(transport, *place)
        if not wanted or any(message.id in wanted for message in msgspec.json.decode(content, type=list[Message])):
            return Fetched(content, index)
    return Fetched()


async def sweep(post: Post, job: Sweep) -> Swept:
    outcome = Swept()
    # If time runs out, it mustn't be the same ones that are left out each time.
    rest = range(1, len(job.peers))
    order = iter([0, *random.sample(rest, len(rest))])

    async def look() -> None:
        for index in order:
            with suppress(FlowpostError):
                outcome.peers[index] = await _peer(post, job.peers[index], index < job.questioned)

    with suppress(TimeoutError):
        async with asyncio.timeout(ERRAND_SECONDS):
            await asyncio.gather(*(look() for _ in range(_SWEEPERS)))
    return outcome


async def _peer(post: Post, target: Target, question: bool) -> Peer:
    try:
        status = await post.transport.describe(target.id)
    except FlowNotFound:
        return Peer("missing")
    if target.uid not in ("", status.uid):
        return Peer("missing")
    peer = Peer(status.state)
    if question:
        peer.pending = await post.query(target.id, "pending", None, Pending)
        if peer.pending.uid != status.uid:
            return Peer("missing")
        if peer.pending.closed:
            peer.state = "closed"
        if peer.pending.closed and peer.pending.courier:
            peer.pending = await post.query(peer.pending.courier, "pending", None, Pending)
    return peer
