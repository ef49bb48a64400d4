"""The workflow that hosts a flow, or a courier. Only its queries consult the flow's class."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from ..engine.machine import Closed, Engine
from ..model.definition import Definition
from ..model.errors import CallFailed, Failure, FlowpostError
from ..model.jobs import Carried, Job, is_local
from ..model.limits import MIB
from ..model.records import Reply, Target
from ..model.values import derive
from ..runtime import arrivals, queries
from . import captions, scheduling, wire
from .tasks import Tasks

# When a run continues as new. Until half as much again is used, it waits for raw updates and for its first
# second to pass, since Temporal would delay the next run by the rest of that.
_EVENTS = 4_000
_GROWTH_BYTES = 8 * MIB
_UPDATES = 1_200
_LONGEST_TIMER = 365 * 24 * 3600.0


class FlowWorkflow:
    flow: ClassVar[Definition | None] = None

    def __init__(self, inputs: Sequence[RawValue]) -> None:
        info, data = workflow.info(), wire.contents(inputs)
        if (info.continued_run_id or self.flow is None) and wire.marked(inputs, wire.CARRIED):
            self._engine = Engine.resume(wire.unpack(inputs[0], Carried))
        else:
            address = Target(info.workflow_id, info.workflow_type, info.task_queue, info.first_execution_run_id)
            self._engine = arrivals.start(address, data, workflow.time())
        self._began = workflow.time()
        self._news = True
        self._signals = self._updates = 0
        self._tasks = Tasks()
        self._finished: list[tuple[Job, workflow.ActivityHandle[RawValue]]] = []
        self._continue = self._stopped = False
        self._replies: dict[str, asyncio.Future[Reply]] = {}
        self._timer: tuple[float, asyncio.Task[None]] | None = None
        workflow.set_dynamic_signal_handler(self._signal)
        workflow.set_dynamic_update_handler(self._update)
        workflow.set_dynamic_query_handler(self._query)

    async def drive(self) -> RawValue:
        while True:
            with suppress(asyncio.CancelledError):
                await workflow.wait_condition(lambda: self._news and not self._tasks.local_out)
            if self._tasks.local_out:
                continue
            self._touch()
            finished, self._finished = self._finished, []
            for job, activity in sorted(finished, key=lambda each: not is_local(each[0])):
                self._engine.complete(job.id, *scheduling.outcome(job, activity))
            if workflow.cancellation_reason() is not None and not self._stopped:
                self._stopped = True
                self._engine.stop()
            self._news = False
            output = self._engine.advance(self._tasks.current(), self._draining())
            for ticket, reply in output.replies:
                self._replies.pop(ticket).set_result(reply)
            for job in output.jobs:
                scheduling.schedule(job).add_done_callback(partial(self._completed, job))
            if output.exit:
                return await self._exit(output.exit)
            self._tasks.issued(output.jobs)
            if not self._tasks.local_out:
                self._set_timer(output.wake_at)
                workflow.set_current_details(captions.details(self._engine.state))

    def _touch(self) -> str:
        # The seed is recorded, differs between runs, and changes at a reset.
        epoch = f"{workflow.random_seed():x}"
        if not self._tasks.local_out:
            self._engine.set_time(workflow.time(), epoch)
        self._news = True
        return epoch

    def _signal(self, name: str, inputs: Sequence[RawValue]) -> None:
        epoch = self._touch()
        self._signals += 1
        if name == wire.CONTINUE:
            self._continue = True
        else:
            id = f"{epoch}-{self._signals}"
            self._engine.receive(arrivals.read(name, wire.contents(inputs), id, update=False))

    async def _update(self, name: str, inputs: Sequence[RawValue]) -> RawValue:
        await asyncio.sleep(0)  # in a run's first task, the SDK starts updates before the signals stored earlier
        epoch, update, data = self._touch(), workflow.current_update_info(), wire.contents(inputs)
        assert update is not None
        self._updates += 1
        self._tasks.note_command()
        ticket = f"update {epoch}-{self._updates}"
        batch = arrivals.read(name, data, derive(update.id), update=True)
        future = self._replies[ticket] = asyncio.get_running_loop().create_future()
        self._engine.receive(batch, ticket, sum(map(len, data)))
        reply = await future
        try:
            return wire.pack(reply if batch.lane else arrivals.plain_answer(batch.messages[0], reply.answers[0]))
        except FlowpostError as error:
            raise _application_error(error.failure if isinstance(error, CallFailed) else Failure.of(error)) from None

    def _query(self, name: str, inputs: Sequence[RawValue]) -> RawValue:
        if_settled = wire.marked(inputs, wire.IF_SETTLED)
        if if_settled and self._tasks.local_out:
            return wire.pack(wire.Refusal(Failure("Unavailable", "The flow is in the middle of a task")))
        as_result = if_settled or wire.marked(inputs, wire.AS_RESULT)
        data, run = wire.contents(inputs[:1] if as_result else inputs), workflow.info().run_id
        try:
            return wire.pack(queries.answer(self._engine, self.flow, name, data, time.time(), run))
        except Exception as error:
            failure = Failure.of(error)
            if as_result:
                return wire.pack(wire.Refusal(failure))
            raise ApplicationError(str(failure), type=failure.type) from None

    def _completed(self, job: Job, activity: workflow.ActivityHandle[RawValue]) -> None:
        if activity.cancelled():
            return  # the workflow is being evicted
        if is_local(job):
            self._tasks.local_returned()
        self._finished.append((job, activity))
        self._news = True

    def _draining(self) -> bool:
        info, carried = workflow.info(), self._engine.carried_bytes
        # A large state is written to history twice, on its way in and out, and 50 MiB terminate the run.
        growth = min(_GROWTH_BYTES, max(40 * MIB - 2 * carried, MIB))
        used = max(
            info.get_current_history_length() / _EVENTS,
            (info.get_current_history_size() - carried) / growth,
            self._updates / _UPDATES,
        )
        if self._engine.answering_by_hand:
            return used >= 1.5
        return self._continue or used >= (1.5 if workflow.time() < self._began + 1 else 1)

    def _set_timer(self, wake_at: float | None) -> None:
        if self._timer:
            at, task = self._timer
            # One that fires a little early costs less history than a new one each time.
            if wake_at is not None and wake_at - 60 <= at <= wake_at:
                return
            task.cancel()
            self._timer = None
        if wake_at is not None:
            self._timer = wake_at, asyncio.create_task(self._sleep(wake_at))

    async def _sleep(self, until: float) -> None:
        seconds = min(max(until - workflow.time(), 0.001), _LONGEST_TIMER)
        await workflow.sleep(seconds, summary=captions.of_timer(self._engine.state, until))
        self._timer = None
        self._touch()

    async def _exit(self, exit: Closed | Carried) -> RawValue:
        # This resumes within the same activation, so nothing arrives in between.
        with suppress(asyncio.CancelledError):
            await workflow.wait_condition(workflow.all_handlers_finished)
        if isinstance(exit, Carried):
            workflow.continue_as_new(args=[wire.pack(exit), wire.pack(wire.CARRIED)])
        workflow.set_current_details("")
        if exit.farewell:
            scheduling.schedule(exit.farewell, regular=True)
        if exit.failure is None:
            return wire.pack(exit.result)
        if exit.failure.type == "FlowStopped" and self._stopped:
            raise asyncio.CancelledError
        raise _application_error(exit.failure)


def _application_error(failure: Failure) -> ApplicationError:
    return ApplicationError(failure.message or failure.type, type=failure.type, non_retryable=True)


def workflow_for(flow: Definition | None) -> type:
    """The workflow class for a flow type; or with None, for couriers."""

    def __init__(self: FlowWorkflow, inputs: Sequence[RawValue]) -> None:
        FlowWorkflow.__init__(self, inputs)

    async def run(self: FlowWorkflow, inputs: Sequence[RawValue]) -> RawValue:
        return await self.drive()

    run.__qualname__ = "Hosted.run"  # the SDK checks that it is no local function
    members = {"flow": flow, "__init__": workflow.init(__init__), "run": workflow.run(run)}
    hosted = type("Hosted", (FlowWorkflow,), members)
    return workflow.defn(name=flow.name if flow else wire.COURIER, sandboxed=False)(hosted)
