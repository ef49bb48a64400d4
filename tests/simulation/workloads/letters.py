"""Staged sends: each is handled once and in order, or expires, or is a dead letter for a reason."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from flowpost import FinalError, MessageNotFound, TimeToLive, on, on_close, rpc

from ..evidence import Turn, Witnessed
from .clients import attempt, call, repeat, stop, succeeded, together


@dataclass
class Letter:
    number: int


@dataclass
class Staged:
    number: int
    origin: Turn
    to: str
    poisoned: bool
    expires: float | None
    redriven: bool = False  # the handler takes it now, out of its order


class Correspondent(Witnessed):
    def write(self, turn, to):
        world = self.world
        letters, ttl = world.evidence.letters, world.random.choice([0] * 8 + [1, 20])
        expires = world.clock.now + ttl if ttl else None
        staged = Staged(len(letters), turn, to, world.chance(0.08), expires)
        letters[staged.number] = staged
        self.context.locate(Desk, to).stage_send(Letter(staged.number), headers=[TimeToLive(ttl)])


class Desk(Correspondent):
    @rpc
    async def post(self, targets: list[str]) -> int:
        turn = self.begin("post")
        for to in targets:
            self.write(turn, to)
        await self.work(turn)
        return turn.number

    @on
    async def read(self, letter: Letter) -> None:
        world = self.world
        turn, staged = self.begin("read", letter.number), world.evidence.letters[letter.number]
        world.evidence.must_be_stored(staged.origin.number, "A staged send")
        if staged.poisoned and not staged.redriven:
            raise FinalError("poisoned")
        if staged.origin.handler == "post" and world.chance(0.2):
            self.write(turn, staged.origin.flow)
        await self.work(turn)

    @on_close
    async def farewell(self) -> None:
        turn = self.begin("farewell")
        self.write(turn, "desk-c")
        await self.work(turn)


async def staged_sends(world):
    client, random = world.client(), world.random
    a, b = client.flow(Desk, "desk-a"), client.flow(Desk, "desk-b")
    await a.start()
    await b.start()

    def poster(desk):
        def post():
            return call(world, desk, Desk.post, random.choices([a.id, b.id, "desk-c"], k=random.randint(1, 3)))

        return repeat(world, post, 3)

    async def redrive():
        await repeat(world, world.pause, 6)
        found = await attempt(a.dead_letters())
        if succeeded(found):
            await asyncio.gather(*(redrive_one(each) for each in found if each.name == "Letter"))

    async def redrive_one(letter):
        world.evidence.letters[letter.value["number"]].redriven = True
        with suppress(MessageNotFound):
            await attempt(a.redrive(letter.id))

    stops = [stop(world, desk) for desk in (a, b) if world.chance(0.3)]
    await together(world, poster(a), *[poster(b) for _ in range(random.randint(0, 1))], *stops, redrive())
    await check_letters(world)


async def check_letters(world):
    if any(flow.terminated for flow in world.flows.values()):
        await asyncio.sleep(60)  # its last delivery may still be under way
        await world.settle()
    evidence, client, check = world.evidence, world.client(), world.check
    reads, lanes, dead = defaultdict(list), defaultdict(list), []
    for turn in evidence.committed("read"):
        staged = evidence.letters[turn.subject]
        reads[staged.number].append(turn)
        lanes[staged.origin.flow, staged.to] += [staged] if staged.origin.committed and not staged.redriven else []
    for id in dict.fromkeys(staged.origin.flow for staged in evidence.letters.values()):
        dead += [each.value["number"] for each in await client.reference(id).dead_letters() if each.name == "Letter"]
    for number, staged in evidence.letters.items():
        source, target = world.flows[staged.origin.flow], world.flows.get(staged.to)
        fates = len(reads[number]) + dead.count(number)
        check(fates <= 1, "sent once", staged, "was read by", reads[number], "and is dead", dead.count(number), "times")
        if not staged.origin.committed:
            check(not fates or source.terminated, "nothing escapes", staged, "was sent")
        elif number in dead:
            check(staged.poisoned or target.closed, "outbox drains", staged, "is a dead letter for no reason")
        elif not fates:
            expired = staged.expires and staged.expires <= world.clock.now
            check(
                expired or source.terminated or (source is target and source.closed), "outbox drains", staged, "is lost"
            )
    for lane in lanes.values():
        for first, second in pairwise(lane):
            ordered = (first.origin.committed, first.number) < (second.origin.committed, second.number)
            check(ordered, "send order", first, "was read before", second)
