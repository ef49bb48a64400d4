"""The comparisons: each is some sides that run in turn, and the targets between them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from flowpost import NoTracing

from . import baseline_drivers as theirs
from . import flowpost_drivers as ours
from .driving import Bench, Figures, latency, rate
from .flows import Consumer

Driver = Callable[[Bench], Awaitable[Figures]]


@dataclass
class Side:
    name: str
    driver: Driver
    by_hand: bool = False
    traced: bool = False  # the client and the worker both export
    target: str = ""  # for the first figure, against the workload's first side


@dataclass
class Workload:
    title: str
    sides: list[Side] = field(default_factory=list)
    cold: bool = False  # every run needs a new worker


def versus(title: str, baseline: Driver, flowpost: Driver, target: str = "", *more: Side) -> Workload:
    return Workload(title, [Side("baseline", baseline, True), Side("flowpost", flowpost, target=target), *more])


async def steps_latency(run: Callable[[Bench], Awaitable[None]], bench: Bench) -> Figures:
    return {"ms": await latency(bench.size(10), lambda _: run(bench), 0.05)}


async def steps_rate(run: Callable[[Bench], Awaitable[None]], bench: Bench) -> Figures:
    return {"per second": 10 * await rate(16, bench.size(96), lambda _: run(bench))}


async def many_flows(run: Callable[[Bench, int], Awaitable[None]], bench: Bench) -> Figures:
    return {"per second": await rate(16, bench.size(1_000), partial(run, bench))}


WORKLOADS = {
    "calls": versus(
        "256 callers on one flow",
        theirs.calls,
        ours.calls,
        ">= 10",
        Side("flowpost, send", partial(ours.calls, send=True), target=">= 10"),
        Side("ceiling", theirs.batched_calls, True),
    ),
    "messages": versus(
        "256 publishers, one streamed consumer",
        theirs.messages,
        ours.messages,
        ">= 10",
        Side("ceiling", theirs.batched_messages, True),
    ),
    "drain": versus(
        "A channel drained by an ordinary step",
        partial(theirs.messages, count=150, consumer="Consumer"),
        partial(ours.messages, count=1_000, consumer=Consumer),
        ">= 3",
    ),
    "steps": versus(
        "Ten steps in a row", partial(steps_latency, theirs.ten_steps), partial(steps_latency, ours.ten_steps), "<= 0.5"
    ),
    "steps-16": versus(
        "Ten steps in a row, 16 flows",
        partial(steps_rate, theirs.ten_steps),
        partial(steps_rate, ours.ten_steps),
        ">= 2",
    ),
    "rpc": versus("One RPC on an idle flow", theirs.idle_call, ours.idle_call, "<= 1.4"),
    "fan-out": versus(
        "100 notifications to each of 50 flows",
        theirs.fan_out,
        partial(ours.fan_out, staged=False),
        ">= 5",
        Side("flowpost, staged sends", partial(ours.fan_out, staged=True), target=">= 5"),
    ),
    "watch": versus(
        "Lag of 5 watchers, publishing without pause",
        partial(theirs.watching, pause=0),
        partial(ours.watching, pause=0),
        "<= 0.5",
        Side("floor", partial(theirs.storing, pause=0), True),
    ),
    "watch-paced": versus(
        "Lag of 5 watchers, 50 ms between publications",
        partial(theirs.watching, pause=0.05),
        partial(ours.watching, pause=0.05),
        "<= 0.5",
        Side("floor", partial(theirs.storing, pause=0.05), True),
    ),
    "memory": Workload(
        "Worker memory, 1,000 idle flows",
        [Side("baseline", theirs.idle_flows, True), Side("flowpost", ours.idle_flows, target="<= 1.5")],
        cold=True,
    ),
    "tracing": Workload(
        "256 callers on one flow, with tracing",
        [
            Side("tracing off", ours.calls),
            Side("tracing on", ours.calls, traced=True, target=">= 0.5"),
            Side("NoTracing", partial(ours.calls, headers=[NoTracing()]), traced=True, target=">= 0.9"),
        ],
    ),
    "one-caller": versus(
        "One caller", partial(theirs.calls, callers=1, count=400), partial(ours.calls, callers=1, count=400)
    ),
    "one-publisher": versus(
        "One publisher", partial(theirs.messages, callers=1, count=800), partial(ours.messages, callers=1, count=800)
    ),
    "many-callers": versus("200 separate clients call", theirs.separate_callers, ours.separate_callers),
    "many-publishers": versus("200 separate clients publish", theirs.separate_publishers, ours.separate_publishers),
    "many-flows": versus(
        "1,000 flows with one message each",
        partial(many_flows, theirs.one_message),
        partial(many_flows, ours.one_message),
    ),
}
