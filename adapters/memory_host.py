"""The in-memory host, as tests use it."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar, overload

from ..engine import queues
from ..engine.machine import Closed
from ..model.errors import CallTimeout, Failure, FlowClosed
from ..model.events import decode_event
from ..model.flow import Flow
from ..model.jobs import Deliver, Job, Outcome, Report
from ..model.policies import duration
from ..model.records import Message
from ..runtime import arrivals
from ..runtime.answers import Notification
from ..runtime.dependencies import Dependencies, Provided
from ..runtime.handles import FlowHandle
from ..runtime.post import Post
from ..runtime.references import FlowReference
from ..runtime.runner import Runner, hosted
from .client import Client
from .memory import MemoryTransport
from .memory_flow import MemoryFlow

T = TypeVar("T")
In = TypeVar("In")
Out = TypeVar("Out")
_SLOW_SECONDS = 0.5


class MemoryHost:
    """Runs the real engine and runtime behind the ordinary client, with no server.

    Its clock runs like the real one, and `advance` makes it jump.
    """

    def __init__(self, flows: Iterable[type[Flow[Any, Any]]] = (), *, dependencies: Provided = ()) -> None:
        self._definitions = hosted(flows)
        self._dependencies = Dependencies(dependencies)
        self._transport = MemoryTransport(self._definitions, self._perform)
        self._runner = Runner(self._definitions, Post(self._transport), self._dependencies, "memory")
        self._staged: dict[tuple[str, str, int], Message] = {}
        self.client = self.new_client()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        flows = list(self._transport.flows.values())
        for flow in flows:
            if not flow.closed:
                flow.end(Closed(failure=Failure("FlowStopped", "its host was closed")))
        self._runner.abort()
        self._runner.executor.shutdown(wait=False)
        for flow in flows:
            if flow.crash:
                raise flow.crash

    def new_client(self) -> Client:
        return Client(self._transport)

    def add(self, *flows: type[Flow[Any, Any]]) -> None:
        """Hosts more flow types. One with a known name replaces the old, as a deploy does."""
        self._definitions.update(hosted(flows))

    def flow(self, flow: type[Flow[In, Out]], id: str) -> FlowHandle[In, Out]:
        """`client.flow`, hosting the type if it isn't yet."""
        for name, definition in hosted([flow]).items():
            self._definitions.setdefault(name, definition)
        return self.client.flow(flow, id)

    def provide(self, kind: Any, dependency: object) -> None:
        """Sets or replaces what `context.get(kind)` gives."""
        self._dependencies.provide(kind, dependency)

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._transport.now(), UTC)

    async def run_until_idle(self, *, timeout: float = 10.0) -> None:
        """Returns when no turn or delivery is ready or running. Timers and retries wait for `advance`."""
        try:
            async with asyncio.timeout(timeout):
                while busy := [flow for flow in self._flows() if flow.busy]:
                    await self._transport.change()
        except TimeoutError:
            ids = ", ".join(flow.address.id for flow in busy)
            raise CallTimeout(f"After {timeout:g} s these flows are still at work: {ids}") from None

    async def advance(self, by: float | timedelta = 0, /, **length: float) -> None:
        """Moves the clock by seconds, a timedelta or its keywords, and runs each timer at its moment."""
        left = duration(by, "advance") + duration(timedelta(**length), "advance")
        while True:
            await self._settle()
            due = min((flow.wake_at for flow in self._flows() if flow.wake_at is not None), default=None)
            jump = left if due is None else min(max(due - self._transport.now(), 0), left)
            self._transport.skipped += jump
            left -= jump
            for flow in self._flows():
                flow.wake()
            if not left:
                return await self._settle()

    @overload
    def published(self, flow: FlowReference | str) -> list[Notification]: ...
    @overload
    def published(self, flow: FlowReference | str, kind: type[T]) -> list[T]: ...
    def published(self, flow: FlowReference | str, kind: type | None = None) -> list[Any]:
        """Every notification that a flow has published, transient ones too."""
        return _typed(self._find(flow).announced, kind)

    @overload
    def staged(self, flow: FlowReference | str) -> list[tuple[str, Notification]]: ...
    @overload
    def staged(self, flow: FlowReference | str, kind: type[T]) -> list[tuple[str, T]]: ...
    def staged(self, flow: FlowReference | str, kind: type | None = None) -> list[tuple[str, Any]]:
        """The events that a flow has staged, delivered or not, each with its target's id.

        One that expired before its first attempt is left out.
        """
        found = self._find(flow)
        waiting = (message for lane in found.engine.state.outbox.values() for message in lane.messages)
        sends = {(m.to.id, m.seq): m for m in waiting if m.to}
        sends |= {(to, seq): m for (uid, to, seq), m in self._staged.items() if uid == found.address.uid}
        ordered = sorted(sends.items(), key=lambda item: item[0][1])
        own = [(to, m) for (to, _), m in ordered if m.kind == "event" and not m.notice and not m.hop]
        return [(to, event) for to, message in own for event in _typed([message], kind)]

    def unconsumed(self, flow: FlowReference | str) -> dict[str, int]:
        """The number of messages left in each channel that has any. `pending_messages` gives their values."""
        return queues.sizes(self._find(flow).engine.state)

    def signal(self, flow: FlowReference | str, name: str, *inputs: Any) -> None:
        """A raw signal with JSON inputs, as the Temporal CLI sends it."""
        found = self._find(flow)
        if found.closed:
            raise FlowClosed(f"The flow {found.address.id!r} is closed")
        data = [json.dumps(each).encode() for each in inputs]
        found.receive(arrivals.read(name, data, self._runner.post.new_id(), update=False))

    def continue_as_new(self, flow: FlowReference | str) -> None:
        """Makes a flow carry its state to a new run, as it does when its history is long."""
        found = self._find(flow)
        found.continuing = True
        found.wake()

    def terminate(self, flow: FlowReference | str) -> None:
        """Ends a flow as Temporal's terminate does, with no last turn."""
        found = self._find(flow)
        found.terminated = True
        found.end(Closed(failure=Failure("FlowStopped", "it was terminated")))

    async def _settle(self) -> None:
        """Like `run_until_idle`, but a slow handler doesn't hold up the clock."""
        while any(flow.busy for flow in self._flows()):
            try:
                async with asyncio.timeout(_SLOW_SECONDS):
                    await self._transport.change()
            except TimeoutError:
                return

    def _flows(self) -> list[MemoryFlow]:
        return [flow for id in list(self._transport.flows) if not (flow := self._transport.find(id)).closed]

    def _find(self, flow: FlowReference | str) -> MemoryFlow:
        return self._transport.find(flow if isinstance(flow, str) else flow.id)

    async def _perform(self, job: Job) -> Outcome:
        if isinstance(job, Deliver) and job.batch.sender:
            uid = job.batch.sender.uid
            self._staged.update(((uid, job.to.id, message.seq), message) for message in job.batch.messages)
        return await self._runner.perform(job, _journal)


async def _journal(report: Report) -> bool:
    return True  # no worker dies here


def _typed(messages: list[Message], kind: type | None) -> list[Any]:
    if kind is None:
        return [Notification.of(message) for message in messages]
    return [decode_event(kind, message.value) for message in messages if message.name == kind.__name__]
