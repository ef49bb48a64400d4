"""What really happened, kept outside the flows.

Each attempt at a handler gets a number, and writes it to its flow's `ledger`. So an attempt has committed
exactly when the server has stored a task whose state holds that number. Whatever an attempt sends carries
the number too, so the receiver can tell where it came from.
"""

import asyncio
import zlib
from dataclasses import dataclass, field
from itertools import count

from flowpost import AttributeMap, Flow

LEDGER = "ledger/"


class Injected(Exception):
    """The failure of a handler, on purpose."""


@dataclass(eq=False)
class Turn:
    number: int
    flow: str
    handler: str
    subject: object  # what it was asked to do
    key: str = field(repr=False)
    after: int = 0  # the turn that started this step
    streamed: bool = False
    took: list[int] = field(default_factory=list)
    counted: dict[str, int] = field(default_factory=dict)  # by counter that it added one to: what it read
    finished: int = 0  # the moment when the handler returned
    committed: int = 0  # and when that was stored


class Evidence:
    def __init__(self, world):
        self.world = world
        self.turns = {}
        self.commits = []
        self.parcels = {}
        self.letters = {}
        self.held = set()  # the messages that some step has had
        self.digest = 0
        self.moment = count(1).__next__

    def committed(self, handler, flow=None):
        return [turn for turn in self.commits if turn.handler == handler and flow in (None, turn.flow)]

    def observe(self, state):
        for execution in state.steps.values():
            self.held.update(bytes(message.value) for message in execution.held)

    def stored(self, workflow, jobs):
        world, state = self.world, workflow.engine.state
        self.digest = zlib.crc32(b"".join([str(world.clock.now).encode(), *jobs]), self.digest)
        fresh = []
        for cell in reversed(state.cells):
            if cell.startswith(LEDGER):
                if (turn := self.turns[int(cell.removeprefix(LEDGER))]).committed:
                    break
                fresh.append(turn)
        for turn in reversed(fresh):
            world.check(turn.finished, "nothing escapes", "A turn that failed was committed:", turn)
            turn.committed = self.moment()
            self.commits.append(turn)
            world.note("COMMITTED", turn)
        if world.dropped and not state.sealed:
            pages = {each.page for queue in state.queues.values() for each in queue.segments if each.messages is None}
            world.check(world.dropped.isdisjoint(pages), "pages", workflow.address.id, "needs a page that it dropped")

    def must_be_stored(self, number, what):
        turn = self.turns[number]
        # A courier may set out with the last turn's sends just before the flow's close is stored.
        stands = turn.committed or turn.handler == "farewell"
        self.world.check(stands, "nothing escapes", what, "came from a turn that isn't stored:", turn)


class Witnessed(Flow):
    """The base of the simulator's flows."""

    ledger = AttributeMap(int)
    counters = AttributeMap(int)

    @property
    def world(self):
        return self.context.get("world")

    def begin(self, handler, subject=None, after=0):
        evidence, context = self.world.evidence, self.context
        turn = Turn(len(evidence.turns) + 1, context.flow_id, handler, subject, context.idempotency_key, after)
        evidence.turns[turn.number] = turn
        self.ledger[str(turn.number)] = 0
        self.world.note("begins", turn)
        return turn

    def count(self, turn, counter):
        turn.counted[counter] = self.counters.get(counter, 0)
        self.counters[counter] = turn.counted[counter] + 1

    async def work(self, turn):
        """The handler's last act but for its decision. It may take long, and it may fail."""
        world = self.world
        if world.faults.strike("handler slow"):
            await asyncio.sleep(world.faults.delay())
        elif world.chance(0.3):
            await asyncio.sleep(0.1 * world.random.random())
        self.work_at_once(turn)

    def work_at_once(self, turn):
        if self.world.faults.strike("handler failed"):
            raise Injected
        turn.finished = self.world.evidence.moment()
