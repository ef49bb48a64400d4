"""ChannelMap: a queue for each key."""

import asyncio

import pytest
from hosts import Gate, shows

from flowpost import (
    AttributeMap,
    Channel,
    ChannelMap,
    Decision,
    Flow,
    InvalidValue,
    UsageError,
    dead_end,
    go_to,
    query,
    rpc,
    step,
)


class Rooms(Flow):
    lines = ChannelMap(int)
    heard = AttributeMap(list[int])

    @step
    def listen(self, room: str) -> Decision:
        self.heard[room] = self.lines[room].results
        return dead_end()

    @listen.wait_for
    def _(self, room: str):
        return self.lines[room].at_least(1)

    @rpc
    def enter(self, room: str) -> None:
        self.context.start(self.listen, room)

    @query
    def rooms(self) -> list[str]:
        return sorted(self.lines.keys())


async def test_each_key_has_its_own_queue_and_an_emptied_one_leaves_nothing(host):
    await host.deploy(Rooms)
    flow = await host.start(Rooms)
    await flow.publish(Rooms.lines["a"], 1)
    await flow.publish(Rooms.lines["a/é b"], 2)
    await host.signal(flow, "lines/a", 3)
    await shows(flow, lambda view: view.channels, {"lines/a": 2, "lines/a/é b": 1})
    await flow.call(Rooms.enter, "a")
    await shows(flow, lambda view: view.attributes["heard"], {"a": [1, 3]})
    assert await flow.call(Rooms.rooms) == ["a/é b"]
    assert (await flow.inspect()).channels == {"lines/a/é b": 1}


async def test_a_map_takes_only_its_type_under_a_key(host):
    await host.deploy(Rooms)
    flow = await host.start(Rooms)
    with pytest.raises(InvalidValue, match=r"Rooms\.lines"):
        await flow.publish(Rooms.lines["a"], "text")
    with pytest.raises(InvalidValue, match="isn't empty"):
        Rooms.lines[""]
    with pytest.raises(UsageError, match=r"by_key\[key\]"):
        await flow.publish(Rooms.lines, 1)


class Accounts(Flow):
    payments = ChannelMap(int)
    paid = AttributeMap(list[int])

    @step(each_key=payments)
    async def pay(self, account: str) -> Decision:
        self.paid.setdefault(account, []).extend(self.payments[account].results)
        if account.startswith("slow"):
            await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    def cancel(self, account: str) -> None:
        self.context.cancel(self.pay, key=account, requeue=False)


async def test_each_key_runs_one_execution_for_each_key_in_order_and_keys_do_not_wait_for_each_other(host, gate):
    await host.deploy(Accounts, dependencies=[gate])
    flow = await host.start(Accounts)
    keys = ["slow 1", "quick", "slow 2"]
    await asyncio.gather(*(flow.publish(Accounts.payments[key], n) for n in range(3) for key in keys))
    await gate.reached(2)
    await host.continue_as_new(flow)
    await shows(flow, lambda view: view.attributes["paid"], {"quick": [0, 1, 2]})
    assert [(each.key, each.holds) for each in (await flow.inspect()).steps] == [("slow 1", 1), ("slow 2", 1)]
    gate.open()
    await shows(flow, lambda view: view.attributes["paid"], {key: [0, 1, 2] for key in keys})
    view = await flow.inspect()
    assert (view.steps, view.channels, view.reruns) == ([], {}, 0)

    await flow.publish(Accounts.payments["quick"], 3)
    await shows(flow, lambda view: view.attributes["paid"]["quick"], [0, 1, 2, 3])


async def test_cancelling_the_execution_of_a_key_goes_on_with_its_next_message(host, gate):
    await host.deploy(Accounts, dependencies=[gate])
    flow = await host.start(Accounts)
    await asyncio.gather(*(flow.publish(Accounts.payments["slow"], n) for n in range(2)))
    await gate.reached()
    await flow.call(Accounts.cancel, "slow")
    gate.open()
    await shows(flow, lambda view: view.attributes["paid"], {"slow": [1]})


class Pairs(Flow):
    halves = ChannelMap(int)
    pairs = Channel(tuple[str, int, int])

    @step(each_key=halves, wait_for=halves.for_n(2))
    def pair(self, key: str) -> Decision:
        self.pairs.publish((key, *self.halves[key].results))
        return go_to(self.pair, key) if key in self.halves else dead_end()


async def test_the_wait_of_an_each_key_step_is_for_its_own_key(host):
    await host.deploy(Pairs)
    flow = await host.start(Pairs)
    ids = await asyncio.gather(*(flow.publish(Pairs.halves[key], n) for n, key in enumerate("abaaa")))
    await shows(flow, lambda view: view.channels, {"halves/b": 1, "pairs": 2})
    assert [message.value for message in await flow.pending_messages(Pairs.pairs)] == [("a", 0, 2), ("a", 3, 4)]
    await flow.delete_message(Pairs.halves["b"], ids[1])
    await shows(flow, lambda view: view.steps, [])


async def test_keys_that_were_served_leave_nothing_to_carry(host):
    class Sink(Flow):
        lines = ChannelMap(int)

        @step(each_key=lines)
        def serve(self, key: str) -> Decision:
            return dead_end()

    await host.deploy(Sink)
    flow = await host.start(Sink)

    async def size_after(keys):
        await asyncio.gather(*(flow.publish(Sink.lines[key], 1) for key in keys))
        await shows(flow, lambda view: (view.awaiting_admission, view.channels, view.steps), (0, {}, []))
        await host.continue_as_new(flow)
        return (await flow.inspect()).state_bytes

    before = await size_after(["first"])
    assert await size_after(str(n).ljust(200, ".") for n in range(10)) < before + 200


async def test_keys_that_come_and_go_do_not_grow_the_state(flow_host):
    flow = flow_host.flow(Rooms, "rooms")
    await flow.start()

    async def size_after(keys):
        for key in keys:
            await flow.delete_message(Rooms.lines[key], await flow.publish(Rooms.lines[key], 1))
        return (await flow.inspect()).state_bytes

    before = await size_after(["first"])
    assert await size_after(f"room {n}" for n in range(200)) < before + 200
