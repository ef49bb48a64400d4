"""Checkpoints beside streamed work that never rests."""

import asyncio

from hosts import Gate, shows

from flowpost import Attribute, Decision, Flow, dead_end, go_to, rpc, step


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


class Pair(Endless):
    @rpc
    def begin(self) -> None:
        self.context.start(self.linger)

    @step(streamed=True)
    async def linger(self) -> Decision:
        await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    def drop(self) -> None:
        self.context.cancel(self.linger)


async def test_a_checkpoint_returns_although_streamed_work_was_cancelled_and_other_work_goes_on(host, gate):
    await host.deploy(Pair, dependencies=[gate])
    flow = await host.start(Pair)
    for times in range(1, 4):
        await flow.call(Pair.begin)
        await gate.reached(times)
        async with asyncio.timeout(15):
            await asyncio.gather(flow.checkpoint(), flow.call(Pair.drop))
