"""Messages that can't be handled are kept, with the reason."""

import asyncio

import pytest
from hosts import shows
from pydantic import BaseModel

from flowpost import Attribute, Channel, ChannelMap, Decision, Flow, MessageNotFound, go_to, on, rpc, step
from flowpost.model import limits


class Line(BaseModel):
    count: int


class Refund(BaseModel):
    amount: int


class Orders(Flow):
    lines = Channel(Line)
    by_shop = ChannelMap(int)
    seen = Attribute(list[int], default=[])

    @step(start=True, wait_for=lines.for_one())
    def take(self) -> Decision:
        self.seen.append(self.lines.results[0].count)
        return go_to(self.take)

    @on
    def refund(self, refund: Refund) -> None:
        self.seen.append(self.context.get(int) * refund.amount)


class WiderOrders(Orders, name="Orders"):
    notes = Channel(str)


@pytest.fixture
async def flow(host):
    await host.deploy(Orders)
    return await host.start(Orders)


async def letters(flow, number):
    await shows(flow, lambda view: view.dead_letter_count, number)
    return await flow.dead_letters()


async def test_a_bad_signal_becomes_a_dead_letter_with_its_reason_and_the_next_message_is_handled(host, flow):
    bad = [
        ("lines", [{"count": "many"}], "count: Input should be a valid integer"),
        ("lines", [None], "must be Line, but it is missing or null"),
        ("lines", [], "must be Line, but it is missing or null"),
        ("lines", [1, 2, 3], "came with 3 inputs"),
        ("lines", [{"count": 1}, {"colour": "red"}], "colour"),
        ("lines", ["x" * limits.VALUE_BYTES], "the limit is 262,144"),
        ("lnies", [{"count": 1}], "no channel or event named 'lnies'. It takes lines, by_shop/KEY by signal"),
        ("lines/a", [{"count": 1}], "name it as lines, with no key"),
        ("by_shop", [1], "name it as by_shop/KEY"),
        ("by_shop/", [1], "isn't empty"),
    ]
    for name, inputs, _ in bad:
        await host.signal(flow, name, *inputs)
    await host.signal(flow, "lines", {"count": 7})
    await shows(flow, lambda view: view.attributes["seen"], [7])
    found = await letters(flow, len(bad))
    for letter, (name, _, reason) in zip(found, bad, strict=True):
        assert letter.name == name
        assert reason in letter.reason
    assert (found[0].value, found[0].error.fields) == ({"count": "many"}, ("count",))


async def test_every_dead_letter_is_listed_in_order_through_continue_as_new_and_the_close(host, flow):
    number = limits.PAGE_MESSAGES + 20
    for value in range(number):
        await host.signal(flow, "nowhere", value)
    await host.continue_as_new(flow)
    before = await letters(flow, number)
    assert [letter.value for letter in before] == list(range(number))
    await flow.stop()
    await asyncio.gather(flow.result(), return_exceptions=True)
    assert await flow.dead_letters() == before


async def test_a_discarded_dead_letter_is_gone(host, flow):
    await host.signal(flow, "nowhere", 1)
    await host.signal(flow, "nowhere", 2)
    first, second = await letters(flow, 2)
    await flow.discard(first.id)
    assert await flow.dead_letters() == [second]
    for operation in (flow.discard, flow.redrive):
        with pytest.raises(MessageNotFound, match=first.id):
            await operation(first.id)


async def test_a_dead_letter_that_is_sent_again_comes_back_until_a_deploy_can_take_it(host, flow):
    await host.signal(flow, "notes", "fragile", {"id": "note"})
    await letters(flow, 1)
    await flow.redrive("note")
    await shows(flow, lambda view: (view.awaiting_admission, view.dead_letter_count), (0, 1))

    await host.deploy(WiderOrders)
    wider = host.client.flow(WiderOrders, flow.id)
    await wider.redrive("note")
    await shows(wider, lambda view: (view.channels["notes"], view.dead_letter_count), (1, 0))
    assert [(m.id, m.value) for m in await wider.pending_messages(WiderOrders.notes)] == [("note", "fragile")]


async def test_a_signalled_event_that_failed_can_be_sent_again(host, flow):
    await host.signal(flow, "Refund", {"amount": 4})
    [letter] = await letters(flow, 1)
    assert "no dependency of type int" in letter.reason
    await host.deploy(Orders, dependencies=[-1])
    await flow.redrive(letter.id)
    await shows(flow, lambda view: (view.attributes["seen"], view.dead_letter_count), ([-4], 0))


class Loose(Flow):
    values = Channel(int | str)
    seen = Attribute(list[int], default=[])


class Strict(Loose, name="Loose"):
    values = Channel(int)

    @step(wait_for=values.for_n(2))
    def take(self) -> Decision:
        self.seen += self.values.results
        return go_to(self.take)

    @rpc
    def begin(self) -> None:
        self.context.start(self.take)


async def test_a_queued_message_that_no_longer_fits_its_type_never_reaches_the_handler(host):
    await host.deploy(Loose)
    flow = await host.start(Loose)
    await asyncio.gather(*(flow.publish(Loose.values, value) for value in (1, "two", 3)))
    await shows(flow, lambda view: view.channels["values"], 3)
    await host.deploy(Strict)
    await host.client.flow(Strict, flow.id).call(Strict.begin)
    await shows(flow, lambda view: view.attributes["seen"], [1, 3])
    assert [letter.value for letter in await flow.dead_letters()] == ["two"]
