"""Each workload through temporalio's client. Every driver checks its results."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowHandle
from temporalio.contrib.workflow_streams import WorkflowStreamClient
from temporalio.service import RPCError

from .driving import TEXT, Bench, Figures, crowd, expect, five_each, lag, latency, memory, rate, share, sum_below

# More at once are refused or wait for the workflow's lock, and the SDK then backs off for a second.
UPDATES_AT_ONCE = 10
TARGETS_AT_ONCE = 16
SIGNALS_AT_ONCE = 32
BATCH = 256


def item(number: int) -> dict[str, Any]:
    return {"number": number, "text": TEXT}


def batch(index: int) -> list[dict[str, Any]]:
    return [item(number) for number in range(BATCH * index, BATCH * (index + 1))]


async def counter(bench: Bench) -> WorkflowHandle[Any, Any]:
    handle = await bench.workflow("Counter")
    await handle.execute_update("add", item(0))
    return handle


async def total(handle: WorkflowHandle[Any, Any]) -> int:
    result = await handle.result()
    return sum(result) if isinstance(result, list) else result


async def calls(bench: Bench, callers: int = UPDATES_AT_ONCE, count: int = 1_500) -> Figures:
    handle, count = await counter(bench), bench.size(count)
    per_second = await rate(callers, count, lambda n: handle.execute_update("add", item(n)))
    await expect(handle.query("sum"), sum_below(count))
    return {"per second": per_second, "events each": await bench.history_events(handle.id) / count}


async def batched_calls(bench: Bench) -> Figures:
    handle, count = await counter(bench), bench.size(120)
    per_second = await rate(1, count, lambda n: handle.execute_update("add_all", batch(n)))
    await expect(handle.query("sum"), sum_below(BATCH * count))
    return {"per second": BATCH * per_second}


async def messages(
    bench: Bench, callers: int = SIGNALS_AT_ONCE, count: int = 1_500, consumer: str = "InlineConsumer"
) -> Figures:
    count = bench.size(count)
    handle = await bench.workflow(consumer, count)
    done = expect(total(handle), sum_below(count))
    per_second = await rate(callers, count, lambda n: handle.signal("take", item(n)), done)
    return {"per second": per_second, "events each": await bench.history_events(handle.id) / count}


async def batched_messages(bench: Bench) -> Figures:
    count = bench.size(120)
    handle = await bench.workflow("InlineConsumer", BATCH * count)
    done = expect(total(handle), sum_below(BATCH * count))
    return {"per second": BATCH * await rate(1, count, lambda n: handle.signal("take_all", batch(n)), done)}


async def ten_steps(bench: Bench) -> None:
    await expect((await bench.workflow("TenSteps", 0)).result(), 10)


async def idle_call(bench: Bench) -> Figures:
    handle = await counter(bench)
    return {"ms": await latency(bench.size(100), lambda n: expect(handle.execute_update("add", item(1)), n + 1), 0.02)}


async def fan_out(bench: Bench) -> Figures:
    count = bench.size(100)
    receivers = [await bench.workflow("InlineConsumer", count) for _ in range(bench.size(50))]
    await share(5, receivers, lambda each: each.execute_update("ready"))
    began = time.perf_counter()
    await bench.workflow("Sender", count, [each.id for each in receivers], TARGETS_AT_ONCE)
    await asyncio.gather(*(expect(each.result(), list(range(count))) for each in receivers))
    return {"per second": count * len(receivers) / (time.perf_counter() - began)}


async def watching(bench: Bench, pause: float) -> Figures:
    async def pairs(other: Bench) -> AsyncIterator[tuple[int, float]]:
        stamps = WorkflowStreamClient.create(other.temporal, handle.id).topic("stamps")
        async for stamp in stamps.subscribe(poll_cooldown=timedelta(0)):
            yield stamp.data

    handle = await bench.workflow("Publisher")
    watchers = [pairs(each) for each in await bench.others(5)]
    return await lag(bench.size(100), lambda n: handle.execute_update("stamp", n), pause, watchers)


async def storing(bench: Bench, pause: float) -> Figures:
    """With no watcher at all: from the handler until its own caller hears that the task is stored."""
    handle, answers = await counter(bench), asyncio.Queue[tuple[int, float]]()

    async def stamp(number: int) -> None:
        answers.put_nowait(await handle.execute_update("stamp", number))

    async def pairs() -> AsyncIterator[tuple[int, float]]:
        while True:
            yield await answers.get()

    return await lag(bench.size(100), stamp, pause, [pairs()])


async def idle_flows(bench: Bench) -> Figures:
    return await memory(bench, lambda _: counter(bench))


async def separate_callers(bench: Bench) -> Figures:
    async def call(each: WorkflowHandle[Any, Any]) -> None:
        id = uuid.uuid4().hex
        while True:
            with suppress(RPCError):  # the SDK gives up too soon
                return await each.execute_update("add", item(1), id=id)

    handle = await counter(bench)
    handles = [each.temporal.get_workflow_handle(handle.id) for each in await bench.others(bench.size(200))]
    per_second = await crowd(handles, call, lambda: handle.query("sum"))
    return {"per second": per_second}


async def separate_publishers(bench: Bench) -> Figures:
    others = await bench.others(bench.size(200))
    handle = await bench.workflow("InlineConsumer", 5 * len(others))
    handles = [each.temporal.get_workflow_handle(handle.id) for each in others]
    done = expect(total(handle), 5 * len(others))
    return {"per second": await five_each(handles, lambda each: each.signal("take", item(1)), done)}


async def one_message(bench: Bench, number: int) -> None:
    handle = await bench.workflow("Consumer", 1)
    await handle.signal("take", item(number))
    await expect(handle.result(), number)
