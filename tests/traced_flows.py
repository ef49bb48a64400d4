"""What the worker hosts for the tests of tracing."""

import asyncio

from opentelemetry import trace
from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    Channel,
    ChannelMap,
    Decision,
    Flow,
    NoTracing,
    Retain,
    Retry,
    SubFlow,
    Timer,
    dead_end,
    go_to,
    graceful_complete,
    on,
    on_close,
    query,
    rpc,
    step,
)

tracer = trace.get_tracer("application")


class Ping(BaseModel):
    text: str = ""


@NoTracing()
class Heartbeat(BaseModel):
    """`reply` asks its handler to stage a Ping."""

    reply: bool = False


@Retain()
class News(BaseModel):
    text: str = ""


class Flaky(BaseModel):
    pass


class Relay(BaseModel):
    to: str
    quietly: bool = False
    text: str = ""


class Amount(BaseModel):
    cents: int


class Node(Flow):
    pairs = Channel(str)
    ticks = Channel(int)
    beats = Channel(Heartbeat)
    by_key = ChannelMap(str)
    handled = AttributeMap(int)  # a key for each handler, since a conflict would add a turn
    mended = Attribute(bool, default=False)

    @step(start=True)
    def begin(self) -> Decision:
        self.context.start(self.tick)
        self.context.start(self.beat)
        return go_to(self.pair)

    @step(wait_for=pairs.for_n(2))
    def pair(self) -> Decision:
        self._work("pair")
        return go_to(self.pair)

    @step(wait_for=ticks.for_one(), streamed=True)
    def tick(self) -> Decision:
        self._work("tick")
        return go_to(self.tick)

    @step(wait_for=beats.for_one())
    def beat(self) -> Decision:
        self._work("beat")
        return go_to(self.beat)

    @step(each_key=by_key)
    def keyed(self, key: str) -> Decision:
        self._work("keyed")
        return dead_end()

    @on
    async def ping(self, ping: Ping) -> None:
        await asyncio.sleep(0)
        self._work("ping")

    @on
    def heartbeat(self, heartbeat: Heartbeat) -> None:
        self._work("heartbeat")
        if heartbeat.reply:
            self.context.stage_send(Ping())

    @on
    def news(self, news: News) -> None:
        self._work("news")

    @on
    def flaky(self, event: Flaky) -> None:
        if not self.mended:
            raise ConnectionError("the printer is offline")
        self._work("flaky")

    @rpc
    def mend(self) -> None:
        self.mended = True

    @rpc
    def echo(self, text: str) -> str:
        self.by_key[text].publish(text)
        self.context.send(Ping(text=text))
        return text

    @rpc
    def parse(self, text: str) -> None:
        Amount.model_validate({"cents": text})

    @rpc
    def stage(self, relay: Relay) -> None:
        headers = [NoTracing()] if relay.quietly else []
        self.context.locate(Node, relay.to).stage_send(Ping(text=relay.text), headers=headers)

    @rpc
    def stage_mixed(self, to: str) -> None:
        """One commit, so that the three travel in one batch."""
        other = self.context.locate(Node, to)
        other.stage_send(Heartbeat())
        other.stage_send(News())
        other.stage_send(Ping(), headers=[NoTracing()])

    @rpc
    def stage_flaky(self, to: str) -> None:
        self.context.locate(Node, to).stage_send(Flaky())

    @rpc
    async def call_on(self, to: str) -> None:
        await self.context.locate(Node, to).call(Node.mend)

    @rpc
    async def follow(self, publisher: str) -> None:
        await self.context.subscribe(News, Node, publisher)

    @rpc
    def announce(self, relay: Relay) -> None:
        self.context.publish(News(text=relay.text), headers=[NoTracing()] if relay.quietly else [])

    @query
    def count(self) -> int:
        return sum(self.handled.values())

    def _work(self, handler: str) -> None:
        with tracer.start_as_current_span("work", attributes={"flowpost.flow.id": self.context.flow_id}):
            self.handled[handler] = self.handled.get(handler, 0) + 1


class Host(Flow):
    @step(start=True, embeds=Node)
    def hosting(self) -> Decision:
        return dead_end()


class Child(Flow[str, str]):
    @step(start=True)
    def answer(self, text: str) -> Decision:
        return graceful_complete(text)


class Parent(Flow[str, str]):
    @step(start=True)
    def prepare(self, text: str) -> Decision:
        return go_to(self.collect, text)

    @step()
    def collect(self, text: str) -> Decision:
        return graceful_complete(self.context.sub_flow(Child).result)

    @collect.wait_for
    def child(self, text: str) -> SubFlow:
        return SubFlow(Child, text)

    @on_close
    def tidy(self) -> None:
        pass


class Failing(Flow[None, str]):
    @step(start=True, wait_for=Timer(seconds=0), retry=Retry(max_attempts=2))
    def charge(self) -> Decision:
        raise ConnectionError("the bank is offline")

    @charge.on_failure
    def give_up(self) -> Decision:
        return graceful_complete("gave up")


class Marker(Flow):
    @on
    def mark(self, ping: Ping) -> None:
        pass
