"""What the worker hosts for the tests of the Temporal CLI, beside the examples."""

from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    Channel,
    ChannelMap,
    Decision,
    Flow,
    Request,
    Retain,
    dead_end,
    go_to,
    on,
    query,
    rpc,
    step,
)


class Deposit(BaseModel):
    cents: int


class GetBalance(Request[int]):
    pass


@Retain()
class Balance(BaseModel):
    cents: int


class Till(Flow):
    numbers = Channel(int)
    parked = Channel(str)
    by_key = ChannelMap(int)
    seen = Attribute(list[int], default=[])
    sums = AttributeMap(int)
    cents = Attribute(int, default=0)
    locked = Attribute(bool, default=False)

    @step(start=True, wait_for=numbers.for_one())
    def take(self) -> Decision:
        self.seen += self.numbers.results
        return go_to(self.take)

    @step(each_key=by_key)
    def add_up(self, key: str) -> Decision:
        self.sums[key] = self.sums.get(key, 0) + sum(self.by_key[key].results)
        return dead_end()

    @on
    def deposit(self, deposit: Deposit) -> None:
        if self.locked:
            raise PermissionError("the till is locked")
        self.cents += deposit.cents
        self.context.publish(Balance(cents=self.cents))

    @on
    def balance(self, request: GetBalance) -> int:
        return self.cents

    @rpc
    def lock(self, locked: bool) -> None:
        self.locked = locked

    @rpc
    def add(self, cents: int) -> int:
        self.cents += cents
        return self.cents

    @query
    def times(self, factor: int) -> int:
        return self.cents * factor
