"""The engine against a plain model of waits, fairness and put-back.

The test stands in for the host and for every handler: it feeds the engine arrivals, results and the time.
"""

import itertools
from dataclasses import dataclass

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec import Raw

from flowpost.engine import inspection
from flowpost.engine.machine import Engine
from flowpost.model.effects import AllOf, AnyOf, Cancel, Deadline, Result, Start, Take
from flowpost.model.jobs import OUTCOME_OF, Carried, Report, Run
from flowpost.model.records import FORMAT, Batch, Message, Options, Target
from flowpost.model.values import NULL
from flowpost.model.views import PageRequest

CHANNELS = ("a", "b")
channels = st.sampled_from(CHANNELS)
counts = st.integers(1, 3)
takes = st.one_of(
    st.builds(Take, channels),
    st.builds(lambda name, n: Take(name, n, n), channels, counts),
    st.builds(lambda name, n: Take(name, n, None), channels, counts),
    st.builds(lambda name, n: Take(name, 0, n), channels, counts),
    st.builds(lambda name, n, more: Take(name, n, n + more), channels, counts, counts),
    st.builds(lambda name, n, within: Take(name, n + 1, n + 1, within), channels, counts, counts),
)
timers = st.builds(Deadline, counts)
conditions = st.recursive(
    takes | timers,
    lambda inner: st.lists(inner, min_size=2, max_size=3).flatmap(lambda of: st.sampled_from([AllOf(of), AnyOf(of)])),
    max_leaves=5,
)


def alternatives(condition):
    """Each set of leaves that would satisfy a condition, in written order."""
    if isinstance(condition, AnyOf):
        return [leaves for part in condition.parts for leaves in alternatives(part)]
    if isinstance(condition, AllOf):
        return [list(itertools.chain(*ways)) for ways in itertools.product(*map(alternatives, condition.parts))]
    return [[condition]]


@dataclass(frozen=True, order=True)
class Letter:
    number: int
    channel: str
    at: float


class Model:
    def __init__(self):
        self.now = 1_000.0
        self.queued = []
        self.waiting = {}  # by step, oldest first: its condition, and since when
        self.running = {}  # by step: its letters, and whether a timer fired

    def queue(self, channel):
        return [letter for letter in self.queued if letter.channel == channel]

    def offer(self):
        for name, (condition, since) in list(self.waiting.items()):
            for leaves in alternatives(condition):
                if (taken := self.share(leaves, since)) is not None:
                    del self.waiting[name]
                    self.running[name] = sorted(taken), any(isinstance(leaf, Deadline) for leaf in leaves)
                    self.queued = [letter for letter in self.queued if letter not in taken]
                    break

    def share(self, leaves, since):
        if any(since + leaf.after > self.now for leaf in leaves if isinstance(leaf, Deadline)):
            return None
        taken = []
        for channel in CHANNELS:
            queue, least, most = self.queue(channel), 0, 0
            for take in (leaf for leaf in leaves if isinstance(leaf, Take) and leaf.queue == channel):
                overdue = take.within is not None and queue and queue[0].at + take.within <= self.now
                least += 1 if overdue and least + take.least > len(queue) else take.least
                most += len(queue) if take.most is None else take.most
            if least > len(queue):
                return None
            taken += queue[:most]
        return taken

    def cancel(self, name, requeue):
        self.waiting.pop(name, None)
        letters, _ = self.running.pop(name, ([], False))
        self.queued = sorted(self.queued + letters * requeue)


class EngineFollowsTheModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model = Model()
        self.numbers = itertools.count()
        self.engine = Engine.start(Target("flow", "Flow", uid="uid"), NULL, Options(), self.model.now)
        self.epoch = "first"
        self.jobs = {}  # by step: the job that runs it, as it was issued
        self.slow = []  # the jobs that wait for a slow step
        self.cancelled = []
        self.call_result = Result()
        self.settle()

    def settle(self, draining=False):
        """Does every job at once, but for steps: those go on until a rule ends them."""
        self.model.offer()
        while True:
            self.engine.set_time(self.model.now, self.epoch)
            output = self.engine.advance(next(self.numbers), draining)
            if output.exit:
                carried = msgspec.json.decode(msgspec.json.encode(output.exit), type=Carried)
                self.engine, self.epoch, self.slow = Engine.resume(carried), f"run {next(self.numbers)}", []
                draining = False
            elif not output.jobs:
                assert not draining
                self.wake_at = output.wake_at
                return
            for job in output.jobs:
                self.perform(job)

    def perform(self, job):
        if not isinstance(job, Run):
            outcome = OUTCOME_OF[type(job)]()
            self.slow.append(job) if isinstance(outcome, Report) else self.engine.complete(job.id, outcome)
        elif job.calls:
            self.engine.complete(job.id, Report([self.call_result]))
        else:
            assert job.step.start.step not in self.jobs, "a step ran twice"
            self.jobs[job.step.start.step] = job
            self.engine.complete(job.id, Report(worker="worker"))

    def hand_in(self, run, result):
        for job in [job for job in self.slow if job.run == run.id]:
            self.slow.remove(job)
            self.engine.complete(job.id, Report([result]))

    def letters(self, names):
        letters = [Letter(next(self.numbers), name, self.model.now) for name in names]
        self.model.queued += letters
        return [Message(str(letter.number), letter.channel, Raw(b"0")) for letter in letters]

    def effects(self, published=(), waits=(), cancels=()):
        """One turn's result, which the model applies at once."""
        for name, requeue in cancels:
            self.model.cancel(name, requeue)
            if name in self.jobs:
                self.cancelled.append(self.jobs.pop(name))
        named = {f"step {next(self.numbers)}": wait for wait in waits}
        starts = [Start(name, name, wait=wait) for name, wait in named.items()]
        self.model.waiting |= {start.step: (start.wait, self.model.now) for start in starts}
        orders = [Cancel(name, requeue=requeue) for name, requeue in cancels]
        return Result(publishes=self.letters(published), starts=starts, cancels=orders)

    def call(self, result):
        self.call_result = result
        self.engine.receive(Batch(FORMAT, [Message(f"call {next(self.numbers)}", "call", kind="call")]))
        self.settle()

    @rule(names=st.lists(channels, min_size=1, max_size=5))
    def publish_from_outside(self, names):
        self.engine.receive(Batch(FORMAT, self.letters(names)))
        self.settle()

    @rule(
        waits=st.lists(st.one_of(takes, timers, conditions), min_size=1, max_size=3),
        published=st.lists(channels, max_size=4),
    )
    def start_steps_and_publish(self, waits, published):
        self.call(self.effects(published, waits))

    @precondition(lambda self: self.model.waiting or self.model.running)
    @rule(data=st.data(), requeue=st.sampled_from([True, True, False]), published=st.lists(channels, max_size=2))
    def cancel_steps_and_publish(self, data, requeue, published):
        steps = st.sampled_from([*self.model.running, *self.model.waiting])
        names = data.draw(st.lists(steps, min_size=1, max_size=2, unique=True))
        self.call(self.effects(published, cancels=[(name, requeue) for name in names]))

    @precondition(lambda self: len(self.model.running) > 1)
    @rule(data=st.data())
    def cancel_every_running_step(self, data):
        names = data.draw(st.permutations(list(self.model.running)))
        self.call(self.effects(cancels=[(name, True) for name in names]))

    @precondition(lambda self: self.model.running)
    @rule(data=st.data(), published=st.lists(channels, max_size=2), waits=st.lists(conditions, max_size=1))
    def finish_a_step(self, data, published, waits):
        name = data.draw(st.sampled_from(list(self.model.running)))
        del self.model.running[name]
        self.hand_in(self.jobs.pop(name), self.effects(published, waits))
        self.settle()

    @precondition(lambda self: self.cancelled)
    @rule()
    def hand_in_the_late_result_of_a_cancelled_step(self):
        self.hand_in(self.cancelled.pop(), Result(publishes=[Message("late", "a")], starts=[Start("late", "late")]))
        self.settle()

    @precondition(lambda self: self.model.queued)
    @rule(data=st.data())
    def delete_a_message(self, data):
        letter = data.draw(st.sampled_from(self.model.queued))
        self.model.queued.remove(letter)
        self.call(Result(deletes={letter.channel: [str(letter.number)]}))

    @rule(seconds=counts)
    def let_time_pass(self, seconds):
        """The engine runs only if it asked to be woken, so a deadline that it forgets shows."""
        for _ in range(seconds):
            self.model.now += 1
            self.model.offer()
            if self.wake_at is not None and self.wake_at <= self.model.now:
                self.settle()
            self.the_same_steps_wait_in_the_same_order()
        self.engine.set_time(self.model.now, self.epoch)

    @rule()
    def continue_as_new(self):
        self.settle(draining=True)

    @invariant()
    def each_channel_holds_the_same_messages_in_the_same_order(self):
        for channel in CHANNELS:
            ids = [message.id for message in inspection.page(self.engine.state, channel, PageRequest()).messages]
            assert ids == [str(letter.number) for letter in self.model.queue(channel)]

    @invariant()
    def the_same_steps_wait_in_the_same_order(self):
        steps = inspection.inspect(self.engine.state).steps
        assert [each.step for each in steps if each.state == "waiting"] == list(self.model.waiting)
        assert {each.step for each in steps if each.state != "waiting"} == set(self.model.running)

    @invariant()
    def each_running_step_was_given_the_same_messages(self):
        assert self.jobs.keys() == self.model.running.keys()
        for name, (letters, timer_fired) in self.model.running.items():
            turn = self.jobs[name].step
            assert turn.timer_fired == timer_fired
            for channel in CHANNELS:
                given = [message.id for message in turn.messages if message.name == channel]
                assert given == [str(letter.number) for letter in letters if letter.channel == channel]


TestEngineFollowsTheModel = EngineFollowsTheModel.TestCase
TestEngineFollowsTheModel.settings = settings(
    max_examples=120, stateful_step_count=30, deadline=None, derandomize=True, database=None
)
