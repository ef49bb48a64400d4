"""Runs one seed."""

import logging
import random
import secrets
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from flowpost.runtime import spans
from flowpost.runtime.runner import hosted

from .checkers import check_all
from .workloads import FLOWS, WORKLOADS
from .world import World

_CALLBACKS = 300_000
_DEFINITIONS = hosted(FLOWS)


@dataclass
class Outcome:
    seed: int
    workload: str
    faults: Counter
    turns: int
    commits: int
    digest: int  # of every stored task's time and jobs
    checker: str = ""  # the first that failed
    details: str = ""


def simulate(seed, trace=None):
    world = World(seed, _DEFINITIONS, trace)
    workload = WORKLOADS[seed % len(WORKLOADS)]

    async def scenario():
        try:
            await workload(world)
            check_all(world)
        except Exception:
            world.raised("a client")
        world.clock.running = False

    with _isolated(world), world.faults.shrink_sizes():
        world.start_workers()
        main = world.outside.create_task(scenario())
        try:
            world.clock.run(_CALLBACKS)
        except Exception:
            world.raised("the engine")
        world.check(main.done(), "stuck", "The scenario never ended")
        evidence = world.evidence
        totals = Counter(world.faults.counts), len(evidence.turns), len(evidence.commits), evidence.digest
        outcome = Outcome(seed, workload.__name__, *totals, *world.failure or ())
        world.trace = None
        world.clock.unwind()
    return outcome


@contextmanager
def _isolated(world):
    """Chance comes from the seed alone. Nothing is traced or logged, and a logged error is a failure."""

    def log(level, message, *args, **options):
        if level >= logging.ERROR:
            world.raised("a job")

    with ExitStack() as stack:
        stack.enter_context(patch.object(secrets, "token_hex", world.token))
        stack.enter_context(patch.object(spans, "enabled", lambda: False))
        stack.enter_context(patch.object(spans, "stack", lambda error, failure: ""))
        stack.enter_context(patch.object(logging.getLogger("flowpost"), "_log", log))
        stack.callback(random.setstate, random.getstate())
        random.seed(world.token())
        yield
