"""What a turn sends at once: to its own flow, and to other flows."""

import asyncio

import pytest
from desk import Account, Add, Desk, Do, Note, Unhandled, desks, gets, in_step, script, turn
from hosts import eventually, shows

from flowpost import CallCycle, CallFailed, CallTimeout, Context, EventStatus, Flow, FlowNotFound, UnknownFlowType


class Elsewhere(Flow): ...


async def test_an_event_sent_to_the_flow_itself_runs_after_the_turn(host):
    _, desk = await desks(host, "a")

    def body(flow):
        assert flow.context.send(Note(text="second")) is None
        flow.context.send(Note(text="third"))
        flow.notes.append("first")

    await turn(desk, body)
    await gets(desk, "first", "second", "third")


def test_the_context_has_no_request():
    assert not hasattr(Context, "request")


async def test_an_event_that_a_step_sends_to_its_flow_is_handled_while_the_step_runs(host, gate):
    _, desk = await desks(host, "a")

    async def body(flow):
        flow.context.send(Note(text="early"))
        await gate.wait()

    await in_step(desk, body)
    await gets(desk, "early")
    assert (await desk.inspect()).step_count == 1


async def test_sends_and_awaited_calls_survive_the_failure_of_their_turn(host):
    _, a, b = await desks(host, "a", "b")

    async def body(flow):
        other = flow.context.locate(Desk, b.id)
        flow.notes.append("undone")
        flow.context.send(Note(text="own"))
        await other.send(Note(text="other"))
        await other.call(Desk.bump)
        await other.publish(Desk.tray, "item")
        raise RuntimeError("too late")

    with pytest.raises(CallFailed, match="too late"):
        await turn(a, body)
    await gets(a, "own")
    await shows(b, lambda view: (view.attributes, view.channels), ({"notes": ["other"], "total": 1}, {"tray": 1}))


async def test_a_send_survives_a_turn_that_fails_right_after_it(host):
    _, desk = await desks(host, "a")

    def body(flow):
        flow.context.send(Note(text="own"))
        raise RuntimeError("too late")

    with pytest.raises(CallFailed, match="too late"):
        await turn(desk, body)
    await gets(desk, "own")


async def test_the_sends_and_calls_of_a_retried_step_take_effect_once(host):
    _, a, b = await desks(host, "a", "b")
    attempts = []

    async def body(flow):
        other = flow.context.locate(Desk, b.id)
        flow.context.send(Note(text="own"))
        sent = [await other.send(Note(text="same")) for _ in range(2)]
        reply = await other.request(Add(amount=10))
        results = reply.response, await other.call(Desk.bump), await other.publish(Desk.tray, "item")
        attempts.append(([(each.id, each.status) for each in [*sent, reply]], results))
        if len(attempts) == 1:
            raise RuntimeError("once more")

    await in_step(a, body)
    await shows(a, lambda view: (view.step_count, view.calls_queued, view.awaiting_admission), (0, 0, 0))
    assert len(attempts) == 2 and attempts[0] == attempts[1]
    assert {status for _, status in attempts[1][0]} == {EventStatus.CONSUMED}
    assert (await b.call(Desk.bump), await a.call(Desk.bump)) == (12, 1)
    assert (await a.call(Desk.read), await b.call(Desk.read)) == (["own"], ["same", "same"])
    assert (await b.inspect()).channels == {"tray": 1}


async def test_a_failed_event_repeated_under_its_id_does_not_repeat_its_calls(host):
    _, a, b = await desks(host, "a", "b")
    totals = []

    async def body(flow):
        totals.append(await flow.context.locate(Desk, b.id).call(Desk.bump))
        assert len(totals) > 1

    event = Do(script=script(body))
    assert [(await a.send(event, id="e")).status for _ in range(2)] == [EventStatus.FAILED, EventStatus.CONSUMED]
    await a.send(event, id="another")
    assert totals == [1, 1, 2]


async def test_an_event_sent_to_the_flow_itself_that_is_not_taken_becomes_a_dead_letter(host):
    door, desk = await desks(host, "a")
    door.failing.add("bad")
    events = Note(text="bad"), Unhandled(text="x"), Note(text="good")
    await turn(desk, lambda flow: [flow.context.send(event) for event in events])
    await gets(desk, "good")
    failed, unhandled = await desk.dead_letters()
    assert "no room for bad" in failed.reason and "no handler for Unhandled" in unhandled.reason
    door.failing.clear()
    await desk.redrive(failed.id)
    await gets(desk, "good", "bad")


async def test_a_located_flow_takes_sends_requests_calls_queries_and_publishes(host):
    _, a = await desks(host, "a")
    b = host.flow(Desk, "b")

    async def body(flow):
        other = flow.context.locate("Desk", b.id)
        assert (await other.send(Note(text="starts it"))).status == EventStatus.CONSUMED
        assert (await other.request(Add(amount=2))).response == 2
        assert await other.call(Desk.bump) == 3
        assert await other.call(Desk.read) == ["starts it"]
        assert await other.publish(Desk.tray, "item", id="p") == "p"
        assert (await other.send(Unhandled(text="x"))).status == EventStatus.NOT_CONSUMED

    await turn(a, body)
    await shows(b, lambda view: view.channels, {"tray": 1})


async def test_a_turn_hears_of_a_missing_flow_and_of_an_unknown_flow_type(host):
    _, desk = await desks(host, "a")

    async def body(flow):
        missing = flow.context.locate(Account, host.id("missing"))
        assert (await missing.send(Note(text="x"))).status == EventStatus.UNDELIVERED
        with pytest.raises(FlowNotFound):
            await missing.call(Account.read)
        for kind in Elsewhere, "Elsewhere":
            with pytest.raises(UnknownFlowType, match="no Elsewhere"):
                flow.context.locate(kind, "x")
        flow.notes.append("checked")

    await turn(desk, body)
    await gets(desk, "checked")


@pytest.mark.parametrize("length", [1, 2, 3])
async def test_a_cycle_in_one_chain_of_calls_is_refused(host, length):
    _, *ring = await desks(host, *"abc"[:length])

    def calling(place):
        def body(flow):
            return flow.context.locate(Desk, ring[place % length].id).call(Desk.run, script(calling(place + 1)))

        return body

    with pytest.raises(CallCycle, match=" -> ".join(desk.id for desk in [*ring, ring[0]])):
        await turn(ring[0], calling(1))
    assert [await desk.call(Desk.bump) for desk in ring] == [1] * length


async def test_a_flow_that_a_step_calls_may_call_back(host):
    _, a, b = await desks(host, "a", "b")
    back = script(lambda flow: flow.context.locate(Desk, a.id).send(Note(text="back")))
    await in_step(a, lambda flow: flow.context.locate(Desk, b.id).call(Desk.run, back))
    await gets(a, "back")
    await shows(a, lambda view: view.step_count, 0)


async def test_independent_calls_that_cross_end_by_timeout(host, gate):
    _, a, b = await desks(host, "a", "b")
    arrived, timed_out = set(), []

    def calling(other):
        async def body(flow):
            arrived.add(flow.context.flow_id)
            await gate.wait()
            try:
                await flow.context.locate(Desk, other.id).call(Desk.bump, timeout=0.5)
            except CallTimeout:
                timed_out.append(other.id)

        return body

    crossing = asyncio.gather(turn(a, calling(b)), turn(b, calling(a)))
    await eventually(lambda: len(arrived), 2)
    gate.open()
    await crossing
    assert timed_out
    assert {(await desk.send(Note(text="free"))).status for desk in (a, b)} == {EventStatus.CONSUMED}
