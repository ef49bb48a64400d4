"""What goes wrong in one seed. Each seed has only some kinds, so that none drowns out the others."""

from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

from flowpost.engine import (
    asks,
    backlog,
    carrying,
    cells,
    dispatch,
    intake,
    issuing,
    machine,
    matching,
    notifications,
    outbox,
    peers,
    queues,
    receipts,
)
from flowpost.runtime import outgoing, session

# The chance at each opportunity. A worker has one after every callback.
RATES = {
    "worker crashed": 0.006,
    "worker stalled": 0.004,
    "task discarded": 0.08,
    "continued as new": 0.08,
    "job lost": 0.04,
    "job result lost": 0.05,
    "job delayed": 0.08,
    "request lost": 0.05,
    "request delayed": 0.05,
    "request repeated": 0.08,
    "reply lost": 0.08,
    "update refused": 0.1,
    "handler failed": 0.12,
    "handler slow": 0.15,
}

# A message counts for about 150 bytes. The sizes within a group keep their proportions.
_SHRUNK = [
    [
        (queues, "SEGMENT_BYTES", 250),
        (backlog, "_PAGE_BYTES", 600),
        (backlog, "_PRESSURE_BYTES", 1_000),
        (backlog, "_CARRY_BYTES", 1_500),
        (backlog, "_SEARCH_PAGES", 2),
    ],
    [(carrying, "PAYLOAD_BYTES", 500), (carrying, "MIB", 2_000), (carrying, "LATE_BYTES", 400)],
    [(issuing, "_TASK_BYTES", 700), (asks, "_TASK_BYTES", 3_800)],
    [(issuing, "_TASK_LOCALS", 2), (intake, "_TASK_REMOVALS", 1)],
    [(intake, "_ADMIT_MESSAGES", 2), (dispatch, "_CALLS_BYTES", 300), (outbox, "_BATCH_BYTES", 600)],
    [(notifications, "_ANNOUNCE_BYTES", 400), (machine, "_FAREWELL_BYTES", 200)],
    [(machine, "_FLOOD_SIGNALS", 1)],
    [(asks, "_PARKED", 1), (receipts, "_REPLY_BYTES", 30)],
    [(peers, "_REMEMBERED", 2), (cells, "_REMEMBERED", 3)],
    [(dispatch, "_STARTING", 1), (outbox, "_JOBS", 1), (matching, "_HELD_BYTES", 200)],
    [(session, "_REPORT_BYTES", {"": 500, "stream": 800, "chain": 500}), (outgoing, "_RIDING_BYTES", 200)],
]


class Faults:
    def __init__(self, random, note):
        self.counts = Counter()
        self.left = 0  # none until the scenario is set up
        self._random = random
        self._note = note
        share, strength = random.choice([0.15, 0.3, 0.6]), random.choice([0.5, 1, 2])
        self.rates = {kind: rate * strength for kind, rate in RATES.items() if random.random() < share}
        self._slowest = random.choice([0.002, 0.02, 0.02, 0.2])

    def begin(self):
        self.left = 25

    def end(self):
        self.left = 0

    def strike(self, kind):
        return kind in self.rates and self._random.random() < self.rates[kind] and self.spend(kind)

    def spend(self, kind):
        if not self.left:
            return False
        self.left -= 1
        self.record(kind)
        return True

    def record(self, kind):
        self.counts[kind] += 1
        self._note("FAULT", kind)

    def latency(self):
        return 0.0005 + self._random.random() ** 3 * self._slowest

    def delay(self):
        """On either side of the budgets, leases and timeouts."""
        return self._random.choice([0.05, 0.2, 0.5, 0.5, 2, 2, 7, 15, 40]) * (0.5 + self._random.random())

    def shrink_sizes(self):
        """Makes small scenarios meet the limits that take megabytes in production."""
        stack, share = ExitStack(), self._random.choice([0, 0.2, 0.5])
        for group in _SHRUNK:
            for module, name, value in group if self._random.random() < share else ():
                self._note("shrunk", module.__name__, name)
                stack.enter_context(patch.object(module, name, value))
        return stack
