"""At each stated limit a flow makes progress. Just past it there is a clear refusal, and the flow goes on."""

import asyncio
import json
from typing import Any

import pytest
from hosts import InMemory, eventually, shows
from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    CallFailed,
    Channel,
    ChannelMap,
    Decision,
    Flow,
    LimitExceeded,
    Retry,
    dead_end,
    go_to,
    go_to_many,
    graceful_complete,
    on,
    query,
    rpc,
    step,
)
from flowpost.model import limits
from flowpost.model.limits import KIB

LARGEST = "x" * (limits.VALUE_BYTES - 2)  # the quotes count
BULKY = "x" * 200_000


class Note(BaseModel):
    text: str = ""


class Many(BaseModel):
    count: int
    size: int = 0
    first: int = 0


class Absent(Flow[int]):
    """It needs an input, so no event starts it, and sends to it stay pending."""

    @step(start=True)
    def begin(self, n: int) -> Decision:
        return dead_end()

    @on
    def note(self, note: Note) -> None: ...


class Box(Flow):
    items = Channel(str)
    anything = Channel(Any)
    never = Channel(int)
    keyed = ChannelMap(str)
    entries = AttributeMap(str)
    calls = Attribute(int, default=0)

    @rpc
    def count(self) -> int:
        self.calls += 1
        return self.calls

    @rpc
    def echo(self, value: Any) -> Any:
        return value

    @rpc
    def make(self, size: int) -> str:
        self.calls += 1
        return "x" * size

    @query
    def peek(self, size: int) -> str:
        return "x" * size

    @rpc
    def complain(self, size: int) -> None:
        raise ValueError("x" * size)

    @rpc
    def keep(self, many: Many) -> None:
        for n in range(many.first, many.first + many.count):
            self.entries[str(n)] = "x" * many.size

    @rpc
    def announce(self, many: Many) -> None:
        for _ in range(many.count):
            self.context.publish_timed(Note(text="x" * many.size), 3600)

    @rpc
    def fill(self, many: Many) -> None:
        for _ in range(many.count):
            self.items.publish("x" * many.size)

    @rpc
    def spread(self, many: Many) -> None:
        for n in range(many.first, many.first + many.count):
            self.keyed[str(n).zfill(many.size)].publish("")

    @rpc
    def stage(self, many: Many) -> None:
        absent = self.context.locate(Absent, self.context.flow_id + "!")
        for _ in range(many.count):
            absent.stage_send(Note(text="x" * many.size))

    @rpc
    def launch(self, many: Many) -> None:
        for _ in range(many.count):
            self.context.start(self.idle, "x" * many.size)

    @step(wait_for=never.for_one())
    def idle(self, text: str) -> Decision:
        return dead_end()


@pytest.fixture(params=["memory", "temporal"])
def host_kind(request):
    """Replaying megabytes for every task would take minutes."""
    return request.param, None if request.param == "memory" else request.getfixturevalue("connection")


@pytest.fixture
async def box(host):
    """Whatever a test has done to it, it must still continue as new, take a call and close."""
    await host.deploy(Box, Absent)
    box = await host.start(Box)
    yield box
    await host.continue_as_new(box)
    assert await box.call(Box.echo, "alive") == "alive"
    await box.stop()
    await shows(box, lambda view: view.status, "stopped")
    if courier := (await box.inspect()).courier:
        await host.terminate(host.client.reference(courier))


def refused(limit):
    return pytest.raises(LimitExceeded, match=rf"[\d,]+ \w+, and the limit is {limit:,}")


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


async def test_a_message_may_be_as_large_as_a_value(box):
    await box.publish(Box.items, LARGEST)
    with refused(limits.VALUE_BYTES):
        await box.publish(Box.items, LARGEST + "x")
    await shows(box, lambda view: view.channels["items"], 1)
    assert [message.value for message in await box.pending_messages(Box.items)] == [LARGEST]


async def test_a_raw_signal_that_is_too_large_becomes_a_dead_letter(host, box):
    for text in (LARGEST + "x", "x" * 1_900_000, LARGEST):
        await host.signal(box, "items", text)
    await shows(box, lambda view: (view.channels["items"], view.dead_letter_count), (1, 2))
    assert all(f"the limit is {limits.VALUE_BYTES:,}" in letter.reason for letter in await box.dead_letters())


async def test_a_result_that_is_too_large_fails_its_turn(box):
    for handler in (Box.make, Box.peek):
        assert await box.call(handler, len(LARGEST)) == LARGEST
        with refused(limits.VALUE_BYTES):
            await box.call(handler, len(LARGEST) + 1)
    assert await box.call(Box.count) == 2


async def test_nesting_has_a_limit(host, box):
    deepest = nested(limits.VALUE_DEPTH)
    assert await box.call(Box.echo, deepest) == deepest
    with pytest.raises(LimitExceeded, match="nested"):
        await box.call(Box.echo, [deepest])
    await host.signal(box, "anything", [deepest])
    await host.signal(box, "anything", deepest)
    await shows(box, lambda view: (view.channels["anything"], view.dead_letter_count), (1, 1))
    assert [message.value for message in await box.pending_messages(Box.anything)] == [deepest]


async def test_ids_and_keys_have_a_longest_length(box):
    longest = "é" * limits.NAME_LENGTH
    assert await box.publish(Box.keyed[longest], "", id=longest) == longest
    await box.delete_message(Box.keyed[longest], longest)
    with refused(limits.NAME_LENGTH):
        await box.publish(Box.items, "", id=longest + "é")
    with refused(limits.NAME_LENGTH):
        await box.publish(Box.keyed[longest + "é"], "")


async def test_a_long_error_is_cut(box):
    with pytest.raises(CallFailed) as raised:
        await box.call(Box.complain, 5_000_000)
    assert raised.value.failure.message == "x" * limits.ERROR_LENGTH


async def test_attributes_and_notifications_share_one_limit(box):
    await box.call(Box.keep, Many(count=3, size=255 * KIB))
    await box.call(Box.announce, Many(count=1, size=255 * KIB))
    for handler in (Box.keep, Box.announce):
        with refused(limits.STATE_BYTES):
            await box.call(handler, Many(count=1, size=5 * KIB, first=3))
    await box.call(Box.keep, Many(count=1))
    await box.call(Box.keep, Many(count=1, size=5 * KIB, first=3))


async def test_the_effects_of_one_turn_have_a_limit(box):
    await box.call(Box.fill, Many(count=6, size=255 * KIB))
    with refused(limits.TURN_EFFECTS_BYTES):
        await box.call(Box.fill, Many(count=7, size=220 * KIB))
    assert (await box.inspect()).channels["items"] == 6


async def test_the_outbox_has_a_limit_in_bytes(box):
    for _ in range(4):
        await box.call(Box.stage, Many(count=4, size=255 * KIB))
    with refused(limits.OUTBOX_BYTES):
        await box.call(Box.stage, Many(count=1, size=16 * KIB))
    assert [lane.pending for lane in (await box.inspect()).outbox] == [16]


async def test_an_outbox_full_of_small_sends_refuses_more(box):
    staged = 0
    with pytest.raises(LimitExceeded, match="The outbox"):
        while staged <= limits.OUTBOX_SENDS:
            await box.call(Box.stage, Many(count=2_000))
            staged += 2_000
    assert [lane.pending for lane in (await box.inspect()).outbox] == [staged]
    assert staged >= 10_000


async def test_unfinished_steps_have_a_limit(box):
    for _ in range(5):
        await box.call(Box.launch, Many(count=limits.EXECUTIONS // 5))
    with refused(limits.EXECUTIONS):
        await box.call(Box.launch, Many(count=1))
    assert (await box.inspect()).step_count == limits.EXECUTIONS


async def test_the_inputs_of_unfinished_steps_have_a_limit(box):
    for _ in range(4):
        await box.call(Box.launch, Many(count=4, size=255 * KIB))
    with refused(limits.EXECUTION_BYTES):
        await box.call(Box.launch, Many(count=1, size=16 * KIB))
    assert (await box.inspect()).step_count == 16


class Laden(Box):
    @rpc
    def grab(self) -> None:
        self.context.start(self.hold)

    @step(wait_for=Box.items.for_n(4), retry=Retry(initial_interval=3600))
    def hold(self) -> Decision:
        raise RuntimeError("so that it keeps its messages")


async def test_a_flow_that_carries_a_very_large_state_still_takes_messages(temporal):
    """Each run's history is large from its start, which mustn't be taken for a backlog with no worker."""
    await temporal.deploy(Laden)
    flow = await temporal.start(Laden)
    for _ in range(4):
        await flow.call(Laden.launch, Many(count=4, size=250 * KIB))
        await flow.call(Laden.fill, Many(count=4, size=250 * KIB))
        await flow.call(Laden.grab)
    await flow.call(Laden.keep, Many(count=4, size=250 * KIB))
    await shows(flow, lambda view: view.state_bytes > 8_500 * KIB and view.channels["items"] == 0)
    await temporal.continue_as_new(flow)
    for _ in range(40):
        await flow.publish(Laden.items, LARGEST)
        await flow.checkpoint()
    assert (await flow.inspect()).channels["items"] == 40


async def test_keys_with_messages_have_a_limit(box):
    await box.call(Box.spread, Many(count=limits.CHANNEL_KEYS - 1))
    await asyncio.gather(*(box.publish(Box.keyed[key], "") for key in ("last", "more")))
    with refused(limits.CHANNEL_KEYS):
        await box.call(Box.spread, Many(count=1, first=limits.CHANNEL_KEYS))
    await box.call(Box.spread, Many(count=1))
    [letter] = await box.dead_letters()
    assert (letter.name, letter.error.type) == ("keyed/more", "LimitExceeded")


async def test_the_names_of_keys_have_a_limit(box):
    await box.call(Box.spread, Many(count=1_270, size=limits.NAME_LENGTH))
    with refused(256 * KIB):
        await box.call(Box.spread, Many(count=3, size=limits.NAME_LENGTH, first=1_270))


async def test_the_oldest_receipt_makes_room(box):
    assert await box.call(Box.count, id="first") == 1
    await asyncio.gather(*(box.publish(Box.items, "", id=str(n)) for n in range(limits.RECEIPTS - 1)))
    assert await box.call(Box.count, id="first") == 1
    await box.publish(Box.items, "", id="one more")
    assert await box.call(Box.count, id="first") == 2


async def test_a_receipt_lasts_for_its_window():
    host = InMemory()
    await host.deploy(Box)
    box = await host.start(Box)
    await box.call(Box.count, id="first")
    await host.sleep(limits.RECEIPT_SECONDS - 600)
    assert await box.call(Box.count, id="first") == 1
    await host.sleep(601)
    assert await box.call(Box.count, id="first") == 2
    await host.close()


async def test_a_repeat_whose_response_was_dropped_has_no_effect(box):
    for id in "abc":
        await box.call(Box.make, len(BULKY), id=id)
    with pytest.raises(LimitExceeded, match="it took effect"):
        await box.call(Box.make, len(BULKY), id="a")
    assert await box.call(Box.make, len(BULKY), id="c") == BULKY
    assert await box.call(Box.count) == 4


@pytest.mark.parametrize("clients", [1, 30])
async def test_thirty_large_answers_at_once_all_arrive(host, box, clients):
    handles = [host.new_client().flow(Box, box.id) for _ in range(clients)] * (30 // clients)
    assert await asyncio.gather(*(handle.call(Box.make, len(BULKY)) for handle in handles)) == [BULKY] * 30
    assert await box.call(Box.count) == 31


async def test_thirty_large_calls_at_once_all_return(host, box):
    handles = [host.new_client().flow(Box, box.id) for _ in range(30)]
    assert await asyncio.gather(*(handle.call(Box.echo, BULKY) for handle in handles)) == [BULKY] * 30


class Fan(Flow[None, list[int]]):
    parts = Channel(str)
    taken = Attribute(list[int], default=[])

    @step(start=True)
    def fork(self) -> Decision:
        return go_to_many(*(go_to(self.produce) for _ in range(30)))

    @step
    def produce(self) -> Decision:
        self.parts.publish(BULKY)
        return dead_end()

    @rpc
    def collect(self) -> None:
        self.context.start(self.take)

    @step(wait_for=parts.at_least(1))
    def take(self) -> Decision:
        self.taken.append(len(self.parts.results))
        return graceful_complete(self.taken) if sum(self.taken) == 30 else go_to(self.take)


async def test_thirty_large_steps_at_once_commit_and_are_taken_a_turn_at_a_time(host):
    await host.deploy(Fan)
    fan = await host.start(Fan)
    await shows(fan, lambda view: view.channels["parts"], 30)
    await fan.call(Fan.collect)
    assert await fan.result() == [limits.TURN_INPUT_BYTES // len(BULKY)] * 6


class Greedy(Flow):
    parts = Channel(str)

    @step(start=True, wait_for=parts.for_n(12))
    def take(self) -> Decision:
        return graceful_complete()


async def test_a_wait_for_more_than_a_turn_can_hold_shows_why(host):
    await host.deploy(Greedy)
    greedy = await host.start(Greedy)
    for _ in range(12):
        await greedy.publish(Greedy.parts, BULKY)

    async def errors():
        return [each.error for each in (await greedy.inspect()).steps if each.error]

    [error] = await eventually(errors)
    assert "LimitExceeded" in error
