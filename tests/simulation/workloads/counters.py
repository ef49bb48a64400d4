"""Chains of steps, RPCs and events that all add to the same counters, with locks and without."""

from collections import Counter
from dataclasses import dataclass

from flowpost import CallFailed, Decision, EventStatus, FlowClosed, Request, dead_end, go_to, on, rpc, step

from ..evidence import Witnessed
from .clients import attempt, call, repeat, stop, succeeded, together

Leg = tuple[int, str, int]  # the steps left, the counters to add to, and the turn that started it


class Add(Request[int]):
    job: int
    counters: str


@dataclass
class Echo:
    job: int


class Tally(Witnessed):
    @step
    async def hop(self, leg: Leg) -> Decision:
        return await self.go_on(self.hop, leg)

    @step(locks=lambda leg: [Tally.counters.key(counter) for counter in leg[1]])
    async def locked_hop(self, leg: Leg) -> Decision:
        return await self.go_on(self.locked_hop, leg)

    @step(streamed=True)
    async def streamed_hop(self, leg: Leg) -> Decision:
        return await self.go_on(self.streamed_hop, leg)

    @rpc
    async def launch(self, plan: tuple[str, int, str]) -> int:
        kind, length, counters = plan
        turn = self.begin("launch", length)
        self.context.start(getattr(self, kind), (length, counters, turn.number))
        await self.work(turn)
        return turn.number

    @rpc
    async def halt(self) -> int:
        turn = self.begin("halt")
        self.context.cancel(self.world.random.choice([self.hop, self.locked_hop, self.streamed_hop]))
        await self.work(turn)
        return turn.number

    @rpc
    def add(self, order: tuple[int, str]) -> int:
        turn = self.add_up("add", *order)
        self.work_at_once(turn)
        return turn.number

    @on
    async def add_event(self, event: Add) -> int:
        turn = self.add_up("add", event.job, event.counters)
        if event.job % 3 == 0:
            self.context.send(Echo(event.job))
        await self.work(turn)
        return turn.number

    @on
    def echo(self, event: Echo) -> None:
        self.begin("echo", event.job).finished = self.world.evidence.moment()

    def add_up(self, handler, subject, counters, after=0):
        turn = self.begin(handler, subject, after)
        for counter in counters:
            self.count(turn, counter)
        return turn

    async def go_on(self, step, leg):
        left, counters, after = leg
        turn = self.add_up("hop", left, counters, after)
        turn.streamed = step is self.streamed_hop
        await self.work(turn)
        return go_to(step, (left - 1, counters, turn.number)) if left > 1 else dead_end()


async def counters(world):
    random, evidence, check = world.random, world.evidence, world.check
    tally = world.client().flow(Tally, "tally")
    await tally.start()
    refused, echoing = [], []

    def some():
        return random.choice(["a", "a", "b", "ab", "ba"])

    def launch():
        kind = random.choice(["hop", "hop", "locked_hop", "streamed_hop"])
        return call(world, tally, Tally.launch, (kind, random.randint(1, 5), some()))

    async def halt():
        world.faults.record("steps cancelled")
        await call(world, tally, Tally.halt)

    async def add(handle):
        job, counters, route = evidence.moment(), some(), random.choice(["call", "event", "raw"])
        id = f"job-{job}" if world.chance(0.6) else None
        answers = []
        for _ in range(random.randint(1, 2) if id else 1):
            answers.append(await attempt(_add(world, handle, route, job, counters, id)))
        numbers = set(filter(succeeded, answers))
        check(len(numbers) <= 1, "commits once", "A repeat of", id, "got another answer:", answers)
        for number in numbers:
            evidence.must_be_stored(number, "An answer")
            check(evidence.turns[number].subject == job, "answers", job, "got the answer of", evidence.turns[number])
        if all(map(_is_refusal, answers)):
            refused.append(job)
        if route == "event" and numbers and job % 3 == 0:
            echoing.append(job)

    def adder():
        handle = world.client().flow(Tally, tally.id) if world.chance(0.5) else tally
        return repeat(world, lambda: add(handle), 3)

    clients = [repeat(world, launch, 2), *(adder() for _ in range(random.randint(0, 2)))]
    clients += [repeat(world, halt, 2)] if world.chance(0.2) else []
    clients += [stop(world, tally)] if world.chance(0.15) else []
    await together(world, *clients)

    closed = world.flows[tally.id].closed
    added, echoed = (Counter(turn.subject for turn in evidence.committed(name)) for name in ("add", "echo"))
    check(max([0, *added.values(), *echoed.values()]) <= 1, "commits once", "Jobs were repeated:", added, echoed)
    check(added.keys().isdisjoint(refused), "answers", "The callers of", refused, "were refused, yet did", added)
    check(closed or echoed.keys() >= set(echoing), "nothing is lost", "context.send of", echoing, "gave", echoed)
    planned, hops = sum(turn.subject for turn in evidence.committed("launch")), len(evidence.committed("hop"))
    cut_short = closed or evidence.committed("halt")
    check(hops <= planned if cut_short else hops == planned, "commits once", hops, "of", planned, "steps committed")


async def _add(world, handle, route, job, counters, id):
    if route == "call":
        return await handle.call(Tally.add, (job, counters), id=id)
    if route == "raw":
        return await world.connection.raw_update(handle.id, "add", (job, counters), {"id": id})
    answered = await handle.request(Add(job=job, counters=counters), id=id)
    world.check(id or answered.status != EventStatus.DUPLICATED, "answers", "A retry was reported as a repeat")
    return answered.response


def _is_refusal(answer):
    """The caller may rely on it that nothing was saved."""
    return isinstance(answer, FlowClosed) or (isinstance(answer, CallFailed) and answer.failure.type == "Injected")
