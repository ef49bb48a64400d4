"""What every workload's driver is given, and the loops that they share."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any, TypeVar

import psutil
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowHandle

import flowpost
from flowpost.adapters.client import connect_temporal

T = TypeVar("T")
Figures = dict[str, float]
TEXT = "x" * 80  # with its number and the field names, a message is about 100 bytes


@dataclass
class Bench:
    temporal: TemporalClient
    task_queue: str
    worker_pid: int
    scale: float

    def __post_init__(self) -> None:
        self.client = flowpost.Client(self.temporal, task_queue=self.task_queue)

    def size(self, full: int) -> int:
        return max(round(full * self.scale), 2)

    async def flow(self, flow: type[flowpost.Flow[Any, T]], input: Any = None) -> flowpost.FlowHandle[Any, T]:
        handle = self.client.flow(flow, uuid.uuid4().hex)
        await handle.start(input)
        return handle

    async def workflow(self, kind: str, *inputs: Any) -> WorkflowHandle[Any, Any]:
        return await self.temporal.start_workflow(kind, args=inputs, id=uuid.uuid4().hex, task_queue=self.task_queue)

    async def others(self, count: int) -> list["Bench"]:
        """Clients with connections of their own."""
        return [Bench(await connect_temporal(), self.task_queue, self.worker_pid, self.scale) for _ in range(count)]

    async def history_events(self, id: str) -> int:
        events, run = 0, None
        while run != "":
            handle = self.temporal.get_workflow_handle(id, run_id=run)
            events += (await handle.describe()).history_length
            first = await anext(handle.fetch_history_events(page_size=1))
            run = first.workflow_execution_started_event_attributes.continued_execution_run_id
        return events


async def rate(callers: int, count: int, call: Callable[[int], Awaitable[Any]], *then: Awaitable[Any]) -> float:
    """Calls a second, when so many callers share the numbers below `count`, and `then` must finish too."""
    began = time.perf_counter()
    await share(callers, range(count), call)
    await asyncio.gather(*then)
    return count / (time.perf_counter() - began)


async def five_each(clients: list[T], call: Callable[[T], Awaitable[Any]], *then: Awaitable[Any]) -> float:
    """Calls a second, when all the clients make five each, one after another."""
    return 5 * await rate(len(clients), len(clients), lambda n: share(1, [clients[n]] * 5, call), *then)


async def crowd(clients: list[T], call: Callable[[T], Awaitable[Any]], total: Callable[[], Awaitable[int]]) -> float:
    """Calls answered a second, when every client keeps adding 1 for ten seconds. The server may answer very few."""
    answered, seconds = 0, min(len(clients) / 5, 10)

    async def caller(client: T) -> None:
        nonlocal answered
        while not over:
            await call(client)
            answered += 1

    over, callers = False, [asyncio.create_task(caller(each)) for each in clients]
    failed, _ = await asyncio.wait(callers, timeout=seconds)
    over = True
    for task in callers:
        task.result() if task in failed else task.cancel()
    await asyncio.gather(*callers, return_exceptions=True)
    if not answered <= await total() <= answered + len(clients):
        raise AssertionError("The total isn't that of the answered calls and those under way")
    return answered / seconds


async def share(callers: int, work: Iterable[T], call: Callable[[T], Awaitable[Any]]) -> None:
    left = iter(work)

    async def caller() -> None:
        for each in left:
            await call(each)

    await asyncio.gather(*(caller() for _ in range(callers)))


async def latency(count: int, call: Callable[[int], Awaitable[Any]], pause: float = 0.0) -> float:
    """The median, in milliseconds."""
    times = []
    for number in range(count):
        await asyncio.sleep(pause)
        began = time.perf_counter()
        await call(number)
        times.append(time.perf_counter() - began)
    return 1000 * median(times)


async def lag(
    count: int, publish: Callable[[int], Awaitable[Any]], pause: float, watchers: list[AsyncIterator[tuple[int, float]]]
) -> Figures:
    """Each watcher yields a notification's number, and the time at which the handler published it."""
    lags = []

    async def watch(stamps: AsyncIterator[tuple[int, float]]) -> list[int]:
        numbers = []
        while len(numbers) < count:
            number, at = await anext(stamps)
            lags.append(time.time() - at)
            numbers.append(number)
        return numbers

    await asyncio.gather(latency(count, publish, pause), *(expect(watch(each), [*range(count)]) for each in watchers))
    return {"ms": 1000 * median(lags)}


async def memory(bench: Bench, start_one: Callable[[int], Awaitable[Any]]) -> Figures:
    worker, count = psutil.Process(bench.worker_pid), bench.size(1_000)
    await start_one(0)
    before = worker.memory_info().rss
    await share(8, range(1, count), start_one)
    after = worker.memory_info().rss
    return {"MiB": after / 2**20, "KiB each": max(after - before, 1) / count / 2**10}


async def expect(result: Awaitable[T], expected: T) -> None:
    if (found := await result) != expected:
        raise AssertionError(f"A wrong result: {found!r:.200}, not {expected!r:.200}")


def sum_below(count: int) -> int:
    return count * (count - 1) // 2
