"""Staged sends: they follow the commit, in order, and are retried until they are settled."""

import asyncio

import pytest
from desk import (
    HOUR,
    Account,
    Alert,
    Desk,
    Door,
    Flash,
    Note,
    Unhandled,
    desks,
    drained,
    gets,
    in_step,
    script,
    stage,
    turn,
)
from hosts import eventually, shows
from pydantic import create_model

from flowpost import (
    Attribute,
    CallFailed,
    Channel,
    Decision,
    EventStatus,
    Flow,
    FlowStopped,
    JoinTransaction,
    NoForwarding,
    TimeToLive,
    UsageError,
    dead_end,
    on,
    step,
)


class Leaf(Flow):
    @step(start=True)
    def greet(self) -> Decision:
        self.context.parent.stage_send(Note(text="parent"))
        self.context.owner.stage_send(Note(text="owner"), headers=[NoForwarding()])
        return dead_end()


class Branch(Flow):
    never = Channel(bool)
    notes = Attribute(list[str], default=[])

    @step(start=True, wait_for=never.for_one(), embeds=Leaf)
    def hold(self) -> Decision:
        return dead_end()

    @on
    def note(self, event: Note) -> None:
        self.notes.append(event.text)


class Root(Flow):
    never = Channel(bool)
    notes = Attribute(list[str], default=[])

    @step(start=True, wait_for=never.for_one(), embeds=Branch)
    def hold(self) -> Decision:
        return dead_end()

    @on
    def note(self, event: Note) -> None:
        self.notes.append(event.text)


async def test_a_staged_send_leaves_only_after_the_commit(host, gate):
    door, a, b = await desks(host, "a", "b")

    async def body(flow):
        stage(flow, b, "staged")
        flow.context.stage_send(Note(text="own"))
        await flow.context.locate(Desk, b.id).send(Note(text="awaited"))
        await gate.wait()

    await in_step(a, body)
    await gate.reached()
    assert ((await a.inspect()).outbox, list(door.keys)) == ([], ["awaited"])
    gate.open()
    await gets(b, "awaited", "staged")
    await gets(a, "own")


async def test_a_child_stages_sends_to_its_parent_and_its_owner(host):
    await host.deploy(Root, Branch, Leaf)
    root = await host.start(Root)
    [branch] = await shows(root, lambda view: view.steps and view.steps[0].flows)
    await shows(root, lambda view: view.attributes, {"notes": ["owner"]})
    await shows(host.client.flow(Branch, branch), lambda view: view.attributes, {"notes": ["parent"]})
    await root.stop()


async def test_the_event_and_its_headers_are_copied_when_staged(host):
    _, a, b = await desks(host, "a", "b")

    async def body(flow):
        event, lifetime = Note(text="as staged"), TimeToLive(HOUR)
        headers = [lifetime]
        stage(flow, b, event, headers=headers)
        event.text, lifetime.seconds = "changed", 1e-6
        headers.append(JoinTransaction())

    await turn(a, body)
    await gets(b, "as staged")


async def test_the_outbox_commits_with_the_state_and_the_receipt_or_not_at_all(host):
    _, a, b = await desks(host, "a", "b")
    failures = [RuntimeError("not yet")]

    def body(flow):
        flow.notes.append("written")
        stage(flow, b, "staged")
        if failures:
            raise failures.pop()

    attempt = script(body)
    with pytest.raises(CallFailed, match="not yet"):
        await a.call(Desk.run, attempt, id="r")
    assert ((await a.inspect()).outbox, await a.call(Desk.read)) == ([], [])
    for _ in range(2):
        await a.call(Desk.run, attempt, id="r")
    await turn(a, lambda flow: stage(flow, b, "last"))
    await gets(b, "staged", "last")
    await gets(a, "written")


async def test_a_cancelled_step_sends_nothing(host, gate):
    _, a, b = await desks(host, "a", "b")

    async def body(flow):
        stage(flow, b, "cancelled")
        await gate.wait()

    await in_step(a, body)
    await gate.reached()
    await turn(a, lambda flow: flow.context.cancel(Desk.work))
    gate.open()
    await turn(a, lambda flow: stage(flow, b, "last"))
    await drained(a)
    await gets(b, "last")


async def test_sends_arrive_in_staging_order_and_start_their_target(host):
    _, a = await desks(host, "a")
    b, notes = host.flow(Desk, "b"), [str(n) for n in range(30)]
    for start in range(0, 30, 10):
        await turn(a, lambda flow, start=start: stage(flow, b, *notes[start : start + 10]))
    await drained(a)
    await gets(b, *notes)


async def test_flows_that_stage_sends_to_each_other_and_themselves_do_not_deadlock(host):
    _, a, b = await desks(host, "a", "b")

    def body(flow):
        stage(flow, a, "x")
        stage(flow, b, "x")

    await asyncio.gather(turn(a, body), turn(b, body))
    await gets(a, "x", "x")
    await gets(b, "x", "x")


async def test_a_stuck_target_delays_neither_the_source_nor_another_target(host):
    door, a, stuck, free = await desks(host, "a", "stuck", "free")
    gate = door.hold("held")
    await turn(a, lambda flow: stage(flow, stuck, "held", "behind"))
    await gate.reached()
    await turn(a, lambda flow: stage(flow, free, "passes"))
    await gets(free, "passes")
    await shows(a, lambda view: [(lane.to, lane.pending) for lane in view.outbox], [(stuck.id, 2)])
    gate.open()
    await gets(stuck, "held", "behind")


async def test_a_failed_delivery_is_retried_under_the_same_id_and_holds_its_lane(host):
    door, a, b = await desks(host, "a", "b")
    door.failing.add("2")
    await turn(a, lambda flow: (stage(flow, b, "1", "2", "3"), flow.notes.append("committed")))
    [lane] = await shows(a, lambda view: [lane for lane in view.outbox if lane.error])
    assert (lane.to, lane.pending, lane.error) == (b.id, 2, "RuntimeError: no room for 2")
    await host.continue_as_new(a)
    await host.continue_as_new(b)
    assert (await a.call(Desk.read), await b.call(Desk.read)) == (["committed"], ["1"])
    door.failing.clear()
    await gets(b, "1", "2", "3")
    assert len(door.keys["2"]) > 1 and len(set(door.keys["2"])) == 1
    await drained(a)
    assert await a.dead_letters() == await b.dead_letters() == []


async def test_a_pending_send_outlives_its_worker(temporal):
    door, a, b = await desks(temporal, "a", "b")
    door.failing.add("1")
    await turn(a, lambda flow: stage(flow, b, "1", "2"))
    await shows(a, lambda view: view.outbox[0].error)
    fixed = Door()
    await temporal.deploy(Desk, dependencies=[fixed])
    await gets(b, "1", "2")
    assert set(fixed.keys["1"]) == set(door.keys["1"])


async def test_a_send_to_a_missing_flow_waits_for_its_start(host):
    _, a = await desks(host, "a")
    account = host.flow(Account)
    await turn(a, lambda flow: stage(flow, account, "early", kind=Account))
    assert "FlowNotFound" in await shows(a, lambda view: view.outbox[0].error)
    await account.start("owner")
    await eventually(lambda: account.call(Account.read), ["early"])


async def test_an_expired_send_is_discarded_and_the_ttl_of_the_type_wins(host):
    door, a, b = await desks(host, "a", "b")
    door.failing |= {"header", "short type"}

    def body(flow):
        stage(flow, b, "header", headers=[TimeToLive(1)])
        stage(flow, b, Flash(text="short type"), headers=[TimeToLive(HOUR)])
        stage(flow, b, Alert(text="long type"), headers=[TimeToLive(0.001)])
        stage(flow, b, "no ttl")

    await turn(a, body)
    await gets(b, "long type", "no ttl")
    await drained(a)
    assert await a.dead_letters() == []


async def test_a_ttl_runs_from_the_staging(host):
    door, a, b = await desks(host, "a", "b")

    async def body(flow):
        stage(flow, b, "stale", headers=[TimeToLive(0.2)])
        stage(flow, b, "no ttl")
        await asyncio.sleep(0.4)

    await turn(a, body)
    await gets(b, "no ttl")
    assert "stale" not in door.keys


async def test_a_send_that_cannot_succeed_becomes_a_dead_letter_and_frees_its_lane(host):
    door, a, b = await desks(host, "a", "b")
    door.final.add("final")
    invalid, ids = create_model("Note", text=(int, ...))(text=1), []
    await turn(a, lambda flow: ids.extend(stage(flow, b, invalid, Unhandled(text="x"), "final", "good")))
    await gets(b, "good")
    await drained(a)
    letters = await a.dead_letters()
    assert [(letter.id, letter.to) for letter in letters] == [(id, b.id) for id in ids[-4:-1]]
    for letter, reason in zip(letters, ["Note is invalid", "no handler for Unhandled", "never final"], strict=True):
        assert reason in letter.reason
    assert await b.dead_letters() == []
    door.final.clear()
    await a.redrive(letters[2].id)
    await gets(b, "good", "final")


async def test_a_send_to_a_closed_flow_becomes_a_dead_letter_and_restarts_nothing(host):
    _, a, b = await desks(host, "a", "b")
    await b.stop()
    with pytest.raises(FlowStopped):
        await b.result()
    await turn(a, lambda flow: stage(flow, b, "1", "2"))
    await drained(a)
    assert [(each.value["text"], each.error.type) for each in await a.dead_letters()] == [
        ("1", "FlowClosed"),
        ("2", "FlowClosed"),
    ]
    assert (await b.send(Note(text="x"))).status == EventStatus.UNDELIVERED


async def test_a_send_to_a_flow_of_another_type_becomes_a_dead_letter_of_the_sender(host):
    _, a, b = await desks(host, "a", "b")
    await turn(a, lambda flow: stage(flow, b, "x", kind=Account))
    [letter] = await eventually(a.dead_letters)
    assert (letter.to, letter.error.type) == (b.id, "WrongFlowType")
    assert (await b.call(Desk.read), await b.dead_letters()) == ([], [])


async def test_staging_is_refused_outside_a_turn(host):
    _, a, b = await desks(host, "a", "b")
    with pytest.raises(UsageError, match="may only read"):
        await a.call(Desk.look, script(lambda flow: flow.context.stage_send(Note(text="x"))))
    with pytest.raises(UsageError, match="query"):
        await a.call(Desk.look, script(lambda flow: stage(flow, b, "x")))
    kept = []
    await turn(a, lambda flow: kept.extend([flow.context, flow.context.locate(Desk, b.id)]))
    for each in kept:
        with pytest.raises(UsageError, match="after its turn had ended"):
            each.stage_send(Note(text="x"))
    assert not hasattr(b, "stage_send")


async def test_staging_is_refused_with_join_transaction_and_in_a_streamed_step(host):
    _, a, b = await desks(host, "a", "b")
    with pytest.raises(UsageError, match="JoinTransaction"):
        await turn(a, lambda flow: stage(flow, b, "x", headers=[JoinTransaction()]))
    await in_step(a, lambda flow: stage(flow, b, "x"), Desk.hurry)
    assert "is streamed" in await shows(a, lambda view: view.steps[0].error)
    assert ((await a.inspect()).outbox, await b.call(Desk.read)) == ([], [])
