"""Sends with JoinTransaction, which make the target's turn part of the sender's."""

import asyncio

import pytest
from hosts import Gate, OnTemporal, shows
from killed_flows import Entry, Journal
from pydantic import BaseModel
from relatives import attribute_becomes, child_of

from flowpost import (
    Attribute,
    CallCycle,
    Decision,
    EventStatus,
    Flow,
    JoinTransaction,
    Request,
    Retry,
    TransactionAborted,
    UsageError,
    dead_end,
    graceful_complete,
    on,
    rpc,
    step,
)

JOIN = [JoinTransaction()]


class Credit(Request[int]):
    amount: int
    fails: bool = False
    journal: str | None = None
    passes_to: str | None = None


class Transfer(BaseModel):
    credits: list[tuple[str, Credit]]
    fails: bool = False
    pauses: bool = False


class Account(Flow):
    balance = Attribute(int, default=0)

    @on
    async def transfer(self, transfer: Transfer) -> None:
        for id, credit in transfer.credits:
            self.balance -= credit.amount
            await self.context.locate(Account, id).send(credit, headers=JOIN)
        if transfer.pauses:
            await self.context.get(Gate).wait()
        if transfer.fails:
            raise RuntimeError("the root failed")

    @on
    async def credit(self, credit: Credit) -> int:
        self.balance += credit.amount
        self.context.publish_timed(Entry(amount=credit.amount), 600)
        if credit.journal:
            self.context.locate(Journal, credit.journal).stage_send(Entry(amount=credit.amount))
        if credit.passes_to:
            await self.context.locate(Account, credit.passes_to).send(Credit(amount=credit.amount), headers=JOIN)
        if credit.fails:
            raise RuntimeError("the child failed")
        return self.balance


@pytest.fixture
async def accounts(host, gate):
    await host.deploy(Account, Journal, dependencies=[gate])
    return [host.flow(Account, name) for name in ("root", "child", "third")]


async def balance(account):
    """Takes a turn, which also shows that the flow isn't blocked."""
    return (await account.request(Credit(amount=0))).response


async def paused(root, child, gate, **options):
    """Starts a transfer of 5, and holds it between the child's turn and the root's commit."""
    credit = Credit(amount=5, journal=options.pop("journal", None))
    sending = asyncio.create_task(root.send(Transfer(credits=[(child.id, credit)], pauses=True, **options)))
    await gate.reached()
    return sending


@pytest.mark.parametrize(
    ("root_fails", "child_fails", "status"),
    [
        (False, False, EventStatus.CONSUMED),
        (False, True, EventStatus.ABORTED),
        (True, False, EventStatus.FAILED),
        (True, True, EventStatus.ABORTED),
    ],
)
async def test_both_commit_or_neither_does(host, accounts, root_fails, child_fails, status):
    root, child, _ = accounts
    journal, began = await host.start(Journal), host.now()
    credit = Credit(amount=5, fails=child_fails, journal=journal.id)
    assert (await root.send(Transfer(credits=[(child.id, credit)], fails=root_fails))).status == status
    moved = [5] if status == EventStatus.CONSUMED else []
    assert [await balance(root), await balance(child)] == [-sum(moved), sum(moved)]
    await child.send(Credit(amount=1, journal=journal.id))
    await attribute_becomes(journal, "entries", [*moved, 1])
    assert [each.amount for each in await child.get_notifications(Entry, since=began)] == [*moved, 0, 1]


async def test_an_abort_names_the_child_s_error(accounts):
    root, child, _ = accounts
    sent = await root.send(Transfer(credits=[(child.id, Credit(amount=5, fails=True))]))
    assert "the child failed" in sent.error.message


async def test_the_child_s_effects_wait_for_the_root_s_commit(host, accounts, gate):
    root, child, _ = accounts
    journal, began = await host.start(Journal), host.now()
    sending = await paused(root, child, gate, journal=journal.id)
    view = await child.inspect()
    assert (view.transaction, view.attributes, view.outbox) == (root.id, {"balance": 0}, [])
    assert await child.get_notifications(Entry, since=began) == []
    assert (await journal.inspect()).attributes == {"entries": []}
    gate.open()
    await sending
    await attribute_becomes(journal, "entries", [5])
    assert await child.get_notifications(Entry, since=began) == [Entry(amount=5)]
    assert (await child.inspect()).transaction is None


async def test_other_calls_to_the_child_wait_for_the_outcome(accounts, gate):
    root, child, _ = accounts
    sending = await paused(root, child, gate)
    other = asyncio.create_task(child.request(Credit(amount=1)))
    await shows(child, lambda view: view.calls_queued, 1)
    gate.open()
    await sending
    assert (await other).response == 6


@pytest.mark.parametrize("fails", [False, True])
async def test_one_transaction_spans_several_flows_and_several_turns_of_one(accounts, fails):
    root, child, third = accounts
    credits = [(child.id, Credit(amount=1)), (child.id, Credit(amount=2)), (third.id, Credit(amount=4, fails=fails))]
    await root.send(Transfer(credits=credits))
    assert [await balance(each) for each in accounts] == ([0, 0, 0] if fails else [-7, 3, 4])


@pytest.mark.parametrize("fails", [False, True])
async def test_a_flow_that_the_child_joins_follows_the_root(accounts, fails):
    root, child, third = accounts
    await root.send(Transfer(credits=[(child.id, Credit(amount=5, passes_to=third.id))], fails=fails))
    assert [await balance(each) for each in accounts] == ([0, 0, 0] if fails else [-5, 5, 5])


async def test_a_transaction_that_reaches_one_flow_by_two_paths_is_aborted(accounts):
    root, child, third = accounts
    credits = [(third.id, Credit(amount=1)), (child.id, Credit(amount=5, passes_to=third.id))]
    assert (await root.send(Transfer(credits=credits), timeout=25)).status == EventStatus.ABORTED
    assert [await balance(each) for each in accounts] == [0, 0, 0]


async def test_roots_that_share_a_child_lose_no_update(host, accounts):
    _, child, _ = accounts
    roots = [host.flow(Account, f"root-{n}") for n in range(4)]
    transfers = (Transfer(credits=[(child.id, Credit(amount=10**n))], fails=n == 2) for n in range(4))
    await asyncio.gather(*(root.send(transfer) for root, transfer in zip(roots, transfers, strict=True)))
    assert await balance(child) == 1011


async def test_a_transaction_survives_both_sides_continuing_as_new(host, accounts, gate):
    root, child, _ = accounts
    sending = await paused(root, child, gate)
    await host.continue_as_new(root)
    await host.continue_as_new(child)
    gate.open()
    assert (await sending).status == EventStatus.CONSUMED
    assert [await balance(root), await balance(child)] == [-5, 5]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_child_whose_worker_is_gone_follows_the_root_when_it_has_another(temporal, gate, fails):
    elsewhere = OnTemporal(temporal.temporal)
    try:
        await temporal.deploy(Account, dependencies=[gate])
        await elsewhere.deploy(Account)
        root, child = temporal.flow(Account, "root"), await elsewhere.start(Account)
        sending = await paused(root, child, gate, fails=fails)
        await elsewhere.stop_worker()
        gate.open()
        assert (await sending).status == (EventStatus.FAILED if fails else EventStatus.CONSUMED)
        assert await balance(root) == (0 if fails else -5)
        await elsewhere.deploy(Account)
        assert await balance(child) == (0 if fails else 5)
    finally:
        await elsewhere.close()


@pytest.mark.parametrize("end", ["stopped", "terminated"])
async def test_a_root_that_ends_before_its_commit_frees_the_child(host, accounts, gate, end):
    root, child, _ = accounts
    sending = await paused(root, child, gate)
    await (root.stop() if end == "stopped" else host.terminate(root))
    await host.sleep(1)
    assert await balance(child) == 0
    assert (await sending).status == EventStatus.UNDELIVERED


async def test_a_child_that_is_stopped_while_it_waits_still_commits(accounts, gate):
    root, child, _ = accounts
    sending = await paused(root, child, gate)
    await child.stop()
    gate.open()
    assert (await sending).status == EventStatus.CONSUMED
    await shows(child, lambda view: (view.status, view.attributes), ("stopped", {"balance": 5}))


async def test_a_closed_child_aborts_the_root(host, accounts):
    root, child, _ = accounts
    await child.start()
    await child.stop()
    await shows(child, lambda view: view.status, "stopped")
    assert (await root.send(Transfer(credits=[(child.id, Credit(amount=5))]))).status == EventStatus.ABORTED
    assert await balance(root) == 0


async def test_a_step_that_is_retried_commits_its_child_once(host):
    class Payroll(Flow[str, int]):
        @step(start=True, retry=Retry(initial_interval=0))
        async def pay(self, id: str) -> Decision:
            reply = await self.context.locate(Account, id).request(Credit(amount=5), headers=JOIN)
            if self.context.attempt < 3:
                raise RuntimeError("not yet")
            return graceful_complete(reply.response)

    await host.deploy(Payroll, Account)
    account = host.flow(Account)
    assert await (await host.start(Payroll, account.id)).result() == 5
    assert await balance(account) == 5


@pytest.mark.parametrize("fails", [False, True])
async def test_an_embedded_flow_can_join_its_parent(host, fails):
    class Wallet(Account):
        @rpc
        async def hand_in(self, fails: bool) -> None:
            self.balance -= 5
            await self.context.parent.send(Credit(amount=5, fails=fails), headers=JOIN)

    class Household(Account):
        @step(start=True, embeds=Wallet)
        def living(self) -> Decision:
            return dead_end()

    await host.deploy(Household)
    household = await host.start(Household)
    wallet = await child_of(host, household, Wallet)
    if fails:
        with pytest.raises(TransactionAborted, match="the child failed"):
            await wallet.call(Wallet.hand_in, True)
    else:
        await wallet.call(Wallet.hand_in, False)
    assert await balance(wallet) == (0 if fails else -5)
    await shows(household, lambda view: (view.transaction, view.attributes), (None, {"balance": 0 if fails else 5}))


async def test_joining_is_refused_where_it_cannot_work(host):
    class Careless(Flow):
        @rpc
        def stage(self, id: str) -> None:
            self.context.locate(Account, id).stage_send(Credit(amount=1), headers=JOIN)

        @rpc
        async def join_itself(self) -> None:
            await self.context.owner.send(Credit(amount=1), headers=JOIN)

        @rpc
        async def call_a_joined_flow(self, id: str) -> None:
            await self.context.locate(Account, id).send(Credit(amount=1), headers=JOIN)
            await self.context.locate(Account, id).send(Credit(amount=1))

    await host.deploy(Careless, Account)
    careless, account = await host.start(Careless), host.flow(Account)
    with pytest.raises(UsageError, match="only be sent from a handler"):
        await account.send(Credit(amount=1), headers=JOIN)
    with pytest.raises(UsageError, match="can't have JoinTransaction"):
        await careless.call(Careless.stage, account.id)
    with pytest.raises(CallCycle):
        await careless.call(Careless.join_itself)
    with pytest.raises(CallCycle, match="waits for this turn's commit"):
        await careless.call(Careless.call_a_joined_flow, account.id)
    assert await balance(account) == 0
