"""One flow as Temporal hosts it.

Arrivals wait for a workflow task. A task runs on one worker, with its local jobs, and nothing of it counts
until the server stores it. If the server doesn't, the engine is rebuilt from the stored tasks and the
arrivals come again. A task that ends the run is refused if an event arrived meanwhile.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from flowpost.engine.machine import Closed, Engine
from flowpost.model.errors import Failure, FlowpostError, Unavailable
from flowpost.model.jobs import OUTCOME_OF, Announce, Carried, is_local
from flowpost.runtime import arrivals, queries

from .workers import Activity, Worker, decode, encode, no_journal

_TASK_TIMEOUT = 10.0
# The order in which the workflow hands a task's events to the engine.
_SIGNAL, _UPDATE, _OUTCOME, _STOP, _TIMER = range(5)


class Event(NamedTuple):
    kind: int
    id: str = ""
    name: object = None  # of a signal or an update; an outcome's type
    data: object = None
    answer: Callable | None = None


class Activation(NamedTuple):
    now: float
    task: int
    continuing: bool
    events: list[Event]
    issued: list[bytes]


@dataclass
class Run:
    id: str
    begin: Callable[[float], Engine]
    history: list[Activation] = field(default_factory=list)
    continuing: bool = False


@dataclass
class Task:
    number: int
    worker: Worker
    events: list[Event]
    queries: list[tuple]
    timeout: object = None
    activations: list[Activation] = field(default_factory=list)
    jobs: list[tuple] = field(default_factory=list)
    replies: list[tuple[str, bytes]] = field(default_factory=list)
    announced: list[bytes] = field(default_factory=list)
    locals: int = 0
    wake_at: float | None = None
    exit: Closed | bytes | None = None


class Workflow:
    def __init__(self, world, address, begin):
        self.world = world
        self.address = address
        self.engine = None
        self.closed = None
        self.terminated = False
        self.unread = []  # the signals that a termination left in history
        self.announced = []
        self.announced_before = {}  # by run
        self.pollers = []
        self._events = []
        self._queries = []
        self._accepted = {}
        self._task = self._timer = self._sticky = self._scheduled = None
        self._count = 0
        self._stopped = False
        self._begin_run(begin, 0)

    @property
    def resting(self):
        """No task is due or under way, so the engine holds just what is stored."""
        return not (self._task or self._scheduled)

    def signal(self, name, data):
        self._arrive(Event(_SIGNAL, self._id(), name, data))

    def update(self, name, data, answer):
        self._arrive(Event(_UPDATE, self._id(), name, data, answer))

    def completed(self, job, outcome):
        self._arrive(Event(_OUTCOME, job.id, OUTCOME_OF[type(job)], outcome))

    def stop(self):
        if not self.closed and not self._stopped:
            self._stopped = True
            self._arrive(Event(_STOP))

    def terminate(self):
        if self._task:
            self._discard(self._task)
        if self.closed:
            return
        self._replay()
        if not self.engine.readable:  # its state is in pages, where no checker could read it
            self.engine = self.engine if self.run.history else None
            self.world.clock.after(0.1, self.terminate)
            return
        self.terminated = True
        self.unread = [arrivals.read(e.name, e.data, e.id, update=False) for e in self._events if e.kind == _SIGNAL]
        self._close(Closed(failure=Failure("FlowStopped", "it was terminated")))

    def query(self, name, argument, answer):
        if not self.resting:
            self._queries.append((name, argument, answer))
            return
        flow, now = self.world.definitions.get(self.address.type), self.world.clock.now
        try:
            answer(queries.answer(self.engine, flow, name, [argument], now, self.run.id))
        except FlowpostError as error:
            answer(error)

    def _id(self):
        self._count += 1
        return f"{self.address.uid}.{self._count}"

    def _begin_run(self, begin, delay):
        self.run = Run(self.world.token(), begin)
        self.announced_before[self.run.id] = len(self.announced)
        self.engine = None
        self._stopped = False
        self._schedule(delay)

    def _arrive(self, event):
        self._events.append(event)
        self._schedule()

    def _schedule(self, delay=0):
        if self.resting:
            self._scheduled = self.world.clock.after(delay + self.world.faults.latency(), self._start_task)

    def _start_task(self):
        world = self.world
        if self._sticky is None or self._sticky.frozen:
            self._sticky, self.engine = world.random.choice(world.workers), None
        if not self.run.continuing and world.faults.strike("continued as new"):
            self.run.continuing = True
        self._count += 1
        events = sorted(self._events, key=lambda event: event.kind)
        task = self._task = Task(self._count, self._sticky, events, self._queries)
        self._events, self._queries, self._scheduled = [], [], None
        task.timeout = world.clock.after(_TASK_TIMEOUT, self._discard, task)
        task.worker.call_soon(self._activate, task, events, world.clock.now)

    def _activate(self, task, events, now):
        world = self.world
        if task is not self._task:
            return
        if self.engine is None:
            self._replay(now)
        activation = Activation(now, task.number, self.run.continuing, events, [])
        task.activations.append(activation)
        output = self._advance(activation)
        task.replies += [(ticket, encode(reply)) for ticket, reply in output.replies]
        for job in output.jobs:
            activation.issued.append(data := encode(job))
            if is_local(job):
                task.locals += 1
                task.worker.perform(type(job), data, no_journal, partial(self._local_done, task, job))
            else:
                task.jobs.append((job, data))
            if isinstance(job, Announce):
                task.announced.append(data)
        if world.trace:
            world.note(self.address.id, f"task {task.number} on {task.worker.name}", *_lines(events, output))
        task.wake_at = output.wake_at
        task.exit = encode(output.exit) if isinstance(output.exit, Carried) else output.exit
        if task.exit and task.locals:
            world.fail("engine", f"{self.address.id} ends its run with a local job running")
        if not task.locals:
            world.clock.after(world.faults.latency(), self._finish, task)

    def _advance(self, activation):
        engine = self.engine
        engine.set_time(activation.now, self.run.id)
        for kind, id, name, data, _ in activation.events:
            if kind == _SIGNAL:
                engine.receive(arrivals.read(name, data, id, update=False))
            elif kind == _UPDATE:
                engine.receive(arrivals.read(name, data, id, update=True), f"update {id}", sum(map(len, data)))
            elif kind == _OUTCOME:
                engine.complete(id, decode(data, type=name), len(data))
            elif kind == _STOP:
                engine.stop()
        self.world.evidence.observe(engine.state)
        output = engine.advance(activation.task, activation.continuing and not engine.answering_by_hand)
        self.world.evidence.observe(engine.state)
        return output

    def _replay(self, now=None):
        history = self.run.history
        self.engine = self.run.begin(history[0].now if history else now or self.world.clock.now)
        for activation in history:
            if list(map(encode, self._advance(activation).jobs)) != activation.issued:
                self.world.fail("replay", f"{self.address.id} issues other jobs than it did at first")

    def _local_done(self, task, job, outcome):
        task.locals -= 1
        event = Event(_OUTCOME, job.id, OUTCOME_OF[type(job)], outcome)
        task.worker.call_soon(self._activate, task, [event], self.world.clock.now)

    def _finish(self, task):
        if task is not self._task:
            return
        if task.exit and any(event.kind != _UPDATE for event in self._events):
            self.world.faults.record("exit refused")
            self._discard(task)
        elif self.world.faults.strike("task discarded"):
            self._discard(task)
        else:
            self._store(task)

    def _discard(self, task):
        self.world.note(self.address.id, "loses its task")
        task.timeout.cancel()
        again = []
        for event in task.events:
            if event.kind == _UPDATE and self.world.random.random() < 0.3:
                event.answer(Unavailable("the workflow is not ready"))
            else:
                again.append(event)
        self._events, self._queries = again + self._events, task.queries + self._queries
        self._task = self._sticky = self.engine = None
        self._schedule()

    def _store(self, task):
        world = self.world
        task.timeout.cancel()
        self._task = None
        self.run.history += task.activations
        world.evidence.stored(self, [data for activation in task.activations for data in activation.issued])
        self._accepted.update((f"update {event.id}", event.answer) for event in task.events if event.answer)
        for ticket, reply in task.replies:
            self._accepted.pop(ticket)(reply)
        if task.exit and self._accepted:
            world.fail("stuck", f"{self.address.id} ends its run and leaves an update unanswered")
        if isinstance(task.exit, Closed) and task.exit.farewell:
            task.announced.append(encode(task.exit.farewell))
        for data in task.announced:
            self.announced += decode(data, type=Announce).notifications
            self._wake_pollers()
        for job, data in task.jobs:
            Activity(self, job, data)
        if self._timer:
            self._timer.cancel()
        if isinstance(task.exit, Closed):
            self._queries += task.queries
            self._close(task.exit)
            return
        if task.exit:
            self._abort_updates()
            self._begin_run(lambda now: Engine.resume(decode(task.exit, type=Carried)), world.random.choice([0, 1]))
        elif task.wake_at is not None:
            self._timer = world.clock.after(max(task.wake_at - world.clock.now, 0.001), self._arrive, Event(_TIMER))
        for query in task.queries:
            self.query(*query)
        if self._events or self._queries:
            self._schedule()

    def _close(self, closed):
        self.closed = closed
        for callback in filter(None, [self._timer, self._scheduled]):
            callback.cancel()
        self._scheduled = None
        self._abort_updates()
        for query in self._queries:
            self.query(*query)
        self._wake_pollers()

    def _abort_updates(self):
        for answer in [*self._accepted.values(), *(event.answer for event in self._events if event.answer)]:
            answer(Unavailable("the update was aborted by the end of its run"))
        self._events, self._accepted = [], {}

    def _wake_pollers(self):
        for wake in self.pollers:
            self.world.clock.after(self.world.faults.latency(), wake)
        self.pollers = []


def _lines(events, output):
    for kind, id, _, data, _ in events:
        text = data if kind == _OUTCOME else b" ".join(data or ())
        yield f"\n    < {('signal', 'update', 'outcome', 'stop', 'timer')[kind]} {id} {text.decode()}"
    for each in filter(None, [*output.jobs, *output.replies, output.exit]):
        yield f"\n    > {type(each).__name__} {encode(each).decode()}"
