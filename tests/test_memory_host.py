"""The in-memory host, as a user's tests meet it."""

import asyncio
import re
import subprocess
import sys
from datetime import timedelta

import pytest
from approval import Approval, Expense
from pydantic import BaseModel

from flowpost import (
    Attribute,
    CallFailed,
    CallTimeout,
    Channel,
    ChannelMap,
    Decision,
    Flow,
    FlowClosed,
    FlowNotFound,
    FlowStopped,
    FlowTimedOut,
    InvalidValue,
    Retry,
    Timer,
    dead_end,
    force_complete,
    go_to,
    on,
    on_close,
    query,
    rpc,
    step,
)
from flowpost.testing import MemoryHost


class Tick(BaseModel):
    hour: int


class Invoice(BaseModel):
    cents: int


class Ordered(BaseModel):
    cents: int


class Rates:
    def rate(self):
        return 1


class DoubledRates(Rates):
    def rate(self):
        return 2


class Clock(Flow):
    hours = Attribute(int, default=0)

    @step(start=True, wait_for=Timer(hours=1))
    def strike(self) -> Decision:
        self.hours += 1
        self.context.publish(Tick(hour=self.hours))
        return go_to(self.strike)


class Billing(Flow):
    total = Attribute(int, default=0)

    @on
    def bill(self, invoice: Invoice) -> None:
        self.total += invoice.cents

    @query
    def billed(self) -> int:
        return self.total


class Shop(Flow):
    items = Channel(str)
    by_key = ChannelMap(str)

    @rpc
    def order(self, cents: int) -> None:
        self.context.publish(Ordered(cents=cents))
        self.context.publish(Tick(hour=0))
        self.context.locate(Billing, "billing").stage_send(Invoice(cents=cents))
        if cents < 0:
            raise ValueError("negative")

    @rpc
    def rate(self) -> int:
        return self.context.get(Rates).rate()

    @on_close
    def settle(self) -> None:
        self.context.locate(Billing, "billing").stage_send(Invoice(cents=1_000))


class Flaky(Flow[None, int]):
    @step(start=True, retry=Retry(initial_interval=600, max_interval=600))
    def work(self) -> Decision:
        if self.context.attempt < 3:
            raise RuntimeError("not yet")
        return force_complete(self.context.attempt)


class Stuck(Flow):
    @step(start=True)
    async def work(self) -> Decision:
        await asyncio.Event().wait()
        return dead_end()


@pytest.fixture
async def shop(flow_host):
    flow_host.add(Billing)
    shop = flow_host.flow(Shop, "shop")
    await shop.start()
    return shop


async def test_a_24_hour_timer_fires_when_the_clock_is_advanced(flow_host):
    approval = flow_host.flow(Approval, "a")
    await approval.start(Expense(amount=40))
    await flow_host.advance(hours=23, minutes=50)
    assert (await approval.inspect()).status == "open"
    await flow_host.advance(minutes=10)
    assert (await approval.inspect()).status == "completed"
    assert await approval.result() == "timed out"


@pytest.mark.parametrize("by", [5 * 3600 + 60, timedelta(hours=5, minutes=1)])
async def test_advance_runs_each_timer_at_its_own_moment(flow_host, by):
    clock, began = flow_host.flow(Clock, "clock"), flow_host.now
    await clock.start()
    await flow_host.advance(by)
    hours = [round((each.published_at - began) / timedelta(hours=1)) for each in flow_host.published(clock)]
    assert hours == [1, 2, 3, 4, 5]
    assert flow_host.now - began >= timedelta(hours=5, minutes=1)


async def test_the_clock_does_not_go_back(flow_host):
    with pytest.raises(InvalidValue, match="advance"):
        await flow_host.advance(hours=-1)


async def test_retries_and_timeouts_wait_for_the_clock(flow_host):
    flaky, clock = flow_host.flow(Flaky, "flaky"), flow_host.flow(Clock, "clock")
    await flaky.start()
    await clock.start(timeout=timedelta(minutes=30))
    await flow_host.run_until_idle()
    assert [each.state for each in (await flaky.inspect()).steps] == ["retrying"]
    await flow_host.advance(minutes=31)
    assert await flaky.result() == 3
    with pytest.raises(FlowTimedOut):
        await clock.result()


async def test_run_until_idle_finishes_the_work_between_flows(flow_host, shop):
    await shop.call(Shop.order, 5)
    await shop.stop()
    await flow_host.run_until_idle()
    assert await flow_host.flow(Billing, "billing").call(Billing.billed) == 1_005


async def test_a_handler_that_never_ends_is_named_and_does_not_hold_up_the_clock(flow_host):
    await flow_host.flow(Stuck, "stuck").start()
    clock = flow_host.flow(Clock, "clock")
    await clock.start()
    with pytest.raises(CallTimeout, match=r"still at work: stuck"):
        await flow_host.run_until_idle(timeout=0.1)
    await flow_host.advance(minutes=61)
    assert flow_host.published(clock, Tick) == [Tick(hour=1)]


async def test_dependencies_are_given_and_replaced():
    async with MemoryHost([Shop, Billing], dependencies=[Rates()]) as host:
        shop = host.client.flow(Shop, "shop")
        await shop.start()
        assert await shop.call(Shop.rate) == 1
        host.provide(Rates, DoubledRates())
        assert await shop.call(Shop.rate) == 2


async def test_published_lists_what_committed_turns_published(flow_host, shop):
    await shop.call(Shop.order, 5)
    with pytest.raises(CallFailed):
        await shop.call(Shop.order, -1)
    flow_host.continue_as_new(shop)
    await shop.call(Shop.order, 7)
    assert flow_host.published(shop, Ordered) == [Ordered(cents=5), Ordered(cents=7)]
    assert [each.name for each in flow_host.published("shop")] == ["Ordered", "Tick"] * 2


async def test_staged_lists_each_committed_send_once_before_and_after_its_delivery(flow_host, shop):
    await shop.call(Shop.order, 5)
    assert flow_host.staged(shop, Invoice) == [("billing", Invoice(cents=5))]
    with pytest.raises(CallFailed):
        await shop.call(Shop.order, -1)
    await shop.call(Shop.order, 7)
    await shop.stop()
    await flow_host.run_until_idle()
    assert flow_host.staged(shop, Invoice) == [("billing", Invoice(cents=cents)) for cents in (5, 7, 1_000)]
    assert [(to, each.name) for to, each in flow_host.staged("shop")] == [("billing", "Invoice")] * 3
    assert flow_host.staged(shop, Tick) == []


async def test_unconsumed_counts_what_is_left_in_each_channel(flow_host, shop):
    assert flow_host.unconsumed(shop) == {}
    await shop.publish(Shop.items, "a")
    await shop.publish(Shop.by_key["k"], "b")
    flow_host.signal(shop, "items", "c")
    await flow_host.run_until_idle()
    assert flow_host.unconsumed(shop) == {"items": 2, "by_key/k": 1}
    await shop.stop()
    await flow_host.run_until_idle()
    assert flow_host.unconsumed("shop") == {"items": 2, "by_key/k": 1}


async def test_terminate_skips_the_last_turn(flow_host, shop):
    flow_host.terminate(shop)
    with pytest.raises(FlowStopped, match="terminated"):
        await shop.result()
    assert flow_host.staged(shop) == []
    with pytest.raises(FlowClosed):
        flow_host.signal(shop, "items", "a")


async def test_hosts_share_nothing(flow_host, shop):
    async with MemoryHost([Shop]) as other:
        for listing in other.published, other.staged, other.unconsumed:
            with pytest.raises(FlowNotFound):
                listing("shop")
        await other.advance(days=1)
        assert other.now > flow_host.now


USERS_TEST = """
import pytest
from flowpost import Decision, Flow, Timer, graceful_complete, step


class Trial(Flow[None, str]):
    @step(start=True, wait_for=Timer(days=30))
    def expire(self) -> Decision:
        return graceful_complete("expired")


@pytest.mark.asyncio
@pytest.mark.parametrize("days", [1, 31, 1])
async def test_trial(flow_host, days):
    trial = flow_host.flow(Trial, "trial")
    await trial.start()
    await flow_host.advance(days=days)
    assert (await trial.inspect()).status == ("open" if days < 30 else "completed")
"""


def test_the_fixture_needs_no_configuration_in_another_project(tmp_path):
    (tmp_path / "test_trial.py").write_text(USERS_TEST)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error::pytest.PytestUnraisableExceptionWarning"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "3 passed" in run.stdout and run.returncode == 0, run.stdout + run.stderr
    # Some versions of pytest-asyncio warn about a setting of their own in every project.
    assert re.sub(r"(?s)\S+pytest_asyncio.*?_LOOP_SCOPE_UNSET\)\)\n", "", run.stderr) == ""
