"""One Run job on a worker: its turns, one after another, each on top of the effects of those before.

It outlives its activity if a turn is slow. Then it starts no further turn, and waits to be attached.
Consecutive `def` handlers share one trip to a thread.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeAlias

from ..model.definition import Definition
from ..model.effects import AnyOf, Condition, Result, Take
from ..model.jobs import Report, Run, StepTurn
from ..model.limits import KIB
from . import routing, spans
from .attempts import Attempt, logger
from .outgoing import Outgoing

if TYPE_CHECKING:
    from .runner import Runner

Journal: TypeAlias = Callable[[Report], Awaitable[bool]]
"""Stores a chain's results so far where the host finds them if the worker dies. False if it couldn't."""

_REPORT_BYTES = {"": 256 * KIB, "stream": 256 * KIB, "chain": 128 * KIB}


class Session:
    def __init__(self, runner: Runner, job: Run, flow: Definition, journal: Journal, seconds: float) -> None:
        self.runner = runner
        self.job = job
        self.flow = flow
        self.post = runner.post
        self.now = runner.post.transport.now
        self.loop = asyncio.get_running_loop()
        self.tracing = spans.enabled()
        self.outgoing = Outgoing(self)
        self.results: list[Result] = []
        self.cancelled = False
        self.done = False
        self.news = asyncio.Event()  # there is something to report
        self.may_act = not job.local  # all that the running turn has read is stored
        self._journal = journal
        self._until = self.loop.time() + seconds
        self._attached = asyncio.Event()
        self._lock = threading.Lock()
        self._detached = False
        self._reportable = 0  # the results whose immediate sends have all gone
        self._bytes = 0
        self._taken = 0  # of the messages ahead
        self._flushed = asyncio.Event()
        self._step = job.step
        self._attempt: Attempt | None = None
        self._task = self.spawn(self._drive())

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # Not in the activity's context, which ends before a slow turn does.
        return self.loop.create_task(work, context=contextvars.Context())

    def report(self, seen: int) -> Report:
        """The results after the first `seen`. If the job isn't over, no turn starts from now on."""
        with self._lock:
            self._detached = True
            self.news.clear()
            report = Report(self.results[seen : self._reportable], lost=self.done and self.cancelled)
            if not self.done:
                report.worker, report.withholding = self.runner.name, self._reportable < len(self.results)
            return report

    def has_news(self, seen: int) -> bool:
        return self.done or self._reportable > seen

    def attach(self) -> None:
        """The first report is stored, or the flow couldn't have asked."""
        self.may_act = True
        self._attached.set()

    async def stored(self) -> None:
        if not self.may_act:
            self.news.set()
            await self._attached.wait()

    def flushed(self) -> None:
        with self._lock:
            if not self.outgoing.unsent and self._reportable < len(self.results):
                self._reportable = len(self.results)
                if self._detached:
                    self.news.set()
        self._flushed.set()

    def cancel(self) -> None:
        self.cancelled = True
        if self._attempt:
            self._attempt.turn.over = True
        self._task.cancel()

    async def _drive(self) -> None:
        try:
            upcoming: Attempt | Result | None = self._next()
            while upcoming is not None and not self.cancelled:
                if isinstance(upcoming, Attempt) and upcoming.threaded:
                    upcoming = await self._in_thread(upcoming)
                else:
                    if isinstance(upcoming, Attempt):
                        await upcoming.run()
                    upcoming = self._record(upcoming)
                if upcoming is not None and self.job.follow == "chain":
                    upcoming = upcoming if await self._journal(Report(self.results[:], lost=True)) else None
            while self.outgoing.unsent and not self.cancelled:
                self._flushed.clear()
                await self._flushed.wait()
        except Exception:
            logger.exception("A job of %r broke down, and will be run again", self.job.flow.address.id)
            self.cancelled = True
        finally:
            self.done = True
            self.news.set()
            self.runner.measures.catch_up()

    async def _in_thread(self, attempt: Attempt) -> Attempt | Result | None:
        executor, timeout = self.runner.executor, attempt.handler.timeout
        if timeout is None:
            return await self.loop.run_in_executor(executor, self._run_blocking, attempt)
        running = self.loop.run_in_executor(executor, attempt.run_blocking)
        await asyncio.wait([running], timeout=timeout)
        attempt.fail(attempt.timeout_error())  # unless it has ended
        return self._record(attempt)

    def _run_blocking(self, attempt: Attempt) -> Attempt | Result | None:
        while True:
            contextvars.Context().run(attempt.run_blocking)
            upcoming = self._record(attempt)
            alike = isinstance(upcoming, Attempt) and upcoming.threaded and upcoming.handler.timeout is None
            if not alike or self.job.follow == "chain":
                return upcoming
            assert isinstance(upcoming, Attempt)
            attempt = upcoming

    def _next(self) -> Attempt | Result:
        if self._step:
            upcoming = routing.for_step(self, self._step)
        else:
            upcoming = routing.for_call(self, self.job.calls[len(self.results)])
        self._attempt = upcoming if isinstance(upcoming, Attempt) else None
        return upcoming

    def _record(self, ended: Attempt | Result) -> Attempt | Result | None:
        """Keeps a turn's result, and gives the next turn if there is to be one."""
        if self.cancelled:
            return None
        attempt = ended if isinstance(ended, Attempt) else None
        result = ended.result if isinstance(ended, Attempt) else ended
        assert result is not None
        if attempt and self._step and not result.answer.ok:
            routing.after_failure(self, self._step, result)
        if not self._step:
            result.answer.event = routing.is_event(self, self.job.calls[len(self.results)])
        self._bytes += attempt.size if attempt else 1_000
        with self._lock:
            if self.outgoing.unsent and not self.may_act and not self._detached:
                result.at_once = self.outgoing.take_along()
                self._bytes += sum(message.size for message in result.at_once)
            streaming = self.job.follow == "stream"
            goes_on = (
                not self._detached
                and (streaming or not self.outgoing.unsent)
                and self._bytes < _REPORT_BYTES[self.job.follow]
                and self.loop.time() < self._until
                and (self._follows(result) if self._step else self._has_next_call(result))
            )
            self.results.append(result)
            if not self.outgoing.unsent:
                self._reportable = len(self.results)
            if not goes_on:
                return None
            self.may_act = self.may_act and streaming
        if attempt and result.answer.ok:
            attempt.turn.lay_over_snapshot()
        return self._next()

    def _has_next_call(self, result: Result) -> bool:
        """False if the engine must see this result before the next call is routed."""
        calls = self.job.calls[len(self.results) : len(self.results) + 2]
        if len(calls) < 2 or result.load or result.close or result.ends or result.joined:
            return False
        if result.deletes and not self._knows(result.deletes):
            return False
        if not result.answer.ok:
            # An outbox sends nothing more until a failed event has succeeded.
            return not result.answer.retryable or not calls[0].in_order
        moves = result.starts or result.cancels
        return not (moves and (self.flow.states or self.flow.embedded))

    def _knows(self, deletes: dict[str, list[str]]) -> bool:
        """The messages were loaded. Otherwise only the engine can tell what their deletion leaves."""
        pages = self.job.snapshot.pages
        return all(set(ids) <= {each.id for each in pages.get(queue, ())} for queue, ids in deletes.items())

    def _follows(self, result: Result) -> bool:
        """Moves on to the one step that a result leads to, if it is ready and nothing can come between."""
        job = self.job
        if not job.follow or not result.answer.ok or len(result.starts) != 1 or result.at_once:
            return False
        if result.cancels or result.deletes or result.close or result.joined or result.report:
            return False
        queue = job.ahead[0].name if job.ahead else ""
        if result.sends or result.notifications or any(each.name == queue for each in result.publishes):
            return False
        [start] = result.starts
        if start.children or start.load or self.flow.steps[start.step].each_key is not None:
            return False
        number = 0 if start.wait is None else self._takes(start.wait, queue)
        if number is None or not set(start.locks) <= set(job.locks):
            return False
        messages = job.ahead[self._taken : self._taken + number]
        if (start.streamed or any(message.streamed for message in messages)) != (job.follow == "stream"):
            return False
        self._step = StepTurn(start, messages, ready_at=self.now())
        self._taken += number
        result.then = number
        if number:
            job.snapshot.sizes[queue] -= number
        return True

    def _takes(self, wait: Condition, queue: str) -> int | None:
        """How many of the messages ahead a wait takes, if they alone decide it."""
        # In `a | b` the first part wins if it is ready, whatever the others are.
        while isinstance(wait, AnyOf) and wait.parts:
            wait = wait.parts[0]
        if not isinstance(wait, Take) or wait.queue != queue:
            return None
        ahead, queued = len(self.job.ahead) - self._taken, self.job.snapshot.sizes.get(queue, 0)
        number = queued if wait.most is None else min(wait.most, queued)
        return number if max(wait.least, 1) <= number <= ahead else None
