"""When a wait is ready, what it takes, and who is served first."""

import asyncio

import pytest
from hosts import shows, states

from flowpost import (
    Attribute,
    AttributeMap,
    Channel,
    Decision,
    DefinitionError,
    Flow,
    InvalidValue,
    Timer,
    dead_end,
    go_to,
    graceful_complete,
    rpc,
    step,
)
from flowpost.model import limits


class Waits(Flow):
    a = Channel(int)
    b = Channel(int)
    taken = AttributeMap(tuple[list[int], list[int], bool])

    WAITS = {
        "one": a.for_one(),
        "another": a.for_one(),
        "three": a.for_n(3),
        "2 or more": a.at_least(2),
        "up to 2": a.at_most(2),
        "2 to 3": a.at_least_at_most(2, 3),
        "batch": a.for_batch(3, within=3600),
        "quick batch": a.for_batch(3, within=0.2),
        "slower batch": a.for_batch(3, within=1),
        "a and b": a.for_one() & b.for_one(),
        "a or b": a.for_one() | b.for_one(),
        "b or a": b.for_one() | a.for_one(),
        "a twice": a.at_least_at_most(1, 3) & a.for_n(2),
        "nested": (a.for_n(2) & b.for_one()) | (b.for_n(2) & (Timer(days=1) | a.for_one())),
        "a or timer": a.for_one() | Timer(milliseconds=200),
        "a and timer": a.for_one() & Timer(milliseconds=200),
        "a or no time": a.for_one() | Timer(),
    }

    @step
    def take(self, name: str) -> Decision:
        self.taken[name] = (self.a.results, self.b.results, self.context.timer_fired)
        return dead_end()

    @take.wait_for
    def _(self, name: str):
        return self.WAITS[name]

    @rpc
    def wait(self, name: str) -> None:
        self.context.start(self.take, name, key=name)

    @rpc
    def fill(self, values: tuple[list[int], list[int]]) -> None:
        for channel, some in zip((self.a, self.b), values, strict=True):
            for value in some:
                channel.publish(value)


@pytest.fixture
async def flow(host):
    await host.deploy(Waits)
    return await host.start(Waits)


async def taken(flow, name):
    return tuple(await shows(flow, lambda view: view.attributes["taken"].get(name)))


async def left(flow):
    return tuple([[m.value for m in await flow.pending_messages(channel)] for channel in (Waits.a, Waits.b)])


@pytest.mark.parametrize(
    ("name", "too_few", "then", "takes", "leaves"),
    [
        ("one", ([], [9]), ([1, 2], []), ([1], []), ([2], [9])),
        ("three", ([1, 2], []), ([3, 4], []), ([1, 2, 3], []), ([4], [])),
        ("2 or more", ([1], []), ([2, 3, 4], []), ([1, 2, 3, 4], []), ([], [])),
        ("2 to 3", ([1], []), ([2, 3, 4], []), ([1, 2, 3], []), ([4], [])),
        ("batch", ([1, 2], []), ([3, 4], []), ([1, 2, 3], []), ([4], [])),
        ("a and b", ([1, 2], []), ([], [8, 9]), ([1], [8]), ([2], [9])),
        ("a or b", ([], []), ([1], [9]), ([1], []), ([], [9])),
        ("b or a", ([], []), ([1], [9]), ([], [9]), ([1], [])),
        ("a twice", ([1, 2], []), ([3, 4, 5, 6], []), ([1, 2, 3, 4, 5], []), ([6], [])),
        ("nested", ([], [8, 9]), ([1], []), ([1], [8, 9]), ([], [])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_wait_takes_nothing_until_it_is_ready_and_then_its_share(flow, name, too_few, then, takes, leaves):
    await flow.call(Waits.fill, too_few)
    await flow.call(Waits.wait, name)
    assert (states(await flow.inspect()), await left(flow)) == ([("take", "waiting")], too_few)
    await flow.call(Waits.fill, then)
    assert await taken(flow, name) == (*takes, False)
    assert await left(flow) == leaves


@pytest.mark.parametrize(
    ("name", "queued", "takes", "timer_fired"),
    [
        ("up to 2", [], [], False),
        ("up to 2", [1, 2, 3], [1, 2], False),
        ("quick batch", [1, 2], [1, 2], False),
        ("a or timer", [], [], True),
        ("a and timer", [1], [1], True),
        ("a or no time", [1], [1], False),
    ],
)
async def test_some_waits_end_without_a_further_message(flow, name, queued, takes, timer_fired):
    await flow.call(Waits.fill, (queued, []))
    await flow.call(Waits.wait, name)
    assert await taken(flow, name) == (takes, [], timer_fired)


async def test_a_batch_counts_its_time_from_the_oldest_message_and_not_from_the_wait(flow_host):
    flow = flow_host.flow(Waits, "waits")
    await flow.start()
    await flow.call(Waits.wait, "batch")
    await flow_host.advance(hours=5)
    await flow.publish(Waits.a, 1)
    await flow_host.advance(minutes=40)
    await flow.publish(Waits.a, 2)
    await flow_host.advance(minutes=19)
    assert await left(flow) == ([1, 2], [])
    await flow_host.advance(minutes=1)
    assert (await flow.inspect()).attributes["taken"] == {"batch": [[1, 2], [], False]}


async def test_a_batch_whose_oldest_message_is_overdue_is_ready_as_its_wait_begins(host, flow):
    await flow.call(Waits.fill, ([1], []))
    await host.sleep(1.01)
    await flow.call(Waits.wait, "slower batch")
    assert ("take", "waiting") not in states(await flow.inspect())
    assert await taken(flow, "slower batch") == ([1], [], False)


async def test_the_step_that_began_to_wait_first_is_served_first_and_alone(host, flow):
    await flow.call(Waits.wait, "one")
    await flow.call(Waits.wait, "another")
    await host.continue_as_new(flow)
    await flow.publish(Waits.a, 1)
    assert await taken(flow, "one") == ([1], [], False)
    assert [(each.key, each.state) for each in (await flow.inspect()).steps] == [("another", "waiting")]
    await flow.publish(Waits.a, 2)
    assert await taken(flow, "another") == ([2], [], False)


async def test_a_step_that_needs_more_is_passed_over_and_keeps_its_place(flow):
    await flow.call(Waits.wait, "three")
    await flow.call(Waits.wait, "one")
    await flow.call(Waits.fill, ([1], []))
    assert await taken(flow, "one") == ([1], [], False)
    [starving] = (await flow.inspect()).steps
    assert (starving.state, starving.waits_for) == ("waiting", "3 messages on a")

    await flow.call(Waits.wait, "another")
    await flow.call(Waits.fill, ([2, 3, 4, 5], []))
    assert await taken(flow, "three") == ([2, 3, 4], [], False)
    assert await taken(flow, "another") == ([5], [], False)


@pytest.mark.parametrize(
    "write",
    [
        lambda channel: channel.for_n(0),
        lambda channel: channel.for_n(-1),
        lambda channel: channel.for_n(1.5),
        lambda channel: channel.at_least(-1),
        lambda channel: channel.at_most(0),
        lambda channel: channel.at_least_at_most(3, 2),
        lambda channel: channel.for_batch(0, within=1),
        lambda channel: channel.for_batch(2, within=-1),
        lambda channel: channel.for_one() | Timer(seconds=-1),
        lambda channel: channel.for_one() | channel,
        lambda channel: channel.for_one() or channel.for_n(2),
    ],
)
def test_an_impossible_wait_is_refused_where_it_is_written(write):
    with pytest.raises((DefinitionError, InvalidValue)):
        write(Channel(int))


class Bulk(Flow[None, list[list[str]]]):
    texts = Channel(str)
    go = Channel(bool)
    batches = Attribute(list[list[str]], default=[])

    @step(start=True, wait_for=go.for_one())
    def begin(self) -> Decision:
        return go_to(self.take)

    @step(wait_for=texts.at_least(1))
    def take(self) -> Decision:
        self.batches.append([text.strip() for text in self.texts.results])
        return go_to(self.take) if self.texts.size else graceful_complete(self.batches)


async def test_all_stops_at_one_turns_input_and_the_rest_stays_queued(host):
    await host.deploy(Bulk)
    flow = await host.start(Bulk)
    await asyncio.gather(*(flow.publish(Bulk.texts, letter.ljust(limits.MIB * 2 // 9)) for letter in "abcdef"))
    await flow.publish(Bulk.go, True)
    assert await flow.result() == [list("abcd"), list("ef")]
