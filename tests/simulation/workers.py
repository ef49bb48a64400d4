"""Worker processes, and the activities that the server gives them."""

import msgspec

from flowpost.model.errors import Unavailable
from flowpost.model.jobs import Attach, Nudge, Report, Run, outcome_if_lost
from flowpost.runtime.dependencies import Dependencies
from flowpost.runtime.post import Post
from flowpost.runtime.runner import Runner

from .loop import Process
from .transport import Connection

LOST_AFTER = 8.0
_UNCLAIMED = 30.0
_HEARTBEAT = 4.0
_MISHAPS = ("worker crashed", "worker stalled")

encode = msgspec.json.Encoder().encode
decode = msgspec.json.decode


class Worker(Process):
    def __init__(self, world):
        super().__init__(world.clock)
        self.world = world
        self.name = f"worker-{len(world.clock.processes)}"
        self.dead = False
        self.frozen_at = 0.0
        post = Post(Connection(world, self))
        self.runner = Runner(world.definitions, post, Dependencies({"world": world}), self.name, executor=self)
        self._light_fuse()

    def perform(self, kind, data, journal, done):
        """`done` gets the encoded outcome, or None if the job raised."""

        async def perform():
            try:
                outcome = await self.runner.perform(decode(data, type=kind), journal)
            except Unavailable:
                done(None)
            except Exception:
                self.world.raised(f"a {kind.__name__} job")
            else:
                done(encode(outcome))

        return self.create_task(perform())

    def blow(self):
        faults = self.world.faults
        [mishap] = self.world.random.choices(_MISHAPS, [faults.rates.get(each, 0) for each in _MISHAPS])
        self._light_fuse()
        if not faults.spend(mishap):
            return
        self.world.note(self.name, "stops")
        self.frozen, self.frozen_at = True, self.clock.now
        if mishap == "worker stalled":
            self.clock.after(faults.delay(), self.thaw)
        else:
            self.dead = True
            workers = self.world.workers
            workers[workers.index(self)] = Worker(self.world)

    def _light_fuse(self):
        if rate := sum(self.world.faults.rates.get(each, 0) for each in _MISHAPS):
            self.fuse = 1 + int(self.world.random.expovariate(rate))


class Activity:
    """One attempt at a regular job, with the timeouts and retries of `workflows.scheduling`."""

    def __init__(self, workflow, job, data):
        self.world = world = workflow.world
        self.workflow = workflow
        self.run = workflow.run
        self.job = job
        self.data = data
        self.over = False
        self.journal = None
        self.worker = self.task = self.timeout = None
        wait = world.faults.delay() if world.faults.strike("job delayed") else world.faults.latency()
        pinned = isinstance(job, Attach | Nudge)
        patience = LOST_AFTER / 4 if isinstance(job, Nudge) else LOST_AFTER if pinned else _UNCLAIMED
        if wait > patience and (pinned or isinstance(job, Run)):
            world.clock.after(patience, self._end, None if pinned else encode(Report(declined=True)))
        else:
            world.clock.after(wait, self._start)

    @property
    def live(self):
        return not self.over and self.workflow.run is self.run and not self.workflow.closed

    def _start(self):
        world, job = self.world, self.job
        if not self.live:
            return
        if isinstance(job, Attach | Nudge):
            self.worker = next((each for each in world.workers if each.name == job.worker), None)
        else:
            self.worker = world.random.choice(world.workers)
        if self.worker and not world.faults.strike("job lost"):
            self.task = self.worker.perform(type(job), self.data, self._journal, self._done)
        if self.task and isinstance(job, Attach):
            self.timeout = world.clock.after(_HEARTBEAT, self._heartbeat)
        else:
            self.timeout = world.clock.after(LOST_AFTER, self._time_out)

    def _heartbeat(self):
        worker, clock = self.worker, self.world.clock
        if not self.live:
            worker.call_soon(self.task.cancel)
            return
        if self.task.done() or (worker.frozen and clock.now - worker.frozen_at > LOST_AFTER - _HEARTBEAT):
            self._time_out()
        self.timeout = clock.after(_HEARTBEAT, self._heartbeat)

    async def _journal(self, report):
        def store(answer):
            if self.live:
                self.journal = data
            answer(self.live)

        data = encode(report)
        try:
            return await self.worker.runner.post.transport.request(store)
        except Unavailable:
            return False

    def _done(self, outcome):
        faults = self.world.faults
        if not faults.strike("job result lost"):
            self.world.clock.after(faults.latency(), self._end, outcome)

    def _time_out(self):
        if self.live and self.journal:
            self.world.faults.record("chain cut short")
        self._end(self.journal)

    def _end(self, outcome):
        if not self.live:
            return
        self.over = True
        if self.timeout and (self.task is None or self.task.done()):
            self.timeout.cancel()
        if outcome is None and (lost := outcome_if_lost(self.job)) is not None:
            outcome = encode(lost)
        if outcome is None:
            self.world.clock.after(1, Activity, self.workflow, self.job, self.data)
        else:
            self.workflow.completed(self.job, outcome)


async def no_journal(report):
    raise AssertionError("A local job has no heartbeat to keep a journal in")
