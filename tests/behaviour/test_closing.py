"""The ways a flow closes, and its last turn."""

import asyncio
from contextlib import suppress

import pytest
from hosts import Gate, eventually, shows, states
from pydantic import BaseModel
from relatives import lengthening
from temporalio.service import RPCError

from flowpost import (
    Attribute,
    Channel,
    ChannelMap,
    Decision,
    FinalError,
    Flow,
    FlowClosed,
    FlowFailed,
    FlowStopped,
    FlowTimedOut,
    complete_if_empty,
    dead_end,
    force_complete,
    force_fail,
    go_to,
    graceful_complete,
    on,
    on_close,
    rpc,
    step,
)


class Farewell(BaseModel):
    reason: str


class Witness(Flow):
    reasons = Attribute(list[str], default=[])

    @on
    def farewell(self, farewell: Farewell) -> None:
        self.reasons.append(farewell.reason)


class Worker(Flow[None, str]):
    jobs = Channel(str)
    done = Attribute(list[str], default=[])

    @step(start=True, wait_for=jobs.for_one())
    async def work(self) -> Decision:
        self.done += self.jobs.results
        try:
            await self.context.get(Gate).wait()
        except asyncio.CancelledError:
            self.context.get(list).append("cancelled")
            raise
        return dead_end()

    @step
    def decide(self, how: str) -> Decision:
        return {"graceful": graceful_complete, "complete": force_complete, "fail": force_fail}[how](how)

    @rpc
    def close(self, how: str) -> None:
        self.context.start(self.decide, how)

    @rpc
    def give_up(self) -> Decision:
        self.context.cancel(self.work)
        return graceful_complete("gave up")


class PoliteWorker(Worker):
    @on_close(load=[Worker.jobs])
    def last(self) -> None:
        self.done.append(f"left {[message.value for message in self.jobs.pending_messages()]}")
        witness = self.context.locate(Witness, self.context.flow_id + "-witness")
        witness.stage_send(Farewell(reason=self.context.close_reason))


async def busy(host, gate, kind=Worker, told=None, **options):
    """A flow whose step holds one message, with another queued."""
    await host.deploy(kind, Witness, dependencies=[gate, [] if told is None else told])
    flow = await host.start(kind, **options)
    await asyncio.gather(flow.publish(kind.jobs, "held"), flow.publish(kind.jobs, "queued"))
    await gate.reached()
    return flow


async def reasons(host, kind):
    witness = host.flow(Witness, f"{kind.__name__}-witness")
    await witness.send(Farewell(reason="probe"))
    return await shows(witness, lambda view: [each for each in view.attributes["reasons"] if each != "probe"])


async def test_graceful_complete_waits_for_the_other_steps_even_across_continue_as_new(host, gate):
    flow = await busy(host, gate)
    await flow.call(Worker.close, "graceful")
    await shows(flow, states, [("work", "running")])
    await host.continue_as_new(flow)
    assert (await flow.inspect()).status == "open"
    gate.open()
    assert await flow.result() == "graceful"
    view = await flow.inspect()
    assert (view.status, view.attributes["done"], view.channels["jobs"]) == ("completed", ["held"], 1)


async def test_closing_now_overrides_a_graceful_close_that_waits(host, gate):
    flow = await busy(host, gate)
    await flow.call(Worker.close, "graceful")
    await shows(flow, states, [("work", "running")])
    await flow.call(Worker.close, "complete")
    assert await flow.result() == "complete"


@pytest.mark.parametrize("kind", [Worker, PoliteWorker])
@pytest.mark.parametrize(
    ("how", "status", "error"),
    [("complete", "completed", None), ("fail", "failed", FlowFailed), ("stop", "stopped", FlowStopped)],
)
async def test_closing_now_cancels_steps_and_drops_what_they_held(host, gate, kind, how, status, error):
    told = []
    flow = await busy(host, gate, kind, told)
    await (flow.stop() if how == "stop" else flow.call(kind.close, how))
    [outcome] = await asyncio.gather(flow.result(), return_exceptions=True)
    assert type(outcome) is error if error else outcome == "complete"
    await eventually(lambda: told, ["cancelled"])

    view = await flow.inspect()
    assert (view.status, view.steps) == (status, [])
    assert [message.value for message in await flow.pending_messages(kind.jobs)] == ["queued"]
    assert view.attributes["done"] == ([] if kind is Worker else ["left ['queued']"])
    with pytest.raises(FlowClosed):
        await flow.publish(kind.jobs, "late")
    if kind is PoliteWorker:
        assert await reasons(host, kind) == [status]


async def test_a_cancellation_puts_messages_back_although_the_flow_then_completes(host, gate):
    flow = await busy(host, gate, PoliteWorker)
    await flow.call(Worker.give_up)
    assert await flow.result() == "gave up"
    assert [message.value for message in await flow.pending_messages(Worker.jobs)] == ["held", "queued"]
    assert await reasons(host, PoliteWorker) == ["completed"]


class FailingWorker(PoliteWorker):
    @step
    def decide(self, how: str) -> Decision:
        raise FinalError(how)


async def test_a_step_that_fails_its_flow_drops_what_others_hold_and_leaves_a_last_turn(host, gate):
    flow = await busy(host, gate, FailingWorker)
    await flow.call(Worker.close, "no way")
    with pytest.raises(FlowFailed, match="no way"):
        await flow.result()
    assert (await flow.inspect()).attributes["done"] == ["left ['queued']"]
    assert await reasons(host, FailingWorker) == ["failed"]


async def test_the_timeout_closes_a_flow_after_its_last_turn(host, gate):
    await host.deploy(PoliteWorker, Witness)
    flow = await host.start(PoliteWorker, timeout=0.3)
    with pytest.raises(FlowTimedOut):
        await flow.result()
    assert await reasons(host, PoliteWorker) == ["timed_out"]


async def test_the_deadline_survives_continue_as_new_and_drops_what_steps_hold(host, gate):
    await host.deploy(Worker, dependencies=[gate, []])
    for seconds in lengthening(2):
        arrivals = gate.arrivals
        flow = await host.start(Worker, name=str(seconds), timeout=seconds)
        await flow.publish(Worker.jobs, "held")
        await shows(flow, lambda view: states(view) == [("work", "running")] or view.status != "open")
        with suppress(RPCError, FlowClosed):
            await host.ask_to_continue(flow)
        await host.sleep(seconds)
        with pytest.raises(FlowTimedOut):
            await flow.result()
        if (await flow.inspect()).runs == 2 and gate.arrivals > arrivals:
            break
    assert await flow.pending_messages(Worker.jobs) == []


async def test_a_timeout_counts_from_the_start_and_drops_what_steps_hold(flow_host, gate):
    flow_host.provide(Gate, gate)
    flow_host.provide(list, [])
    flow = flow_host.flow(Worker, "worker")
    await flow.start(timeout=3600)
    await flow_host.advance(minutes=59)
    await flow.publish(Worker.jobs, "held")
    await gate.reached()
    flow_host.continue_as_new(flow)
    await shows(flow, lambda view: (view.runs, view.status), (2, "open"))
    await flow_host.advance(minutes=1)
    with pytest.raises(FlowTimedOut):
        await flow.result()
    assert await flow.pending_messages(Worker.jobs) == []


async def test_a_cancel_through_temporal_stops_the_flow(temporal, gate):
    flow = await busy(temporal, gate, PoliteWorker)
    await temporal.temporal.get_workflow_handle(flow.id).cancel()
    with pytest.raises(FlowStopped):
        await flow.result()
    assert await reasons(temporal, PoliteWorker) == ["stopped"]


class SlowToClose(Flow):
    closes = Attribute(int, default=0)

    @on_close
    def last(self) -> None:
        self.closes += 1
        self.context.get(Gate).block()


async def test_a_stop_and_its_slow_last_turn_survive_continue_as_new(host, gate):
    await host.deploy(SlowToClose, dependencies=[gate])
    flow = await host.start(SlowToClose)
    await flow.stop()
    await gate.reached()
    await host.continue_as_new(flow)
    gate.open()
    with pytest.raises(FlowStopped):
        await flow.result()
    assert ((await flow.inspect()).attributes["closes"], gate.arrivals) == (1, 1)


async def test_terminate_gives_no_last_turn(host, gate):
    await host.deploy(SlowToClose, dependencies=[gate])
    flow = await host.start(SlowToClose)
    await flow.inspect()
    await host.terminate(flow)
    with pytest.raises(FlowStopped):
        await flow.result()
    assert gate.arrivals == 0


class Rude(Flow[None, str]):
    closes = Attribute(int, default=0)

    @step(start=True)
    def finish(self) -> Decision:
        return graceful_complete("done")

    @on_close
    async def last(self) -> None:
        self.closes += 1
        raise FinalError("no goodbye")


async def test_a_last_turn_that_fails_for_good_leaves_a_dead_letter_and_the_flow_closes(host):
    await host.deploy(Rude)
    flow = await host.start(Rude)
    assert await flow.result() == "done"
    assert [letter.reason for letter in await flow.dead_letters()] == ["FinalError: no goodbye"]
    assert (await flow.inspect()).attributes["closes"] == 0


class Spinner(Flow):
    spins = Attribute(int, default=0)

    @step(start=True)
    def spin(self) -> Decision:
        self.spins += 1
        self.context.get(list).append(self.spins)
        return go_to(self.spin)

    @on_close
    def last(self) -> None:
        self.context.get(set).add(self.spins)


async def test_a_stop_ends_steps_that_follow_one_another_quickly(host):
    spins, seen_last = [], set()
    await host.deploy(Spinner, dependencies=[spins, seen_last])
    flow = await host.start(Spinner)
    await eventually(lambda: len(spins) > 10)
    await flow.stop()
    with pytest.raises(FlowStopped):
        await flow.result()
    committed = (await flow.inspect()).attributes["spins"]
    assert seen_last == {committed}
    assert spins in (list(range(1, committed + 1)), list(range(1, committed + 2)))


class Drain(Flow[None, list[int]]):
    items = Channel(int)
    handled = Attribute(list[int], default=[])

    @step(start=True, wait_for=items.at_least(1))
    def drain(self) -> Decision:
        self.handled += self.items.results
        return complete_if_empty(self.handled, self.items, otherwise=go_to(self.drain))

    @rpc
    def add(self, number: int) -> None:
        self.items.publish(number)


class PoliteDrain(Drain):
    closes = Attribute(int, default=0)

    @on_close
    async def last(self) -> None:
        self.closes += 1
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("kind", [Drain, PoliteDrain])
@pytest.mark.parametrize("by", ["publish", "rpc"])
async def test_a_publisher_racing_complete_if_empty_is_handled_or_told_it_is_closed(host, kind, by):
    await host.deploy(kind)

    async def race(round):
        flow, accepted = await host.start(kind, name=str(round)), []
        with pytest.raises(FlowClosed):
            # The pauses grow until the flow gets to close in one of them.
            for number in range(200):
                await (flow.publish(kind.items, number) if by == "publish" else flow.call(kind.add, number))
                accepted.append(number)
                await asyncio.sleep(0.002 * round * number**2)
        assert await flow.result() == accepted
        view = await flow.inspect()
        assert (view.channels["items"], view.attributes.get("closes", 1)) == (0, 1)

    await asyncio.gather(*map(race, range(1, 4)))


class HeldDrain(Drain):
    closes = Attribute(int, default=0)

    @on_close
    async def last(self) -> None:
        self.closes += 1
        witness = self.context.locate(Witness, self.context.flow_id + "-witness")
        witness.stage_send(Farewell(reason=str(self.handled)))
        await self.context.get(Gate).wait()


async def test_a_message_during_the_last_turn_calls_off_complete_if_empty_and_undoes_that_turn(host, gate):
    await host.deploy(HeldDrain, Witness, dependencies=[gate])
    flow = await host.start(HeldDrain)
    await flow.publish(Drain.items, 1)
    await gate.reached()
    await flow.publish(Drain.items, 2)
    gate.open()
    assert await flow.result() == [1, 2]
    assert (await flow.inspect()).attributes["closes"] == 1
    assert await reasons(host, HeldDrain) == ["[1, 2]"]


class Checker(Worker):
    by_key = ChannelMap(int)
    refusals = Attribute(int, default=0)

    @rpc
    def check(self) -> Decision:
        return complete_if_empty("empty", self.jobs, self.by_key, otherwise=go_to(self.refused))

    @step
    def refused(self) -> Decision:
        self.refusals += 1
        return dead_end()


async def test_complete_if_empty_counts_held_messages_and_every_key_of_a_map(host, gate):
    await host.deploy(Checker, dependencies=[gate, []])
    flow = await host.start(Checker)
    await flow.publish(Checker.jobs, "held")
    await gate.reached()
    await flow.call(Checker.check)
    await shows(flow, lambda view: view.attributes["refusals"], 1)
    gate.open()
    await shows(flow, states, [])

    id = await flow.publish(Checker.by_key["a"], 1)
    await flow.call(Checker.check)
    await shows(flow, lambda view: view.attributes["refusals"], 2)
    await flow.delete_message(Checker.by_key["a"], id)
    await flow.call(Checker.check)
    assert await flow.result() == "empty"


async def test_a_message_that_turns_out_invalid_does_not_keep_the_flow_open(host, gate):
    await host.deploy(HeldDrain, Witness, dependencies=[gate])
    flow = await host.start(HeldDrain)
    await flow.publish(Drain.items, 1)
    await gate.reached()
    await host.signal(flow, "items", "no number")
    gate.open()
    assert await flow.result() == [1]
    assert [letter.value for letter in await flow.dead_letters()] == ["no number"]
