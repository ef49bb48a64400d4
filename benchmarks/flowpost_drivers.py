"""Each workload through flowpost's client. Every driver checks its results."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from flowpost import Flow, FlowHandle
from flowpost.model.policies import Headers

from .driving import TEXT, Bench, Figures, crowd, expect, five_each, lag, latency, memory, rate, share, sum_below
from .flows import Consumer, Counter, Item, Receiver, Sender, Stamp, StreamedConsumer, TenSteps


def item(number: int) -> Item:
    return Item(number=number, text=TEXT)


async def counter(bench: Bench) -> FlowHandle[None, None]:
    flow = await bench.flow(Counter)
    await flow.call(Counter.add, item(0))
    return flow


async def calls(
    bench: Bench, callers: int = 256, count: int = 30_000, send: bool = False, headers: Headers = ()
) -> Figures:
    flow, count = await counter(bench), bench.size(count)
    if send:
        per_second = await rate(callers, count, lambda n: flow.send(item(n), headers=headers))
    else:
        per_second = await rate(callers, count, lambda n: flow.call(Counter.add, item(n), headers=headers))
    await expect(flow.call(Counter.sum), sum_below(count))
    return {"per second": per_second, "events each": await bench.history_events(flow.id) / count}


async def messages(
    bench: Bench, callers: int = 256, count: int = 30_000, consumer: type[Flow[int, int]] = StreamedConsumer
) -> Figures:
    count = bench.size(count)
    flow = await bench.flow(consumer, count)
    done = expect(flow.result(), sum_below(count))
    per_second = await rate(callers, count, lambda n: flow.publish(Consumer.items, item(n)), done)
    return {"per second": per_second, "events each": await bench.history_events(flow.id) / count}


async def ten_steps(bench: Bench) -> None:
    await expect((await bench.flow(TenSteps, 0)).result(), 10)


async def idle_call(bench: Bench) -> Figures:
    flow = await counter(bench)
    return {"ms": await latency(bench.size(100), lambda n: expect(flow.call(Counter.add, item(1)), n + 1), 0.02)}


async def fan_out(bench: Bench, staged: bool) -> Figures:
    count, sender = bench.size(100), await bench.flow(Sender)
    receivers = [await bench.flow(Receiver) for _ in range(bench.size(50))]
    await share(5, receivers, lambda each: each.call(Receiver.expect, (count, None if staged else sender.id)))
    began = time.perf_counter()
    if staged:
        await sender.call(Sender.stage, (count, [each.id for each in receivers]))
    else:
        await sender.call(Sender.notify, count)
    await asyncio.gather(*(expect(each.result(), list(range(count))) for each in receivers))
    return {"per second": count * len(receivers) / (time.perf_counter() - began)}


async def watching(bench: Bench, pause: float) -> Figures:
    async def pairs(stamps: AsyncIterator[Stamp]) -> AsyncIterator[tuple[int, float]]:
        async for stamp in stamps:
            yield stamp.number, stamp.at

    flow = await bench.flow(Sender)
    async with AsyncExitStack() as stack:
        handles = [each.client.flow(Sender, flow.id) for each in await bench.others(5)]
        watchers = [pairs(await stack.enter_async_context(each.watch(Stamp))) for each in handles]
        return await lag(bench.size(100), lambda n: flow.call(Sender.stamp, n), pause, watchers)


async def idle_flows(bench: Bench) -> Figures:
    return await memory(bench, lambda _: counter(bench))


async def separate_callers(bench: Bench) -> Figures:
    flow = await counter(bench)
    handles = [each.client.flow(Counter, flow.id) for each in await bench.others(bench.size(200))]
    per_second = await crowd(handles, lambda each: each.call(Counter.add, item(1)), lambda: flow.call(Counter.sum))
    return {"per second": per_second}


async def separate_publishers(bench: Bench) -> Figures:
    others = await bench.others(bench.size(200))
    flow = await bench.flow(StreamedConsumer, 5 * len(others))
    handles = [each.client.flow(StreamedConsumer, flow.id) for each in others]
    done = expect(flow.result(), 5 * len(others))
    return {"per second": await five_each(handles, lambda handle: handle.publish(Consumer.items, item(1)), done)}


async def one_message(bench: Bench, number: int) -> None:
    flow = await bench.flow(Consumer, 1)
    await flow.publish(Consumer.items, item(number))
    await expect(flow.result(), number)
