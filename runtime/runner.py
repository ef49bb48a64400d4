"""Does the engine's jobs on one worker.

A Run returns within a short budget, with its results or with this worker's name. In that case the turn
goes on here under a lease, which lasts while some run of the flow is attached to it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..model.definition import Definition
from ..model.errors import DefinitionError, FlowpostError, UnknownFlowType
from ..model.flow import Flow, definition_of
from ..model.jobs import (
    Admit,
    Announce,
    Attach,
    Bequeath,
    Deliver,
    Done,
    Drop,
    Fetch,
    Job,
    Nudge,
    Nudged,
    Outcome,
    Report,
    Run,
    Store,
    Sweep,
)
from ..model.policies import rules_for
from . import admission, errands
from .dependencies import Dependencies
from .measures import Measures
from .post import Post
from .session import Journal, Session

# How long a job starts new turns, and when its activity returns. Queries wait for a local one.
_BUDGET = {True: (0.08, 0.1), False: (0.25, 0.3)}
_LEASE_SECONDS = 20
_ATTACH_SECONDS = 2
_THREADS = 1_000  # made only as needed
THREAD_NAME = "flowpost-turn"


@dataclass
class _Lease:
    session: Session
    attachments: int = 0
    collected: bool = False
    keeper: asyncio.Task[None] | None = None
    alone: int = 0  # seconds without an attachment

    @property
    def owed(self) -> bool:
        """The flow may yet get its result."""
        return not (self.collected or self.session.cancelled or self.alone > _ATTACH_SECONDS)


class Runner:
    def __init__(
        self,
        flows: dict[str, Definition],
        post: Post,
        dependencies: Dependencies,
        name: str,
        executor: Executor | None = None,
    ) -> None:
        self.flows = flows
        self.post = post
        self.dependencies = dependencies
        self.name = name
        self.executor = executor or ThreadPoolExecutor(_THREADS, THREAD_NAME)
        self.measures = Measures()
        self._leases: dict[str, _Lease] = {}
        self._serial: dict[str, Session] = {}
        self._drained_by = 0.0

    async def perform(self, job: Job, journal: Journal) -> Outcome:
        transport = self.post.transport
        match job:
            case Run():
                return await self._run(job, journal)
            case Admit():
                return admission.admit(self._flow(job.flow.address.type), job)
            case Announce():
                return errands.announce(job)
            case Attach():
                return await self._attach(job)
            case Nudge():
                return self._nudge(job)
            case Deliver():
                self._mark_forwarded(job)
                return await errands.deliver(self.post, job)
            case Sweep():
                return await errands.sweep(self.post, job)
            case Fetch():
                return await errands.fetch(transport, job)
            case Store():
                await transport.put_page(job.owner, job.page, job.content)
            case Drop():
                await asyncio.gather(*map(transport.drop_page, job.pages))
            case Bequeath():
                await transport.start_courier(job.courier, job.carried)
        return Done()

    async def drain(self, seconds: float) -> None:
        """Starts no more turns, and waits until the running ones have been handed in."""
        loop = asyncio.get_running_loop()
        self._drained_by = self._drained_by or loop.time() + seconds
        while loop.time() < self._drained_by and any(lease.owed for lease in self._leases.values()):
            await asyncio.sleep(0.05)

    def abort(self) -> None:
        """Cancels every turn, as a crash would, and records what is left to measure."""
        self.measures.record()
        for id in list(self._leases):
            self._release(id)

    async def _run(self, job: Run, journal: Journal) -> Report:
        flow = self.flows.get(job.flow.address.type)
        if flow is None or self._drained_by:
            return Report(declined=True)
        uid = job.flow.address.uid
        # What a discarded task began here must not run beside its replacement.
        self._release(job.id)
        if job.calls and (orphan := self._serial.get(uid)):
            self._release(orphan.job.id)
        slice_, budget = _BUDGET[job.local]
        session = Session(self, job, flow, journal, slice_)
        lease = self._leases[job.id] = _Lease(session)
        if job.calls:
            self._serial[uid] = session
        alarm = session.loop.call_later(budget, session.news.set)
        try:
            await session.news.wait()
        finally:
            alarm.cancel()
            report = session.report(0)
            if report.worker:
                lease.keeper = session.spawn(self._keep(lease))
            elif self._leases.get(job.id) is lease:
                self._release(job.id)
        report.outline = admission.news(flow, job.outline)
        return report

    async def _attach(self, job: Attach) -> Report:
        lease = self._leases.get(job.run)
        if lease is None:
            return Report(lost=True)
        session = lease.session
        lease.attachments += 1
        try:
            session.attach()
            while not session.has_news(job.seen):
                session.news.clear()
                await session.news.wait()
            lease.collected = session.done
            return session.report(job.seen)
        finally:
            lease.attachments -= 1

    def _nudge(self, job: Nudge) -> Nudged:
        lease = self._leases.get(job.run)
        if lease and job.cancel:
            lease.session.attach()  # what it has sent at once stands
            lease.session.cancel()
        return Nudged(lease is None or lease.session.done or len(lease.session.results) > job.seen)

    async def _keep(self, lease: _Lease) -> None:
        session = lease.session
        while lease.alone < _LEASE_SECONDS:
            await asyncio.sleep(1)
            lease.alone = 0 if lease.attachments else lease.alone + 1
            if lease.alone and not session.done and await self._has_closed(session):
                break
        lease.keeper = None
        self._release(session.job.id)

    async def _has_closed(self, session: Session) -> bool:
        address = session.job.flow.address
        with suppress(FlowpostError):
            status = await self.post.transport.describe(address.id)
            return status.state != "open" or status.uid != address.uid
        return False

    def _release(self, id: str) -> None:
        lease = self._leases.pop(id, None)
        if lease is None:
            return
        session = lease.session
        if not session.done:
            session.cancel()
        session.outgoing.abandon()
        if lease.keeper:
            lease.keeper.cancel()
        if self._serial.get(session.job.flow.address.uid) is session:
            del self._serial[session.job.flow.address.uid]

    def _mark_forwarded(self, job: Deliver) -> None:
        """An event from a raw signal or update may be forwarded before any class has seen its type."""
        target = self.flows.get(job.to.type)
        for message in job.batch.messages:
            if message.hop and target and (kind := target.event_types.get(message.name)):
                message.no_tracing = message.no_tracing or rules_for(kind).no_tracing

    def _flow(self, name: str) -> Definition:
        if name not in self.flows:
            raise UnknownFlowType(f"This worker hosts no flow named {name!r}")
        return self.flows[name]


def hosted(flows: Iterable[type[Flow[Any, Any]]]) -> dict[str, Definition]:
    """The given flows by name, with those that they embed or statically wait for."""
    found: dict[str, Definition] = {}
    pending = [definition_of(flow) for flow in flows]
    for definition in pending:
        known = found.setdefault(definition.name, definition)
        if known is not definition:
            places = " and ".join(f"{each.cls.__module__}.{each.cls.__qualname__}" for each in (known, definition))
            raise DefinitionError(f"{places} are both named {definition.name}. Give one another name=.")
        pending += [child for child in definition.children if child.name not in found and child not in pending]
    return found
