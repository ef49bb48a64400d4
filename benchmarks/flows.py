"""What flowpost's worker hosts. `baselines.py` has the same work written by hand."""

import time

from pydantic import BaseModel

from flowpost import (
    Attribute,
    Channel,
    Decision,
    Flow,
    TimeToLive,
    force_complete,
    go_to,
    graceful_complete,
    on,
    query,
    rpc,
    step,
)


class Item(BaseModel):
    number: int
    text: str


class Stamp(BaseModel):
    number: int
    at: float


class Counter(Flow):
    total = Attribute(int, default=0)

    @rpc
    def add(self, item: Item) -> int:
        self.total += item.number
        return self.total

    @on
    def take(self, item: Item) -> None:
        self.total += item.number

    @query
    def sum(self) -> int:
        return self.total


class Consumer(Flow[int, int]):
    """Consumes so many messages, and gives the sum of their numbers."""

    items = Channel(Item)
    total = Attribute(int, default=0)

    @step(start=True, wait_for=items.for_one())
    def consume(self, left: int) -> Decision:
        self.total += self.items.results[0].number
        return go_to(self.consume, left - 1) if left > 1 else graceful_complete(self.total)


class StreamedConsumer(Flow[int, int]):
    items = Channel(Item)
    total = Attribute(int, default=0)

    @step(start=True, wait_for=items.for_one(), streamed=True)
    def consume(self, left: int) -> Decision:
        self.total += self.items.results[0].number
        return go_to(self.consume, left - 1) if left > 1 else graceful_complete(self.total)


class TenSteps(Flow[int, int]):
    @step(start=True)
    def work(self, done: int) -> Decision:
        return go_to(self.work, done + 1) if done < 9 else graceful_complete(done + 1)


class Sender(Flow):
    @rpc
    def notify(self, count: int) -> None:
        # With a time to live, so that a failed delivery is tried again, as a signal would be.
        self.context.publish_many([Item(number=n, text="x" * 80) for n in range(count)], headers=[TimeToLive(600)])

    @rpc
    def stage(self, order: tuple[int, list[str]]) -> None:
        count, targets = order
        for number in range(count):
            for id in targets:
                self.context.locate(Receiver, id).stage_send(Item(number=number, text="x" * 80))

    @rpc
    def stamp(self, number: int) -> None:
        self.context.publish(Stamp(number=number, at=time.time()))


class Receiver(Flow[None, list[int]]):
    expected = Attribute(int, default=0)
    numbers = Attribute(list[int], default=[])

    @rpc
    async def expect(self, order: tuple[int, str | None]) -> None:
        self.expected, publisher = order
        if publisher:
            await self.context.subscribe(Item, Sender, publisher)

    @on
    def take(self, item: Item) -> Decision | None:
        self.numbers.append(item.number)
        return force_complete(self.numbers) if len(self.numbers) == self.expected else None
