"""Each of the engine's jobs as an activity."""

from __future__ import annotations

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import TimeoutError as ActivityTimeout
from temporalio.exceptions import TimeoutType

from ..model.jobs import (
    OUTCOME_OF,
    Attach,
    Job,
    Nudge,
    Outcome,
    Report,
    Run,
    activity_name,
    is_local,
    outcome_if_lost,
)
from . import captions, wire

# A job returns well within this, so it is also how long a worker's death goes unnoticed.
_LOST_AFTER = timedelta(seconds=8)
_UNCLAIMED = timedelta(seconds=30)
_ONCE = RetryPolicy(maximum_attempts=1)
_UNTIL_DONE = RetryPolicy(maximum_interval=timedelta(seconds=10))


def schedule(job: Job, *, regular: bool = False, task_queue: str | None = None) -> workflow.ActivityHandle[RawValue]:
    name, argument, summary = activity_name(type(job)), wire.pack(job), captions.of_job(job)
    retry = _UNTIL_DONE if outcome_if_lost(job) is None else _ONCE
    if is_local(job) and not regular:
        return workflow.start_local_activity(
            name,
            argument,
            result_type=RawValue,
            start_to_close_timeout=_LOST_AFTER,
            retry_policy=retry,
            summary=summary,
        )
    attach, own_queue = isinstance(job, Attach), job.worker if isinstance(job, Attach | Nudge) else None
    unclaimed = _LOST_AFTER / 4 if isinstance(job, Nudge) else _LOST_AFTER if attach else _UNCLAIMED
    return workflow.start_activity(
        name,
        argument,
        result_type=RawValue,
        task_queue=own_queue or task_queue,
        schedule_to_start_timeout=unclaimed if own_queue or isinstance(job, Run) else None,
        start_to_close_timeout=timedelta(days=3650) if attach else _LOST_AFTER,
        heartbeat_timeout=_LOST_AFTER if attach else None,
        retry_policy=retry,
        summary=summary,
    )


def outcome(job: Job, activity: workflow.ActivityHandle[RawValue]) -> tuple[Outcome, int]:
    """The outcome of a finished activity, and its size."""
    try:
        result = activity.result()
    except BaseException as error:
        cause = error.__cause__
        if isinstance(job, Run) and isinstance(cause, ActivityTimeout):
            if cause.type == TimeoutType.SCHEDULE_TO_START:
                return Report(declined=True), 0
            if cause.last_heartbeat_details:
                return wire.from_journal(cause.last_heartbeat_details[0]), 0
        lost = outcome_if_lost(job)
        if lost is None:
            raise RuntimeError(f"{activity_name(type(job))} is retried for ever, yet it failed") from error
        return lost, 0
    return wire.unpack(result, OUTCOME_OF[type(job)]), len(result.payload.data)
