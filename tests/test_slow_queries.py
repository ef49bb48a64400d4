"""A query runs inside the workflow, where Temporal allows two seconds."""

import pytest
from hosts import Gate

from flowpost import Attribute, CallTimeout, Flow, query, rpc

STUCK = Gate()


class Sluggish(Flow):
    count = Attribute(int, default=0)

    @query
    def slow(self) -> int:
        STUCK.block()
        return self.count

    @rpc
    def bump(self) -> int:
        self.count += 1
        return self.count


async def test_a_query_that_blocks_times_out_and_the_flow_goes_on(temporal):
    await temporal.deploy(Sluggish)
    flow = await temporal.start(Sluggish)
    assert await flow.call(Sluggish.bump) == 1
    try:
        with pytest.raises(CallTimeout):
            await flow.call(Sluggish.slow, timeout=3)
    finally:
        STUCK.open()
    assert await flow.call(Sluggish.bump) == 2
