"""All that exists in one seed: the clock, the server's flows and pages, the workers and the evidence."""

import asyncio
import traceback
from random import Random

from flowpost import Client
from flowpost.engine import inspection
from flowpost.model.records import CALLS, INBOX

from .evidence import Evidence
from .faults import Faults
from .loop import EPOCH, Clock, Process
from .transport import Connection
from .workers import Worker, encode
from .workflow import Workflow

_SETTLE_SECONDS = 1_000


class World:
    def __init__(self, seed, definitions, trace=None):
        self.random = Random(seed)
        self.clock = Clock()
        self.definitions = definitions
        self.failure = None
        self.flows = {}
        self.pages = {}
        self.dropped = set()
        self.workers = []
        self.trace = trace
        self.faults = Faults(self.random, self.note)
        self.evidence = Evidence(self)
        self.outside = Process(self.clock)  # where the clients run
        self.connection = Connection(self, self.outside)

    def start_workers(self):
        self.workers += [Worker(self) for _ in range(self.random.randint(2, 3))]

    def client(self):
        return Client(self.connection)

    def host(self, address, begin):
        self.flows[address.id] = Workflow(self, address, begin)

    def token(self, size=8):
        return self.random.randbytes(size).hex()

    def chance(self, probability):
        return self.random.random() < probability

    async def pause(self):
        """A client's time between two calls: mostly short enough to race with what the first began."""
        if seconds := self.random.choice([0, 0, 0.01, 0.03, 0.1, 0.4, 2]):
            await asyncio.sleep(seconds * self.random.random())

    async def settle(self):
        """Lets the faults go on for a while, and waits until no flow has work left."""
        ending = self.clock.after(self.random.choice([0, 1, 15, 60]), self.faults.end)
        deadline, seconds = self.clock.now + _SETTLE_SECONDS, 0.25
        while busy := [(flow, work) for flow in self.flows.values() if (work := _work_left(flow))]:
            if self.clock.now > deadline:
                flow, work = busy[0]
                view = flow.engine and encode(inspection.inspect(flow.engine.state)).decode()
                self.fail("outbox drains" if work == "sends" else "stuck", f"{flow.address.id} has {work} left: {view}")
            await asyncio.sleep(seconds)
            seconds = min(2 * seconds, 10)
        ending.cancel()
        self.faults.end()

    def note(self, *what):
        if self.trace:
            self.trace(f"{self.clock.now - EPOCH:9.4f}", *what)

    def fail(self, checker, text):
        self.failure = self.failure or (checker, text)
        self.clock.running = False

    def check(self, holds, checker, *details):
        if not holds:
            self.fail(checker, " ".join(map(str, details)))

    def raised(self, who):
        self.fail("exception", f"{who} raised:\n{traceback.format_exc(-6)}")


def _work_left(flow):
    if flow.closed:
        return None
    if not flow.resting or not flow.engine.readable:
        return "a task"
    s, flows = flow.engine.state, flow.world.flows
    relatives = [s.flow.parent, *s.awaited.values()]
    work = {
        "sends": s.outbox,
        "arrivals": INBOX in s.queues or CALLS in s.queues or s.run.asks,
        "turns": s.flights or s.prepared or any(each.phase != "waiting" for each in s.steps.values()),
        "jobs": s.run.jobs or s.unannounced,
        "relatives that are gone": any(flows[each.id].closed for each in relatives if each and each.id in flows),
        "a timer": s.run.next_deadline or s.deadline,
        "closing": s.closing or s.is_courier or (s.close and not (s.close.graceful and s.steps)),
    }
    return next((name for name, left in work.items() if left), None)
