"""Two things that a flow's workflow needs of the SDK, and that no decorator offers.

Its start input comes raw, however many values there are. The SDK does that only for a worker's one
dynamic workflow, which may be the team's own; otherwise an input that it can't decode fails the task for ever.

It runs only after all of a task's events are applied. Otherwise it could continue as new on seeing the
signals, and lose a cancellation that came with them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner

from .flow import FlowWorkflow

_SINGLE_BATCH: Any = 2  # the SDK's flag, which it records in histories and so can't renumber


class FlowRunner(WorkflowRunner):
    def __init__(self, inner: WorkflowRunner) -> None:
        self._inner = inner

    def prepare_workflow(self, defn: Any) -> None:
        self._inner.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        if issubclass(det.defn.cls, FlowWorkflow):
            flags = det.default_workflow_logic_flags | {_SINGLE_BATCH}
            det = replace(det, defn=replace(det.defn, name=None), default_workflow_logic_flags=flags)
        return self._inner.create_instance(det)

    def set_worker_level_failure_exception_types(self, types: Any) -> None:
        self._inner.set_worker_level_failure_exception_types(types)
