"""One flow in the in-memory host: what the Temporal workflow does, on asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from ..engine.machine import Closed, Engine
from ..model.jobs import Announce, Carried, Job, Outcome, is_local
from ..model.records import Batch, Message, Reply, Target

T = TypeVar("T")


def copied(record: T) -> T:
    """Through JSON, as on a real server, so that nothing is shared and everything must serialize."""
    return msgspec.json.decode(msgspec.json.encode(record), type=type(record))


@dataclass(eq=False)
class MemoryFlow:
    address: Target
    engine: Engine
    now: Callable[[], float]
    perform: Callable[[Job], Awaitable[Outcome]]
    changed: Callable[[], None]
    closed: Closed | None = None
    terminated: bool = False
    crash: BaseException | None = None
    continuing: bool = False
    wake_at: float | None = None
    announced: list[Message] = field(default_factory=list)
    jobs: dict[asyncio.Future[Outcome], Job] = field(default_factory=dict)
    _replies: dict[str, asyncio.Future[Reply]] = field(default_factory=dict)
    _runs: int = 0
    _count: int = 0
    _step: asyncio.Handle | None = None
    _timer: asyncio.TimerHandle | None = None

    @property
    def busy(self) -> bool:
        return self.closed is None and bool(self._step or self.jobs)

    @property
    def in_task(self) -> bool:
        return bool(self._step) or any(map(is_local, self.jobs.values()))

    def receive(self, batch: Batch) -> None:
        self.wake()
        self.engine.receive(batch)

    def ask(self, batch: Batch) -> asyncio.Future[Reply]:
        self.wake()
        self._count += 1
        ticket = f"update {self._count}"
        reply = self._replies[ticket] = asyncio.get_running_loop().create_future()
        self.engine.receive(batch, ticket)
        return reply

    def wake(self) -> None:
        if self.closed is None:
            self.engine.set_time(self.now(), f"{self.address.uid}.{self._runs}")
            self._step = self._step or asyncio.get_running_loop().call_soon(self._guarded, self._advance)

    def end(self, closed: Closed) -> None:
        self.closed = closed
        self._leave_run()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(Reply())
        self.changed()

    def _guarded(self, work: Callable[[], None]) -> None:
        """A fault in flowpost itself must fail the test, and not hang it."""
        try:
            work()
        except Exception as error:
            self.crash = error
            self.end(Closed())

    def _advance(self) -> None:
        self._step = None
        self._count += 1
        output = self.engine.advance(self._count, self.continuing)
        for ticket, reply in output.replies:
            if not (future := self._replies.pop(ticket)).done():
                future.set_result(copied(reply))
        for job in output.jobs:
            self._announce(job)
            task = asyncio.ensure_future(self.perform(copied(job)))
            self.jobs[task] = job
            task.add_done_callback(lambda done: self._guarded(lambda: self._complete(done)))
        if isinstance(output.exit, Closed):
            self._announce(output.exit.farewell)
            self.end(output.exit)
        elif output.exit:
            self._continue(output.exit)
        else:
            self._set_timer(output.wake_at)
        self.changed()

    def _complete(self, task: asyncio.Future[Outcome]) -> None:
        if job := self.jobs.pop(task, None):
            self.wake()
            self.engine.complete(job.id, copied(task.result()))

    def _announce(self, job: Job | None) -> None:
        if isinstance(job, Announce):
            self.announced += copied(job).notifications

    def _continue(self, carried: Carried) -> None:
        self._leave_run()
        self.engine, self.continuing = Engine.resume(copied(carried)), False
        self._runs += 1
        self.wake()

    def _leave_run(self) -> None:
        self._set_timer(None)
        if self._step:
            self._step.cancel()
        for task in self.jobs:
            task.cancel()
        self._step, self.jobs = None, {}

    def _set_timer(self, wake_at: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self.wake_at, self._timer = wake_at, None
        if wake_at is not None:
            self._timer = asyncio.get_running_loop().call_later(max(wake_at - self.now(), 0.001), self.wake)
