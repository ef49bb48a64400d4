"""Competing waits, cancellation, deletion, chained and streamed consumers, and every way to close."""

import asyncio
from contextlib import suppress

from flowpost import (
    Channel,
    ChannelMap,
    Decision,
    EventStatus,
    FlowFailed,
    MessageNotFound,
    Timer,
    complete_if_empty,
    force_complete,
    force_fail,
    go_to,
    graceful_complete,
    on_close,
    rpc,
    step,
)

from .clients import attempt, call, repeat, stop, succeeded, together
from .letters import Correspondent, check_letters
from .parcels import Parcel, check_accounts, check_order, pending_in

# By name: the wait, and the fewest and the most that it may take.
_WAITS = {
    "one": (lambda items: items.for_one(), 1, 1),
    "two": (lambda items: items.for_n(2), 2, 2),
    "all": (lambda items: items.at_least(1), 1, 1_000),
    "few": (lambda items: items.at_least_at_most(1, 3), 1, 3),
    "batch": (lambda items: items.for_batch(3, within=1), 1, 3),
    "any": (lambda items: items.at_most(2), 0, 2),
    "timed": (lambda items: items.for_one() | Timer(seconds=1), 0, 1),
    "both": (lambda items: items.for_one() & items.at_most(1), 1, 2),
}
Shift = tuple[str, str, int]  # a wait, how the consumer ends the flow, and the turn that started it


class Depot(Correspondent):
    items = Channel(int)
    bins = ChannelMap(int)

    @step
    async def take(self, shift: Shift) -> Decision:
        turn = self.consume(shift)
        if shift[1] and not turn.streamed and self.world.chance(0.4):
            self.write(turn, "desk-c")
        await self.work(turn)
        return self.decide(self.take, shift, turn)

    @take.wait_for
    def _take(self, shift: Shift):
        return _WAITS[shift[0]][0](self.items)

    @step(streamed=True)
    async def skim(self, shift: Shift) -> Decision:
        turn = self.consume(shift)
        turn.streamed = True
        await self.work(turn)
        return self.decide(self.skim, shift, turn)

    @skim.wait_for
    def _skim(self, shift: Shift):
        return _WAITS[shift[0]][0](self.items)

    @step(each_key=bins)
    async def empty_bin(self, key: str) -> Decision:
        turn = self.begin("take", f"bins/{key}")
        turn.took = self.bins[key].results
        await self.work(turn)
        return go_to(self.empty_bin, key)

    @rpc
    async def staff(self, consumers: list[tuple[bool, str, str]]) -> int:
        """Replaces all consumers."""
        turn = self.begin("staff")
        for each in (self.take, self.skim, self.empty_bin):
            self.context.cancel(each)
        for streamed, wait, ending in consumers:
            self.context.start(self.skim if streamed else self.take, (wait, ending, turn.number))
        await self.work(turn)
        return turn.number

    @rpc
    async def add(self, number: int) -> int:
        turn = self.begin("add", number)
        self.world.evidence.parcels[number].id = self.items.publish(number)
        await self.work(turn)
        return turn.number

    @rpc(transactional=True, load=[items])
    async def remove(self, number: int) -> int:
        turn = self.begin("remove", number)
        check_order(self.world, [each.value for each in self.items.pending_messages()], "a loaded page")
        self.items.delete(self.world.evidence.parcels[number].id)
        await self.work(turn)
        return turn.number

    @on_close
    async def farewell(self) -> None:
        turn = self.begin("farewell")
        if self.world.chance(0.5):
            self.write(turn, "desk-c")
        await self.work(turn)

    def consume(self, shift):
        turn, (_, least, most) = self.begin("take", "items", shift[2]), _WAITS[shift[0]]
        turn.took = self.items.results
        turn.streamed = any(self.world.evidence.parcels[number].route == "stream" for number in turn.took)
        self.world.check(least <= len(turn.took) <= most, "waits", turn, "waited for", shift[0])
        if self.world.chance(0.3):
            self.count(turn, "taken")
        return turn

    def decide(self, step, shift, turn):
        wait, ending, _ = shift
        again = go_to(step, (wait if turn.took else "one", ending, turn.number))
        if ending == "if empty":
            return complete_if_empty("empty", self.items, otherwise=again)
        closes = {"graceful": graceful_complete("done"), "force": force_complete("done"), "fail": force_fail("no")}
        return closes[ending] if ending in closes and self.world.chance(0.3) else again


async def channels(world):
    await _scenario(world, "")


async def closing(world):
    endings = ["if empty", "if empty", "if empty", "graceful", "force", "fail", "stop", "timeout"]
    await _scenario(world, world.random.choice(endings))
    await check_letters(world)


async def _scenario(world, ending):
    random, evidence = world.random, world.evidence
    depot = world.client().flow(Depot, "depot")
    await depot.start(timeout=3 * random.random() if ending == "timeout" else None)
    staff = [(world.chance(0.2), random.choice(["one", *_WAITS]), ending) for _ in range(random.choice([1, 1, 2, 3]))]
    routes = ["burst", *(route for route in ("signal", "raw", "rpc", "stream", "feed", "bin") if world.chance(0.4))]
    cancelling, checkpoints = world.chance(0.4), []

    async def manage():
        await repeat(world, world.pause, 3)
        await call(world, depot, Depot.staff, staff)
        if cancelling:
            await repeat(world, cancel, 3)

    async def cancel():
        world.faults.record("steps cancelled")
        await call(world, depot, Depot.staff, staff)

    async def checkpoint():
        asked = evidence.moment()
        if succeeded(await attempt(depot.checkpoint())):
            checkpoints.append((asked, evidence.moment()))

    def sender():
        handle = world.client().flow(Depot, depot.id)
        return repeat(world, lambda: _send(world, handle, random.choice(routes)), 3)

    clients = [manage(), *(sender() for _ in range(random.randint(1, 2)))]
    clients += [repeat(world, lambda: _delete(world, depot), 3)] if world.chance(0.25) else []
    clients += [stop(world, depot)] if ending == "stop" or (ending and world.chance(0.1)) else []
    clients += [repeat(world, checkpoint, 4)] if "stream" in routes or any(each[0] for each in staff) else []
    await together(world, *clients)

    for asked, answered in checkpoints:
        late = [
            turn for turn in evidence.commits if turn.streamed and turn.finished < asked < answered < turn.committed
        ]
        world.check(not late, "checkpoint", "It returned at", answered, "before these were stored:", late)
    pending, unadmitted = await pending_in(world, depot)
    closed, result = world.flows[depot.id].closed, None
    if closed:
        with suppress(FlowFailed):
            result = await depot.result()
    for turn in evidence.committed("remove"):
        world.check(not evidence.parcels[turn.subject].deleted, "consumed once", turn, "deleted it again")
        evidence.parcels[turn.subject].deleted = True
    check_accounts(world, pending, unadmitted, may_drop=closed and not (ending == "graceful" and result))
    for queue in dict.fromkeys(parcel.queue for parcel in evidence.parcels.values()):
        batches = [turn.took for turn in evidence.committed("take") if turn.subject == queue]
        left = pending.get(queue, [])
        if len(staff) == 1 or queue != "items":
            batches, left = [[number for batch in [*batches, left] for number in batch]], []
        for batch in [*batches, left]:
            check_order(world, batch if cancelling or batch is left else batch + left, queue)
    if result == "empty":
        parcels = [evidence.parcels[number] for number in [*pending.get("items", ()), *unadmitted]]
        left = [each for each in parcels if each.queue == "items" and each.acknowledged]
        left = [each for each in left if not any(each.number in turn.took for turn in evidence.commits)]
        world.check(not left, "nothing is lost", "complete_if_empty closed the flow on", left)
    elif not closed and evidence.committed("staff") and ending != "graceful":
        spare = all(wait == "two" for _, wait, _ in staff)
        world.check(sum(map(len, pending.values())) <= spare, "stuck", "Steps are waiting, yet", pending, "is left")


async def _send(world, depot, route):
    evidence, random = world.evidence, world.random

    async def one(burst=0):
        key = random.choice("xy")
        parcel = Parcel(evidence.moment(), f"bins/{key}" if route == "bin" else "items", route, burst)
        number = parcel.number
        evidence.parcels[number] = parcel
        if route == "rpc":
            taken = succeeded(await call(world, depot, Depot.add, number))
        elif route == "raw":
            taken = succeeded(await attempt(world.connection.raw_signal(depot.id, "items", number)))
        elif route in ("stream", "feed"):
            sent = await attempt(getattr(depot, route)(Depot.items, number))
            taken = succeeded(sent) and sent.status in (EventStatus.ACCEPTED, EventStatus.CONSUMED)
        else:
            channel, id = Depot.bins[key] if route == "bin" else Depot.items, f"m{number}"
            ids = [await attempt(depot.publish(channel, number, id=id if route == "signal" else None))]
            if route == "signal":
                ids.append(await attempt(depot.publish(channel, number, id=id)))
            if taken := succeeded(ids[0]):
                parcel.id = ids[0]
        parcel.acknowledged = evidence.moment() if taken else 0

    if route == "burst":
        burst = evidence.moment()
        await asyncio.gather(*(one(burst) for _ in range(random.randint(2, 6))))
    else:
        await one()


async def _delete(world, depot):
    known = [each for each in world.evidence.parcels.values() if each.id and each.queue == "items"]
    if not (known := [each for each in known if each.deleted is False]):
        return
    parcel = world.random.choice(known)
    with suppress(MessageNotFound):
        if world.chance(0.5):
            await call(world, depot, Depot.remove, parcel.number)
        else:
            parcel.deleted = succeeded(await attempt(depot.delete_message(Depot.items, parcel.id))) or None
