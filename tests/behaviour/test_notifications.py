"""Publishing: when a notification appears, which policies hold for it, and how it is asked for."""

import asyncio
from datetime import timedelta

import pytest
from desk import (
    HOUR,
    Alert,
    Desk,
    Flash,
    News,
    Note,
    Price,
    Progress,
    desks,
    first,
    gets,
    in_step,
    publish,
    subscribe,
    texts,
    turn,
)
from hosts import InMemory, eventually, shows
from temporalio.api.enums.v1 import EventType

from flowpost import (
    CallFailed,
    Channel,
    Decision,
    EventStatus,
    Flow,
    FlowNotFound,
    ImmediatePublish,
    InvalidValue,
    NoForwarding,
    Retain,
    TimeToLive,
    dead_end,
    on,
    step,
)

IMMEDIATE = pytest.mark.parametrize(
    ("kind", "headers"), [(Progress, []), (News, [ImmediatePublish()])], ids=["on the type", "in a header"]
)


def lifetime(notification):
    """To the minute, since a TTL starts a moment before the commit."""
    return notification.expires_at and round((notification.expires_at - notification.published_at) / timedelta(0, 60))


async def test_a_publication_is_held_until_its_turn_commits(host, gate):
    door, a, b = await desks(host, "a", "b")
    for kind in News, Price, Progress:
        await subscribe(b, kind, a)

    async def body(flow):
        flow.context.publish_many([News(text="transient"), Price(text="retained"), Progress(text="immediate")])
        await gate.wait()

    async with a.watch(News, Price, Progress) as watch:
        await in_step(a, body)
        assert texts(await first(watch, 1)) == ["immediate"]
        await gets(b, "immediate")
        assert (await a.get_notifications(Price), list(door.keys)) == ([], ["immediate"])
        gate.open()
        assert texts(await first(watch, 2)) == ["transient", "retained"]
    await gets(b, "immediate", "transient", "retained")


@IMMEDIATE
async def test_an_immediate_publication_is_seen_while_its_turn_runs_and_stands_if_it_fails(host, gate, kind, headers):
    _, a, b = await desks(host, "a", "b")
    await subscribe(b, kind, a)
    await subscribe(b, Price, a)

    async def body(flow):
        flow.context.publish(Price(text="undone"))
        flow.context.publish_retained(kind(text="now"), headers=headers)
        await gate.wait()
        raise RuntimeError("too late")

    async with a.watch(kind, Price) as watch:
        running = asyncio.create_task(turn(a, body))
        assert texts(await first(watch, 1)) == ["now"]
        await gets(b, "now")
        gate.open()
        with pytest.raises(CallFailed, match="too late"):
            await running
        assert texts(await a.get_notifications(kind, Price)) == ["now"]
        await publish(a, Price(text="next"))
        assert texts(await first(watch, 1)) == ["next"]
    await gets(b, "now", "next")


async def test_a_turn_that_fails_at_once_leaves_only_its_immediate_publications(host):
    _, desk = await desks(host, "a")

    def body(flow):
        flow.context.publish_many([News(text="undone"), Alert(text="undone"), Progress(text="stands")])
        raise RuntimeError("too late")

    async with desk.watch(News, Alert, Progress) as watch:
        with pytest.raises(CallFailed):
            await turn(desk, body)
        await publish(desk, News(text="next"))
        assert texts(await first(watch, 2)) == ["stands", "next"]


@IMMEDIATE
async def test_an_immediate_publication_is_kept_only_if_another_policy_says_so(host, kind, headers):
    _, desk = await desks(host, "a")
    began = host.now()
    async with desk.watch(kind) as watch:
        await publish(desk, kind(text="transient"), headers=headers)
        await publish(desk, kind(text="timed"), headers=[*headers, TimeToLive(HOUR)])
        assert texts(await first(watch, 2)) == ["transient", "timed"]
    assert await desk.get_notifications(kind) == []
    assert texts(await desk.get_notifications(kind, since=began)) == ["timed"]


async def test_a_header_covers_one_publication(host):
    _, desk = await desks(host, "a")
    began = host.now()

    def body(flow):
        flow.context.publish(News(text="retained"), headers=[Retain()])
        flow.context.publish(News(text="timed"), headers=[TimeToLive(HOUR)])
        flow.context.publish(News(text="plain"))

    await turn(desk, body)
    assert texts(await desk.get_notifications(News)) == ["retained"]
    assert texts(await desk.get_notifications(News, since=began)) == ["retained", "timed"]


async def test_the_policy_of_a_type_is_read_at_publication(host):
    class Late(Note): ...

    _, desk = await desks(host, "a")
    await publish(desk, Late(text="before"))
    Retain()(Late)
    assert await desk.get_notifications(Late) == []
    await publish(desk, Late(text="after"))
    TimeToLive(0.001)(Late)
    [kept] = await desk.get_notifications("Late")
    assert (kept.value, kept.expires_at) == ({"text": "after"}, None)


@NoForwarding()
class Private(Note): ...


class Embedded(Flow):
    @on
    def note(self, event: Note) -> None: ...

    @on
    def private(self, event: Private) -> None: ...


class Outer(Flow):
    never = Channel(bool)

    @step(start=True, wait_for=never.for_one(), embeds=Embedded)
    def hold(self) -> Decision:
        return dead_end()


async def test_no_forwarding_works_on_a_type_and_in_a_header(host):
    await host.deploy(Outer, Embedded)
    outer = await host.start(Outer)
    await shows(outer, lambda view: view.steps and view.steps[0].flows)
    assert (await outer.send(Private(text="x"))).status == EventStatus.NOT_CONSUMED
    assert (await outer.send(Note(text="x"), headers=[NoForwarding()])).status == EventStatus.NOT_CONSUMED
    assert (await outer.send(Note(text="x"))).status == EventStatus.FORWARDED
    await outer.stop()


async def test_the_ways_to_publish_set_their_policies_and_the_ttl_of_the_type_wins(host):
    _, desk = await desks(host, "a")

    def body(flow):
        context = flow.context
        context.publish_retained(News(text="retained"))
        context.publish_retained(News(text="retained for a time"), headers=[TimeToLive(600)])
        context.publish_timed(News(text="timed"))
        context.publish_timed(News(text="timed longer"), timedelta(minutes=5))
        context.publish_timed(Alert(text="the type's"), 120)
        context.publish(Alert(text="the type's again"), headers=[TimeToLive(2 * HOUR)])
        context.publish_many([News(text="many 1"), News(text="many 2")], headers=[TimeToLive(180)])
        context.publish_many([Note(text="many 3")], headers=[Retain()])

    async with desk.watch() as watch:
        await turn(desk, body)
        seen = await first(watch, 9)
    assert [(each.value["text"], each.retained, lifetime(each)) for each in seen] == [
        ("retained", True, None),
        ("retained for a time", True, 10),
        ("timed", False, 1),
        ("timed longer", False, 5),
        ("the type's", False, 60),
        ("the type's again", False, 60),
        ("many 1", False, 3),
        ("many 2", False, 3),
        ("many 3", True, None),
    ]


async def test_a_request_gives_history_from_since_and_the_retained_values_of_any_age(host):
    _, desk = await desks(host, "a")
    await publish(desk, Price(text="old price"), Alert(text="old alert"))
    await host.sleep(0.01)
    since = host.now()
    await publish(desk, Alert(text="1"), News(text="transient"), Alert(text="2"))
    for _ in range(2):
        assert await desk.get_notifications(Price, Alert, News) == [Price(text="old price")]
        assert texts(await desk.get_notifications(Price, Alert, News, since=since)) == ["old price", "1", "2"]
        assert await desk.get_notifications(Alert, since=since) == [Alert(text="1"), Alert(text="2")]
    assert texts(await desk.get_notifications(Price, Alert, since=since + timedelta(days=1))) == ["old price"]


async def test_since_the_moment_of_a_notification_includes_it(host):
    _, desk = await desks(host, "a")
    began = host.now()
    for n in range(12):
        await publish(desk, Alert(text=str(n)))
    for each in await desk.get_notifications("Alert", since=began):
        assert each.id in [found.id for found in await desk.get_notifications("Alert", since=each.published_at)]


async def test_a_request_by_name_gives_envelopes(host):
    _, desk = await desks(host, "a")
    began = host.now()
    await publish(desk, Price(text="p"), Alert(text="a"))
    price, alert = await desk.get_notifications("Alert", "Price", "Unknown", since=began)
    assert (price.name, price.value, price.retained, price.expires_at) == ("Price", {"text": "p"}, True, None)
    assert (alert.name, alert.as_type(Alert), alert.retained) == ("Alert", Alert(text="a"), False)
    assert price.sequence < alert.sequence and price.id != alert.id
    assert [each.id for each in await host.client.reference(desk.id).get_notifications()] == [price.id]


async def test_a_request_waits_for_no_notification_or_handler_and_starts_no_flow(host):
    door, desk = await desks(host, "a")
    gate = door.hold("slow")
    sending = asyncio.create_task(desk.send(Note(text="slow")))
    await gate.reached()
    assert await desk.get_notifications(Price) == []
    gate.open()
    await sending
    with pytest.raises(FlowNotFound):
        await host.flow(Desk, "missing").get_notifications(Price)
    with pytest.raises(InvalidValue, match="time zone"):
        await desk.get_notifications(Price, since=host.now().replace(tzinfo=None))


async def test_an_expired_notification_is_unavailable_at_once_and_pruned_at_the_next_publication(host):
    _, desk = await desks(host, "a")
    began = host.now()
    await publish(desk, Flash(text="1"), Flash(text="2"), Alert(text="stays"))
    await host.sleep(1.01)
    assert texts(await desk.get_notifications(Flash, Alert, since=began)) == ["stays"]
    await publish(desk, News(text="transient"))
    assert (await desk.inspect()).notifications_stored == 1


async def test_an_idle_flow_prunes_within_a_minute():
    host = InMemory()
    _, desk = await desks(host, "a")
    await publish(desk, Alert(text="x"))
    await publish(desk, Price(text="x"), headers=[TimeToLive(2 * HOUR)])
    await host.sleep(HOUR + 60)
    assert (await desk.inspect()).notifications_stored == 1
    await host.sleep(HOUR)
    assert (await desk.inspect()).notifications_stored == 0
    await host.close()


async def test_an_idle_flow_prunes_by_a_timer_of_the_server(temporal):
    _, desk = await desks(temporal, "a")
    await publish(desk, Flash(text="x"), Price(text="stays"))

    async def stored():
        return (await desk.inspect()).notifications_stored

    await temporal.sleep(25)  # it is half a minute away, and polling would only load the server
    await eventually(stored, 1)


async def test_a_flow_sets_a_timer_only_when_it_has_something_to_prune(temporal):
    _, desk = await desks(temporal, "a")

    async def timers():
        [history] = await temporal.histories(desk.id)
        started = (event for event in history.events if event.event_type == EventType.EVENT_TYPE_TIMER_STARTED)
        return [event.timer_started_event_attributes.start_to_fire_timeout.seconds for event in started]

    await publish(desk, News(text="x"), Price(text="x"), Progress(text="x"))
    await desk.call(Desk.bump)
    assert await timers() == []
    await publish(desk, Alert(text="x"))
    [seconds] = await eventually(timers)
    assert HOUR - 60 < seconds <= HOUR + 60


async def test_transient_notifications_leave_nothing_in_the_carried_state(host):
    _, desk = await desks(host, "a")
    async with desk.watch(News, Progress) as watch:
        await publish(desk, *(kind(text="x" * 10_000) for kind in (News, Progress) * 5))
        await first(watch, 10)
    await host.continue_as_new(desk)
    view = await desk.inspect()
    assert view.notifications_stored == 0 and view.state_bytes < 10_000
