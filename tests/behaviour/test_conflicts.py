"""No update is lost: turns that collide run again, and locks spare them that."""

import asyncio
import logging

import pytest
from hosts import Gate, eventually, shows, states

from flowpost import (
    Attribute,
    AttributeMap,
    Channel,
    Decision,
    Flow,
    Request,
    dead_end,
    go_to,
    go_to_many,
    graceful_complete,
    on,
    rpc,
    step,
)


class Copy(Request[int]): ...


class Ledger(Flow):
    total = Attribute(int, default=0)
    copy = Attribute(int, default=-1)
    accounts = AttributeMap(int)
    bumps = Channel(str)

    def add_one(self, account):
        if account:
            self.accounts[account] = self.accounts.get(account, 0) + 1
        else:
            self.total += 1

    @step(start=True, wait_for=bumps.for_one())
    def bump(self) -> Decision:
        self.add_one(self.bumps.results[0])
        return go_to(self.bump)

    @rpc
    def bump_now(self, account: str) -> None:
        self.add_one(account)

    @rpc
    def begin(self, order: tuple[str, str]) -> None:
        self.context.start(getattr(self, order[0]), order[1])

    @step
    def blocking_add(self, account: str) -> Decision:
        self.add_one(account)
        self.context.get(Gate).block()
        return dead_end()

    @step
    async def awaiting_add(self, account: str) -> Decision:
        self.add_one(account)
        await self.context.get(Gate).wait()
        return dead_end()

    @step(locks=[total])
    async def locked_add(self, account: str) -> Decision:
        self.add_one(account)
        await self.context.get(Gate).wait()
        return dead_end()

    @step(locks=lambda account: [Ledger.accounts.key(account)])
    async def key_locked_add(self, account: str) -> Decision:
        self.add_one(account)
        await self.context.get(Gate).wait()
        return dead_end()

    @step
    async def copy_in_step(self, _: str) -> Decision:
        self.copy = self.total
        await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    async def copy_in_rpc(self) -> int:
        self.copy = self.total
        await self.context.get(Gate).wait()
        return self.copy

    @on
    async def copy_in_event(self, request: Copy) -> int:
        return await Ledger.copy_in_rpc.function(self)

    @rpc
    async def count_accounts(self) -> int:
        self.copy = len(self.accounts)
        await self.context.get(Gate).wait()
        return self.copy

    @rpc
    async def only_read(self) -> int:
        total = self.total
        await self.context.get(Gate).wait()
        return total


@pytest.fixture
async def ledger(host, gate):
    await host.deploy(Ledger, dependencies=[gate])
    return await host.start(Ledger)


async def settled(ledger):
    await shows(ledger, lambda view: (states(view), view.channels["bumps"]), ([("bump", "waiting")], 0))
    return await ledger.inspect()


@pytest.mark.parametrize("name", ["blocking_add", "awaiting_add"])
async def test_a_step_that_lost_a_conflict_runs_again_and_says_so(ledger, gate, caplog, name):
    caplog.set_level(logging.INFO, "flowpost")
    await ledger.call(Ledger.begin, (name, ""))
    await gate.reached()
    await ledger.call(Ledger.bump_now, "")
    gate.open()
    view = await settled(ledger)
    assert (view.attributes["total"], view.reruns, gate.arrivals) == (2, 1, 2)
    assert f"Ledger.{name} of {ledger.id!r} runs again after a conflict on total" in caplog.text


async def test_a_conflict_is_noticed_across_continue_as_new(host, ledger, gate):
    await ledger.call(Ledger.begin, ("awaiting_add", ""))
    await gate.reached()
    await ledger.call(Ledger.bump_now, "")
    await host.continue_as_new(ledger)
    gate.open()
    assert (await settled(ledger)).attributes["total"] == 2


async def test_map_entries_conflict_one_by_one(ledger, gate):
    await ledger.call(Ledger.begin, ("awaiting_add", "a"))
    await ledger.call(Ledger.begin, ("awaiting_add", "b"))
    await gate.reached(2)
    await ledger.call(Ledger.bump_now, "a")
    gate.open()
    view = await settled(ledger)
    assert (view.attributes["accounts"], view.reruns) == ({"a": 2, "b": 1}, 1)


async def test_steps_that_lock_one_attribute_take_turns_and_never_run_again(host, ledger, gate):
    for _ in range(3):
        await ledger.call(Ledger.begin, ("locked_add", ""))
    await gate.reached()
    await host.continue_as_new(ledger)
    await ledger.publish(Ledger.bumps, "free")
    await shows(ledger, lambda view: view.attributes["accounts"], {"free": 1})
    assert gate.arrivals == 1
    gate.open()
    view = await settled(ledger)
    assert (view.attributes["total"], view.reruns, gate.arrivals) == (3, 0, 3)


async def test_a_lock_on_a_key_holds_up_only_that_key(ledger, gate):
    for account in "aab":
        await ledger.call(Ledger.begin, ("key_locked_add", account))
    await gate.reached(2)
    assert [each.state for each in (await ledger.inspect()).steps[1:]] == ["running", "ready", "running"]
    gate.open()
    view = await settled(ledger)
    assert (view.attributes["accounts"], view.reruns) == ({"a": 2, "b": 1}, 0)


async def test_a_step_that_holds_a_lock_wins_against_a_writer_without_one(ledger, gate):
    await ledger.call(Ledger.begin, ("locked_add", ""))
    await gate.reached()
    bumping = asyncio.ensure_future(ledger.call(Ledger.bump_now, ""))
    await shows(ledger, lambda view: view.call_running, "bump_now")
    gate.open()
    await bumping
    assert ((await settled(ledger)).attributes["total"], gate.arrivals) == (2, 1)


@pytest.mark.parametrize(
    ("handler", "account", "answer", "runs"),
    [(Ledger.copy_in_rpc, "", 1, 2), (Ledger.count_accounts, "a", 1, 2), (Ledger.only_read, "", 0, 1)],
    ids=["attribute", "keys of a map", "no write"],
)
async def test_an_rpc_that_writes_runs_again_if_anything_it_read_changed(ledger, gate, handler, account, answer, runs):
    calling = asyncio.ensure_future(ledger.call(handler))
    await gate.reached()
    await ledger.publish(Ledger.bumps, account)
    await shows(ledger, lambda view: view.attributes["total"] or view.attributes["accounts"])
    gate.open()
    assert (await calling, gate.arrivals) == (answer, runs)


async def test_an_event_that_writes_runs_again_if_what_it_read_changed(ledger, gate):
    requesting = asyncio.ensure_future(ledger.request(Copy()))
    await gate.reached()
    await ledger.publish(Ledger.bumps, "")
    await shows(ledger, lambda view: view.attributes["total"])
    gate.open()
    assert ((await requesting).response, gate.arrivals) == (1, 2)


async def test_a_step_commits_although_what_it_only_read_is_stale(ledger, gate):
    await ledger.call(Ledger.begin, ("copy_in_step", ""))
    await gate.reached()
    await ledger.call(Ledger.bump_now, "")
    gate.open()
    view = await settled(ledger)
    assert (view.attributes["copy"], view.attributes["total"], view.reruns) == (0, 1, 0)


class Contended(Flow):
    total = Attribute(int, default=0)
    done = Attribute(bool, default=False)

    @step(start=True)
    async def slow(self) -> Decision:
        self.total += 1000
        await asyncio.sleep(0.4)
        self.done = True
        return dead_end()

    @rpc
    def bump(self) -> bool:
        self.total += 1
        return self.done


async def test_a_slow_step_is_not_starved_by_a_stream_of_quick_writers(host):
    await host.deploy(Contended)
    flow = await host.start(Contended)
    bumps = 1
    while not await flow.call(Contended.bump):
        bumps += 1
        assert bumps < 5_000
    assert (await flow.inspect()).attributes["total"] == 1000 + bumps


class Crowd(Flow[int, int]):
    total = Attribute(int, default=0)

    @step(start=True)
    def spread(self, number: int) -> Decision:
        return go_to_many(*(go_to(self.add) for _ in range(number)))

    @step
    def add(self) -> Decision:
        self.total += 1
        return graceful_complete(0)


async def test_parallel_steps_lose_no_update(host):
    await host.deploy(Crowd)
    flow = await host.start(Crowd, 8)
    await flow.result()
    assert (await flow.inspect()).attributes["total"] == 8


class Spinner(Flow):
    """Its steps follow one another with no wait between them."""

    total = Attribute(int, default=0)
    spins = Attribute(int, default=0)

    def spin_once(self, again):
        self.total += 1
        self.spins += 1
        self.context.get(list).append(self.context.idempotency_key)
        return go_to(again)

    @step
    def blocking_spin(self) -> Decision:
        return self.spin_once(self.blocking_spin)

    @step
    async def awaiting_spin(self) -> Decision:
        await asyncio.sleep(0.001)
        return self.spin_once(self.awaiting_spin)

    @rpc
    def begin(self, name: str) -> None:
        self.context.start(getattr(self, name))

    @rpc
    def bump(self) -> None:
        self.total += 1

    @rpc
    def halt(self, name: str) -> tuple[int, int]:
        self.context.cancel(getattr(self, name))
        return self.total, self.spins


@pytest.mark.parametrize("name", ["blocking_spin", "awaiting_spin"])
async def test_rpcs_lose_no_update_among_steps_that_follow_one_another_quickly(host, name):
    runs = []
    await host.deploy(Spinner, dependencies=[runs])
    flow = await host.start(Spinner)
    await flow.call(Spinner.begin, name)
    await eventually(lambda: len(runs) > 5)
    for _ in range(5):
        await flow.call(Spinner.bump)
    total, spins = await flow.call(Spinner.halt, name)
    assert total == spins + 5
    await flow.call(Spinner.bump)
    view = await flow.inspect()
    assert (view.attributes, view.steps) == ({"total": total + 1, "spins": spins}, [])
    # At most the step that was cancelled ran without committing.
    assert len(set(runs)) in (spins, spins + 1)
