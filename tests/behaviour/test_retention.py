"""What Retain and TimeToLive keep, for requests, for replay and for a subscriber's retries."""

import pytest
from desk import HOUR, News, Note, desks, drained, first, gets, publish, subscribe, texts, turn
from hosts import shows

from flowpost import Retain, TimeToLive


def policies(retain, ttl):
    return [*([Retain()] if retain else []), *([TimeToLive(ttl)] if ttl else [])]


async def replayed(desk, since):
    """What a new watcher gets before the first live notification."""
    async with desk.watch(News, Note, since=since) as watch:
        await publish(desk, Note(text="live"))
        seen = []
        while (text := (await first(watch, 1))[0].text) != "live":
            seen.append(text)
    return seen


async def available(desk, since):
    """Without `since`, and with it. Requests and watches must agree."""
    found = [texts(await desk.get_notifications(News, since=each)) for each in (None, since)]
    assert [await replayed(desk, each) for each in (None, since)] == found
    return found


@pytest.mark.parametrize(
    ("retain", "ttl", "latest", "history"),
    [(False, 0, [], []), (True, 0, ["2"], ["2"]), (True, HOUR, ["2"], ["2"]), (False, HOUR, [], ["1", "2"])],
    ids=["transient", "retained", "retained for a time", "timed"],
)
async def test_what_requests_and_replay_find(host, retain, ttl, latest, history):
    _, desk, subscriber = await desks(host, "a", "subscriber")
    began = host.now()
    await subscribe(subscriber, News, desk)
    for count, text in enumerate("12", 1):
        await publish(desk, News(text=text), headers=policies(retain, ttl))
        await gets(subscriber, *"12"[:count])
    await host.continue_as_new(desk)
    assert await available(desk, began) == [latest, history]


@pytest.mark.parametrize("retain", [True, False], ids=["retained for a time", "timed"])
async def test_requests_and_replay_find_nothing_that_has_expired(host, retain):
    _, desk = await desks(host, "a")
    began = host.now()
    await publish(desk, News(text="1"), headers=policies(retain, 0.3))
    await host.sleep(0.31)
    assert await available(desk, began) == [[], []]


async def test_each_timed_notification_expires_by_itself(host):
    _, desk = await desks(host, "a")
    began = host.now()
    lifetimes = {"long": HOUR, "short": 0.3, "long too": HOUR}
    await turn(desk, lambda flow: [flow.context.publish_timed(News(text=t), ttl) for t, ttl in lifetimes.items()])
    await host.sleep(0.31)
    assert await available(desk, began) == [[], ["long", "long too"]]


async def test_the_latest_of_each_type_is_retained(host):
    _, desk = await desks(host, "a")
    await publish(desk, News(text="1"), Note(text="2"), News(text="3"), headers=[Retain()])
    assert await desk.get_notifications(News, Note) == [Note(text="2"), News(text="3")]


async def test_expiry_never_brings_back_an_older_retained_value(host):
    _, desk, late = await desks(host, "a", "late")
    began = host.now()
    await publish(desk, News(text="old"), headers=[Retain()])
    await publish(desk, News(text="new"), headers=policies(True, 0.3))
    await host.sleep(0.31)
    await subscribe(late, News, desk)
    assert await available(desk, began) == [[], []]
    await publish(desk, News(text="live"))
    await gets(late, "live")


async def test_a_transient_notification_gets_one_attempt(host):
    door, desk, subscriber = await desks(host, "a", "subscriber")
    await subscribe(subscriber, News, desk)
    door.failing.add("1")
    await publish(desk, News(text="1"), News(text="2"))
    await gets(subscriber, "2")
    await drained(desk)
    assert len(door.keys["1"]) == 1
    assert await desk.dead_letters() == await subscriber.dead_letters() == []


@pytest.mark.parametrize(
    ("retain", "ttl"), [(True, 0), (True, HOUR), (False, HOUR)], ids=["retained", "retained for a time", "timed"]
)
async def test_a_kept_notification_is_retried_until_it_is_acknowledged(host, retain, ttl):
    door, desk, subscriber = await desks(host, "a", "subscriber")
    await subscribe(subscriber, News, desk)
    door.failing.add("1")
    await publish(desk, News(text="1"), headers=policies(retain, ttl))
    await shows(desk, lambda view: view.outbox[0].error, "RuntimeError: no room for 1")
    await host.continue_as_new(desk)
    door.failing.clear()
    await drained(desk)
    await gets(subscriber, "1")
    assert len(set(door.keys["1"])) == 1


@pytest.mark.parametrize("retain", [True, False], ids=["retained for a time", "timed"])
async def test_retries_end_when_a_notification_expires(host, retain):
    door, desk, subscriber = await desks(host, "a", "subscriber")
    await subscribe(subscriber, News, desk)
    door.failing.add("1")
    await publish(desk, News(text="1"), headers=policies(retain, 0.8))
    await drained(desk)
    door.failing.clear()
    await publish(desk, News(text="2"))
    await gets(subscriber, "2")
    assert await desk.dead_letters() == []


async def test_a_newer_retained_value_replaces_the_retries_of_the_older(host):
    door, desk, subscriber = await desks(host, "a", "subscriber")
    await subscribe(subscriber, News, desk)
    door.failing.add("old")
    await publish(desk, News(text="old"), headers=[Retain()])
    await shows(desk, lambda view: view.outbox[0].error)
    await publish(desk, News(text="new"), headers=[Retain()])
    await gets(subscriber, "new")
    await drained(desk)
    assert await desk.dead_letters() == []


async def test_a_retained_value_whose_delivery_is_under_way_is_not_recalled(host):
    door, desk, subscriber = await desks(host, "a", "subscriber")
    await subscribe(subscriber, News, desk)
    gate = door.hold("under way")
    await publish(desk, News(text="under way"), headers=[Retain()])
    await gate.reached()
    await publish(desk, News(text="replaced"), News(text="latest"), headers=[Retain()])
    gate.open()
    await gets(subscriber, "under way", "latest")
