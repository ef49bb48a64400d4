"""Runs one handler once, inside its span, and makes a result of whatever it does."""

from __future__ import annotations

import asyncio
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from opentelemetry import context as otel
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind
from opentelemetry.util.types import AttributeValue

from ..engine.waits import describe
from ..model import limits, planning
from ..model.decisions import Decision
from ..model.effects import Result
from ..model.errors import Failure, LimitExceeded, TransactionAborted, UsageError
from ..model.handlers import Handler
from ..model.jobs import StepTurn
from ..model.records import Answer, EventStatus, Message
from ..model.turn import Turn
from ..model.values import Codec
from . import spans
from .context import Context, instantiate
from .measures import Timing
from .outreach import Outreach

if TYPE_CHECKING:
    from .session import Session

logger = logging.getLogger("flowpost")


class Attempt:
    """`body` stands in for the handler when a turn only plans, or only fails."""

    def __init__(
        self,
        session: Session,
        handler: Handler,
        origin: tuple[str, ...],
        causes: Sequence[Message],
        step: StepTurn | None = None,
    ) -> None:
        job = session.job
        self.session = session
        self.handler = handler
        self.causes = causes
        self.step = step
        self.turn = Turn(handler, job.snapshot, (job.flow.address.uid, *origin))
        self.outreach = Outreach(self.turn, job.flow, session)
        self.outreach.place = f"{job.id}:{len(session.results)}"
        self.outreach.attempt = 1 if session.results else job.attempt
        self.flow = instantiate(session.flow, self.turn, Context(self.outreach, session.now, step))
        self.arguments: tuple[Any, ...] = ()
        self.output: Codec | None = None
        self.body: Callable[[], Any] | None = None
        self.untraced = all(each.no_tracing for each in causes) if causes else bool(step and step.start.no_tracing)
        self.result: Result | None = None
        self.size = 0
        self._span: Span | None = None
        self._began = 0.0
        self._ending = threading.Lock()

    @property
    def threaded(self) -> bool:
        return not self.handler.is_async and self.body is None

    async def run(self) -> None:
        token = self._enter()
        try:
            if self.body:
                self._succeed(self.body())
            else:
                running = self.handler.function(self.flow, *self.arguments)
                self._succeed(await (running if self.handler.timeout is None else self._in_time(running)))
        except BaseException as error:
            self.fail(error)
        finally:
            self._exit(token)

    def run_blocking(self) -> None:
        token = self._enter()
        try:
            value = self.handler.function(self.flow, *self.arguments)
            if self.turn.over:
                raise asyncio.CancelledError
            self._succeed(value)
        except BaseException as error:
            self.fail(error)
        finally:
            self._exit(token)

    def timeout_error(self) -> TimeoutError:
        return TimeoutError(f"{self.handler.label} took longer than its timeout of {self.handler.timeout:g} s")

    def fail(self, error: BaseException) -> None:
        aborted = self.outreach.aborted
        failure = Failure.of(error)
        answer = Answer(EventStatus.ABORTED if aborted else EventStatus.FAILED, error=failure)
        self._end(Result(answer, joined=self.turn.result.joined), error)

    async def _in_time(self, running: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(self.handler.timeout) as clock:
                return await running
        except TimeoutError as error:
            raise self.timeout_error() if clock.expired() else error from None

    def _succeed(self, value: Any) -> None:
        turn, outreach, label = self.turn, self.outreach, self.handler.label
        result = turn.result
        if outreach.undecided:
            raise UsageError(f"{label} returned before a send with JoinTransaction had its answer. Await it.")
        if outreach.aborted:
            raise TransactionAborted(f"A flow that joined {label} didn't commit: {outreach.aborted}")
        if isinstance(value, Decision):
            planning.decide(self.flow, outreach.flow.address, value)
            result.ends = bool(result.during)
        elif inspect.iscoroutine(value):
            value.close()
            raise UsageError(f"{label} returned a coroutine. Make it an async def, and await that.")
        elif self.step and not self.body:
            raise UsageError(
                f"{label} returned {type(value).__name__}, and a step must return a decision: "
                "go_to(...), dead_end() or graceful_complete(...)"
            )
        elif self.output:
            result.answer.value = self.output.encode(value, f"The result of {label}")
        turn.collect()
        starts = [*result.starts, *result.close.otherwise] if result.close else result.starts
        for start in starts:
            start.traceparent = outreach.cause
            start.no_tracing = self.untraced and self.body is not None
            start.siblings = turn.key if len(starts) > 1 else ""
        self.size = len(msgspec.json.encode(result))
        if self.size > limits.TURN_EFFECTS_BYTES:
            raise LimitExceeded(limits.too_large(f"The effects of {label}", self.size, limits.TURN_EFFECTS_BYTES))
        self._end(result, None)

    def _enter(self) -> Any:
        self._began = time.perf_counter()
        job = self.session.job
        if job.conflict and self.outreach.attempt > 1:
            names = ", ".join(cell.partition("/")[0] for cell in job.conflict)
            logger.info("%s of %r runs again after a conflict on %s", self.handler.label, job.flow.address.id, names)
        contexts = [each.traceparent or job.flow.traceparent for each in self.causes if not each.no_tracing]
        if self.step and self.step.start.traceparent:
            contexts.append(self.step.start.traceparent)
        if contexts and not self.untraced:
            self.outreach.cause = contexts[0]
        if not self.session.tracing:
            return None
        if self.untraced:
            return otel.attach(spans.UNTRACED)
        if self.body and not (self.step and self.step.refused):
            return otel.attach(spans.context_of(self.outreach.cause))
        kind = SpanKind.CONSUMER if self.causes else SpanKind.INTERNAL
        causes = list(dict.fromkeys(filter(None, [self.outreach.cause, *contexts])))
        self._span = spans.start(f"{job.flow.address.type}.{self.handler.name}", kind, causes, self._attributes())
        self.outreach.cause = spans.traceparent_of(self._span) or self.outreach.cause
        return otel.attach(trace.set_span_in_context(self._span, otel.Context()))

    def _exit(self, token: Any) -> None:
        if token is not None:
            otel.detach(token)

    def _attributes(self) -> dict[str, AttributeValue]:
        address = self.session.job.flow.address
        attributes: dict[str, AttributeValue] = {
            "flowpost.flow.id": address.id,
            "flowpost.flow.type": address.type,
            "flowpost.turn.kind": self.handler.kind,
            "flowpost.turn.attempt": self.outreach.attempt,
        }
        traced = [message for message in self.causes if not message.no_tracing]
        if traced and self.handler.kind != "close":
            attributes |= spans.messaging("process", "process", traced[0])
        if len(traced) > 1:
            attributes["messaging.batch.message_count"] = len(traced)
        if self.step and self.step.start.wait is not None:
            attributes["flowpost.waited_for"] = describe(self.step.start.wait, keys=False)[:500]
            attributes["flowpost.timer_fired"] = self.step.timer_fired
        return attributes

    def _end(self, result: Result, error: BaseException | None) -> None:
        if not self._ending.acquire(blocking=False):
            return  # a `def` that has outlived its timeout
        self.turn.over = True
        self.result = result
        cancelled, failure = self.session.cancelled, result.answer.error
        status = "cancelled" if cancelled else "ok" if result.answer.ok else result.answer.status.value
        address = self.session.job.flow.address
        if failure and error and not cancelled:
            self.size = 200 + 6 * len(failure.message)
            details = failure if self.body else spans.stack(error, failure)
            attempt = self.outreach.attempt
            logger.warning("%s of %r failed on attempt %d: %s", self.handler.label, address.id, attempt, details)
        if self._span:
            self._span.set_attribute("flowpost.turn.status", status)
            spans.end(self._span, None if cancelled else failure, error)
        if not self.untraced and not self.body:
            seconds = time.perf_counter() - self._began
            since = self.causes[0].at if self.causes else self.step.ready_at if self.step else 0
            queued = max(self.session.now() - seconds - since, 0) if since and self.outreach.attempt == 1 else None
            timing = Timing(address.type, self.handler.name, seconds, queued, otel.get_current())
            self.session.runner.measures.add(timing, status, len(self.session.results))
