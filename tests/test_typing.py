"""What mypy tells users: every line marked `# wrong` is an error, and no other is."""

import re
import subprocess
import sys
from pathlib import Path

APPROVAL = Path(__file__).parents[1] / "examples" / "approval.py"
PROGRAM = """
from typing import assert_type

from pydantic import BaseModel

import flowpost
from flowpost import Attribute, AttributeMap, Channel, ChannelMap, Decision, Flow, Join, Request
from flowpost import dead_end, go_to, on, query, rpc, step


class Item(BaseModel): ...


class Count(Request[int]): ...


class Order(Flow[Item, str]):
    items = Channel(Item)
    either = Channel(int | str)
    by_shop = ChannelMap(int)
    total = Attribute(int, default=0)
    prices = AttributeMap(float)
    quotes = Join(int)

    @step(start=True, wait_for=items.for_one())
    def begin(self, item: Item) -> Decision:
        assert_type(self.items.results, list[Item])
        assert_type(self.items.messages[0].value, Item)
        assert_type(self.quotes.results, list[int])
        assert_type(self.total, int)
        assert_type(self.context.get(Item), Item)
        self.items.publish(item)
        self.items.publish("item")  # wrong
        self.either.publish("text")
        self.either.publish(item)  # wrong
        self.by_shop["a"].publish(1)
        self.by_shop["a"].publish("one")  # wrong
        self.quotes.report("cheap")  # wrong
        self.total += 1
        self.total = "many"  # wrong
        self.prices["a"] = "free"  # wrong
        self.context.start(self.ship, 1)
        self.context.start(self.ship, "one")  # wrong
        self.context.start(self.ship)  # wrong
        go_to(self.rest)
        go_to(self.rest, 1)  # wrong
        go_to(self.ship)  # wrong
        go_to(self.ship, "one")  # wrong
        go_to(self.add, 1)  # wrong
        return go_to(self.ship, 1)

    @step
    async def ship(self, count: int) -> Decision:
        other = self.context.locate(Order, "other")
        assert_type(await other.call(Order.add, 1), int)
        await other.call(Order.add, "one")  # wrong
        await other.publish(Order.items, 1)  # wrong
        return dead_end()

    @step
    def rest(self) -> Decision:
        return "done"  # wrong

    @rpc
    def add(self, amount: int) -> int:
        return amount

    @rpc(transactional=True)
    async def rename(self, name: str) -> Item:
        return Item()

    @query
    def size(self) -> int:
        return self.items.size

    @on
    def count(self, request: Count) -> int:
        return 1


async def use(client: flowpost.Client) -> None:
    order = client.flow(Order, "order")
    await order.start(Item())
    await order.start("item")  # wrong
    await order.publish(Order.items, Item())
    await order.publish(Order.items, "item")  # wrong
    await order.publish(Order.either, 1)
    await order.publish(Order.either, 1.5)  # wrong
    await order.publish(Order.by_shop["a"], "one")  # wrong
    await order.publish(Order.by_shop, 1)  # wrong
    assert_type(await order.call(Order.add, 1), int)
    assert_type(await order.call(Order.rename, "name"), Item)
    assert_type(await order.call(Order.size), int)
    await order.call(Order.add, "one")  # wrong
    await order.call(Order.rename, 1)  # wrong
    await order.call(Order.add)  # wrong
    await order.call(Order.size, 1)  # wrong
    await order.call(Order.ship, 1)  # wrong
    assert_type((await order.request(Count())).response, int)
    assert_type((await order.pending_messages(Order.items))[0].value, Item)
    assert_type(await order.result(), str)
    number: int = await order.result()  # wrong
    text: str = await order.call(Order.add, 1)  # wrong
"""


def test_mypy_finds_wrong_messages_inputs_arguments_and_results_and_accepts_right_ones(tmp_path):
    (tmp_path / "orders.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "orders.py", APPROVAL]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    found = {(file, int(line)) for file, line in re.findall(r"^(.+):(\d+): error:", checked.stdout, re.MULTILINE)}
    marked = {("orders.py", n) for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == marked, checked.stdout + checked.stderr
