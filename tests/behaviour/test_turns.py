"""What a turn commits, when it runs, and what it holds up."""

import asyncio
import threading

import pytest
from hosts import Gate, eventually, shows, states
from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    CallFailed,
    Channel,
    Decision,
    EventStatus,
    Flow,
    ImmediatePublish,
    Retain,
    Retry,
    UsageError,
    dead_end,
    go_to,
    go_to_many,
    graceful_complete,
    on,
    query,
    rpc,
    step,
)

QUICKLY = Retry(initial_interval=0.01)


class Note(BaseModel):
    text: str


@Retain()
class Held(BaseModel): ...


@Retain()
@ImmediatePublish()
class Immediate(BaseModel): ...


class Peer(Flow):
    notes = Attribute(list[str], default=[])
    inbox = Channel(str)

    @on
    def note(self, note: Note) -> None:
        self.notes.append(note.text)

    @rpc
    def add(self, text: str) -> int:
        self.notes.append(text)
        return len(self.notes)


class Writer(Flow):
    number = Attribute(int, default=0)
    entries = AttributeMap(int)
    notes = Attribute(list[str], default=[])
    items = Channel(str)
    never = Channel(str)

    def change_everything(self):
        self.number += 1
        self.entries["a"] = 1
        self.items.publish("new")
        self.context.start(self.idle)
        self.context.publish(Held())
        self.context.stage_send(Note(text="staged"))

    @step(wait_for=never.for_one())
    def idle(self) -> Decision:
        return dead_end()

    @rpc
    def change(self, fail: bool) -> None:
        self.change_everything()
        if fail:
            raise RuntimeError("no")

    @step
    async def change_slowly(self) -> Decision:
        self.change_everything()
        await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    def begin(self) -> None:
        self.context.start(self.change_slowly)

    @rpc
    def call_off(self) -> None:
        self.context.cancel(self.change_slowly)

    @rpc(load=[items])
    def read_back(self) -> tuple[int, dict[str, int], int, list[str]]:
        self.change_everything()
        return self.number, dict(self.entries), self.items.size, [m.value for m in self.items.pending_messages()]

    @on
    def note(self, note: Note) -> None:
        self.notes.append(note.text)


async def assert_untouched(flow):
    view = await flow.inspect()
    assert view.attributes == {"number": 0, "entries": {}, "notes": []}
    assert (view.channels["items"], view.steps, view.outbox) == (0, [], [])
    assert await flow.get_notifications(Held) == []


async def test_a_turn_commits_all_its_effects_or_none(host):
    await host.deploy(Writer)
    flow = await host.start(Writer)
    with pytest.raises(CallFailed):
        await flow.call(Writer.change, True)
    await assert_untouched(flow)

    await flow.call(Writer.change, False)
    view = await flow.inspect()
    assert (view.attributes["number"], view.attributes["entries"], view.channels["items"]) == (1, {"a": 1}, 1)
    assert states(view) == [("idle", "waiting")]
    assert await flow.get_notifications(Held) == [Held()]
    await shows(flow, lambda view: view.attributes["notes"], ["staged"])


async def test_a_running_turn_shows_nothing_and_a_cancelled_one_commits_nothing(host, gate):
    await host.deploy(Writer, dependencies=[gate])
    flow = await host.start(Writer)
    await flow.call(Writer.begin)
    await gate.reached()
    assert (await flow.inspect()).attributes["number"] == 0
    await flow.call(Writer.call_off)
    gate.open()
    await flow.call(Writer.call_off)
    await assert_untouched(flow)


async def test_a_turn_reads_its_own_writes(host):
    await host.deploy(Writer)
    flow = await host.start(Writer)
    assert await flow.call(Writer.read_back) == (1, {"a": 1}, 1, ["new"])


class Eager(Peer):
    async def act_at_once(self, peer_id):
        peer = self.context.locate(Peer, peer_id)
        self.context.send(Note(text="to itself"))
        await peer.send(Note(text="event"))
        await peer.publish(Peer.inbox, "message")
        return await peer.call(Peer.add, "call")

    @rpc
    async def act_and_fail(self, peer_id: str) -> None:
        await self.act_at_once(peer_id)
        await self.context.subscribe(Note, Peer, peer_id)
        self.context.publish(Immediate())
        raise RuntimeError("no")

    @step(retry=QUICKLY)
    async def act_thrice(self, peer_id: str) -> Decision:
        answers = self.context.get(list)
        answers.append(await self.act_at_once(peer_id))
        if len(answers) < 3:
            raise RuntimeError("not yet")
        return dead_end()

    @rpc
    def begin(self, peer_id: str) -> None:
        self.context.start(self.act_thrice, peer_id)


async def assert_acted_once(flow, peer):
    await shows(flow, lambda view: (view.attributes["notes"], view.steps, view.calls_queued), (["to itself"], [], 0))
    view = await peer.inspect()
    assert (view.attributes["notes"], view.channels["inbox"]) == (["event", "call"], 1)


async def test_sends_calls_subscriptions_and_immediate_publications_survive_a_failure(host):
    await host.deploy(Eager, Peer)
    flow, peer = await host.start(Eager), await host.start(Peer)
    with pytest.raises(CallFailed, match="no"):
        await flow.call(Eager.act_and_fail, peer.id)
    await assert_acted_once(flow, peer)
    assert [(each.event, each.subscriber) for each in (await peer.inspect()).subscriptions] == [("Note", flow.id)]
    assert await flow.get_notifications(Immediate) == [Immediate()]


async def test_the_sends_and_calls_of_a_repeated_attempt_take_effect_once(host):
    answers = []
    await host.deploy(Eager, Peer, dependencies=[answers])
    flow, peer = await host.start(Eager), await host.start(Peer)
    await flow.call(Eager.begin, peer.id)
    await assert_acted_once(flow, peer)
    assert answers == [2, 2, 2]


class Serial(Flow):
    order = Attribute(list[str], default=[])

    def enter(self, text):
        assert self.context.get(threading.Semaphore).acquire(blocking=False), "another handler is running"
        self.order.append(text)

    @rpc
    async def by_call(self, text: str) -> None:
        self.enter(text)
        await asyncio.sleep(0.005)
        self.context.get(threading.Semaphore).release()

    @on
    def by_event(self, note: Note) -> None:
        self.enter(note.text)
        self.context.get(threading.Semaphore).release()


async def test_rpcs_and_events_run_one_at_a_time_in_the_order_stored(host):
    await host.deploy(Serial, dependencies=[threading.Semaphore()])
    flow = await host.start(Serial)
    texts = [str(n) for n in range(30)]
    await asyncio.gather(*(flow.send(Note(text=t)) if int(t) % 3 else flow.call(Serial.by_call, t) for t in texts))
    assert (await flow.inspect()).attributes["order"] == texts


class Slow(Flow):
    items = Channel(int)
    echoes = Attribute(list[int], default=[])
    finished = Attribute(int, default=0)

    @step(start=True, wait_for=items.for_one())
    def echo(self) -> Decision:
        self.echoes += self.items.results
        return go_to(self.echo)

    def finish(self):
        self.finished += 1
        return dead_end()

    @step
    def blocking_step(self) -> Decision:
        self.context.get(Gate).block()
        return self.finish()

    @step
    async def awaiting_step(self) -> Decision:
        await self.context.get(Gate).wait()
        return self.finish()

    @rpc
    def begin(self, name: str) -> None:
        self.context.start(getattr(self, name))

    @rpc
    def blocking_rpc(self) -> str:
        self.context.get(Gate).block()
        self.finish()
        return "done"

    @rpc
    async def awaiting_rpc(self) -> str:
        await self.context.get(Gate).wait()
        self.finish()
        return "done"

    @query
    def echoed(self) -> list[int]:
        return self.echoes


async def test_steps_run_in_parallel_with_each_other_and_with_an_rpc(host, gate):
    await host.deploy(Slow, dependencies=[gate])
    flow = await host.start(Slow)
    await flow.call(Slow.begin, "blocking_step")
    await flow.call(Slow.begin, "awaiting_step")
    calling = asyncio.ensure_future(flow.call(Slow.awaiting_rpc))
    await gate.reached(3)
    gate.open()
    await calling
    await shows(flow, lambda view: view.attributes["finished"], 3)


@pytest.mark.parametrize("name", ["blocking_step", "awaiting_step", "blocking_rpc", "awaiting_rpc"])
async def test_a_slow_handler_holds_up_nothing_and_runs_once_across_continue_as_new(host, gate, name):
    await host.deploy(Slow, dependencies=[gate])
    flow = await host.start(Slow)
    is_rpc = name.endswith("rpc")
    calling = asyncio.ensure_future(flow.call(getattr(Slow, name)) if is_rpc else flow.call(Slow.begin, name))
    await gate.reached()
    for number in range(2):
        await flow.publish(Slow.items, number)
        await eventually(lambda: flow.call(Slow.echoed), list(range(number + 1)))
        await host.continue_as_new(flow)
    gate.open()
    assert await calling == ("done" if is_rpc else None)
    await shows(flow, lambda view: view.attributes["finished"], 1)
    assert gate.arrivals == 1


class Relay(Flow[int, int]):
    @step(start=True)
    def count(self, left: int) -> Decision:
        self.context.get(list).append((left, self.context.attempt, self.context.idempotency_key))
        return go_to(self.count, left - 1) if left else graceful_complete(0)


async def test_an_undisturbed_step_runs_once_and_keys_differ_between_turns_and_flows(host):
    runs = []
    await host.deploy(Relay, dependencies=[runs])
    for name in ("a", "b", "a"):
        await (await host.start(Relay, 20, name)).result()
    assert [run[:2] for run in runs] == [(left, 1) for left in range(20, -1, -1)] * 3
    assert len({key for *_, key in runs}) == len(runs)


class Flaky(Flow[None, int]):
    commits = Attribute(int, default=0)

    @step(start=True, retry=QUICKLY)
    def charge(self) -> Decision:
        self.context.get(list).append((self.context.attempt, self.context.idempotency_key))
        self.commits += 1
        if self.context.attempt < 3:
            raise ConnectionError
        return graceful_complete(self.commits)


async def test_attempts_share_one_idempotency_key_and_one_commits(host):
    attempts = []
    await host.deploy(Flaky, dependencies=[attempts])
    assert await (await host.start(Flaky)).result() == 1
    assert attempts == [(attempt, attempts[0][1]) for attempt in (1, 2, 3)]


class Keys(Flow):
    @rpc
    def key(self) -> str:
        self.context.get(list).append(self.context.idempotency_key)
        return self.context.idempotency_key


async def test_an_rpc_runs_once_and_its_key_is_its_own_even_under_a_shared_message_id(host):
    runs = []
    await host.deploy(Keys, dependencies=[runs])
    a, b = await host.start(Keys, name="a"), await host.start(Keys, name="b")
    keys = [await a.call(Keys.key, id="same"), await b.call(Keys.key, id="same"), await a.call(Keys.key)]
    assert runs == keys
    assert len(set(keys)) == 3


class Stored(Flow):
    stage = Attribute(str, default="")

    @step(start=True)
    def first(self) -> Decision:
        self.stage = "first"
        return go_to_many(go_to(self.second), go_to(self.second))

    @step
    async def second(self) -> Decision:
        await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    def advance(self, stage: str) -> None:
        self.stage = stage


async def test_a_result_is_stored_before_its_steps_start_and_before_its_caller_is_answered(temporal, gate):
    await temporal.deploy(Stored, dependencies=[gate])
    flow = await temporal.start(Stored)

    async def history():
        return b"".join(event.SerializeToString() for run in await temporal.histories(flow.id) for event in run.events)

    await gate.reached()
    assert b'"writes":{"stage":"first"}' in await history()
    await flow.call(Stored.advance, "answered")
    assert b'"writes":{"stage":"answered"}' in await history()


class Box(BaseModel):
    lines: dict[str, list[int]] = {}


class InPlace(Flow):
    items = Attribute(list[int], default=[])
    box = Attribute(Box, default=Box())
    sets = AttributeMap(set[int])
    inbox = Channel(int)

    @rpc
    def add(self, number: int) -> None:
        self.items.append(number)
        self.box.lines.setdefault("a", []).append(number)
        self.sets.setdefault("a", set()).add(number)

    @rpc
    def assign(self, name: str) -> None:
        setattr(self, name, 1)

    @on
    def note(self, note: Note) -> None:
        self.text = note.text


async def test_changing_a_value_in_place_is_a_write_to_that_flow_alone(host):
    await host.deploy(InPlace)
    flow, other = await host.start(InPlace), await host.start(InPlace, name="other")
    await flow.call(InPlace.add, 1)
    await flow.call(InPlace.add, 2)
    expected = {"items": [1, 2], "box": {"lines": {"a": [1, 2]}}, "sets": {"a": [1, 2]}}
    assert (await flow.inspect()).attributes == expected
    assert (await other.inspect()).attributes == {"items": [], "box": {"lines": {}}, "sets": {}}


async def test_assigning_what_is_not_an_attribute_says_to_declare_one(host):
    await host.deploy(InPlace)
    flow = await host.start(InPlace)
    with pytest.raises(UsageError, match=r"(?s)InPlace.assign assigned self.total.*total = Attribute\(int\)"):
        await flow.call(InPlace.assign, "total")
    with pytest.raises(UsageError, match="It is a Channel"):
        await flow.call(InPlace.assign, "inbox")
    sent = await flow.send(Note(text="x"))
    assert sent.status == EventStatus.FAILED
    assert "text = Attribute(str)" in sent.error.message
