"""Reading and deleting messages that no step has consumed."""

import asyncio

import pytest
from hosts import Gate, shows

from flowpost import (
    Attribute,
    Channel,
    ChannelMap,
    ChannelMessage,
    Decision,
    Flow,
    MessageNotFound,
    UsageError,
    dead_end,
    rpc,
    step,
)
from flowpost.model import limits


class Queue(Flow):
    items = Channel(int)
    by_key = ChannelMap(int)
    changes = Attribute(int, default=0)
    peeked = Attribute(list[int], default=[])

    @rpc(load=[items])
    def peek(self) -> tuple[int, list[tuple[str, int]]]:
        return self.items.size, [(message.id, message.value) for message in self.items.pending_messages()]

    @rpc(load=[by_key])
    def peek_at_keys(self) -> dict[str, list[int]]:
        return {key: [message.value for message in self.by_key[key].pending_messages()] for key in self.by_key}

    @rpc
    def peek_without_load(self) -> None:
        self.items.pending_messages()

    @step(load=[items], wait_for=items.for_one())
    def peek_in_step(self) -> Decision:
        self.peeked = [message.value for message in self.items.pending_messages()]
        return dead_end()

    def delete(self, ids):
        self.changes += 1
        for id in ids:
            self.items.delete(id)

    @step
    def delete_in_step(self, ids: list[str]) -> Decision:
        self.delete(ids)
        return dead_end()

    @rpc
    def delete_plainly(self, ids: list[str]) -> None:
        self.delete(ids)

    @rpc(transactional=True)
    def delete_strictly(self, ids: list[str]) -> None:
        self.delete(ids)

    @rpc(transactional=True, load=[items])
    async def delete_the_first_slowly(self) -> None:
        self.delete([self.items.pending_messages()[0].id])
        await self.context.get(Gate).wait()

    @rpc
    def begin(self, ids: list[str] | None) -> None:
        self.context.start(self.peek_in_step) if ids is None else self.context.start(self.delete_in_step, ids)


@pytest.fixture
async def flow(host, gate):
    await host.deploy(Queue, dependencies=[gate])
    return await host.start(Queue)


async def fill(flow, number):
    ids = await asyncio.gather(*(flow.publish(Queue.items, value) for value in range(number)))
    await shows(flow, lambda view: view.channels["items"], number)
    return ids


async def values(flow):
    return [message.value for message in await flow.pending_messages(Queue.items)]


async def test_a_turn_reads_the_first_page_and_a_client_reads_all_and_neither_consumes(flow):
    number = 2 * limits.PAGE_MESSAGES + 5
    messages = list(zip(await fill(flow, number), range(number), strict=True))
    assert await flow.call(Queue.peek) == (number, messages[: limits.PAGE_MESSAGES])
    everything = [ChannelMessage(*message) for message in messages]
    assert await flow.pending_messages(Queue.items, limit=3) == everything[:3]
    assert [message async for message in flow.iter_messages(Queue.items)] == everything
    assert await flow.pending_messages(Queue.items) == everything


async def test_a_step_sees_as_pending_only_what_its_wait_left(flow):
    await fill(flow, 3)
    await flow.call(Queue.begin, None)
    await shows(flow, lambda view: view.attributes["peeked"], [1, 2])


async def test_loading_a_map_loads_each_key(flow):
    for value, key in enumerate("aba"):
        await flow.publish(Queue.by_key[key], value)
    assert await flow.call(Queue.peek_at_keys) == {"a": [0, 2], "b": [1]}


async def test_reading_without_load_names_the_fix(flow):
    with pytest.raises(UsageError, match=r"(?s)Queue.peek_without_load .* @rpc\(load=\[items\]\)"):
        await flow.call(Queue.peek_without_load)


@pytest.mark.parametrize("handler", [Queue.delete_plainly, Queue.begin], ids=["rpc", "step"])
async def test_deleting_a_message_that_is_gone_does_nothing(flow, handler):
    ids = await fill(flow, 3)
    await flow.call(handler, ["gone", ids[1]])
    await shows(flow, lambda view: view.attributes["changes"], 1)
    assert await values(flow) == [0, 2]


async def test_deleting_a_message_that_is_gone_fails_a_transactional_rpc_and_saves_nothing(flow):
    ids = await fill(flow, 3)
    with pytest.raises(MessageNotFound, match="gone"):
        await flow.call(Queue.delete_strictly, [ids[0], "gone"])
    assert ((await flow.inspect()).attributes["changes"], await values(flow)) == (0, [0, 1, 2])

    both = (flow.call(Queue.delete_strictly, [ids[0]]) for _ in range(2))
    first, second = await asyncio.gather(*both, return_exceptions=True)
    assert (first, type(second)) == (None, MessageNotFound)
    assert ((await flow.inspect()).attributes["changes"], await values(flow)) == (1, [1, 2])


async def test_a_transactional_rpc_fails_if_its_message_goes_while_it_runs(flow, gate):
    ids = await fill(flow, 2)
    calling = asyncio.ensure_future(flow.call(Queue.delete_the_first_slowly))
    await gate.reached()
    await flow.delete_message(Queue.items, ids[0])
    gate.open()
    with pytest.raises(MessageNotFound):
        await calling
    assert ((await flow.inspect()).attributes["changes"], await values(flow)) == (0, [1])


async def test_a_client_is_told_that_a_message_is_gone(flow):
    ids = await fill(flow, 2)
    await flow.delete_message(Queue.items, ids[0])
    with pytest.raises(MessageNotFound, match=ids[0]):
        await flow.delete_message(Queue.items, ids[0])
    assert await values(flow) == [1]


async def test_deletions_that_travel_together_each_get_their_own_answer(flow):
    ids = await fill(flow, 250)
    wanted = [*ids[:130:-1], "gone", *ids[1:130], ids[1]]
    outcomes = await asyncio.gather(*(flow.delete_message(Queue.items, id) for id in wanted), return_exceptions=True)
    assert [index for index, error in enumerate(outcomes) if error] == [wanted.index("gone"), len(wanted) - 1]
    assert {type(error) for error in outcomes if error} == {MessageNotFound}
    assert await values(flow) == [0, 130]


async def test_an_update_sees_a_message_that_was_stored_before_the_flows_first_task(temporal):
    flow = await temporal.start(Queue)
    id = await flow.publish(Queue.items, 1)
    deleting = asyncio.ensure_future(flow.delete_message(Queue.items, id))
    await asyncio.wait([deleting], timeout=0.5)  # so that one task brings the start and both
    await temporal.deploy(Queue)
    await deleting
    assert await values(flow) == []
