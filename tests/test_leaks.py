"""What a flow carries levels off, however many keys, clients, subscribers and senders come and go."""

import asyncio

import pytest
from hosts import InMemory, shows
from pydantic import BaseModel

from flowpost import Attribute, ChannelMap, Decision, Flow, dead_end, graceful_complete, on, rpc, step
from flowpost.model import limits


class Ping(BaseModel): ...


class Hub(Flow):
    keyed = ChannelMap(int)
    count = Attribute(int, default=0)

    @step(each_key=keyed, wait_for=keyed.for_one())
    def serve(self, key: str) -> Decision:
        return dead_end()

    @rpc
    def add(self) -> int:
        self.count += 1
        return self.count

    @on
    def ping(self, ping: Ping) -> None:
        self.count += 1


class Subscriber(Flow[str]):
    """It closes without unsubscribing, and the hub never publishes, so no failed delivery gives it away."""

    @step(start=True)
    async def visit(self, hub: str) -> Decision:
        await self.context.subscribe(Ping, Hub, hub)
        return graceful_complete()


class Sender(Flow[str]):
    @step(start=True)
    def visit(self, hub: str) -> Decision:
        self.context.locate(Hub, hub).stage_send(Ping())
        return graceful_complete()


async def key(host, hub, n):
    await hub.publish(Hub.keyed[f"key {n}"], n)


async def client(host, hub, n):
    await host.new_client().flow(Hub, hub.id).call(Hub.add)


async def subscriber(host, hub, n):
    await (await host.start(Subscriber, hub.id, str(n))).result()


async def sender(host, hub, n):
    await (await host.start(Sender, hub.id, str(n))).result()
    await shows(host.flow(Sender, str(n)), lambda view: view.outbox, [])


async def carried_after(host, hub, visitor, numbers, pause=0):
    for first in numbers[::25]:
        await asyncio.gather(*(visitor(host, hub, n) for n in range(first, first + 25)))
        await host.sleep(pause)
    await shows(hub, lambda view: (view.step_count, view.channels, view.awaiting_admission), (0, {}, 0))
    await host.continue_as_new(hub)
    return (await hub.inspect()).state_bytes


@pytest.fixture
async def memory():
    host = InMemory()
    await host.deploy(Hub, Subscriber, Sender)
    yield host
    await host.close()


@pytest.mark.parametrize(
    ("visitor", "ceiling"), [(key, 2_000), (client, 150_000), (subscriber, 40_000), (sender, 40_000)]
)
async def test_the_carried_state_levels_off(memory, visitor, ceiling):
    hub = await memory.start(Hub)
    sizes = [await carried_after(memory, hub, visitor, range(n, n + 1_000), 30) for n in (0, 1_000)]
    assert max(sizes) < ceiling


async def test_clients_are_forgotten_after_the_window_of_receipts(memory):
    hub = await memory.start(Hub)
    await carried_after(memory, hub, client, range(1_000))
    await memory.sleep(limits.RECEIPT_SECONDS + 1)
    assert await carried_after(memory, hub, client, range(0)) < 2_000


async def test_closed_subscribers_are_dropped_on_temporal(temporal):
    await temporal.deploy(Hub, Subscriber)
    hub = await temporal.start(Hub)
    await carried_after(temporal, hub, subscriber, range(100))
    await shows(hub, lambda view: len(view.subscriptions) < 75)
