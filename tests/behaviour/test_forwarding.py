"""Events that travel down to embedded flows, and up to their parents."""

import asyncio

import pytest
from hosts import Gate, shows
from pydantic import BaseModel
from relatives import attribute_becomes, child_of, status_becomes

from flowpost import (
    Attribute,
    Channel,
    Decision,
    EventStatus,
    Flow,
    NoForwarding,
    dead_end,
    on,
    rpc,
    step,
)


class Shared(BaseModel):
    """Every level has a handler. The leaf's applies only while it listens."""

    text: str


class ForLeaf(Shared):
    pass


class ForRoot(Shared):
    pass


class Unwanted(Shared):
    pass


class Slow(Shared):
    pass


@NoForwarding()
class Local(Shared):
    pass


@NoForwarding()
class LocalToRoot(Shared):
    pass


class Level(Flow):
    seen = Attribute(list[str], default=[])


class Leaf(Level):
    enough = Channel(bool)

    @step(start=True, wait_for=enough.for_one())
    def listening(self) -> Decision:
        return dead_end()

    @on(during=listening)
    def shared(self, event: Shared) -> None:
        self.seen.append(event.text)

    @on(during=listening)
    def for_leaf(self, event: ForLeaf) -> None:
        self.seen.append(event.text)

    @on
    def local(self, event: Local) -> None:
        self.seen.append(event.text)

    @on
    async def slow(self, event: Slow) -> None:
        await self.context.get(Gate).wait()
        self.seen.append(event.text)


class Root(Level):
    @step(start=True, embeds=Leaf)
    def holding(self) -> Decision:
        return dead_end()

    @on
    def shared(self, event: Shared) -> None:
        self.seen.append(event.text)

    @on
    def for_root(self, event: ForRoot) -> None:
        self.seen.append(event.text)

    @on
    def local(self, event: Local) -> None:
        self.seen.append(event.text)

    @on
    def local_to_root(self, event: LocalToRoot) -> None:
        self.seen.append(event.text)


@pytest.fixture
async def pair(host, gate):
    await host.deploy(Root, dependencies=[gate])
    root = await host.start(Root)
    return root, await child_of(host, root, Leaf)


async def seen_at_rest(*flows):
    """What each flow has seen, once nothing is on its way down or back up."""
    for flow in (*flows, *reversed(flows)):
        await shows(flow, lambda view: not (view.outbox or view.calls_queued or view.call_running))
    return [(await flow.inspect()).attributes.get("seen", []) for flow in flows]


async def deafen(leaf):
    await leaf.publish(Leaf.enough, True)
    await shows(leaf, lambda view: view.steps, [])


async def test_the_child_goes_first_and_the_parent_answers_forwarded(pair):
    root, leaf = pair
    assert (await root.send(Shared(text="a"))).status == EventStatus.FORWARDED
    assert (await root.send(ForRoot(text="b"))).status == EventStatus.CONSUMED
    assert await seen_at_rest(root, leaf) == [["b"], ["a"]]


async def test_the_parent_does_not_wait_for_the_child(pair, gate):
    root, leaf = pair
    assert (await root.send(Slow(text="a"))).status == EventStatus.FORWARDED
    await gate.reached()
    assert [(lane.to, lane.next) for lane in (await root.inspect()).outbox] == [(leaf.id, "Slow")]
    gate.open()
    assert await seen_at_rest(root, leaf) == [[], ["a"]]


async def test_a_repeated_event_is_forwarded_once(pair):
    root, leaf = pair
    statuses = [(await root.send(Shared(text="a"), id="one")).status for _ in range(2)]
    assert statuses == [EventStatus.FORWARDED, EventStatus.DUPLICATED]
    assert await seen_at_rest(root, leaf) == [[], ["a"]]


async def test_an_event_that_comes_by_signal_is_forwarded(host, pair):
    root, leaf = pair
    await host.signal(root, "ForLeaf", {"text": "a"})
    await attribute_becomes(leaf, "seen", ["a"])


async def test_a_forwarded_event_that_the_child_does_not_consume_comes_back_once(pair):
    root, leaf = pair
    await deafen(leaf)
    assert (await root.send(Shared(text="a"))).status == EventStatus.FORWARDED
    assert await seen_at_rest(root, leaf) == [["a"], []]


async def test_an_event_sent_to_the_child_bubbles_up(pair):
    root, leaf = pair
    assert (await leaf.send(ForRoot(text="a"))).status == EventStatus.FORWARDED
    assert await seen_at_rest(root, leaf) == [["a"], []]


async def test_an_event_that_nobody_consumes_ends_as_one_dead_letter(pair):
    root, leaf = pair
    await deafen(leaf)
    await root.send(ForLeaf(text="a"))
    assert await seen_at_rest(root, leaf) == [[], []]
    letters = [*await root.dead_letters(), *await leaf.dead_letters()]
    assert [(each.name, each.value) for each in letters] == [("ForLeaf", {"text": "a"})]


async def test_an_event_that_no_member_accepts_is_not_consumed(pair):
    root, _ = pair
    assert (await root.send(Unwanted(text="a"))).status == EventStatus.NOT_CONSUMED


async def test_the_parent_takes_an_event_whose_child_has_closed(pair):
    root, leaf = pair
    await leaf.stop()
    await status_becomes(leaf, "stopped")
    await root.send(Shared(text="a"))
    await attribute_becomes(root, "seen", ["a"])


async def test_an_event_travels_through_a_level_that_has_no_handler_for_it(host):
    class Middle(Level):
        @step(start=True, embeds=Leaf)
        def holding(self) -> Decision:
            return dead_end()

    class Top(Root):
        @step(start=True, embeds=Middle)
        def holding(self) -> Decision:
            return dead_end()

    await host.deploy(Top)
    top = await host.start(Top)
    middle = await child_of(host, top, Middle)
    leaf = await child_of(host, middle, Leaf)
    await top.send(Shared(text="down"))
    await attribute_becomes(leaf, "seen", ["down"])
    await deafen(leaf)
    await top.send(Shared(text="down and up"))
    assert await seen_at_rest(top, middle, leaf) == [["down and up"], [], ["down"]]


async def test_an_event_sent_as_a_state_is_entered_reaches_the_new_child(host):
    await host.deploy(Root)
    root = host.flow(Root)
    assert (await root.send(Shared(text="a"))).status == EventStatus.FORWARDED
    assert await seen_at_rest(root, await child_of(host, root, Leaf)) == [[], ["a"]]


@pytest.mark.parametrize(("event", "headers"), [(Local, []), (Shared, [NoForwarding()])], ids=["type", "header"])
async def test_no_forwarding_keeps_an_event_from_going_down(pair, event, headers):
    root, leaf = pair
    assert (await root.send(event(text="a"), headers=headers)).status == EventStatus.CONSUMED
    assert await seen_at_rest(root, leaf) == [["a"], []]


@pytest.mark.parametrize(("event", "headers"), [(LocalToRoot, []), (ForRoot, [NoForwarding()])], ids=["type", "header"])
async def test_no_forwarding_keeps_an_event_from_going_up(pair, event, headers):
    root, leaf = pair
    assert (await leaf.send(event(text="a"), headers=headers)).status == EventStatus.NOT_CONSUMED
    assert await seen_at_rest(root, leaf) == [[], []]


async def test_no_forwarding_holds_for_events_that_come_by_signal(host, pair):
    root, leaf = pair
    await host.signal(root, "Local", {"text": "by type"})
    await host.signal(root, "Shared", {"text": "by option"}, {"no_forwarding": True})
    await attribute_becomes(root, "seen", ["by type", "by option"])
    assert await seen_at_rest(leaf) == [[]]


async def test_no_forwarding_does_not_affect_watchers_or_subscribers(host):
    class Publisher(Flow):
        @rpc
        def announce(self) -> None:
            self.context.publish(Local(text="type"))
            self.context.publish(Shared(text="header"), headers=[NoForwarding()])

    class Subscriber(Level):
        @rpc
        async def follow(self, id: str) -> None:
            await self.context.subscribe(Local, Publisher, id)
            await self.context.subscribe(Shared, Publisher, id)

        @on
        def local(self, event: Local) -> None:
            self.seen.append(event.text)

        @on
        def shared(self, event: Shared) -> None:
            self.seen.append(event.text)

    await host.deploy(Publisher, Subscriber)
    publisher, subscriber = await host.start(Publisher), await host.start(Subscriber)
    await subscriber.call(Subscriber.follow, publisher.id)
    async with publisher.watch(Local, Shared) as events:
        await publisher.call(Publisher.announce)
        assert [(await anext(events)).text for _ in range(2)] == ["type", "header"]
    await attribute_becomes(subscriber, "seen", ["type", "header"])


async def test_no_event_is_lost_or_reordered_while_both_continue_as_new(host, pair):
    root, leaf = pair
    down, up = [], []

    async def churn():
        for flow in (root, leaf, root, leaf):
            await host.continue_as_new(flow)

    churning = asyncio.create_task(churn())
    while not churning.done() or len(down) < 3:
        down.append(f"down {len(down)}")
        up.append(f"up {len(up)}")
        await asyncio.gather(root.send(Shared(text=down[-1])), leaf.send(ForRoot(text=up[-1])))
    await churning
    assert await seen_at_rest(root, leaf) == [up, down]


async def test_a_delivery_under_way_survives_both_continuing_as_new(host, pair, gate):
    root, leaf = pair
    await root.send(Slow(text="a"))
    await root.send(Shared(text="b"))
    await gate.reached()
    await host.continue_as_new(root)
    await host.continue_as_new(leaf)
    gate.open()
    assert await seen_at_rest(root, leaf) == [[], ["a", "b"]]
    assert gate.arrivals == 1
