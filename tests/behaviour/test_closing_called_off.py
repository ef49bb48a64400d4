"""The courier of a close that was called off."""

from hosts import eventually
from pydantic import BaseModel

from flowpost import Attribute, Channel, Decision, Flow, complete_if_empty, go_to, on, on_close, step


class Total(BaseModel):
    items: list[int]


class Ledger(Flow):
    totals = Attribute(list[list[int]], default=[])

    @on
    def total(self, event: Total) -> None:
        self.totals.append(event.items)


class Draining(Flow):
    items = Channel(int)
    handled = Attribute(list[int], default=[])

    @step(start=True, wait_for=items.at_least(1))
    def drain(self) -> Decision:
        self.handled += self.items.results
        return complete_if_empty(None, self.items, otherwise=go_to(self.drain))

    @on_close
    def last(self) -> None:
        self.context.locate(Ledger, "ledger").stage_send(Total(items=self.handled))


async def test_a_last_turn_that_was_undone_sends_nothing_although_the_id_is_used_again(flow_host, monkeypatch):
    flow, ledger, transport = flow_host.flow(Draining, "d"), flow_host.flow(Ledger, "ledger"), flow_host._transport
    start_courier, couriers = transport.start_courier, []

    async def start_and_publish(id, carried):
        await start_courier(id, carried)
        couriers.append(id)
        await eventually(lambda: not transport.find(id).busy)  # it has seen the flow still open
        if len(couriers) == 1:
            await flow.publish(Draining.items, 2)

    monkeypatch.setattr(transport, "start_courier", start_and_publish)
    await ledger.start()
    await flow.start()
    await flow.publish(Draining.items, 1)
    await flow.result()
    await flow.start()
    await flow_host.advance(minutes=1)
    assert (await ledger.inspect()).attributes["totals"] == [[1, 2]]
