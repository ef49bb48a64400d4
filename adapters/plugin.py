"""Adds flows to a Temporal worker."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowHistory
from temporalio.worker import (
    Plugin,
    Replayer,
    ReplayerConfig,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkerConfig,
    WorkflowReplayResult,
)

from ..activities.jobs import HEARTBEAT_SECONDS, activities
from ..model.errors import UsageError
from ..model.flow import Flow
from ..model.records import PREFIX
from ..runtime.dependencies import Dependencies, Provided
from ..runtime.post import Post
from ..runtime.runner import Runner, hosted
from ..workflows.flow import workflow_for
from ..workflows.instances import FlowRunner
from ..workflows.page import PageWorkflow
from ..workflows.wire import PAGES_QUEUE
from .temporal import TemporalTransport, plain_client

_SLOW_TURNS = 10_000


class FlowPlugin(Plugin):
    """`Worker(client, task_queue=..., plugins=[FlowPlugin([Order], dependencies=[pool])])`.

    The worker keeps its own workflows and settings. Beside it run two small workers: one through which flows
    wait for slow turns, and one for the pages of large backlogs. Make one plugin for each worker.
    """

    def __init__(
        self,
        flows: Iterable[type[Flow[Any, Any]]],
        *,
        dependencies: Provided = (),
        shutdown_timeout: float = 30.0,
    ) -> None:
        self._flows = hosted(flows)
        self._dependencies = Dependencies(dependencies)
        self._shutdown_timeout = shutdown_timeout
        self._running: tuple[Runner, Client] | None = None

    @property
    def flow_names(self) -> list[str]:
        return list(self._flows)

    async def drain(self) -> None:
        """Starts no more turns here, and waits for the running ones. Await it before `worker.shutdown()`."""
        if self._running:
            await self._running[0].drain(self._shutdown_timeout)

    def name(self) -> str:
        return "flowpost"

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        if self._running:
            raise UsageError("This FlowPlugin already belongs to a worker. Make one for each.")
        client, name = config["client"], f"{PREFIX}worker/{secrets.token_hex(8)}"
        runner = Runner(self._flows, Post(TemporalTransport(client)), self._dependencies, name)
        self._running = runner, client
        config["activities"] = [*config.get("activities", ()), *activities(runner, client, own_queue=False)]
        self._add_workflows(config)
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        self._add_workflows(config)
        config["workflows"] = [*config["workflows"], PageWorkflow]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        assert self._running is not None
        runner, client = self._running
        plain = plain_client(client)  # its plugins would add their own workflows and activities
        own = Worker(
            plain,
            task_queue=runner.name,
            activities=activities(runner, client, own_queue=True),
            max_concurrent_activities=_SLOW_TURNS,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
            graceful_shutdown_timeout=timedelta(seconds=0.5),
        )
        pages = Worker(
            plain,
            task_queue=PAGES_QUEUE + worker.task_queue,
            workflows=[PageWorkflow],
            max_cached_workflows=0,  # or it would keep each page's content in memory
            max_concurrent_workflow_tasks=4,
        )
        try:
            async with own, pages:
                await next(worker)
                await runner.drain(self._shutdown_timeout)
        finally:
            runner.abort()
            runner.executor.shutdown(wait=False)

    def run_replayer(
        self,
        replayer: Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[
            [Replayer, AsyncIterator[WorkflowHistory]],
            AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]],
        ],
    ) -> AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]]:
        return next(replayer, histories)

    def _add_workflows(self, config: WorkerConfig | ReplayerConfig) -> None:
        ours = [*map(workflow_for, self._flows.values()), workflow_for(None)]
        config["workflows"] = [*config.get("workflows", ()), *ours]
        inner = config.get("unsandboxed_workflow_runner") or UnsandboxedWorkflowRunner()
        config["unsandboxed_workflow_runner"] = FlowRunner(inner)
