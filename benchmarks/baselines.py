"""What a competent Temporal user writes, at its best settings. Run as a module, it is their worker.

It has no sandbox, eager activities where the server allows them, and plain JSON with no validation. The workloads
are short enough for it never to continue as new.
"""

import asyncio
import gc
import sys
import time
from collections import deque
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.contrib.workflow_streams import WorkflowStream
from temporalio.envconfig import ClientConfig
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

Item = Any  # {"number": ..., "text": ...}; a type hint would only slow the SDK's decoding
_TIMEOUT = timedelta(seconds=30)


@activity.defn
async def add(a: int, b: int) -> int:
    return a + b


@workflow.defn
class Counter:
    def __init__(self) -> None:
        self.total = 0

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    def add(self, item: Item) -> int:
        self.total += item["number"]
        return self.total

    @workflow.update
    def add_all(self, items: Any) -> int:
        self.total += sum(item["number"] for item in items)
        return self.total

    @workflow.update
    def stamp(self, number: int) -> Any:
        return [number, time.time()]

    @workflow.query
    def sum(self) -> int:
        return self.total


@workflow.defn
class InlineConsumer:
    def __init__(self) -> None:
        self.numbers: list[int] = []

    @workflow.run
    async def run(self, count: int) -> list[int]:
        await workflow.wait_condition(lambda: len(self.numbers) == count)
        return self.numbers

    @workflow.signal
    def take(self, item: Item) -> None:
        self.numbers.append(item["number"])

    @workflow.signal
    def take_all(self, items: Any) -> None:
        self.numbers += [item["number"] for item in items]

    @workflow.update
    def ready(self) -> None:
        pass


@workflow.defn
class Consumer:
    def __init__(self) -> None:
        self.items: deque[Item] = deque()

    @workflow.run
    async def run(self, count: int) -> int:
        total = 0
        for _ in range(count):
            await workflow.wait_condition(lambda: bool(self.items))
            number = self.items.popleft()["number"]
            total = await workflow.execute_activity(add, args=[total, number], start_to_close_timeout=_TIMEOUT)
        return total

    @workflow.signal
    def take(self, item: Item) -> None:
        self.items.append(item)


@workflow.defn
class TenSteps:
    @workflow.run
    async def run(self, done: int) -> int:
        for _ in range(10):
            done = await workflow.execute_activity(add, args=[done, 1], start_to_close_timeout=_TIMEOUT)
        return done


@workflow.defn
class Sender:
    @workflow.run
    async def run(self, count: int, targets: list[str], at_once: int) -> None:
        places = asyncio.Semaphore(at_once)

        async def send(id: str) -> None:
            # One at a time for each target, or they could overtake each other.
            handle = workflow.get_external_workflow_handle(id)
            async with places:
                for number in range(count):
                    await handle.signal("take", {"number": number, "text": "x" * 80})

        await asyncio.gather(*map(send, targets))


@workflow.defn
class Publisher:
    def __init__(self) -> None:
        self.stamps = WorkflowStream().topic("stamps")

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    def stamp(self, number: int) -> None:
        self.stamps.publish([number, time.time()])


async def main(task_queue: str) -> None:
    client = await Client.connect(**ClientConfig.load_client_connect_config())
    worker = Worker(
        client,
        task_queue=task_queue,
        workflows=[Counter, InlineConsumer, Consumer, TenSteps, Sender, Publisher],
        activities=[add],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    gc.freeze()
    print("Hosting", flush=True)
    await worker.run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
