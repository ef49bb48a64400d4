"""Subscriptions: one flow gets another's notifications of one type, as events."""

import asyncio

import pytest
from desk import (
    HOUR,
    Account,
    Alert,
    Desk,
    Do,
    News,
    Note,
    Price,
    Unhandled,
    desks,
    drained,
    gets,
    publish,
    script,
    subscribe,
    turn,
)
from hosts import shows

from flowpost import CallFailed, FlowNotFound, FlowStopped, NoForwarding, TimeToLive, force_complete


async def subscriptions(desk):
    return [(each.event, each.subscriber) for each in (await desk.inspect()).subscriptions]


async def unsubscribe(subscriber, kind, publisher):
    await turn(subscriber, lambda flow: flow.context.unsubscribe(kind, Desk, publisher.id))


async def test_a_subscription_joins_two_flows_and_one_type_until_it_is_ended(host):
    _, a, other, b = await desks(host, "a", "other", "b")
    await subscribe(b, News, a)
    await subscribe(b, Price, a)
    await host.continue_as_new(a)
    await host.continue_as_new(b)
    await publish(other, News(text="another flow's"))
    await publish(a, Note(text="another type"), News(text="1"))
    await gets(b, "1")
    await unsubscribe(b, News, a)
    assert await subscriptions(a) == [("Price", b.id)]
    await publish(a, News(text="too late"), Price(text="2"))
    await gets(b, "1", "2")


async def test_a_subscription_catches_what_a_later_send_of_the_same_turn_causes(host):
    _, a, b = await desks(host, "a", "b")

    async def body(flow):
        await flow.context.subscribe(News, Desk, a.id)
        await flow.context.locate(Desk, a.id).send(Do(script=script(lambda it: it.context.publish(News(text="x")))))

    await turn(b, body)
    await gets(b, "x")


async def test_subscription_changes_survive_the_failure_of_their_turn(host):
    _, a, b = await desks(host, "a", "b")
    await subscribe(b, Price, a)

    async def body(flow):
        await flow.context.subscribe(News, Desk, a.id)
        await flow.context.unsubscribe(Price, Desk, a.id)
        raise RuntimeError("too late")

    with pytest.raises(CallFailed, match="too late"):
        await turn(b, body)
    assert await subscriptions(a) == [("News", b.id)]


async def test_subscribing_twice_gives_one_copy(host):
    _, a, b = await desks(host, "a", "b")
    await publish(a, Price(text="retained"))
    for _ in range(2):
        await subscribe(b, Price, a)
        await gets(b, "retained")
    await publish(a, Price(text="new"))
    await drained(a)
    await gets(b, "retained", "new")


async def test_a_new_subscriber_gets_the_retained_value_and_no_history(host):
    _, a, b = await desks(host, "a", "b")
    await publish(a, Price(text="replaced"), Price(text="retained"), Alert(text="history"))
    await subscribe(b, Alert, a)
    await subscribe(b, Price, a)
    await publish(a, Alert(text="live"))
    await gets(b, "retained", "live")
    await unsubscribe(b, Price, a)
    await subscribe(b, Price, a)
    await gets(b, "retained", "live", "retained")


async def test_subscribing_does_not_queue_behind_the_handlers_of_the_publisher(host):
    door, a, b = await desks(host, "a", "b")
    gate = door.hold("slow")
    sending = asyncio.gather(a.send(Note(text="slow")), a.send(Note(text="queued")))
    await gate.reached()
    await subscribe(b, News, a)
    assert await subscriptions(a) == [("News", b.id)]
    gate.open()
    await sending


async def test_a_flow_can_subscribe_to_itself(host):
    _, desk = await desks(host, "a")

    async def body(flow):
        await flow.context.subscribe(News, Desk, flow.context.flow_id)
        flow.context.publish(News(text="own"))

    await turn(desk, body)
    await gets(desk, "own")


async def test_subscribing_starts_a_publisher_that_needs_no_input_and_no_other(host):
    _, b = await desks(host, "b")
    a, account = host.flow(Desk, "a"), host.flow(Account)
    await subscribe(b, News, a)
    assert await subscriptions(a) == [("News", b.id)]

    async def body(flow):
        with pytest.raises(FlowNotFound):
            await flow.context.subscribe(News, Account, account.id)
        await flow.context.unsubscribe(News, Desk, host.id("never started"))

    await turn(b, body)
    for missing in account, host.flow(Desk, "never started"):
        with pytest.raises(FlowNotFound):
            await missing.inspect()


async def test_retries_keep_the_order_for_one_subscriber_and_delay_no_other(host):
    door, a, failing, healthy = await desks(host, "a", "failing", "healthy")
    await subscribe(failing, Alert, a)
    await subscribe(failing, News, a)
    await subscribe(healthy, News, a)
    door.failing.add("2")
    await publish(a, Alert(text="1"), Alert(text="2"), News(text="3"), Alert(text="4"), headers=[TimeToLive(HOUR)])
    await gets(healthy, "3")
    await shows(a, lambda view: [(lane.to, lane.pending) for lane in view.outbox if lane.error], [(failing.id, 3)])
    await gets(failing, "1")
    door.failing.clear()
    await gets(failing, "1", "2", "3", "4")


async def test_a_kept_notification_that_is_refused_is_a_dead_letter_and_one_that_is_unwanted_is_not(host):
    door, a, b = await desks(host, "a", "b")
    await subscribe(b, Unhandled, a)
    await subscribe(b, Alert, a)
    door.final.add("refused")
    await publish(a, Unhandled(text="x"), Alert(text="refused"), Alert(text="taken"), headers=[TimeToLive(HOUR)])
    await gets(b, "taken")
    await drained(a)
    assert [(each.to, each.reason) for each in await a.dead_letters()] == [(b.id, "FinalError: never refused")]
    assert await b.dead_letters() == []


async def test_unsubscribing_ends_the_retries(host):
    door, a, b = await desks(host, "a", "b")
    await subscribe(b, Price, a)
    door.failing.add("x")
    await publish(a, Price(text="x"))
    await shows(a, lambda view: view.outbox[0].error)
    await unsubscribe(b, Price, a)
    view = await a.inspect()
    assert (view.outbox, view.dead_letters, view.subscriptions) == ([], [], [])


@pytest.mark.parametrize("reused", [False, True], ids=["closed", "closed and started again"])
async def test_a_closed_subscriber_is_dropped(host, reused):
    door, a, b = await desks(host, "a", "b")
    await subscribe(b, Price, a)
    await subscribe(b, News, a)
    await b.stop()
    with pytest.raises(FlowStopped):
        await b.result()
    if reused:
        await b.start()
    await publish(a, Price(text="x"))
    await shows(a, lambda view: (view.subscriptions, view.outbox, view.dead_letters), ([], [], []))
    assert not door.keys


async def test_subscribers_get_the_last_notifications_of_a_closing_publisher(host):
    door, a, b = await desks(host, "a", "b")
    await subscribe(b, News, a)
    door.farewells[a.id] = lambda flow: flow.context.publish(News(text="farewell"), headers=[NoForwarding()])
    await a.send(Do(script=script(lambda flow: (flow.context.publish(News(text="last")), force_complete())[1])))
    await gets(b, "last", "farewell")
