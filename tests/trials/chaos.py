"""Money moves between accounts while workers and the server are killed.

Every stream of messages is numbered, and its receiver checks the number in the turn that commits it. So
a message that is lost, committed twice or out of order leaves a fault in the account's state.
"""

import asyncio
import random
import statistics
import time
from collections import Counter
from contextlib import suppress

from hosts import eventually
from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    CallTimeout,
    Channel,
    Decision,
    EventStatus,
    Flow,
    go_to,
    on,
    query,
    step,
)

from .rig import rig_in

OPENING = 1_000_000
_TICKS = 40  # in which a round's transfers are issued, 0.1 s apart


class Transfer(BaseModel):
    n: int
    to: str
    amount: int
    probe: bool = False


class Credit(BaseModel):
    n: int
    source: str
    amount: int


class Statement(BaseModel):
    balance: int
    received: dict[str, int]
    faults: list[str]
    probed_at: float


class Account(Flow):
    orders = Channel(Transfer)
    balance = Attribute(int, default=OPENING)
    received = AttributeMap(int)
    paid = AttributeMap(int)
    faults = Attribute(list[str], default=[])
    probed_at = Attribute(float, default=0.0)

    @step(start=True, wait_for=orders.at_least_at_most(1, 200))
    def take(self) -> Decision:
        for transfer in self.orders.results:
            self.pay("published", transfer)
        return go_to(self.take)

    @on
    def transfer(self, transfer: Transfer) -> None:
        self.pay("sent", transfer)

    @on
    def credit(self, credit: Credit) -> None:
        self.count(credit.source, credit.n)
        self.balance += credit.amount

    @query
    def statement(self) -> Statement:
        received = dict(self.received)
        return Statement(balance=self.balance, received=received, faults=self.faults, probed_at=self.probed_at)

    def pay(self, stream, transfer):
        self.count(stream, transfer.n)
        self.balance -= transfer.amount
        n = self.paid[transfer.to] = self.paid.get(transfer.to, 0) + 1
        credit = Credit(n=n, source=self.context.flow_id, amount=transfer.amount)
        self.context.locate(Account, transfer.to).stage_send(credit)
        if transfer.probe:
            self.probed_at = self.context.now.timestamp()

    def count(self, stream, n):
        last = self.received.get(stream, 0)
        if n != last + 1 and len(self.faults) < 20:
            self.faults.append(f"{stream}: {n} after {last}")
        self.received[stream] = n


class Bank:
    """Issues transfers, and keeps its own books to compare the accounts with."""

    def __init__(self, client, accounts, chance):
        self.accounts = [client.flow(Account, f"account-{n}") for n in range(accounts)]
        self.balances = {account.id: OPENING for account in self.accounts}
        self.received = {account.id: Counter() for account in self.accounts}
        self.issued = 0
        self._chance = chance
        self._calls = []

    def issue(self, account, probe=False):
        index = self.accounts.index(account) + self._chance.choice([1, 2])
        to, amount = self.accounts[index % len(self.accounts)].id, self._chance.randint(1, 100)
        stream = "sent" if not probe and self._chance.random() < 0.1 else "published"
        self.issued += 1
        self.received[account.id][stream] += 1
        self.received[to][account.id] += 1
        self.balances[account.id] -= amount
        self.balances[to] += amount
        transfer = Transfer(n=self.received[account.id][stream], to=to, amount=amount, probe=probe)
        self._calls.append(asyncio.create_task(self._offer(account, stream, transfer)))

    async def load(self, transfers):
        for tick in range(_TICKS):
            for _ in range(tick, transfers, _TICKS):
                self.issue(self._chance.choice(self.accounts))
            await asyncio.sleep(0.1)

    async def recovery(self):
        """The seconds until each account has run a turn that commits a transfer issued now."""
        now = time.time()
        for account in self.accounts:
            self.issue(account, probe=True)
        statements = await self._statements(lambda _, statement: statement.probed_at >= now)
        return max(statement.probed_at for statement in statements) - now

    async def acknowledged(self):
        calls, self._calls = self._calls, []
        await asyncio.gather(*calls)

    async def audit(self):
        await self.acknowledged()
        await self._statements(lambda id, statement: statement.received == self.received[id])
        for account in self.accounts:
            await eventually(lambda account=account: _is_at_rest(account), timeout=120)
        statements = await self._statements(lambda id, statement: True)
        assert [statement.received for statement in statements] == list(self.received.values())
        assert [statement.balance for statement in statements] == list(self.balances.values())
        assert sum(statement.balance for statement in statements) == OPENING * len(self.accounts)

    async def _offer(self, account, stream, transfer):
        if stream == "published":
            await account.publish(Account.orders, transfer, timeout=None)
        else:
            sent = await account.send(transfer, timeout=None)
            assert sent.status == EventStatus.CONSUMED, sent

    async def _statements(self, ready):
        async def wait(account):
            while True:
                # A query that a dying worker has taken is never answered.
                with suppress(CallTimeout):
                    statement = await account.call(Account.statement, timeout=4)
                    assert not statement.faults, f"{account.id}: {statement.faults}"
                    if ready(account.id, statement):
                        return statement
                await asyncio.sleep(0.3)

        return await asyncio.gather(*map(wait, self.accounts))


async def _is_at_rest(account):
    view = await account.inspect()
    assert not view.dead_letters, view.dead_letters[0]
    return not (view.outbox or view.calls_queued or view.awaiting_admission or view.channels["orders"])


async def run(directory, messages=100_000, kills=50, restarts=3, accounts=6, seed=0):
    """Kill workers and the server under a load of money transfers."""
    chance, began = random.Random(seed), time.monotonic()
    # A round kills the server (0), one worker, or several in turn while the flows are still recovering.
    rounds = [0] * restarts
    while sum(rounds) < kills:
        rounds.append(min(chance.choice([1, 2, 2, 3, 3]), kills - sum(rounds)))
    chance.shuffle(rounds)
    after_kill, after_restart = [], []
    async with rig_in(directory, 180 + 40 * len(rounds)) as rig:
        workers = [await rig.worker(__name__) for _ in range(2)]
        bank = Bank(rig.client, accounts, chance)
        for account in bank.accounts:
            await account.start()
        for index, deaths in enumerate(rounds):
            share = (messages - bank.issued) // (len(rounds) - index) - accounts
            load = asyncio.create_task(bank.load(share))
            await asyncio.sleep(chance.uniform(0.3, 1.5))
            if deaths:
                after_kill.append(await _kill(workers, deaths, bank, chance))
            else:
                await rig.restart_server()
                after_restart.append(await bank.recovery())
            await load
            took = (after_kill if deaths else after_restart)[-1]
            fault = f"{deaths} worker(s)" if deaths else "the server"
            print(f"Round {index + 1} of {len(rounds)} killed {fault}: progress after {took:.1f} s", flush=True)
        await bank.audit()
        views = [await account.inspect() for account in bank.accounts]
    return {
        "transfers, each an order and a staged credit": bank.issued,
        "workers killed": sum(rounds),
        "server restarts": len(after_restart),
        "runs": sum(view.runs for view in views),
        "turns run again after a conflict": sum(view.reruns for view in views),
        "seconds from a worker's death to progress in every flow, longest": max(after_kill, default=0.0),
        "seconds from a worker's death to progress in every flow, median": statistics.median(after_kill or [0.0]),
        "seconds from the server's return to progress in every flow, longest": max(after_restart, default=0.0),
        "seconds in all": time.monotonic() - began,
    }


async def _kill(workers, deaths, bank, chance):
    chance.shuffle(workers)
    for n in range(deaths - 1):
        workers[n % 2].kill()
        await workers[n % 2].start()
    last = workers[(deaths - 1) % 2]
    last.kill()
    seconds, _ = await asyncio.gather(bank.recovery(), last.start())
    return seconds
