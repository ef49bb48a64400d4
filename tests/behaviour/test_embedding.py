"""Steps that embed flows, handlers that belong to a waiting step, and a member's parent and owner."""

import asyncio

import pytest
from hosts import Gate, shows, states
from pydantic import BaseModel
from relatives import attribute_becomes, child_of, status_becomes

from flowpost import (
    Attribute,
    Channel,
    Decision,
    DefinitionError,
    EventStatus,
    Flow,
    FlowStopped,
    NoForwarding,
    SubFlow,
    UsageError,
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


class Switch(BaseModel):
    pass


class Touch(BaseModel):
    pass


@NoForwarding()  # or the owner would pass it down to a member that also takes notes
class Note(BaseModel):
    text: str


class Filament(Flow):
    notes = Attribute(list[str], default=[])

    @rpc
    async def greet(self) -> None:
        (await self.context.parent.send(Note(text="sent to parent"))).raise_for_status()
        (await self.context.owner.send(Note(text="sent to owner"))).raise_for_status()
        self.context.parent.stage_send(Note(text="staged to parent"))
        self.context.owner.stage_send(Note(text="staged to owner"))

    @rpc
    def relatives(self) -> list[str]:
        return [self.context.parent.id, self.context.owner.id]


class Bulb(Flow):
    touches = Attribute(int, default=0)

    @step(start=True, embeds=Filament)
    def glowing(self) -> Decision:
        return dead_end()

    @on
    def touch(self, event: Touch) -> None:
        self.touches += 1


class Lamp(Flow):
    endings = Channel(str)
    switches = Attribute(int, default=0)

    @step(start=True)
    def dark(self) -> Decision:
        raise AssertionError("a state with no wait of its own never runs")

    @step(embeds=Bulb, wait_for=endings.for_one())
    def lit(self) -> Decision:
        endings = {"dark": go_to(self.dark), "again": go_to(self.lit), "graceful": graceful_complete()}
        return endings[self.endings.results[0]]

    @on(during=dark)
    def switch_on(self, event: Switch) -> Decision:
        self.switches += 1
        return go_to(self.lit)

    @on(during=lit)
    def switch_off(self, event: Switch) -> Decision:
        self.switches += 1
        return go_to(self.dark)

    @rpc
    def cancel(self) -> None:
        self.context.cancel(self.lit)

    @rpc
    def close(self, well: bool) -> None:
        self.context.start(self.closing, well)

    @step
    def closing(self, well: bool) -> Decision:
        return force_complete() if well else force_fail("broken")


async def lit_lamp(host):
    await host.deploy(Lamp)
    lamp = await host.start(Lamp)
    await lamp.send(Switch())
    bulb = await child_of(host, lamp, Bulb)
    return lamp, bulb, await child_of(host, bulb, Filament)


async def test_inspection_shows_a_step_s_embedded_flows_and_their_parents(host):
    lamp, bulb, filament = await lit_lamp(host)
    views = [await each.inspect() for each in (lamp, bulb, filament)]
    assert [view.parent for view in views] == [None, lamp.id, bulb.id]
    assert [[(each.step, each.flows) for each in view.steps] for view in views] == [
        [("lit", [bulb.id])],
        [("glowing", [filament.id])],
        [],
    ]


@pytest.mark.parametrize("ending", ["its wait", "a transition", "a cancellation"])
async def test_embedded_flows_are_stopped_when_their_step_ends(host, ending):
    lamp, bulb, filament = await lit_lamp(host)
    if ending == "its wait":
        await lamp.publish(Lamp.endings, "dark")
    elif ending == "a transition":
        await lamp.send(Switch())
    else:
        await lamp.call(Lamp.cancel)
    for member in (bulb, filament):
        with pytest.raises(FlowStopped):
            await member.result()
    await shows(lamp, lambda view: (view.status, view.outbox, view.dead_letters), ("open", [], []))


async def test_a_step_that_goes_to_itself_embeds_a_fresh_flow(host):
    lamp, first, _ = await lit_lamp(host)
    await lamp.send(Touch())
    await attribute_becomes(first, "touches", 1)
    await lamp.publish(Lamp.endings, "again")
    second = await child_of(host, lamp, Bulb, other_than=first)
    assert (await second.inspect()).attributes == {"touches": 0}
    await status_becomes(first, "stopped")


@pytest.mark.parametrize("close", ["stop", "graceful", "complete", "fail"])
async def test_closing_a_parent_leaves_no_embedded_flow_running(host, close):
    lamp, bulb, filament = await lit_lamp(host)
    if close == "stop":
        await lamp.stop()
    elif close == "graceful":
        await lamp.publish(Lamp.endings, "graceful")
    else:
        await lamp.call(Lamp.close, close == "complete")
    await status_becomes(bulb, "stopped")
    await status_becomes(filament, "stopped")


async def test_a_parent_s_timeout_stops_its_embedded_flow(host):
    await host.deploy(Bulb)
    bulb = await host.start(Bulb, timeout=2)
    filament = await child_of(host, bulb, Filament)
    await host.sleep(2)
    await status_becomes(filament, "stopped")


async def test_a_group_that_has_continued_as_new_is_still_stopped_together(host):
    lamp, *members = await lit_lamp(host)
    for each in (lamp, *members):
        await host.continue_as_new(each)
    assert (await child_of(host, lamp, Bulb)).id == members[0].id
    await lamp.stop()
    for member in members:
        await status_becomes(member, "stopped")


async def test_a_stopped_member_takes_its_last_turn_and_reaches_its_parent(host):
    class Guest(Flow):
        @on_close
        def leave(self) -> None:
            self.context.parent.stage_send(Note(text=self.context.close_reason))

    class Party(Flow):
        over = Channel(bool)
        farewell = Attribute(str)

        @step(start=True, embeds=Guest, wait_for=over.for_one())
        def hosting(self) -> Decision:
            return dead_end()

        @on
        def note(self, note: Note) -> None:
            self.farewell = note.text

    await host.deploy(Party)
    party = await host.start(Party)
    await child_of(host, party, Guest)
    await party.publish(Party.over, True)
    await attribute_becomes(party, "farewell", "stopped")


async def test_an_embedded_flow_gets_the_step_s_input_or_its_own(host):
    class Echo(Flow[str]):
        @step(start=True)
        def begin(self, text: str) -> Decision:
            self.context.parent.stage_send(Note(text=text))
            return dead_end()

    class Cave(Flow[str]):
        heard = Attribute(list[str], default=[])

        @step(start=True, embeds=[Echo, SubFlow(Echo, "its own")])
        def shouting(self, text: str) -> Decision:
            return dead_end()

        @on
        def note(self, note: Note) -> None:
            self.heard = sorted([*self.heard, note.text])

    await host.deploy(Cave)
    await attribute_becomes(await host.start(Cave, "the step's"), "heard", ["its own", "the step's"])


async def test_transitions_sent_together_each_see_the_state_that_the_last_one_left(host):
    await host.deploy(Lamp)
    lamp = await host.start(Lamp)
    answers = await asyncio.gather(*(lamp.send(Switch()) for _ in range(5)))
    assert {each.status for each in answers} == {EventStatus.CONSUMED}
    view = await lamp.inspect()
    assert (states(view), view.attributes) == ([("lit", "waiting")], {"switches": 5})
    await shows(lamp, lambda view: (view.outbox, view.dead_letters), ([], []))


class Door(Flow):
    knocks = Channel(str)
    touches = Attribute(int, default=0)

    @step(start=True, wait_for=knocks.for_one())
    async def shut(self) -> Decision:
        await self.context.get(Gate).wait()
        return dead_end()

    @on(during=shut)
    def touch(self, event: Touch) -> None:
        self.touches += 1

    @on(during=shut)
    def force(self, event: Switch) -> Decision:
        raise RuntimeError("jammed")


async def test_a_handler_with_during_takes_its_event_only_while_the_step_waits(host, gate):
    await host.deploy(Door, dependencies=[gate])
    door = await host.start(Door)
    assert (await door.send(Touch())).status == EventStatus.CONSUMED
    assert states(await door.inspect()) == [("shut", "waiting")]
    await door.publish(Door.knocks, "knock")
    await gate.reached()
    assert (await door.send(Touch())).status == EventStatus.NOT_CONSUMED
    gate.open()
    await shows(door, states, [])
    assert (await door.send(Touch())).status == EventStatus.NOT_CONSUMED
    assert (await door.inspect()).attributes == {"touches": 1}


async def test_a_transition_that_fails_leaves_the_state(host):
    await host.deploy(Door)
    door = await host.start(Door)
    assert (await door.send(Switch())).status == EventStatus.FAILED
    assert states(await door.inspect()) == [("shut", "waiting")]


async def test_a_transition_loses_to_a_wait_that_ends_while_it_runs(host, gate):
    class Race(Flow):
        bell = Channel(str)
        winners = Attribute(list[str], default=[])

        @step(start=True, wait_for=bell.for_one())
        def waiting(self) -> Decision:
            self.winners.append("wait")
            return dead_end()

        @on(during=waiting)
        async def switch(self, event: Switch) -> Decision:
            await self.context.get(Gate).wait()
            return force_fail("the transition won")

    await host.deploy(Race, dependencies=[gate])
    race = await host.start(Race)
    sending = asyncio.create_task(race.send(Switch()))
    await gate.reached()
    await race.publish(Race.bell, "ring")
    await attribute_becomes(race, "winners", ["wait"])
    gate.open()
    assert (await sending).status == EventStatus.NOT_CONSUMED
    assert (await race.inspect()).status == "open"


def test_during_takes_only_steps():
    with pytest.raises(DefinitionError, match=r"Wrong\.touch: during= takes steps of Wrong that are defined above"):

        class Wrong(Flow):
            @on(during="later")
            def touch(self, event: Touch) -> None: ...


class Listener(Flow):
    notes = Attribute(list[str], default=[])

    @on
    def note(self, note: Note) -> None:
        self.notes.append(note.text)


async def test_three_levels_down_the_parent_and_the_owner_differ_and_take_sends(host):
    class Middle(Listener):
        @step(start=True, embeds=Filament)
        def holding(self) -> Decision:
            return dead_end()

    class Top(Listener):
        @step(start=True, embeds=Middle)
        def holding(self) -> Decision:
            return dead_end()

    await host.deploy(Top)
    top = await host.start(Top)
    middle = await child_of(host, top, Middle)
    bottom = await child_of(host, middle, Filament)
    assert await bottom.call(Filament.relatives) == [middle.id, top.id]
    await bottom.call(Filament.greet)
    await attribute_becomes(middle, "notes", ["sent to parent", "staged to parent"])
    await attribute_becomes(top, "notes", ["sent to owner", "staged to owner"])


async def test_a_flow_that_is_not_embedded_owns_itself_and_has_no_parent(host):
    class Alone(Filament):
        @rpc
        def owner(self) -> str:
            return self.context.owner.id

    await host.deploy(Alone)
    alone = await host.start(Alone)
    assert await alone.call(Alone.owner) == alone.id
    with pytest.raises(UsageError, match="isn't embedded, so it has no parent"):
        await alone.call(Alone.relatives)
