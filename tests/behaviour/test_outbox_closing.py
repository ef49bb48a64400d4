"""Staged sends when the sender closes or continues as new, and when deliveries are late."""

import asyncio
import contextvars
from contextlib import suppress

import pytest
from desk import (
    Account,
    Desk,
    Do,
    Note,
    desks,
    drained,
    gets,
    in_step,
    script,
    stage,
    turn,
    with_first_update,
)
from hosts import OnTemporal, eventually, shows

from flowpost import (
    FlowClosed,
    FlowFailed,
    FlowStopped,
    complete_if_empty,
    dead_end,
    force_complete,
    force_fail,
    graceful_complete,
)

DECISIONS = {
    "graceful": lambda flow: graceful_complete(),
    "forced": lambda flow: force_complete(),
    "failed": lambda flow: force_fail("given up"),
    "if empty": lambda flow: complete_if_empty(None, flow.tray, otherwise=dead_end()),
}


@pytest.mark.parametrize("how", [*DECISIONS, "stopped", "timed out"])
async def test_closing_loses_no_send_and_does_not_wait_for_its_target(host, how):
    door, b = await desks(host, "b")
    door.failing.add("before")
    a = host.flow(Desk, "a")
    door.farewells[a.id] = lambda flow: stage(flow, b, "farewell")
    while True:
        await a.start(timeout=1 if how == "timed out" else None)
        if (await a.send(Do(script=script(lambda flow: stage(flow, b, "before"))))).error is None:
            break
        # The timeout came first. Its farewell is delivered, and the test begins again.
        await drained(a)
        await turn(b, lambda flow: flow.notes.clear())
    if how in DECISIONS:
        await in_step(a, DECISIONS[how])
    elif how == "stopped":
        await a.stop()
    with suppress(FlowFailed):
        await a.result()
    view = await a.inspect()
    assert view.status == {"failed": "failed", "stopped": "stopped", "timed out": "timed_out"}.get(how, "completed")
    assert {lane.to for lane in view.outbox} == {b.id}
    door.failing.clear()
    await gets(b, "before", "farewell")
    await drained(a)


async def test_a_send_that_is_under_way_at_the_close_arrives_once(host):
    door, a, b = await desks(host, "a", "b")
    gate = door.hold("1")
    await turn(a, lambda flow: stage(flow, b, "1", "2"))
    await gate.reached()
    await a.send(Do(script=script(lambda flow: (stage(flow, b, "3"), force_complete("done"))[1])))
    assert await a.result() == "done"
    gate.open()
    await drained(a)
    assert await b.call(Desk.read) == ["1", "2", "3"]


async def test_a_send_that_fails_for_good_after_the_close_is_a_dead_letter_of_the_closed_flow(host):
    door, a, b = await desks(host, "a", "b")
    door.final.add("x")
    door.farewells[a.id] = lambda flow: stage(flow, b, "x")
    await a.stop()
    [letter] = await eventually(a.dead_letters)
    assert (letter.to, letter.reason) == (b.id, "FinalError: never x")
    for operation in a.redrive, a.discard:
        with pytest.raises(FlowClosed):
            await operation(letter.id)


async def test_the_result_is_there_at_once_and_the_send_arrives_when_its_target_has_a_worker(temporal):
    _, a = await desks(temporal, "a")
    elsewhere = OnTemporal(temporal.temporal)
    b = await elsewhere.start(Desk, name="b")

    def body(flow):
        flow.context.locate(Desk, b.id, task_queue=elsewhere.task_queue).stage_send(Note(text="later"))
        return force_complete("done")

    try:
        await a.send(Do(script=script(body)))
        assert await a.result() == "done"
        assert [(lane.to, lane.pending) for lane in (await a.inspect()).outbox] == [(b.id, 1)]
        await desks(elsewhere)
        await drained(a)
        assert await b.call(Desk.read) == ["later"]
    finally:
        await elsewhere.close()


@pytest.mark.parametrize("late", ["midway", "after the last"])
async def test_a_hundred_sends_arrive_in_order_and_once_despite_a_late_attempt_and_continue_as_new(temporal, late):
    release, attempts = asyncio.Event(), []

    async def delay(send):
        async def finish():
            await release.wait()
            await (await send()).result()

        attempts.append(asyncio.create_task(finish(), context=contextvars.Context()))
        await asyncio.Future()  # until the delivery times out

    temporal.temporal = with_first_update(temporal.temporal, temporal.id("target"), delay)
    door, source, target, closed = await desks(temporal, "source", "target", "closed")
    missing, notes, gate = temporal.flow(Account, "missing"), [str(n) for n in range(100)], door.hold("50")
    await closed.stop()
    with pytest.raises(FlowStopped):
        await closed.result()

    def body(flow):
        stage(flow, missing, "for the missing", kind=Account)
        stage(flow, closed, "for the closed")
        stage(flow, target, *notes)

    await turn(source, body)
    await gate.reached()
    await gets(target, *notes[:50])
    [lane] = [lane for lane in (await source.inspect()).outbox if lane.to == target.id]
    assert lane.attempt > 1 and "no answer" in lane.error
    await temporal.continue_as_new(source)
    if late == "midway":
        release.set()
        await temporal.continue_as_new(source)
    gate.open()
    await shows(source, lambda view: [lane.to for lane in view.outbox], [missing.id])
    release.set()
    await attempts[0]

    await target.call(Desk.bump)  # behind whatever the late attempt has queued
    assert await target.call(Desk.read) == notes
    view = await source.inspect()
    assert [(lane.pending, lane.error.partition(":")[0]) for lane in view.outbox] == [(1, "FlowNotFound")]
    assert [(letter.to, letter.error.type) for letter in view.dead_letters] == [(closed.id, "FlowClosed")]
