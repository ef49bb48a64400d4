"""A branch whose step serves a key."""

from hosts import shows

from flowpost import Attribute, ChannelMap, Decision, Flow, Join, dead_end, go_to, rpc, step


class Pairing(Flow):
    halves = ChannelMap(int)
    sums = Join(int)
    failed = Attribute(list[int] | None, default=None)

    @step(each_key=halves, wait_for=halves.for_n(2))
    def pair(self, key: str) -> Decision:
        return dead_end()

    @step(wait_for=sums.all())
    def collect(self) -> Decision:
        self.failed = [failure.index for failure in self.sums.failures]
        return dead_end()

    @rpc
    def fork(self) -> Decision:
        return self.sums.fork(go_to(self.pair, "a"), then=self.collect)


async def test_a_branch_whose_key_is_already_served_is_reported(host):
    await host.deploy(Pairing)
    flow = await host.start(Pairing)
    await flow.publish(Pairing.halves["a"], 1)
    await shows(flow, lambda view: view.step_count, 1)
    await flow.call(Pairing.fork)
    await flow.publish(Pairing.halves["a"], 2)
    await shows(flow, lambda view: (view.attributes["failed"], view.step_count), ([0], 0))
