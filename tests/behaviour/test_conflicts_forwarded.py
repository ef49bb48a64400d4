"""A call that lost a conflict, and then needs no turn."""

import asyncio

from hosts import Gate, shows, states
from pydantic import BaseModel

from flowpost import Attribute, Channel, Decision, EventStatus, Flow, dead_end, go_to, go_to_many, on, step


class Ping(BaseModel):
    pass


class Inner(Flow):
    @on
    def ping(self, event: Ping) -> None:
        pass


class Outer(Flow):
    count = Attribute(int, default=0)
    go = Channel(bool)

    @step(embeds=[Inner])
    def hosting(self) -> Decision:
        return dead_end()

    @step(start=True, wait_for=go.for_one())
    def enter(self) -> Decision:
        self.count += 1
        return go_to_many(go_to(self.hosting), go_to(self.add))

    @step(wait_for=go.for_one(), locks=[count])
    def add(self) -> Decision:
        self.count += 10
        return dead_end()

    @on
    async def ping(self, event: Ping) -> None:
        self.count += 100
        await self.context.get(Gate).wait()


async def test_an_event_that_is_forwarded_after_a_conflict_leaves_no_lock(host, gate):
    await host.deploy(Outer, dependencies=[gate])
    flow = await host.start(Outer)
    sending = asyncio.ensure_future(flow.send(Ping()))
    await gate.reached()
    await flow.publish(Outer.go, True)
    await shows(flow, states, [("hosting", "waiting"), ("add", "waiting")])
    gate.open()
    assert (await sending).status == EventStatus.FORWARDED
    await flow.publish(Outer.go, True)
    await shows(flow, lambda view: (view.attributes["count"], states(view)), (11, [("hosting", "waiting")]))
