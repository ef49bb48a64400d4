"""The simulator finds no fault in the engine, and does find those that are planted there."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from simulation import simulate
from simulation.faults import RATES

from flowpost.engine import carrying, cells, dispatch, notifications, outbox, queues, steps

PARTS, SEEDS = 8, 1_000  # in each part


@pytest.mark.parametrize("part", range(PARTS))
def test_every_promise_holds_under_every_kind_of_fault(part):
    outcomes = [simulate(seed) for seed in range(part * SEEDS, (part + 1) * SEEDS)]
    assert [(each.seed, each.checker, each.details) for each in outcomes if each.checker] == []
    faults = sum((each.faults for each in outcomes), Counter())
    assert faults.keys() >= {*RATES, "steps cancelled", "exit refused", "chain cut short"}


def test_a_seed_repeats_exactly_whatever_ran_before():
    seeds = range(100)
    assert [simulate(seed) for seed in seeds] == [simulate(seed) for seed in reversed(seeds)][::-1]


def test_a_seed_repeats_exactly_in_another_process():
    def trace(hash_seed):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTHONHASHSEED": hash_seed}
        command = [sys.executable, "-m", "simulation", "--seeds", "0:100", "--trace"]
        output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
        return output.splitlines()[:-1]  # the last line is the time that it took

    first = trace("1")
    assert any("COMMITTED" in line for line in first)
    assert first == trace("2")


# Each bug stands in for one function of the engine, and gets the real one as its first argument.


def conflicts_go_unnoticed(conflicts, *_, **__):
    return []


def messages_are_put_back_last(put_back, s, name, messages):
    for message in messages:
        queues.push(s, name, message)


def a_cancelled_step_keeps_its_messages(release, *_):
    pass


def marks_are_not_carried(unpack, *arguments):
    s, late = unpack(*arguments)
    s.marks.clear()
    return s, late


def deliveries_are_not_issued_again_in_the_next_run(unpack, *arguments):
    s, late = unpack(*arguments)
    for lane in s.outbox.values():
        lane.job = "of the last run"
    return s, late


def a_turn_that_lost_a_conflict_still_sends(conflicts, s, flight, result, *arguments, **options):
    lost = conflicts(s, flight, result, *arguments, **options)
    for message in result.sends if lost else ():
        outbox.stage(s, message.to, message)
    return lost


def nothing_waits_for_a_chain(chaining, *_):
    return False


def expired_notifications_are_served(stored, s, names, since, now):
    return stored(s, names, since, 0.0)


@pytest.mark.parametrize(
    ("bug", "module", "function", "checker"),
    [
        pytest.param(bug, *rest, id=bug.__name__)
        for bug, *rest in [
            (conflicts_go_unnoticed, cells, "conflicts", "no lost update"),
            (messages_are_put_back_last, queues, "put_back", "channel order"),
            (a_cancelled_step_keeps_its_messages, steps, "release", "nothing is lost"),
            (marks_are_not_carried, carrying, "unpack", "consumed once"),
            (deliveries_are_not_issued_again_in_the_next_run, carrying, "unpack", "outbox drains"),
            (a_turn_that_lost_a_conflict_still_sends, cells, "conflicts", "nothing escapes"),
            (nothing_waits_for_a_chain, dispatch, "chaining", "starts from a commit"),
            (expired_notifications_are_served, notifications, "stored", "retention"),
        ]
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, bug, module, function, checker):
    real = getattr(module, function)
    with monkeypatch.context() as planted:
        planted.setattr(module, function, lambda *arguments, **options: bug(real, *arguments, **options))
        caught = next((seed for seed in range(PARTS * SEEDS) if simulate(seed).checker == checker), None)
    assert caught is not None, f"'{checker}' never failed. Does the engine still call {module.__name__}.{function}?"
    assert not simulate(caught).checker, "the seed fails without the bug too"
    print(f"Seed {caught} fails '{checker}'.")
