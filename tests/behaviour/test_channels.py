"""Publishing, order, and what becomes of the messages of a cancelled step."""

import asyncio

import pytest
from hosts import Gate, eventually, shows, states

from flowpost import (
    Attribute,
    CallFailed,
    Channel,
    ChannelMessage,
    Decision,
    Flow,
    FlowNotFound,
    FlowStopped,
    InvalidValue,
    UsageError,
    WrongFlowType,
    dead_end,
    go_to,
    rpc,
    step,
)


class Mailbox(Flow):
    letters = Channel(str, name="post")
    approved = Channel(str, private=True)
    read = Attribute(list[tuple[str, str]], default=[])

    @step(wait_for=letters.for_one())
    def take(self) -> Decision:
        self.read += [(message.id, message.value) for message in self.letters.messages]
        return go_to(self.take)

    @step(wait_for=letters.for_n(2))
    async def hold(self) -> Decision:
        self.context.get(list).append(self.letters.results)
        await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    def begin(self, name: str) -> None:
        self.context.start(getattr(self, name))

    @rpc
    def cancel(self, requeue: bool) -> None:
        self.context.cancel(self.hold, requeue=requeue)

    @rpc
    def publish_and_cancel(self, texts: list[str]) -> None:
        for text in texts:
            self.letters.publish(text)
        self.context.cancel(self.hold)

    @rpc
    def write(self, text: str) -> str:
        id = self.letters.publish(text)
        if text == "regret":
            raise RuntimeError("better not")
        return id

    @rpc
    def approve(self, by: str) -> None:
        if by != "manager":
            raise PermissionError(by)
        self.approved.publish(by)

    @rpc
    def write_a_number(self) -> None:
        self.letters.publish(1)


@pytest.fixture
def held():
    """What each execution of `hold` was given."""
    return []


@pytest.fixture
async def flow(host, gate, held):
    await host.deploy(Mailbox, dependencies=[gate, held])
    return await host.start(Mailbox)


async def publish(flow, texts):
    ids = await asyncio.gather(*(flow.publish(Mailbox.letters, text) for text in texts))
    return [ChannelMessage(id, text) for id, text in zip(ids, texts, strict=True)]


async def pending(flow, channel=Mailbox.letters):
    await shows(flow, lambda view: view.awaiting_admission, 0)
    return await flow.pending_messages(channel)


async def assert_read(flow, messages):
    await shows(flow, lambda view: view.attributes["read"], [[message.id, message.value] for message in messages])


async def test_messages_from_any_source_keep_their_order_and_their_ids_until_a_step_waits(host, flow):
    first = await flow.publish(Mailbox.letters, "client")
    await host.signal(flow, "post", "signal")
    third = await flow.call(Mailbox.write, "rpc")
    await host.signal(flow, "post", "named", {"id": "mine"})
    await host.continue_as_new(flow)
    messages = await pending(flow)
    assert [message.value for message in messages] == ["client", "signal", "rpc", "named"]
    assert [message.id for message in messages] == [first, messages[1].id, third, "mine"]
    assert len({message.id for message in messages}) == 4
    await flow.call(Mailbox.begin, "take")
    await assert_read(flow, messages)


async def test_a_message_is_stored_while_no_worker_runs(temporal):
    flow = await temporal.start(Mailbox)
    messages = await publish(flow, "abc")
    await temporal.deploy(Mailbox)
    assert await pending(flow) == messages


async def test_a_channel_belongs_to_one_flow_and_a_new_flow_under_its_id_starts_empty(host, flow):
    other = await host.start(Mailbox, name="other")
    await flow.publish(Mailbox.letters, "old", id="same")
    assert await pending(other) == []
    await flow.stop()
    with pytest.raises(FlowStopped):
        await flow.result()
    await flow.start()
    assert await pending(flow) == []
    await flow.publish(Mailbox.letters, "new", id="same")
    assert await pending(flow) == [ChannelMessage("same", "new")]


async def test_publishing_to_a_missing_flow_says_so(host):
    with pytest.raises(FlowNotFound):
        await host.flow(Mailbox).publish(Mailbox.letters, "hello")


async def test_competing_steps_get_each_message_once(flow):
    for _ in range(3):
        await flow.call(Mailbox.begin, "take")
    messages = await publish(flow, [str(n) for n in range(9)])
    await shows(flow, lambda view: sorted(view.attributes["read"]), sorted([m.id, m.value] for m in messages))
    await shows(flow, lambda view: (view.channels["post"], states(view)), (0, [("take", "waiting")] * 3))


async def test_a_cancelled_step_gives_its_messages_back_in_order_with_their_ids(host, flow, gate, held):
    messages = await publish(flow, "abcde")
    await flow.call(Mailbox.begin, "hold")
    await flow.call(Mailbox.begin, "hold")
    await gate.reached(2)
    assert (sorted(held), await pending(flow)) == ([["a", "b"], ["c", "d"]], messages[4:])
    await host.continue_as_new(flow)
    await flow.call(Mailbox.cancel, True)
    assert await pending(flow) == messages
    await flow.call(Mailbox.begin, "take")
    await assert_read(flow, messages)


async def test_messages_that_come_back_wake_a_step_that_waits(flow, gate):
    messages = await publish(flow, "ab")
    await flow.call(Mailbox.begin, "hold")
    await gate.reached()
    await flow.call(Mailbox.begin, "take")
    await flow.call(Mailbox.cancel, True)
    await assert_read(flow, messages)


async def test_cancelling_without_requeue_discards_only_what_was_held(flow, gate):
    messages = await publish(flow, "abc")
    await flow.call(Mailbox.begin, "hold")
    await gate.reached()
    await flow.call(Mailbox.cancel, False)
    assert (await pending(flow), await flow.dead_letters()) == (messages[2:], [])


async def test_a_step_never_gets_what_is_published_by_the_turn_that_cancels_it(flow, held):
    await flow.call(Mailbox.begin, "hold")
    await flow.call(Mailbox.publish_and_cancel, ["a", "b"])
    assert ([message.value for message in await pending(flow)], held) == (["a", "b"], [])


async def test_a_message_appears_only_if_its_turn_succeeds(flow):
    with pytest.raises(CallFailed, match="better not"):
        await flow.call(Mailbox.write, "regret")
    id = await flow.call(Mailbox.write, "sure")
    assert await pending(flow) == [ChannelMessage(id, "sure")]


async def test_a_private_channel_takes_messages_only_from_its_own_flow(host, flow):
    with pytest.raises(UsageError, match="private"):
        await flow.publish(Mailbox.approved, "stranger")
    await host.signal(flow, "approved", "stranger")
    with pytest.raises(CallFailed, match="PermissionError"):
        await flow.call(Mailbox.approve, "stranger")
    await flow.call(Mailbox.approve, "manager")
    assert [message.value for message in await pending(flow, Mailbox.approved)] == ["manager"]
    [letter] = await flow.dead_letters()
    assert "Mailbox.approved is private" in letter.reason


class Other(Flow):
    parcels = Channel(str)


async def test_a_message_of_the_wrong_type_or_for_no_channel_is_refused_before_it_is_sent(flow):
    with pytest.raises(InvalidValue, match=r"Mailbox\.letters"):
        await flow.publish(Mailbox.letters, 1)
    with pytest.raises(InvalidValue, match=r"Mailbox\.letters"):
        await flow.call(Mailbox.write_a_number)
    with pytest.raises(WrongFlowType, match=r"Other\.parcels"):
        await flow.publish(Other.parcels, "a")
    with pytest.raises(UsageError, match="Expected a channel"):
        await flow.publish("post", "a")
    assert (await pending(flow), await flow.dead_letters()) == ([], [])


class Belt(Flow):
    """Its steps follow one another quickly, as long as there are messages."""

    items = Channel(int)
    seen = Attribute(list[int], default=[])

    def note(self, again):
        self.seen += self.items.results
        self.context.get(list).extend(self.items.results)
        return go_to(again)

    @step(wait_for=items.for_one())
    def blocking(self) -> Decision:
        return self.note(self.blocking)

    @step(wait_for=items.for_one())
    async def awaiting(self) -> Decision:
        await asyncio.sleep(0.002)
        return self.note(self.awaiting)

    @rpc
    def restart(self, name: str) -> int:
        self.context.cancel(getattr(self, name))
        self.context.start(getattr(self, name))
        return len(self.seen)


@pytest.mark.parametrize("name", ["blocking", "awaiting"])
async def test_cancelling_among_quick_steps_loses_repeats_and_reorders_no_message(host, name):
    handled, numbers = [], list(range(120))
    await host.deploy(Belt, dependencies=[handled])
    flow = await host.start(Belt)
    await asyncio.gather(*(flow.publish(Belt.items, number) for number in numbers))
    for _ in range(3):
        goal = min(await flow.call(Belt.restart, name) + 10, len(numbers))
        await eventually(lambda goal=goal: len(handled) >= goal)
    await shows(flow, lambda view: view.attributes["seen"], numbers)
    assert len(handled) <= len(numbers) + 2


async def test_a_message_deleted_among_quick_steps_is_either_handled_or_deleted(host):
    handled, numbers = [], list(range(60))
    await host.deploy(Belt, dependencies=[handled])
    flow = await host.start(Belt)
    ids = await asyncio.gather(*(flow.publish(Belt.items, number) for number in numbers))
    await flow.call(Belt.restart, "awaiting")
    await eventually(lambda: len(handled) > 8)
    deletions = (flow.delete_message(Belt.items, id) for id in ids[::2])
    errors = await asyncio.gather(*deletions, return_exceptions=True)
    assert {type(error).__name__ for error in errors} <= {"NoneType", "MessageNotFound"}
    kept = [number for number in numbers if number % 2 or errors[number // 2]]
    await shows(flow, lambda view: view.attributes["seen"], kept)
    assert handled == kept
