"""Parallel branches, and what a Join collects of them."""

from datetime import timedelta

import pytest
from hosts import Gate, shows, states
from pydantic import BaseModel
from relatives import lengthening

from flowpost import (
    Attribute,
    ChannelMap,
    Decision,
    FinalError,
    Flow,
    Join,
    UsageError,
    dead_end,
    go_to,
    rpc,
    step,
)


class Round(BaseModel):
    branches: list[str]
    first: int | None = None
    within: float | None = None


class Quotes(Flow):
    """A branch does what its name says. Any other name waits for a message under that key, and reports it."""

    quotes = Join(str)
    answers = ChannelMap(str)
    rounds = Attribute(list[tuple[list[str], list[tuple[int, str]], bool]], default=[])

    @rpc
    def ask(self, round: Round) -> Decision:
        return self.quotes.fork(*(go_to(self.branch, name) for name in round.branches), then=go_to(self.collect, round))

    @step
    async def branch(self, name: str) -> Decision:
        if name == "!fail":
            raise FinalError("no quote")
        if name == "!hand on":
            return go_to(self.branch, "!report")
        if name == "!cancel":
            self.context.cancel(self.branch)
        if name in ("!slow", "slow"):
            await self.context.get(Gate).wait()
        if name != "!silent":
            self.quotes.report(name if name.startswith("!") else self.answers[name].results[0])
        return dead_end()

    @branch.wait_for
    def _(self, name: str):
        return None if name.startswith("!") else self.answers[name].for_one()

    @step(locks=[rounds])
    def collect(self, round: Round) -> Decision:
        failures = [(failure.index, failure.error.type) for failure in self.quotes.failures]
        self.rounds.append((self.quotes.results, failures, self.context.timer_fired))
        return dead_end()

    @collect.wait_for
    def _collect(self, round: Round):
        if round.first:
            return self.quotes.first(round.first, within=round.within)
        return self.quotes.all(within=round.within)

    @rpc
    def abandon(self) -> None:
        self.context.cancel(self.collect)

    @rpc
    def report_from_outside(self) -> None:
        self.quotes.report("stray")


@pytest.fixture
async def flow(host, gate):
    await host.deploy(Quotes, dependencies=[gate])
    return await host.start(Quotes)


async def collected(flow, *rounds):
    """The flow is open, and these rounds are all that is left of its forks."""
    await shows(flow, lambda view: view.attributes["rounds"], list(rounds))
    view = await flow.inspect()
    assert (view.status, view.steps, view.channels) == ("open", [], {})


async def answer(flow, key, steps_left):
    await flow.publish(Quotes.answers[key], key.upper())
    await shows(flow, lambda view: view.step_count, steps_left)


async def test_all_gives_the_results_in_the_order_of_the_branches_across_continue_as_new(host, flow):
    await flow.call(Quotes.ask, Round(branches=["a", "b", "c"]))
    await answer(flow, "c", 3)
    await host.continue_as_new(flow)
    await answer(flow, "a", 2)
    await answer(flow, "b", 0)
    await collected(flow, [["A", "B", "C"], [], False])


async def test_rounds_never_mix(flow):
    await flow.call(Quotes.ask, Round(branches=["a", "b"]))
    await flow.call(Quotes.ask, Round(branches=["c", "d"]))
    await answer(flow, "a", 5)
    await answer(flow, "c", 4)
    await answer(flow, "d", 2)
    await answer(flow, "b", 0)
    await collected(flow, [["C", "D"], [], False], [["A", "B"], [], False])


async def test_a_fork_of_no_branches_is_ready_at_once(flow):
    await flow.call(Quotes.ask, Round(branches=[]))
    await collected(flow, [[], [], False])


async def test_a_branch_may_report_from_a_later_step(flow):
    await flow.call(Quotes.ask, Round(branches=["!hand on", "!report"]))
    await collected(flow, [["!report", "!report"], [], False])


async def test_failed_and_silent_branches_are_reported_and_do_not_fail_the_flow(flow):
    await flow.call(Quotes.ask, Round(branches=["!fail", "!report", "!silent"]))
    await collected(flow, [["!report"], [[0, "FinalError"], [2, "NoReport"]], False])


async def test_a_cancelled_branch_is_reported_and_not_waited_for(flow):
    await flow.call(Quotes.ask, Round(branches=["a", "!cancel"]))
    await collected(flow, [["!cancel"], [[0, "Cancelled"]], False])


async def test_the_first_successes_end_the_round_and_cancel_the_rest(flow, gate):
    await flow.call(Quotes.ask, Round(branches=["a", "!slow", "b", "c"], first=2))
    await gate.reached()
    await answer(flow, "c", 4)
    await answer(flow, "a", 0)
    gate.open()
    await collected(flow, [["A", "C"], [], False])


async def test_a_branch_that_the_round_cancels_gives_its_message_back(flow, gate):
    await flow.call(Quotes.ask, Round(branches=["slow", "a"], first=1))
    held = await flow.publish(Quotes.answers["slow"], "held")
    await gate.reached()
    await answer(flow, "a", 0)
    assert [message.id for message in await flow.pending_messages(Quotes.answers["slow"])] == [held]


async def test_first_is_ready_once_its_number_is_out_of_reach(flow):
    await flow.call(Quotes.ask, Round(branches=["!fail", "a", "!fail"], first=2))
    await collected(flow, [[], [[0, "FinalError"], [2, "FinalError"]], False])


@pytest.mark.parametrize("first", [None, 2], ids=["all", "first"])
async def test_at_its_time_limit_a_join_gives_what_has_arrived(flow_host, first):
    flow = flow_host.flow(Quotes, "quotes")
    await flow.start()
    await flow.call(Quotes.ask, Round(branches=["a", "b"], first=first, within=3600))
    await answer(flow, "b", 2)
    await flow_host.advance(timedelta(minutes=59))
    assert states(await flow.inspect()) == [("branch", "waiting"), ("collect", "waiting")]
    await flow_host.advance(timedelta(minutes=1))
    await collected(flow, [["B"], [], True])


async def test_the_time_limit_ends_a_round_with_the_branches_that_have_reported(host, flow):
    for seconds in lengthening(1):
        number = len((await flow.inspect()).attributes["rounds"])
        await flow.call(Quotes.ask, Round(branches=["a", "!report"], within=seconds))
        [latest] = await shows(flow, lambda view, number=number: view.attributes["rounds"][number:])
        if latest[0]:
            break
    assert latest == [["!report"], [], True]
    assert (await flow.inspect()).steps == []


async def test_the_time_limit_ends_a_round_in_which_nothing_arrived(flow):
    await flow.call(Quotes.ask, Round(branches=["a"], within=0.2))
    await collected(flow, [[], [], True])


async def test_cancelling_the_step_that_collects_cancels_its_branches(flow):
    await flow.call(Quotes.ask, Round(branches=["a", "b"]))
    await answer(flow, "a", 2)
    await flow.call(Quotes.abandon)
    await collected(flow)


async def test_only_a_branch_can_report(flow):
    with pytest.raises(UsageError, match="one report from each branch"):
        await flow.call(Quotes.report_from_outside)
