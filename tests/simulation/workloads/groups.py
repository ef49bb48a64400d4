"""Join rounds, sub-flows, embedded flows with forwarding, entities and awaited calls."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from flowpost import (
    Decision,
    Entity,
    EventStatus,
    FinalError,
    Flow,
    Join,
    SubFlow,
    dead_end,
    go_to,
    graceful_complete,
    on,
    rpc,
    step,
)

from ..evidence import Witnessed
from .clients import attempt, call, repeat, stop, succeeded, together

Assignment = tuple[int, int]  # the turn that forked, and the branch's place


@dataclass
class Chore:
    number: int


@dataclass
class Complaint:
    number: int


@dataclass
class Shuffle:
    number: int


class Errand(Witnessed, Flow[int, int]):
    @step(start=True)
    async def run(self, cause: int) -> Decision:
        turn = self.begin("errand", cause)
        self.world.evidence.must_be_stored(cause, "A sub-flow")
        await self.work(turn)
        return graceful_complete(turn.number)


class Member(Witnessed):
    total = Entity(int, default=0)

    @on
    async def chore(self, chore: Chore) -> None:
        await self.work(self.begin("chore", chore.number))

    @rpc
    async def contribute(self, job: int) -> int:
        turn = self.begin("contribute", job)
        await self.total.update(lambda total: total + 1)
        await self.context.locate(Crew, "other crew").call(Crew.note, job)
        await self.work(turn)
        return turn.number


class Crew(Witnessed):
    total = Entity(int, default=0)
    reports = Join(tuple[int, int])

    @rpc
    async def fork(self, plan: tuple[int, int]) -> int:
        turn = self.begin("plan")
        self.context.start(self.split, (*plan, turn.number))
        await self.work(turn)
        return turn.number

    @step
    async def split(self, plan: tuple[int, int, int]) -> Decision:
        branches, needed, after = plan
        turn = self.begin("split", branches, after)
        kinds = self.world.random.choices([self.branch, self.delegate], [3, 1], k=branches)
        moves = [go_to(kind, (turn.number, place)) for place, kind in enumerate(kinds)]
        await self.work(turn)
        return self.reports.fork(*moves, then=go_to(self.collect, (turn.number, needed)))

    @step
    async def branch(self, assignment: Assignment) -> Decision:
        turn = self.begin("branch", assignment, assignment[0])
        if self.world.chance(0.15):
            raise FinalError("gave up")
        self.reports.report((assignment[1], turn.number))
        await self.work(turn)
        return dead_end()

    @step
    async def delegate(self, assignment: Assignment) -> Decision:
        turn = self.begin("branch", assignment, assignment[0])
        self.world.evidence.must_be_stored(self.context.sub_flow(Errand).result, "A sub-flow's result")
        self.reports.report((assignment[1], turn.number))
        await self.work(turn)
        return dead_end()

    @delegate.wait_for
    def _delegate(self, assignment: Assignment):
        return SubFlow(Errand, assignment[0])

    @step
    async def collect(self, round: tuple[int, int]) -> Decision:
        turn = self.begin("collect", (*round, self.reports.results, len(self.reports.failures)), round[0])
        await self.work(turn)
        return dead_end()

    @collect.wait_for
    def _collect(self, round: tuple[int, int]):
        return self.reports.first(round[1]) if round[1] else self.reports.all()

    @step(embeds=Member)
    def shift(self) -> Decision:
        return dead_end()

    @rpc
    async def begin_shift(self) -> int:
        turn = self.begin("shift")
        self.context.cancel(self.shift)
        self.context.start(self.shift)
        await self.work(turn)
        return turn.number

    @on(during=shift)
    async def shuffle(self, event: Shuffle) -> Decision:
        await self.work(self.begin("shift", event.number))
        return go_to(self.shift)

    @on
    async def chore(self, chore: Chore) -> None:
        await self.work(self.begin("chore", chore.number))

    @on
    async def complaint(self, complaint: Complaint) -> None:
        await self.work(self.begin("chore", complaint.number))

    @rpc
    async def note(self, job: int) -> int:
        turn = self.begin("note", job)
        await self.work(turn)
        return turn.number


async def joins(world):
    random, evidence, check = world.random, world.evidence, world.check
    crew = world.client().flow(Crew, "crew")
    await crew.start()

    def fork():
        branches = random.randint(1, 3)
        return call(world, crew, Crew.fork, (branches, random.randint(0, branches)))

    await together(world, repeat(world, fork, 2), *([stop(world, crew)] if world.chance(0.2) else []))

    collected = Counter(turn.subject[0] for turn in evidence.committed("collect"))
    for split in evidence.committed("split"):
        times = collected[split.number]
        check(
            times == 1 or (not times and world.flows[crew.id].closed), "joins", split, "was collected", times, "times"
        )
    for turn in evidence.committed("collect"):
        split, needed, results, failures = turn.subject
        branches = evidence.turns[split].subject
        reported = sorted(
            (each.subject[1], each.number) for each in evidence.committed("branch") if each.after == split
        )
        check(results == [each for each in reported if each in results], "joins", turn, "got more than", reported)
        if needed:
            check(len(results) == needed or branches - failures < needed, "joins", turn, "was ready too soon")
        else:
            check(
                results == reported and len(results) + failures == branches, "joins", turn, "missed some of", reported
            )
    orphans = [id for id, flow in world.flows.items() if flow.address.type == "Errand" and not flow.closed]
    check(not orphans, "stuck", "Sub-flows outlive their steps:", orphans)


async def groups(world):
    evidence, check, client = world.evidence, world.check, world.client()
    crew = client.flow(Crew, "crew")
    await crew.start()
    await client.flow(Crew, "other crew").start()
    await crew.call(Crew.begin_shift)
    accepted, contributed = [], []

    def members():
        return [id for id, flow in world.flows.items() if flow.address.type == "Member"]

    async def chore():
        number = evidence.moment()
        sent = await attempt(crew.send(Chore(number)))
        if succeeded(sent) and sent.status in (EventStatus.FORWARDED, EventStatus.CONSUMED):
            accepted.append(number)

    async def bubble():
        number = evidence.moment()
        for id in members()[-1:]:
            sent = await attempt(client.reference(id).send(Complaint(number)))
            if succeeded(sent) and sent.status == EventStatus.FORWARDED:
                accepted.append(number)

    async def change_shift():
        world.faults.record("steps cancelled")
        await (attempt(crew.send(Shuffle(0))) if world.chance(0.5) else call(world, crew, Crew.begin_shift))

    async def contribute():
        job = evidence.moment()
        for id in members()[-1:]:
            contributed.append(job)
            for _ in range(2):
                await call(world, client.flow(Member, id), Member.contribute, job, id=f"job-{job}")

    clients = [repeat(world, chore, 3)]
    clients += [repeat(world, bubble, 2)] if world.chance(0.3) else []
    clients += [repeat(world, change_shift, 2)] if world.chance(0.5) else []
    clients += [repeat(world, contribute, 2)] if world.chance(0.5) else []
    clients += [stop(world, crew)] if world.chance(0.15) else []
    await together(world, *clients)

    closed = world.flows[crew.id].closed
    if world.flows[crew.id].terminated:
        await asyncio.sleep(60)  # it may have been starting a member
        await world.settle()
    done = Counter(turn.subject for turn in evidence.committed("chore"))
    done.update(each.value["number"] for each in await crew.dead_letters() if each.name == "Chore")
    check(max(done.values(), default=0) <= 1, "sent once", "Forwarded events were handled or buried", done, "times")
    check(closed or done.keys() >= set(accepted), "nothing is lost", "Of", accepted, "there are only", done)
    noted = Counter(turn.subject for turn in evidence.committed("note"))
    check(max(noted.values(), default=0) <= 1, "commits once", "Awaited calls took effect", noted, "times")
    total = (await crew.inspect()).entities.get("total", 0)
    least = len(evidence.committed("contribute"))
    check(least <= total <= len(contributed), "no lost update", "The entity is", total, "after", least, "or more")
    living = [id for id in members() if not world.flows[id].closed]
    check(len(living) == (not closed), "stuck", "The embedded flows that are open are", living)
