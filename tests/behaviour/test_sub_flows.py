"""Steps that start another flow and wait for its close."""

import asyncio

import pytest
from hosts import shows, states
from pydantic import BaseModel
from relatives import child_of, status_becomes

from flowpost import (
    Channel,
    Decision,
    Flow,
    FlowFailed,
    Retry,
    SubFlow,
    dead_end,
    force_fail,
    go_to,
    graceful_complete,
    step,
)


class Quote(BaseModel):
    item: str
    price: int


class Pricing(Flow[str, Quote]):
    prices = Channel(int)

    @step(start=True, wait_for=prices.for_one())
    def price(self, item: str) -> Decision:
        [price] = self.prices.results
        return graceful_complete(Quote(item=item, price=price)) if price else force_fail("no price")


class Buyer(Flow[str, Quote | str]):
    give_up = Channel(bool)

    @step(start=True)
    def ask(self, item: str) -> Decision:
        if self.give_up.results:
            return dead_end()
        pricing = self.context.sub_flow(Pricing)
        return graceful_complete(str(pricing.failure) if pricing.failure else pricing.result)

    @ask.wait_for
    def _(self, item: str):
        return SubFlow(Pricing, item) | self.give_up.for_one()


class Double(Flow[int, int]):
    @step(start=True)
    def double(self, number: int) -> Decision:
        self.context.get(list).append(number)
        return graceful_complete(2 * number)


@pytest.fixture
async def pair(host):
    await host.deploy(Buyer, Pricing)
    buyer = await host.start(Buyer, "tea")
    return buyer, await child_of(host, buyer, Pricing)


async def test_a_sub_flow_yields_its_typed_result(pair):
    buyer, pricing = pair
    assert (await pricing.inspect()).parent is None
    await pricing.publish(Pricing.prices, 4)
    assert await buyer.result() == Quote(item="tea", price=4)


async def test_a_sub_flow_yields_its_failure(pair):
    buyer, pricing = pair
    await pricing.publish(Pricing.prices, 0)
    assert await buyer.result() == "FlowFailed: no price"


async def test_a_stopped_sub_flow_is_reported(pair):
    buyer, pricing = pair
    await pricing.stop()
    assert await buyer.result() == "FlowStopped: it was stopped"


async def test_either_side_may_continue_as_new(host, pair):
    buyer, pricing = pair
    for flow in (buyer, pricing, buyer):
        await host.continue_as_new(flow)
    await asyncio.gather(host.ask_to_continue(pricing), host.ask_to_continue(buyer), pricing.publish(Pricing.prices, 4))
    assert await buyer.result() == Quote(item="tea", price=4)


async def test_a_sub_flow_is_stopped_when_the_other_side_of_the_wait_wins(pair):
    buyer, pricing = pair
    await buyer.publish(Buyer.give_up, True)
    await status_becomes(pricing, "stopped")
    await shows(buyer, lambda view: (view.steps, view.outbox, view.dead_letters), ([], [], []))


async def test_a_sub_flow_is_stopped_when_its_parent_closes(pair):
    buyer, pricing = pair
    await buyer.stop()
    await status_becomes(pricing, "stopped")


async def test_a_sub_flow_starts_once_however_often_the_step_is_retried(host):
    class Stubborn(Flow):
        @step(start=True, wait_for=SubFlow(Double, 21), retry=Retry(initial_interval=0))
        def collect(self) -> Decision:
            if self.context.attempt < 3:
                raise RuntimeError("not yet")
            return graceful_complete(self.context.sub_flow(Double).result)

    runs = []
    await host.deploy(Stubborn, dependencies=[runs])
    assert await (await host.start(Stubborn)).result() == 42
    assert runs == [21]


async def test_each_execution_starts_its_own_sub_flows_and_reads_them_in_written_order(host):
    class Growing(Flow[int, int]):
        @step(start=True)
        def grow(self, number: int) -> Decision:
            first, second = (each.result for each in self.context.sub_flows(Double))
            assert (first, second) == (2 * number, 2 * number + 2)
            return go_to(self.grow, second) if second < 10 else graceful_complete(second)

        @grow.wait_for
        def _(self, number: int):
            return SubFlow(Double, number) & SubFlow(Double, number + 1)

    runs = []
    await host.deploy(Growing, Double, dependencies=[runs])
    assert await (await host.start(Growing, 1)).result() == 10
    assert sorted(runs) == [1, 2, 4, 5]


async def test_a_result_is_kept_across_continue_as_new_until_the_rest_of_the_wait_holds(host):
    class Patient(Flow):
        go = Channel(bool)

        @step(start=True, wait_for=SubFlow(Double, 1) & go.for_one())
        def collect(self) -> Decision:
            return graceful_complete(self.context.sub_flow(Double).result)

    await host.deploy(Patient, dependencies=[[]])
    patient = await host.start(Patient)
    double = await child_of(host, patient, Double)
    await status_becomes(double, "completed")
    await shows(double, lambda view: view.outbox, [])
    await host.continue_as_new(patient)
    assert states(await patient.inspect()) == [("collect", "waiting")]
    await patient.publish(Patient.go, True)
    assert await patient.result() == 2


async def test_reading_the_result_of_a_failed_sub_flow_raises(host):
    class Doomed(Flow):
        @step(start=True)
        def begin(self) -> Decision:
            return force_fail("out of luck")

    class Hopeful(Flow):
        @step(start=True, wait_for=SubFlow(Doomed), retry=Retry(max_attempts=1))
        def collect(self) -> Decision:
            return graceful_complete(self.context.sub_flow(Doomed).result)

    await host.deploy(Hopeful)
    with pytest.raises(FlowFailed, match="out of luck"):
        await (await host.start(Hopeful)).result()


async def test_a_step_that_embeds_and_awaits_one_type_has_one_child(host):
    class Shop(Flow[str, Quote]):
        @step(start=True, embeds=Pricing, wait_for=SubFlow(Pricing))
        def ask(self, item: str) -> Decision:
            return graceful_complete(self.context.sub_flow(Pricing).result)

    await host.deploy(Shop)
    shop = await host.start(Shop, "tea")
    pricing = await child_of(host, shop, Pricing)
    assert (await shop.inspect()).steps[0].flows == [pricing.id]
    assert (await pricing.inspect()).parent == shop.id
    await host.continue_as_new(shop)
    await host.continue_as_new(pricing)
    await pricing.publish(Pricing.prices, 4)
    assert await shop.result() == Quote(item="tea", price=4)


async def test_a_terminated_child_or_parent_is_noticed(host):
    """Terminate runs no code, so the other side finds out by looking. One test, since that takes ten seconds."""

    class Tenant(Flow):
        pass

    class Landlord(Flow):
        @step(start=True, embeds=Tenant)
        def letting(self) -> Decision:
            return dead_end()

    await host.deploy(Buyer, Pricing, Landlord)
    buyer, landlord = await host.start(Buyer, "tea"), await host.start(Landlord)
    bereft = await host.start(Buyer, "coffee", name="bereft")
    tenant, orphan = await child_of(host, landlord, Tenant), await child_of(host, bereft, Pricing)
    await host.terminate(await child_of(host, buyer, Pricing))
    await host.terminate(landlord)
    await host.terminate(bereft)
    await host.sleep(10)
    assert await buyer.result() == "FlowStopped: the flow was terminated"
    await status_becomes(tenant, "stopped")
    await status_becomes(orphan, "stopped")
