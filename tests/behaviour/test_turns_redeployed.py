"""A running flow goes on under edited code."""

import asyncio

from hosts import shows, states
from pydantic import BaseModel

from flowpost import Attribute, Channel, Decision, Flow, Retry, Timer, go_to, graceful_complete, query, rpc, step


class Line(BaseModel):
    sku: str


class CountedLine(Line):
    count: int = 1


class Cart(Flow):
    lines = Channel(Line)
    kept = Attribute(list[Line], default=[])

    @step(start=True, wait_for=lines.for_one())
    def collect(self) -> Decision:
        self.kept += self.lines.results
        return go_to(self.collect)

    @rpc
    def add(self, sku: str) -> None:
        self.lines.publish(Line(sku=sku))


class EditedCart(Flow, name="Cart"):
    coupons = Channel(str)
    basket = Attribute(list[CountedLine], default=[], name="kept")
    arrivals = Channel(CountedLine, name="lines")

    @query
    def total(self) -> int:
        return sum(line.count for line in self.basket)

    @step(wait_for=arrivals.for_n(2) & coupons.at_most(1))
    async def pay(self) -> Decision:
        return graceful_complete([line.sku for line in self.basket + self.arrivals.results])

    @step(start=True, wait_for=arrivals.for_n(5) | Timer(days=1), locks=[basket], timeout=30, name="collect")
    async def gather(self) -> Decision:
        self.basket += self.arrivals.results
        return go_to(self.pay)


async def test_a_waiting_flow_goes_on_after_its_handlers_waits_options_and_types_change(host):
    await host.deploy(Cart)
    flow = await host.start(Cart)
    await flow.call(Cart.add, "a")
    await shows(flow, lambda view: view.attributes["kept"], [{"sku": "a"}])

    await host.deploy(EditedCart)
    edited = host.client.flow(EditedCart, flow.id)
    # The wait that has begun stands as it was recorded: one line, not five.
    await edited.publish(EditedCart.arrivals, CountedLine(sku="b", count=4))
    await shows(edited, states, [("pay", "waiting")])
    assert await edited.call(EditedCart.total) == 5
    await edited.publish(EditedCart.arrivals, CountedLine(sku="c"))
    await edited.publish(EditedCart.arrivals, CountedLine(sku="d"))
    assert await edited.result() == ["a", "b", "c", "d"]


class Job(Flow):
    go = Channel(str)

    @step(start=True, wait_for=go.for_one(), retry=Retry(max_attempts=1))
    def work(self) -> Decision:
        return graceful_complete(self.go.results[0])


class JobWithoutItsStep(Flow, name="Job"):
    go = Channel(str)


async def test_a_step_that_no_worker_knows_waits_visibly_for_one_that_does(host):
    await host.deploy(Job)
    flow = await host.start(Job)
    await shows(flow, states, [("work", "waiting")])
    await host.deploy(JobWithoutItsStep)
    await flow.publish(Job.go, "kept")
    error = await shows(flow, lambda view: view.steps[0].error)
    assert "work" in error
    await host.deploy(Job)
    assert await flow.result() == "kept"


async def test_a_flow_that_is_queried_and_signalled_as_it_starts_replays(host):
    """A query can split the first workflow task in two, with the signal in between. That takes many tries."""
    await host.deploy(Cart)
    for number in range(40):
        flow = await host.start(Cart, name=str(number))
        await asyncio.sleep(number % 20 / 1000)
        await flow.inspect()
        await flow.publish(Cart.lines, Line(sku="a"))
        await shows(flow, lambda view: view.attributes["kept"], [{"sku": "a"}])
