"""Issues jobs within what one of the host's tasks can store.

A task's commands and local results are stored in one request of at most 4 MiB, and no job or result
exceeds 2 MiB. So jobs are issued only while little is spent, and a Tick brings the next task.
"""

from __future__ import annotations

from typing import Any

import msgspec

from ..model.jobs import Job, is_local
from ..model.limits import KIB
from .state import State

PAYLOAD_BYTES = 1850 * KIB
_TASK_BYTES = 512 * KIB
_TASK_LOCALS = 8  # queries and answers wait for the end of the task

encode = msgspec.json.Encoder().encode


def job_id(s: State) -> str:
    s.run.issued += 1
    return f"{s.run.epoch}-{s.run.issued}"


def has_room(s: State) -> bool:
    if s.run.spent >= _TASK_BYTES:
        s.run.cramped = True
    return s.run.spent < _TASK_BYTES


def has_local_room(s: State) -> bool:
    """Local jobs run one at a time, since concurrent ones may replay in another order."""
    if local_running(s):
        return False
    if s.run.locals >= _TASK_LOCALS:
        s.run.cramped = True
        return False
    return has_room(s)


def local_running(s: State) -> bool:
    return any(is_local(job) for job in s.run.jobs.values())


def issue(s: State, job: Job) -> None:
    if is_local(job):
        s.run.locals += 1
    else:
        s.run.spent += len(encode(job))
    s.run.jobs[job.id] = job
    s.run.fresh.append(job)


def outstanding(s: State, *kinds: type[Job]) -> list[Any]:
    return [job for job in s.run.jobs.values() if isinstance(job, kinds)]
