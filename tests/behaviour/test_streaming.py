"""`feed`, `stream`, streamed steps and `checkpoint`."""

import asyncio

import pytest
from hosts import Gate, eventually, shows, states
from pydantic import BaseModel
from relatives import attribute_becomes, status_becomes

from flowpost import (
    Attribute,
    Channel,
    Decision,
    EventStatus,
    Flow,
    FlowFailed,
    InvalidValue,
    Retry,
    Timer,
    dead_end,
    go_to,
    graceful_complete,
    on,
    query,
    step,
)

HOLD = -1


class Added(BaseModel):
    number: int


class HandOver(BaseModel):
    number: int


class Remark(BaseModel):
    text: str
    fails: bool = False


class Adder(Flow):
    """Its step is streamed only for an input that came by `stream`."""

    numbers = Channel(int)
    added = Attribute(list[int], default=[])
    remarks = Attribute(list[str], default=[])

    @step(start=True, wait_for=numbers.for_one())
    async def add(self) -> Decision:
        [number] = self.numbers.results
        self.added.append(number)
        self.context.publish(Added(number=number))
        if number == HOLD:
            await self.context.get(Gate).wait()
        return go_to(self.add)

    @on
    def hand_over(self, event: HandOver) -> None:
        self.numbers.publish(event.number)

    @on
    def remark(self, remark: Remark) -> None:
        self.context.publish(remark)
        self.context.stage_send(Added(number=0))
        if remark.fails:
            raise RuntimeError("no")

    @on
    def staged(self, event: Added) -> None:
        self.remarks.append("staged")

    @query
    def so_far(self) -> list[int]:
        return self.added


class StreamedAdder(Adder):
    @step(start=True, wait_for=Adder.numbers.for_one(), streamed=True)
    async def add(self) -> Decision:
        return await Adder.add.function(self)


@pytest.fixture
async def adder(host, gate):
    await host.deploy(Adder, StreamedAdder, dependencies=[gate])
    return await host.start(Adder)


async def hold(adder, gate):
    await adder.stream(Adder.numbers, HOLD)
    await gate.reached()


async def test_feed_runs_to_completion_and_returns_what_was_published(host):
    class Countdown(Flow):
        numbers = Channel(int)

        @step(start=True, wait_for=numbers.for_one())
        def begin(self) -> Decision:
            return go_to(self.count, self.numbers.results[0])

        @step
        def count(self, number: int) -> Decision:
            self.context.publish(Added(number=number))
            self.context.start(self.rest)
            return go_to(self.count, number - 1) if number > 1 else go_to(self.begin)

        @step(wait_for=Timer(hours=1))
        def rest(self) -> Decision:
            return dead_end()

    await host.deploy(Countdown)
    countdown = await host.start(Countdown)
    for start in (3, 1):
        fed = await countdown.feed(Countdown.numbers, start)
        assert fed.status == EventStatus.CONSUMED
        assert [each.as_type(Added).number for each in fed.notifications] == list(range(start, 0, -1))
        assert {state for _, state in states(await countdown.inspect())} == {"waiting"}


async def test_feed_waits_for_a_slow_step_even_across_continue_as_new(host, adder, gate):
    feeding = asyncio.create_task(adder.feed(Adder.numbers, HOLD))
    await gate.reached()
    await host.continue_as_new(adder)
    assert not feeding.done()
    gate.open()
    assert [each.value for each in (await feeding).notifications] == [{"number": HOLD}]


async def test_feed_returns_when_its_input_closes_the_flow(host):
    class Once(Flow):
        numbers = Channel(int)

        @step(start=True, wait_for=numbers.for_one())
        def finish(self) -> Decision:
            self.context.publish(Added(number=self.numbers.results[0]))
            return graceful_complete()

    await host.deploy(Once)
    once = await host.start(Once)
    assert [each.value for each in (await once.feed(Once.numbers, 7)).notifications] == [{"number": 7}]
    await status_becomes(once, "completed")
    assert (await once.feed(Once.numbers, 8)).status == EventStatus.UNDELIVERED
    assert (await once.stream(Once.numbers, 8)).status == EventStatus.UNDELIVERED


async def test_feed_returns_the_publications_of_a_streamed_step(host, adder):
    streamed = await host.start(StreamedAdder)
    assert [each.value for each in (await streamed.feed(Adder.numbers, 7)).notifications] == [{"number": 7}]


async def test_a_repeated_feed_or_stream_takes_effect_once(adder):
    statuses = [(await adder.feed(Adder.numbers, 1, id="fed")).status for _ in range(2)]
    assert statuses == [EventStatus.CONSUMED, EventStatus.DUPLICATED]
    for number, id in [(2, "streamed"), (2, "streamed"), (3, "last")]:
        await adder.stream(Adder.numbers, number, id=id)
    await attribute_becomes(adder, "added", [1, 2, 3])


async def test_an_input_of_the_wrong_type_is_refused(adder):
    for offer in (adder.feed, adder.stream):
        with pytest.raises(InvalidValue):
            await offer(Adder.numbers, "seven")


async def test_stream_answers_accepted_without_waiting_for_the_work(adder, gate):
    for number in (HOLD, 1):
        assert (await adder.stream(Adder.numbers, number)).status == EventStatus.ACCEPTED
    await gate.reached()
    assert await adder.call(Adder.so_far) == []
    gate.open()
    await attribute_becomes(adder, "added", [HOLD, 1])


@pytest.mark.parametrize("streamed_by", ["the step", "the input"])
async def test_a_streamed_turn_publishes_before_its_state_is_stored(host, adder, gate, streamed_by):
    flow = adder if streamed_by == "the input" else await host.start(StreamedAdder)
    async with flow.watch(Added) as events:
        await (flow.stream if streamed_by == "the input" else flow.publish)(Adder.numbers, HOLD)
        assert await anext(events) == Added(number=HOLD)
    assert await flow.call(Adder.so_far) == []


async def test_streamed_work_keeps_its_order_and_count_across_continue_as_new(host, adder):
    async with adder.watch(Added) as events:
        await asyncio.gather(*(adder.stream(Adder.numbers, number) for number in range(100)))
        await host.continue_as_new(adder)
        assert [(await anext(events)).number for _ in range(100)] == list(range(100))
    await attribute_becomes(adder, "added", list(range(100)))


async def test_many_streamed_turns_are_stored_together(temporal):
    await temporal.deploy(Adder)
    adder = await temporal.start(Adder)
    await asyncio.gather(*(adder.stream(Adder.numbers, number) for number in range(300)))
    await attribute_becomes(adder, "added", list(range(300)))
    events = [event for history in await temporal.histories(adder.id) for event in history.events]
    assert sum(event.HasField("activity_task_completed_event_attributes") for event in events) < 100


async def test_streamed_work_and_events_lose_none_of_each_other_s_updates(host):
    class Contended(StreamedAdder):
        @on
        def hand_over(self, event: HandOver) -> None:
            self.added.append(event.number)

    await host.deploy(Contended)
    flow = await host.start(Contended)
    await asyncio.gather(*(flow.stream(Adder.numbers, number) for number in range(60)))
    for number in range(60, 65):
        await flow.send(HandOver(number=number))
    await shows(flow, lambda view: sorted(view.attributes["added"]), list(range(65)))


async def test_a_streamed_turn_that_fails_is_retried_without_those_before_it(host):
    class Fragile(Adder):
        @step(start=True, wait_for=Adder.numbers.for_one(), streamed=True, retry=Retry(initial_interval=0))
        async def add(self) -> Decision:
            runs = self.context.get(list)
            runs += self.numbers.results
            if runs == [0, 1, 2]:
                raise RuntimeError("once")
            return await Adder.add.function(self)

    runs = []
    await host.deploy(Fragile, dependencies=[runs])
    fragile = await host.start(Fragile)
    await asyncio.gather(*(fragile.stream(Adder.numbers, number) for number in range(5)))
    await attribute_becomes(fragile, "added", [0, 1, 2, 3, 4])
    assert runs == [0, 1, 2, 2, 3, 4]


async def test_a_streamed_step_cannot_stage_a_send(host):
    class Staging(Flow):
        @step(start=True, streamed=True, retry=Retry(max_attempts=1))
        def begin(self) -> Decision:
            self.context.stage_send(Added(number=1))
            return dead_end()

    await host.deploy(Staging)
    with pytest.raises(FlowFailed, match="is streamed, so it has no commit to stage a send for"):
        await (await host.start(Staging)).result()


async def test_a_step_cannot_stage_a_send_for_a_streamed_input(host):
    class Staging(Flow):
        numbers = Channel(int)

        @step(start=True, wait_for=numbers.for_one(), retry=Retry(max_attempts=1))
        def take(self) -> Decision:
            self.context.stage_send(Added(number=1))
            return dead_end()

    await host.deploy(Staging)
    flow = await host.start(Staging)
    await flow.stream(Staging.numbers, 1)
    with pytest.raises(FlowFailed, match="is streamed, so it has no commit to stage a send for"):
        await flow.result()


async def test_other_turns_keep_the_outbox_and_store_no_streamed_work(adder, gate):
    await hold(adder, gate)
    async with adder.watch(Remark) as remarks:
        assert (await adder.send(Remark(text="lost", fails=True))).status == EventStatus.FAILED
        assert (await adder.send(Remark(text="kept"))).status == EventStatus.CONSUMED
        assert (await anext(remarks)).text == "kept"
    await shows(adder, lambda view: view.attributes, {"added": [], "remarks": ["staged"]})


async def test_send_waits_neither_for_streamed_work_nor_for_what_it_hands_over(adder, gate):
    await hold(adder, gate)
    assert (await adder.send(HandOver(number=1))).status == EventStatus.CONSUMED
    assert await adder.call(Adder.so_far) == []
    gate.open()
    await attribute_becomes(adder, "added", [HOLD, 1])


async def test_feed_is_rejected_while_streamed_work_is_under_way(adder, gate):
    await hold(adder, gate)
    assert (await adder.feed(Adder.numbers, 1)).status == EventStatus.REJECTED
    gate.open()
    await attribute_becomes(adder, "added", [HOLD])
    assert (await adder.feed(Adder.numbers, 2)).status == EventStatus.CONSUMED
    assert await adder.call(Adder.so_far) == [HOLD, 2]


async def test_checkpoint_stores_finished_work_and_does_not_wait_for_the_rest(adder, gate):
    await asyncio.gather(*(adder.stream(Adder.numbers, number) for number in (1, 2, 3, HOLD, 4)))
    await gate.reached()
    await adder.checkpoint()
    assert await adder.call(Adder.so_far) == [1, 2, 3]


async def test_checkpoint_covers_all_that_a_watcher_has_seen_finish(adder):
    async with adder.watch(Added) as events:
        await asyncio.gather(*(adder.stream(Adder.numbers, number) for number in range(200)))
        async for event in events:
            if event.number == 50:
                break
    await adder.checkpoint()
    assert (await adder.call(Adder.so_far))[:50] == list(range(50))


async def test_checkpoint_returns_when_nothing_is_streamed(adder):
    await adder.checkpoint()
    await eventually(lambda: adder.call(Adder.so_far), [])
