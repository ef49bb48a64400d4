"""One way for a test to drive flows, whether they run on Temporal or in memory."""

import asyncio
import inspect
import threading
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError

import flowpost
from flowpost.testing import MemoryHost

# The server discards a task for these by itself; any other failure is flowpost's fault.
DISCARDED = {
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
}


async def eventually(probe, expected=..., *, timeout=40):
    """Polls until `probe()` gives `expected` (by default, anything true), and returns that."""
    deadline, pause = asyncio.get_running_loop().time() + timeout, 0.005
    while True:
        value = probe()
        value = await value if inspect.isawaitable(value) else value
        if value if expected is ... else value == expected:
            return value
        assert asyncio.get_running_loop().time() < deadline, f"still {value!r:.2000}, not {expected!r:.2000}"
        await asyncio.sleep(pause)
        pause = min(pause * 2, 0.2)


async def shows(flow, read, expected=...):
    """Polls until `read(inspection)` gives `expected` (by default, anything true), and returns that."""

    async def probe():
        return read(await flow.inspect())

    return await eventually(probe, expected)


def states(view):
    """The steps of an inspection, as (name, state)."""
    return [(each.step, each.state) for each in view.steps]


class Gate:
    """Holds handlers, `def` or `async def`, until the test opens it."""

    def __init__(self):
        self.arrivals = 0
        self._open = threading.Event()

    def open(self):
        self._open.set()

    def block(self):
        self.arrivals += 1
        assert self._open.wait(120)

    async def wait(self):
        self.arrivals += 1
        while not self._open.is_set():
            await asyncio.sleep(0.005)

    async def reached(self, times=1):
        await eventually(lambda: self.arrivals >= times)


class Host:
    """`deploy` starts a worker, or replaces it. Flow ids are unique to the test: `host.id("a")`."""

    def __init__(self):
        self.name = uuid.uuid4().hex[:8]

    def id(self, name):
        return f"{self.name}-{name}"

    def flow(self, flow, name=None):
        return self.client.flow(flow, self.id(name or flow.__name__))

    async def start(self, flow, input=None, name=None, **options):
        handle = self.flow(flow, name)
        await handle.start(input, **options)
        return handle

    async def continue_as_new(self, handle):
        runs = (await handle.inspect()).runs

        async def continued():
            return (await handle.inspect()).runs > runs

        await self.ask_to_continue(handle)
        await eventually(continued)


class InMemory(Host):
    def __init__(self):
        super().__init__()
        self.memory = MemoryHost()
        self.client = self.memory.client

    async def deploy(self, *flows, dependencies=()):
        self.memory.add(*flows)
        provided = dependencies if isinstance(dependencies, dict) else {type(each): each for each in dependencies}
        for kind, value in provided.items():
            self.memory.provide(kind, value)

    def new_client(self):
        return self.memory.new_client()

    def now(self):
        return self.memory.now

    async def sleep(self, seconds):
        await self.memory.advance(seconds)

    async def signal(self, handle, name, *inputs):
        self.memory.signal(handle, name, *inputs)

    async def ask_to_continue(self, handle):
        self.memory.continue_as_new(handle)

    async def terminate(self, handle):
        self.memory.terminate(handle)

    async def close(self):
        self.memory.close()


class OnTemporal(Host):
    def __init__(self, temporal: TemporalClient, **worker_options):
        super().__init__()
        self.temporal = temporal
        self.task_queue = f"test-{self.name}"
        self.worker_options = worker_options
        self.client = self.new_client()
        self._worker = None
        self._ids = set()

    def id(self, name):
        self._ids.add(super().id(name))
        return super().id(name)

    async def deploy(self, *flows, dependencies=()):
        await self.stop_worker()
        plugin = flowpost.FlowPlugin(flows, dependencies=dependencies, shutdown_timeout=0.1)
        options = {"graceful_shutdown_timeout": timedelta(0), **self.worker_options}
        worker = flowpost.flow_worker(self.temporal, plugin, self.task_queue, **options)
        self._worker = worker, asyncio.create_task(worker.run())
        await eventually(lambda: worker.is_running or self._worker[1].done())

    async def stop_worker(self):
        if self._worker:
            (worker, running), self._worker = self._worker, None
            await asyncio.gather(worker.shutdown(), running)

    def new_client(self):
        return flowpost.Client(self.temporal, task_queue=self.task_queue)

    def now(self):
        return datetime.now(UTC)

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def signal(self, handle, name, *inputs):
        await self.temporal.get_workflow_handle(handle.id).signal(name, args=inputs)

    async def ask_to_continue(self, handle):
        await self.signal(handle, "flowpost.continue_as_new")

    async def terminate(self, handle):
        await self.temporal.get_workflow_handle(handle.id).terminate()

    async def histories(self, id):
        """Every run of the latest flow with this id, oldest first."""
        runs, run = [], None
        while run != "":
            runs.insert(0, await self.temporal.get_workflow_handle(id, run_id=run).fetch_history())
            run = runs[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return runs

    async def failed_tasks(self, id):
        events = [event for history in await self.histories(id) for event in history.events]
        failed = (e for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED)
        return [a for e in failed if (a := e.workflow_task_failed_event_attributes).cause not in DISCARDED]

    async def close(self):
        """No test may leave a failed workflow task behind."""
        failures = []
        for id in self._ids:
            with suppress(RPCError):  # it was never started, or has closed
                failures += await self.failed_tasks(id)
                await self.temporal.get_workflow_handle(id).terminate()
        await self.stop_worker()
        assert not failures, f"{failures[0].failure.message}\n{failures[0].failure.stack_trace}"
