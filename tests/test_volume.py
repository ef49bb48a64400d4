"""Many messages through one flow, on a real server."""

import asyncio

from flowpost import Attribute, Channel, Decision, Flow, go_to, graceful_complete, step

MESSAGES = 12_000
BURST = 500
PADDING = "x" * 500  # so that history grows enough for the flow to continue as new by itself


class Counter(Flow[None, int]):
    numbers = Channel(tuple[int, str])
    count = Attribute(int, default=0)
    misplaced = Attribute(int, default=0)

    @step(start=True, wait_for=numbers.for_one())
    async def take(self) -> Decision:
        [(number, _)] = self.numbers.results
        self.context.get(list).append(number)
        self.misplaced += number != self.count
        self.count += 1
        return graceful_complete(self.misplaced) if self.count == MESSAGES else go_to(self.take)


async def test_twelve_thousand_messages_are_handled_in_order_once_each_across_continue_as_new(temporal):
    handled = []
    await temporal.deploy(Counter, dependencies=[handled])
    flow = await temporal.start(Counter)
    for first in range(0, MESSAGES, BURST):
        await asyncio.gather(*(flow.publish(Counter.numbers, (n, PADDING)) for n in range(first, first + BURST)))
    assert await flow.result() == 0
    assert handled == list(range(MESSAGES))
    view = await flow.inspect()
    assert (view.channels, view.dead_letters) == ({"numbers": 0}, [])
    assert len(await temporal.histories(flow.id)) == view.runs > 1
