"""Streamed jobs whose reports come in orders that a real worker gives only by chance. The test is the host."""

import itertools

import pytest
from msgspec import Raw

from flowpost.engine import cells, queues, steps
from flowpost.engine.machine import Engine
from flowpost.engine.state import State
from flowpost.model.effects import Result, Start, Take
from flowpost.model.jobs import OUTCOME_OF, Attach, Nudge, Report, Run, is_local
from flowpost.model.records import FORMAT, Batch, Identity, Message, Target


class Host:
    def __init__(self):
        self.state = State(Identity(Target("flow", "Flow", "queue", "uid")))
        self.engine = Engine(self.state)
        self.engine.set_time(1, "epoch")
        self._numbers = itertools.count()
        self.task()

    def task(self, draining=False):
        """Does every job but those that run turns."""
        number = next(self._numbers)
        while True:
            output = self.engine.advance(number, draining)
            for job in output.jobs:
                if not isinstance(job, Run | Attach):
                    self.engine.complete(job.id, OUTCOME_OF[type(job)]())
            if not any(map(is_local, output.jobs)):
                return output

    def send(self, **fields):
        self.engine.receive(Batch(FORMAT, [Message(f"sent {next(self._numbers)}", **fields)]))

    def report(self, *results, **fields):
        """Answers the latest job that runs turns."""
        *_, job = (job for job in self.state.run.jobs.values() if isinstance(job, Run | Attach))
        self.engine.complete(job.id, Report(list(results), **fields))
        return self.task()


@pytest.fixture
def host():
    return Host()


def consumer(number, channel="items"):
    return Start(f"{channel} {number}", "consume", wait=Take(channel), streamed=True)


def test_a_step_that_lost_a_conflict_runs_again_without_waiting_for_the_turn_after_it(host):
    steps.add(host.state, Start("first", "count", streamed=True))
    host.task()
    cells.write(host.state, "total", Raw(b"1"))
    successor = Start("second", "count", streamed=True)
    output = host.report(Result(reads=["total"], writes={"total": Raw(b"2")}, starts=[successor], then=0), worker="w")
    nudge, run = output.jobs
    assert isinstance(nudge, Nudge) and nudge.cancel
    assert (run.step.start.id, run.attempt) == ("first", 2)


@pytest.mark.parametrize("withheld", [False, True])
def test_a_checkpoint_waits_for_the_turns_that_were_refused_because_a_message_was_deleted(host, withheld):
    for number in range(10):
        queues.push(host.state, "items", Message(str(number), "items"))
    steps.add(host.state, consumer(0))
    host.task()
    host.send(kind="delete", name="items", about="1")
    host.send(kind="checkpoint")
    host.task()
    results = [Result(starts=[consumer(n)], then=1) for n in range(1, 7)]
    if withheld:  # their immediate sends mustn't be overtaken either
        assert [type(job) for job in host.report(results.pop(0), worker="w", withholding=True).jobs] == [Attach]
    host.report(*results, worker="w")
    for number in range(2, 8):  # five were refused, and one more may have finished
        assert host.state.checkpoints
        host.report(Result(starts=[consumer(number)]))
    assert not host.state.checkpoints


def test_a_flow_that_can_spill_nothing_continues_as_new_while_signals_keep_coming(host):
    large = Raw(b'"' + b"x" * 100_000 + b'"')
    for channel in "abcdefg":
        for number in range(7):
            queues.push(host.state, channel, Message(f"{channel} {number}", channel, large))
        steps.add(host.state, consumer(0, channel))
        host.task()
        host.report(worker="w")
    for _ in range(20):
        host.send(name="other")
        if host.task(draining=True).exit:
            return
    pytest.fail("it never left")
