"""Rare orders of events, each arranged by hand, and slips that must not lose anything."""

import pytest
from desk import Desk, Door, Note, Price, desks, in_step, turn
from hosts import Gate, shows
from msgspec import Raw
from relatives import child_of

from flowpost import Channel, Decision, Flow, JoinTransaction, UsageError, dead_end, graceful_complete, on, rpc, step
from flowpost.model.records import FORMAT, Batch, Message, Target


async def test_steps_whose_transactions_cross_both_commit(host):
    _, a, b = await desks(host, "a", "b")
    begun, joined = Gate(), Gate()

    def towards(other):
        async def body(flow):
            await begun.wait()
            flow.total += 1
            await flow.context.locate(Desk, other.id).call(Desk.bump, headers=[JoinTransaction()])
            await joined.wait()

        return body

    # A step that is alone in its flow would keep the other's call out until it ends.
    for desk in (a, b):
        await in_step(desk, lambda flow: joined.wait())
    await in_step(a, towards(b))
    await in_step(b, towards(a))
    await begun.reached(2)
    begun.open()
    await joined.reached(4)
    joined.open()
    for desk in (a, b):
        await shows(desk, lambda view: (view.steps, view.transaction, view.attributes["total"]), ([], None, 2))


async def test_a_late_delivery_of_a_replaced_value_does_not_follow_the_newer_one(host):
    """The publisher continued as new in between, so the two have different lanes."""
    _, subscriber = await desks(host, "subscriber")

    async def deliver(text, seq):
        message = Message(text, "Price", Raw(f'{{"text": "{text}"}}'), "event", seq=seq)
        batch = Batch(FORMAT, [message], lane=text, sender=Target("publisher"), deadline=host.now().timestamp() + seq)
        await host.client._post.transport.update(subscriber.id, batch)

    await deliver("new", 60)
    await deliver("old", 1)
    await subscriber.call(Desk.bump)
    assert await subscriber.call(Desk.read) == ["new"]


class Clerk(Flow):
    @on
    async def note(self, note: Note) -> None:
        await self.context.get(Door).enter(self, note.text)


class Office(Flow):
    @step(start=True, embeds=Clerk)
    def staffed(self) -> Decision:
        return dead_end()

    @rpc
    def dismiss(self) -> None:
        self.context.cancel(self.staffed)


async def test_an_embedded_flow_that_keeps_failing_is_stopped_and_its_event_comes_back(host):
    door = Door()
    door.failing.add("a")
    await host.deploy(Office, dependencies=[door])
    office = await host.start(Office)
    clerk = await child_of(host, office, Clerk)
    await office.send(Note(text="a"))
    await door.tried("a")
    await office.call(Office.dismiss)
    await shows(clerk, lambda view: view.status, "stopped")
    await shows(office, lambda view: [each.value for each in view.dead_letters], [{"text": "a"}])


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    "forget",
    [
        lambda flow, id: flow.context.locate(Desk, id).send(Note(text="a")),
        lambda flow, id: flow.context.locate(Desk, id).publish(Desk.tray, "a"),
        lambda flow, id: flow.context.subscribe(Price, Desk, id),
    ],
    ids=["send", "publish", "subscribe"],
)
async def test_a_call_that_is_never_awaited_fails_its_turn(host, forget):
    _, desk, other = await desks(host, "desk", "other")

    def body(flow):
        flow.total += 1
        forget(flow, other.id)

    with pytest.raises(UsageError, match="didn't await it"):
        await turn(desk, body)
    assert await desk.call(Desk.bump) == 1


async def test_an_error_in_the_start_step_s_wait_is_retried_until_it_is_fixed(host):
    broken = [True]

    class Late(Flow[int, int]):
        go = Channel(int)

        @step(start=True)
        def begin(self, number: int) -> Decision:
            return graceful_complete(number + self.go.results[0])

        @begin.wait_for
        def when(self, number: int):
            assert not broken, "a bug"
            return self.go.for_one()

    await host.deploy(Late)
    flow = await host.start(Late, 1)
    await shows(flow, lambda view: view.steps and "a bug" in (view.steps[0].error or ""))
    broken.clear()
    await flow.publish(Late.go, 2)
    assert await flow.result() == 3


async def test_an_inspection_sees_what_was_published_just_before_it(temporal):
    _, desk = await desks(temporal, "desk")
    for count in range(1, 41):
        await desk.publish(Desk.tray, "a")
        assert (await desk.inspect()).channels["tray"] == count
