"""Checkpoints beside streamed work that never rests."""

import asyncio

from hosts import shows

from flowpost import Attribute, Decision, Flow, go_to, rpc, step


class Endless(Flow):
    count = Attribute(int, default=0)

    @step(start=True, streamed=True)
    async def tick(self) -> Decision:
        self.count += 1
        await asyncio.sleep(0.01)
        return go_to(self.tick)

    @rpc
    def bump(self) -> None:
        self.count += 1


async def test_a_checkpoint_returns_although_streamed_work_lost_a_conflict_and_goes_on(host):
    await host.deploy(Endless)
    flow = await host.start(Endless)
    await shows(flow, lambda view: view.attributes["count"])
    for _ in range(3):
        async with asyncio.timeout(15):
            await asyncio.gather(flow.call(Endless.bump), flow.checkpoint())
