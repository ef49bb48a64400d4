"""Data that the flows of a group share."""

import asyncio

import pytest
from hosts import Gate, shows
from pydantic import BaseModel
from relatives import child_of

from flowpost import (
    CallFailed,
    Decision,
    Entity,
    Flow,
    InvalidValue,
    Retry,
    UsageError,
    dead_end,
    graceful_complete,
    rpc,
    step,
)


class Tally(BaseModel):
    marks: list[str] = []


class Member(Flow):
    tally = Entity(Tally, default=Tally())
    motto = Entity(str)

    @rpc
    async def mark(self, text: str) -> Tally:
        return await self.tally.update(lambda tally: tally.marks.append(text))

    @rpc
    async def read(self) -> Tally:
        return await self.tally.get()

    @rpc
    async def mark_and_fail(self) -> None:
        await self.tally.update(lambda tally: tally.marks.append("failed"))
        raise RuntimeError("no")

    @rpc
    async def mark_and_wait(self) -> None:
        await self.tally.update(lambda tally: tally.marks.append("waiting"))
        await self.context.get(Gate).wait()

    @rpc
    async def set_motto(self, motto: str | list[int]) -> None:
        await self.motto.set(motto)

    @rpc
    async def read_motto(self) -> str:
        return await self.motto.get()


class Middle(Member):
    @step(start=True, embeds=Member)
    def holding(self) -> Decision:
        return dead_end()


class Owner(Member):
    @step(start=True, embeds=Middle)
    def holding(self) -> Decision:
        return dead_end()


@pytest.fixture
async def group(host, gate):
    await host.deploy(Owner, dependencies=[gate])
    owner = await host.start(Owner)
    middle = await child_of(host, owner, Middle)
    return owner, middle, await child_of(host, middle, Member)


async def test_an_entity_lives_in_the_owner_and_every_member_reads_it(group):
    assert await group[2].call(Member.read) == Tally()
    assert await group[2].call(Member.mark, "a") == Tally(marks=["a"])
    assert [await each.call(Member.read) for each in group] == [Tally(marks=["a"])] * 3
    assert [(await each.inspect()).entities for each in group] == [{"tally": {"marks": ["a"]}}, {}, {}]


async def test_members_that_change_an_entity_at_once_lose_no_update(group):
    marks = {f"{level}.{n}": member for level, member in enumerate(group) for n in range(3)}
    await asyncio.gather(*(member.call(Member.mark, text) for text, member in marks.items()))
    assert sorted((await group[0].call(Member.read)).marks) == list(marks)


async def test_a_change_stands_when_its_turn_fails(group):
    with pytest.raises(CallFailed):
        await group[2].call(Member.mark_and_fail)
    assert await group[0].call(Member.read) == Tally(marks=["failed"])


async def test_a_change_is_seen_before_its_turn_commits_and_a_busy_owner_holds_up_none(group, gate):
    waiting = asyncio.create_task(group[0].call(Member.mark_and_wait))
    await gate.reached()
    assert await group[2].call(Member.mark, "a") == Tally(marks=["waiting", "a"])
    gate.open()
    await waiting


async def test_a_retried_step_changes_an_entity_once(host):
    class Retried(Member):
        @step(start=True, retry=Retry(initial_interval=0))
        async def begin(self) -> Decision:
            await self.tally.update(lambda tally: tally.marks.append("once"))
            if self.context.attempt < 3:
                raise RuntimeError("not yet")
            return graceful_complete((await self.tally.get()).marks)

    await host.deploy(Retried)
    assert await (await host.start(Retried)).result() == ["once"]


async def test_an_entity_survives_continue_as_new(host, group):
    await group[2].call(Member.mark, "a")
    await host.continue_as_new(group[0])
    await host.continue_as_new(group[2])
    assert await group[2].call(Member.mark, "b") == Tally(marks=["a", "b"])


async def test_groups_do_not_share_entities(host, group):
    await group[2].call(Member.mark, "a")
    other = await host.start(Member, name="other")
    assert await other.call(Member.read) == Tally()


async def test_an_entity_is_typed_and_one_without_a_default_must_be_set_first(host):
    await host.deploy(Member)
    member = await host.start(Member)
    with pytest.raises(UsageError, match=r"Member\.motto has no value yet"):
        await member.call(Member.read_motto)
    with pytest.raises(InvalidValue, match=r"Member\.motto"):
        await member.call(Member.set_motto, [1])
    await member.call(Member.set_motto, "together")
    assert await member.call(Member.read_motto) == "together"
    await shows(member, lambda view: view.entities, {"motto": "together"})
