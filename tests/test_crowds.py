"""More callers at once than Temporal takes updates."""

import asyncio

from hosts import shows
from pydantic import BaseModel

from flowpost import Attribute, Channel, Flow, on, rpc

CALLERS = 60


class Coin(BaseModel):
    sender: str
    number: int


class Jar(Flow):
    total = Attribute(int, default=0)
    coins = Attribute(dict[str, list[int]], default={})

    @rpc
    def add(self) -> int:
        self.total += 1
        return self.total

    @rpc
    def give(self, to: str) -> None:
        for number in range(3):
            self.context.locate(Jar, to).stage_send(Coin(sender=self.context.flow_id, number=number))

    @on
    def take(self, coin: Coin) -> None:
        self.coins.setdefault(coin.sender, []).append(coin.number)


async def test_every_call_of_many_separate_clients_is_answered_once(temporal):
    await temporal.deploy(Jar)
    jar = await temporal.start(Jar)

    async def caller():
        handle = temporal.new_client().flow(Jar, jar.id)
        return [await handle.call(Jar.add) for _ in range(3)]

    answers = await asyncio.gather(*(caller() for _ in range(CALLERS)))
    assert sorted(total for each in answers for total in each) == list(range(1, 3 * CALLERS + 1))


async def test_the_staged_sends_of_many_flows_reach_one_in_order(temporal):
    await temporal.deploy(Jar)
    jar, *givers = await asyncio.gather(*(temporal.start(Jar, name=str(n)) for n in range(CALLERS + 1)))
    await asyncio.gather(*(giver.call(Jar.give, jar.id) for giver in givers))
    await shows(jar, lambda view: view.attributes["coins"], {giver.id: [0, 1, 2] for giver in givers})


class Pile(Flow):
    items = Channel(int)


async def test_one_clients_deletions_share_an_update(temporal):
    await temporal.deploy(Pile)
    pile = await temporal.start(Pile)
    ids = await asyncio.gather(*(pile.publish(Pile.items, number) for number in range(300)))
    await asyncio.gather(*(pile.delete_message(Pile.items, id) for id in ids))
    [history] = await temporal.histories(pile.id)
    assert sum(event.HasField("workflow_execution_update_accepted_event_attributes") for event in history.events) == 1
    assert await pile.pending_messages(Pile.items) == []
