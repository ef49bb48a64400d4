"""Large messages that come back together."""

from hosts import Gate, shows

from flowpost import Channel, Decision, Flow, dead_end, rpc, step


class Holders(Flow):
    texts = Channel(str)

    @step(wait_for=texts.for_n(4))
    async def hold(self) -> Decision:
        await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    def begin(self) -> None:
        for _ in range(3):
            self.context.start(self.hold)

    @rpc
    def cancel(self) -> None:
        self.context.cancel(self.hold)


async def test_more_messages_come_back_than_one_page_holds(temporal, gate):
    await temporal.deploy(Holders, dependencies=[gate])
    flow = await temporal.start(Holders)
    await flow.call(Holders.begin)
    ids = [await flow.publish(Holders.texts, "x" * 230_000) for _ in range(12)]
    await gate.reached(3)
    await flow.call(Holders.cancel, timeout=15)
    await shows(flow, lambda view: view.state_bytes < 2_000_000)
    assert [message.id for message in await flow.pending_messages(Holders.texts)] == ids


class Pairs(Holders):
    @rpc
    def take(self, key: str) -> None:
        self.context.start(self.hold, key=key)

    @rpc
    def cancel_one(self, key: str) -> None:
        self.context.cancel(self.hold, key=key)


async def test_messages_come_back_between_others_that_came_back_under_memory_pressure(host, gate):
    await host.deploy(Pairs, dependencies=[gate])
    flow = await host.start(Pairs)
    for key in "abc":
        await flow.call(Pairs.take, key)
    ids = [await flow.publish(Pairs.texts, "x" * size) for size in [200_000] * 4 + [1] * 4 + [200_000] * 4]
    await gate.reached(3)
    ids += [await flow.publish(Pairs.texts, "x" * 200_000) for _ in range(3)]
    for key in "ac":
        await flow.call(Pairs.cancel_one, key)
    await host.continue_as_new(flow)  # which waits for any spilling
    await flow.call(Pairs.cancel_one, "b")
    assert [ids.index(message.id) for message in await flow.pending_messages(Pairs.texts)] == list(range(15))
