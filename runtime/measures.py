"""Metrics. None has a flow's id.

OpenTelemetry takes about as long over a turn's measurements as a short turn takes to run. So turns are counted
here, and those of a large job are recorded after it, while its report is on its way.
"""

from __future__ import annotations

import asyncio
import math
import threading
from collections import Counter, deque
from typing import NamedTuple

from opentelemetry import metrics
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Observation

_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600]
_AT_ONCE = 32
_PAUSE = 0.001

_turns: Counter[tuple[str, str, str]] = Counter()  # by flow type, handler and status
_counting = threading.Lock()


class Timing(NamedTuple):
    flow: str
    handler: str
    seconds: float
    queued: float | None
    context: Context  # for exemplars


class Measures:
    """Those of one worker's turns."""

    def __init__(self) -> None:
        self._later: deque[Timing] = deque()

    def add(self, timing: Timing, status: str, place: int) -> None:
        """From any thread. `place` is the turn's in its job."""
        with _counting:
            _turns[timing.flow, timing.handler, status] += 1
        if place < _AT_ONCE:
            _record(timing)
        else:
            self._later.append(timing)

    def catch_up(self, number: int = 0) -> None:
        self.record(number)
        if self._later:
            asyncio.get_running_loop().call_later(_PAUSE, self.catch_up, _AT_ONCE)

    def record(self, most: float = math.inf) -> None:
        for _ in range(int(min(len(self._later), most))):
            _record(self._later.popleft())


def _record(timing: Timing) -> None:
    labels = _labels(timing.flow, timing.handler)
    _turn_seconds.record(timing.seconds, labels, timing.context)
    if timing.queued is not None:
        _queued_seconds.record(timing.queued, labels, timing.context)


def _labels(flow: str, handler: str) -> dict[str, str]:
    return {"flowpost.flow.type": flow, "flowpost.handler": handler}


def _observe_turns(_: CallbackOptions) -> list[Observation]:
    with _counting:
        counts = list(_turns.items())
    return [
        Observation(n, _labels(flow, name) | {"flowpost.turn.status": status}) for (flow, name, status), n in counts
    ]


_meter = metrics.get_meter("flowpost")
_meter.create_observable_counter("flowpost.turns", [_observe_turns], "{turn}", "Turns run")
_turn_seconds = _meter.create_histogram(
    "flowpost.turn.duration", "s", "Time in a handler", explicit_bucket_boundaries_advisory=_SECONDS
)
_queued_seconds = _meter.create_histogram(
    "flowpost.turn.queued", "s", "Time from arrival to turn", explicit_bucket_boundaries_advisory=_SECONDS
)
delivery_retries = _meter.create_counter("flowpost.delivery.retries", "{attempt}", "Deliveries tried again")
dead_letters = _meter.create_counter("flowpost.dead_letters", "{message}", "Dead letters made")
