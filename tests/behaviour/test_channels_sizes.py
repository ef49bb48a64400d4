"""A deletion that finds nothing, beside other calls."""

import asyncio

from flowpost import Channel, Flow, rpc


class Sizes(Flow):
    items = Channel(int)

    @rpc
    def delete(self, id: str) -> None:
        self.items.delete(id)

    @rpc
    def size(self) -> int:
        return self.items.size


async def test_deleting_a_message_that_is_gone_changes_no_size_for_the_next_call(host):
    await host.deploy(Sizes)
    flow = await host.start(Sizes)
    await flow.publish(Sizes.items, 1)
    assert await flow.call(Sizes.size) == 1
    assert await asyncio.gather(flow.call(Sizes.delete, "gone"), flow.call(Sizes.size)) == [None, 1]
