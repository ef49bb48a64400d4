"""Calls and queries, and the dependencies that handlers reach."""

import pytest
from hosts import Gate
from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    CallFailed,
    Channel,
    Decision,
    Flow,
    FlowClosed,
    FlowNotFound,
    InvalidValue,
    UsageError,
    force_complete,
    query,
    rpc,
)


class Balance(BaseModel):
    amount: int


class Overdrawn(Exception): ...


class Rates:
    def of(self, currency):
        raise NotImplementedError


class FixedRates(Rates):
    def of(self, currency):
        return 2


class Account(Flow):
    amount = Attribute(int, default=0)
    history = Attribute(list[int], default=[])
    limits = AttributeMap(int)
    audit = Channel(int)

    def move(self, by):
        self.amount += by
        self.history.append(by)
        if self.amount < 0:
            raise Overdrawn(f"by {-self.amount}")
        return Balance(amount=self.amount)

    @rpc
    def blocking(self, by: int) -> Balance:
        return self.move(by)

    @rpc(name="transfer")
    async def awaiting(self, by: int = 1) -> Balance:
        return self.move(by)

    @rpc
    def misreport(self) -> Balance:
        self.amount += 1
        return "plenty"

    @rpc(timeout=0.05)
    async def dawdle(self) -> None:
        self.amount += 1
        await self.context.get(Gate).wait()

    @rpc
    def convert(self, currency: str) -> int:
        return self.context.get(Rates).of(currency)

    @rpc
    def close(self) -> Decision:
        return force_complete()

    @query
    def balance(self) -> Balance:
        return Balance(amount=self.amount)

    @query
    def movement(self, index: int) -> int:
        return self.history[index]

    @query
    def write(self, how: str) -> None:
        {
            "assign": lambda: setattr(self, "amount", 1),
            "in place": lambda: self.history.append(1),
            "map": lambda: self.limits.update(daily=1),
            "publish": lambda: self.audit.publish(1),
            "send": lambda: self.context.send(Balance(amount=1)),
            "notify": lambda: self.context.publish(Balance(amount=1)),
        }[how]()


@pytest.fixture
async def account(host, gate):
    await host.deploy(Account, dependencies=[gate])
    return await host.start(Account)


@pytest.mark.parametrize("handler", [Account.blocking, Account.awaiting], ids=["def", "async def"])
async def test_a_call_gives_its_typed_result_or_its_error_with_nothing_saved(account, handler):
    assert await account.call(handler, 5) == Balance(amount=5)
    with pytest.raises(CallFailed) as raised:
        await account.call(handler, -7)
    assert (raised.value.failure.type, raised.value.failure.message) == ("Overdrawn", "by 2")
    assert await account.call(handler, 1) == Balance(amount=6)
    assert (await account.inspect()).attributes["history"] == [5, 1]


async def test_an_input_that_is_left_out_takes_its_default(account):
    assert await account.call(Account.awaiting) == Balance(amount=1)


async def test_a_wrong_input_a_wrong_result_and_a_timeout_fail_the_call_and_save_nothing(account):
    with pytest.raises(InvalidValue, match=r"The input of Account\.blocking"):
        await account.call(Account.blocking, "five")
    with pytest.raises(InvalidValue, match=r"The result of Account\.misreport"):
        await account.call(Account.misreport)
    with pytest.raises(CallFailed, match="longer than its timeout"):
        await account.call(Account.dawdle)
    assert await account.call(Account.balance) == Balance(amount=0)


async def test_a_query_takes_an_input_and_raises_its_error(account):
    await account.call(Account.blocking, 5)
    assert await account.call(Account.movement, 0) == 5
    with pytest.raises(CallFailed, match="IndexError"):
        await account.call(Account.movement, 1)


async def test_a_query_cannot_write(account):
    before = await account.inspect()
    for how in ("assign", "in place", "map", "publish", "send", "notify"):
        with pytest.raises(UsageError, match=r"Account\.write .* @rpc"):
            await account.call(Account.write, how)
    after = await account.inspect()
    assert (after.attributes, after.channels) == (before.attributes, before.channels)


async def test_a_closed_flow_answers_queries_and_refuses_calls(account):
    await account.call(Account.blocking, 5)
    await account.call(Account.close)
    await account.result()
    assert await account.call(Account.balance) == Balance(amount=5)
    with pytest.raises(FlowClosed):
        await account.call(Account.blocking, 1)


async def test_a_missing_flow_is_not_started_by_a_call_or_a_query(host):
    await host.deploy(Account)
    for call in (Account.balance, Account.awaiting):
        with pytest.raises(FlowNotFound):
            await host.flow(Account).call(call)


async def test_a_query_adds_nothing_to_history(temporal):
    await temporal.deploy(Account)
    account = await temporal.start(Account)
    await account.call(Account.blocking, 5)
    [before] = await temporal.histories(account.id)
    for _ in range(5):
        assert await account.call(Account.balance) == Balance(amount=5)
    [after] = await temporal.histories(account.id)
    assert len(after.events) == len(before.events)


async def test_a_dependency_is_found_by_a_base_class_and_a_missing_one_is_named(host, account):
    with pytest.raises(UsageError, match="no dependency of type Rates"):
        await account.call(Account.convert, "EUR")
    await host.deploy(Account, dependencies=[FixedRates()])
    assert await account.call(Account.convert, "EUR") == 2
