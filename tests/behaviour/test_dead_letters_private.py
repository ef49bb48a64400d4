"""Dead letters of a private channel."""

from hosts import shows

from flowpost import Attribute, Channel, Decision, Flow, dead_end, rpc, step


def version(kind):
    class Private(Flow):
        items = Channel(kind, private=True)
        go = Channel(bool)
        taken = Attribute(list[str], default=[])

        @step(start=True, wait_for=go.for_one() & items.for_one())
        def take(self) -> Decision:
            self.taken = self.items.results
            return dead_end()

        @rpc
        def add(self) -> None:
            self.items.publish("text")

    return Private


async def test_a_dead_letter_of_a_private_channel_can_be_sent_again(host):
    good, bad = version(str), version(int)
    await host.deploy(good)
    flow = await host.start(good)
    await flow.call(good.add)
    await host.deploy(bad)
    await flow.publish(good.go, True)
    [letter] = await shows(flow, lambda view: view.dead_letters)
    await host.deploy(good)
    await flow.redrive(letter.id)
    await shows(flow, lambda view: (view.attributes["taken"], [d.reason for d in view.dead_letters]), (["text"], []))
