"""Events: what a sender waits for, the statuses, and which flows an event starts."""

import asyncio
from dataclasses import dataclass

import pytest
from desk import Account, Add, Desk, Do, Note, Unhandled, desks, gets, script
from hosts import eventually, shows
from pydantic import BaseModel, create_model

from flowpost import (
    Attribute,
    CallFailed,
    Channel,
    Decision,
    EventRefused,
    EventStatus,
    Flow,
    FlowClosed,
    FlowNotFound,
    InvalidValue,
    JoinTransaction,
    Request,
    UsageError,
    WrongFlowType,
    dead_end,
    force_complete,
    go_to,
    on,
    step,
)


class Quote(BaseModel):
    sku: str
    cents: int


class GetQuote(Request[Quote]):
    sku: str


@dataclass
class Unlock:
    code: int


class Shop(Flow):
    go = Channel(bool)
    codes = Attribute(list[int], default=[])

    @step(start=True, wait_for=go.for_one())
    def closed(self) -> Decision:
        return go_to(self.locked)

    @step(wait_for=go.for_one())
    def locked(self) -> Decision:
        return dead_end()

    @on(during=locked)
    def unlock(self, event: Unlock) -> None:
        self.codes.append(event.code)

    @on
    def quote(self, request: GetQuote) -> Quote:
        return Quote(sku=request.sku, cents=len(request.sku))


class Mall(Flow):
    never = Channel(bool)

    @step(start=True, wait_for=never.for_one(), embeds=Desk)
    def open(self) -> Decision:
        return dead_end()


async def test_send_waits_for_the_turn(host):
    door, desk = await desks(host, "a")
    gate = door.hold("slow")
    sending = asyncio.create_task(desk.send(Note(text="slow")))
    await gate.reached()
    assert await desk.call(Desk.read) == []
    assert not sending.done()
    gate.open()
    sent = await sending
    assert (sent.status, sent.error) == (EventStatus.CONSUMED, None)
    sent.raise_for_status()
    assert await desk.call(Desk.read) == ["slow"]


async def test_send_does_not_wait_for_the_steps_that_its_turn_starts(host, gate):
    _, desk = await desks(host, "a")
    held = script(lambda flow: gate.wait())
    sent = await desk.send(Do(script=script(lambda flow: flow.context.start(Desk.work, held))))
    assert sent.status == EventStatus.CONSUMED
    await gate.reached()
    assert [each.step for each in (await desk.inspect()).steps] == ["work"]


async def test_send_gives_no_response_even_for_a_request(host):
    _, desk = await desks(host, "a")
    sent = await desk.send(Add())
    assert sent.status == EventStatus.CONSUMED
    assert not hasattr(sent, "response")
    with pytest.raises(UsageError, match="Note has no response"):
        await desk.request(Note(text="x"))


async def test_each_of_many_requests_gets_its_own_typed_response(host):
    await host.deploy(Shop)
    shop = await host.start(Shop)
    handles = [shop, host.new_client().flow(Shop, shop.id)]
    skus = ["x" * n for n in range(40)]
    replies = await asyncio.gather(*(handles[len(sku) % 2].request(GetQuote(sku=sku)) for sku in skus))
    assert [reply.response for reply in replies] == [Quote(sku=sku, cents=len(sku)) for sku in skus]


async def test_an_event_with_no_handler_is_not_consumed(host):
    _, desk = await desks(host, "a")
    sent, reply = await desk.send(Unhandled(text="x")), await desk.request(GetQuote(sku="x"))
    assert sent.status == reply.status == EventStatus.NOT_CONSUMED
    with pytest.raises(EventRefused, match="no handler for Unhandled"):
        sent.raise_for_status()
    with pytest.raises(EventRefused, match="NOT_CONSUMED"):
        _ = reply.response
    assert await desk.dead_letters() == []


async def test_an_event_whose_handler_is_for_another_time_is_not_consumed_or_kept(host):
    await host.deploy(Shop)
    shop = await host.start(Shop)
    assert (await shop.send(Unlock(1))).status == EventStatus.NOT_CONSUMED
    await shop.publish(Shop.go, True)
    await shows(shop, lambda view: [each.step for each in view.steps], ["locked"])
    assert (await shop.send(Unlock(2))).status == EventStatus.CONSUMED
    assert (await shop.inspect()).attributes == {"codes": [2]}


@pytest.mark.parametrize(
    "event",
    [create_model("Note", text=(list[int], ...))(text=[1]), Note.model_construct(text=[1])],
    ids=["the flow's type differs", "it breaks its own type"],
)
async def test_an_invalid_event_is_answered_with_the_fields_at_fault(host, event):
    door, desk = await desks(host, "a")
    sent = await desk.send(event)
    assert (sent.status, sent.error.fields) == (EventStatus.INVALID, ("text",))
    with pytest.raises(InvalidValue, match="text"):
        sent.raise_for_status()
    assert not door.keys


async def test_a_failed_event_is_answered_with_the_error_and_saves_nothing(host):
    door, desk = await desks(host, "a")
    door.failing.add("add")
    reply = await desk.request(Add())
    assert (reply.status, str(reply.error)) == (EventStatus.FAILED, "RuntimeError: no room for add")
    with pytest.raises(CallFailed, match="no room for add"):
        _ = reply.response
    view = await desk.inspect()
    assert (view.attributes.get("total", 0), view.dead_letters, len(door.keys["add"])) == (0, [], 1)


async def test_an_event_for_an_embedded_flow_is_forwarded(host):
    door, *_ = await desks(host)
    await host.deploy(Mall, Desk, dependencies=[door])
    mall = await host.start(Mall)
    [child] = await shows(mall, lambda view: view.steps and view.steps[0].flows)
    assert (await mall.send(Note(text="down"))).status == EventStatus.FORWARDED
    await door.tried("down")
    await gets(host.client.flow(Desk, child), "down")
    await mall.stop()


async def test_a_streamed_input_is_accepted_and_a_feed_during_streamed_work_is_rejected(host, gate):
    _, desk = await desks(host, "a")
    assert (await desk.stream(Desk.tray, "x")).status == EventStatus.ACCEPTED
    held = script(lambda flow: gate.wait())
    await desk.send(Do(script=script(lambda flow: flow.context.start(Desk.hurry, held))))
    await gate.reached()
    assert (await desk.feed(Desk.tray, "y")).status == EventStatus.REJECTED


async def test_an_event_whose_joined_flow_fails_is_aborted(host):
    door, a, b = await desks(host, "a", "b")
    door.failing.add("x")
    join = script(lambda flow: flow.context.locate(Desk, b.id).send(Note(text="x"), headers=[JoinTransaction()]))
    assert (await a.send(Do(script=join))).status == EventStatus.ABORTED


async def test_an_event_starts_a_flow_that_needs_no_input_once(host):
    await desks(host)
    id = host.id("new")
    replies = await asyncio.gather(*(host.new_client().flow(Desk, id).request(Add()) for _ in range(4)))
    assert sorted(reply.response for reply in replies) == [1, 2, 3, 4]


async def test_the_event_that_starts_a_flow_finds_its_start_step_waiting(host):
    await host.deploy(Shop)
    shop = host.flow(Shop)
    assert (await shop.request(GetQuote(sku="x"))).status == EventStatus.CONSUMED
    assert [each.step for each in (await shop.inspect()).steps] == ["closed"]


async def test_an_event_for_a_missing_flow_that_needs_input_is_undelivered(host):
    await desks(host)
    account = host.flow(Account)
    sent = await account.send(Note(text="x"))
    assert sent.status == EventStatus.UNDELIVERED
    with pytest.raises(FlowNotFound):
        sent.raise_for_status()
    with pytest.raises(FlowNotFound):
        await account.inspect()


async def test_only_an_explicit_start_reuses_the_id_of_a_closed_flow(host):
    _, desk = await desks(host, "a")
    await desk.send(Note(text="old"))
    assert (await desk.send(Do(script=script(lambda flow: force_complete())))).status == EventStatus.CONSUMED
    await desk.result()
    for handle in desk, host.new_client().flow(Desk, desk.id):
        sent = await handle.send(Note(text="late"))
        assert sent.status == EventStatus.UNDELIVERED
        with pytest.raises(FlowClosed):
            sent.raise_for_status()
    assert await desk.call(Desk.read) == ["old"]
    await desk.start()
    await desk.send(Note(text="new"))
    assert await desk.call(Desk.read) == ["new"]


async def test_a_handle_of_the_wrong_type_says_so_and_delivers_nothing(host):
    await desks(host)
    account = await host.start(Account, "owner")
    wrong = host.client.flow(Desk, account.id)
    for attempt in (
        lambda: wrong.send(Note(text="x")),
        lambda: wrong.request(Add()),
        lambda: wrong.call(Desk.bump),
        lambda: wrong.call(Desk.read),
        lambda: wrong.publish(Desk.tray, "x"),
        lambda: wrong.get_notifications(),
        wrong.inspect,
        wrong.result,
        wrong.stop,
    ):
        with pytest.raises(WrongFlowType, match="is of type Account, but this handle is for Desk"):
            await attempt()
    view = await account.inspect()
    assert (view.status, view.dead_letters, await account.call(Account.read)) == ("open", [], [])


async def test_a_raw_signal_named_for_an_event_is_handled(host):
    _, desk = await desks(host, "a")
    await host.signal(desk, "Note", {"text": "raw"})
    await gets(desk, "raw")


async def test_a_failed_event_from_a_raw_signal_becomes_a_dead_letter(host):
    door, desk = await desks(host, "a")
    door.failing.add("bad")
    await host.signal(desk, "Note", {"text": "bad"})
    await host.signal(desk, "Note", {"text": "good"})
    await gets(desk, "good")
    [letter] = await eventually(desk.dead_letters)
    assert (letter.name, letter.value, letter.reason) == ("Note", {"text": "bad"}, "RuntimeError: no room for bad")
