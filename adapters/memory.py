"""The transport of the in-memory host: flows in a dictionary, and a clock that can jump."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec
from msgspec import Raw

from ..engine.machine import Engine
from ..model.definition import Definition
from ..model.errors import FlowAlreadyStarted, FlowClosed, FlowNotFound, closed_with
from ..model.jobs import Carried, Job, Outcome
from ..model.records import Batch, Message, Options, Reply, Target
from ..runtime import arrivals, queries
from ..runtime.transport import Status
from ..workflows.wire import COURIER
from .memory_flow import MemoryFlow, copied

_TASK_STEPS = 20


class MemoryTransport:
    def __init__(self, definitions: dict[str, Definition], perform: Callable[[Job], Awaitable[Outcome]]) -> None:
        self.flows: dict[str, MemoryFlow] = {}
        self.pages: dict[str, bytes] = {}
        self.skipped = 0.0
        self._definitions = definitions
        self._perform = perform
        self._change = asyncio.Event()

    def now(self) -> float:
        return time.time() + self.skipped

    async def change(self) -> None:
        """Waits until any flow has done something."""
        await self._change.wait()

    def find(self, id: str) -> MemoryFlow:
        if id not in self.flows:
            raise FlowNotFound(f"There is no flow {id!r}")
        if crash := self.flows[id].crash:
            raise crash
        return self.flows[id]

    async def start(self, target: Target, input: Raw, options: Options, *, reuse: bool) -> None:
        if target.id in self.flows and not (reuse and self.flows[target.id].closed):
            raise FlowAlreadyStarted(f"The flow {target.id!r} has been started already")
        address = Target(target.id, target.type, target.task_queue, secrets.token_hex(8))
        self._host(address, arrivals.start(address, [bytes(input), msgspec.json.encode(options)], self.now()))

    async def signal(self, id: str, batch: Batch) -> None:
        self._open(id).receive(_read(batch))

    async def update(self, id: str, batch: Batch) -> Reply:
        return await self._open(id).ask(_read(batch))

    async def query(self, id: str, name: str, argument: Raw) -> Raw:
        flow = self.find(id)
        for _ in range(_TASK_STEPS):
            if flow.in_task:  # as on Temporal, what arrived before is looked at first
                await self.change()
        definition = self._definitions.get(flow.address.type)
        return queries.answer(flow.engine, definition, name, [bytes(argument)], self.now(), flow.address.uid)

    async def describe(self, id: str) -> Status:
        flow = self.find(id)
        state = "terminated" if flow.terminated else "closed" if flow.closed else "open"
        return Status(flow.address.type, flow.address.uid, state)  # type: ignore[arg-type]

    async def stop(self, id: str) -> None:
        if not (flow := self.find(id)).closed:
            flow.wake()
            flow.engine.stop()

    async def result(self, id: str) -> Raw:
        flow = self.find(id)
        while flow.closed is None:
            await self.change()
        if flow.crash or flow.closed.failure:
            raise flow.crash or closed_with(id, flow.closed.failure)  # type: ignore[arg-type]
        return flow.closed.result

    async def follow(self, id: str, run: str) -> AsyncIterator[list[Message]]:
        flow, seen = self.find(id), 0
        while seen < len(flow.announced) or not flow.closed:
            if seen < len(flow.announced):
                fresh, seen = flow.announced[seen:], len(flow.announced)
                yield fresh
            else:
                await self.change()

    async def start_courier(self, id: str, carried: Carried) -> None:
        if id not in self.flows:
            self._host(Target(id, COURIER, uid=secrets.token_hex(8)), Engine.resume(copied(carried)))

    async def put_page(self, owner: Target, page: str, content: Raw) -> None:
        self.pages.setdefault(page, bytes(content))

    async def get_page(self, page: str) -> Raw:
        return Raw(self.pages[page])

    async def drop_page(self, page: str) -> None:
        """Keeps it, as Temporal keeps a closed history: a closed flow's messages can still be listed."""

    def _open(self, id: str) -> MemoryFlow:
        flow = self.find(id)
        if flow.closed:
            raise FlowClosed(f"The flow {id!r} is closed")
        return flow

    def _host(self, address: Target, engine: Engine) -> None:
        flow = self.flows[address.id] = MemoryFlow(address, engine, self.now, self._perform, self._changed)
        flow.wake()

    def _changed(self) -> None:
        self._change.set()
        self._change = asyncio.Event()


def _read(batch: Batch) -> Batch:
    return arrivals.read(arrivals.BATCH, [msgspec.json.encode(batch)], "", update=False)
