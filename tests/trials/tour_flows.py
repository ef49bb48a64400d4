"""Flows that use every feature between them. Recorded histories name these types, so keep the names."""

import asyncio

from hosts import Gate
from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    Channel,
    ChannelMap,
    Decision,
    Entity,
    FinalError,
    Flow,
    ImmediatePublish,
    Join,
    JoinTransaction,
    Request,
    Retain,
    Retry,
    Stream,
    SubFlow,
    Timer,
    complete_if_empty,
    dead_end,
    force_fail,
    go_to,
    graceful_complete,
    on,
    on_close,
    query,
    rpc,
    step,
)


class Text(BaseModel):
    text: str


class Note(Text): ...


class Flash(Text): ...


class Finish(Text): ...


@Retain()
class Changed(Text): ...


class Shout(Request[str]):
    text: str


class Desk(Flow):
    """Channels, calls, events, notifications, streaming and a slow turn."""

    pile = Channel(str)
    lines = Channel(str)
    keyed = ChannelMap(str)
    held = Channel(str)
    latest = AttributeMap(str)
    notes = Attribute(list[str], default=[])
    echoes = Stream(str)

    @step(start=True, wait_for=lines.for_one(), streamed=True)
    def echo(self) -> Decision:
        self.echoes.write(self.lines.results[0])
        return go_to(self.echo)

    @step(each_key=keyed, wait_for=keyed.for_batch(2, within=0.1), locks=[latest])
    def file(self, key: str) -> Decision:
        self.latest[key] = self.keyed[key].results[-1]
        return dead_end()

    @step(wait_for=held.for_one())
    async def hold(self) -> Decision:
        await self.context.get(Gate).wait()
        return dead_end()

    @rpc
    def begin_holding(self, text: str) -> None:
        self.held.publish(text)
        self.context.start(self.hold)

    @rpc
    def let_go(self) -> None:
        self.context.cancel(self.hold)

    @rpc(load=[held], transactional=True)
    def clear(self) -> str:
        [message] = self.held.pending_messages()
        self.held.delete(message.id)
        return message.value

    @rpc
    async def slowly(self, text: str) -> str:
        self.context.publish(Flash(text=text), headers=[ImmediatePublish()])
        await asyncio.sleep(0.4)
        self.context.send(Note(text=text))
        return text

    @rpc
    def refuse(self, text: str) -> None:
        raise ValueError(text)

    @query
    def noted(self) -> list[str]:
        return self.notes

    @on
    def note(self, note: Note) -> None:
        self.notes.append(note.text)
        self.context.publish(Changed(text=note.text))
        self.context.publish_timed(note)

    @on
    def shout(self, request: Shout) -> str:
        return request.text.upper()

    @on_close
    def leave(self) -> None:
        self.context.publish(Flash(text=self.notes[-1]))
        self.context.locate(Late, self.context.flow_id + "-late").stage_send(Note(text=self.notes[-1]))


class Late(Flow[str, str]):
    """It needs an input, so a send to it waits in a courier until it is started."""

    @step(start=True)
    def begin(self, text: str) -> Decision:
        return dead_end()

    @step
    def end(self, text: str) -> Decision:
        return graceful_complete(text)

    @on
    def note(self, note: Note) -> None:
        self.context.start(self.end, note.text)


class Clerk(Flow):
    """Subscriptions, awaited calls, staged sends and joined transactions."""

    heard = Attribute(list[str], default=[])

    @rpc
    async def follow(self, desk: str) -> None:
        await self.context.subscribe(Changed, Desk, desk)

    @rpc
    async def repeat(self, desk: str) -> None:
        neighbour = self.context.locate(Desk, desk)
        await self.context.unsubscribe(Changed, Desk, desk)
        await neighbour.request(Shout(text=self.heard[0]))
        await neighbour.send(Note(text=self.heard[0]), headers=[JoinTransaction()])
        neighbour.stage_send(Note(text=self.heard[0]))

    @on
    def changed(self, event: Changed) -> None:
        self.heard.append(event.text)


class Member(Flow):
    shared = Entity(str, default="")

    @on
    async def note(self, note: Note) -> None:
        await self.shared.set(note.text)
        self.context.parent.stage_send(Finish(text=note.text))


class Part(Flow[str, str]):
    @step(start=True, wait_for=Timer(milliseconds=10))
    def begin(self, text: str) -> Decision:
        return graceful_complete(text)


class Project(Flow[None, list[str]]):
    """An embedded flow, an entity, a transition, a join, a sub-flow, retries and recovery."""

    shared = Entity(str, default="")
    parts = Join(str)
    extra = Channel(str)

    @step(start=True, wait_for=extra.for_one(), embeds=Member)
    def gather(self) -> Decision:
        return dead_end()

    @on(during=gather)
    async def finish(self, event: Finish) -> Decision:
        return go_to(self.divide, await self.shared.get())

    @step
    def divide(self, text: str) -> Decision:
        return self.parts.fork(go_to(self.delegate, text), go_to(self.stumble, text), then=self.collect)

    @step
    def delegate(self, text: str) -> Decision:
        self.parts.report(self.context.sub_flow(Part).result)
        return dead_end()

    @delegate.wait_for
    def _(self, text: str):
        return SubFlow(Part, text)

    @step(retry=Retry(max_attempts=3, initial_interval=0.01))
    def stumble(self, text: str) -> Decision:
        raise (ValueError if self.context.attempt == 1 else FinalError)(text)

    @stumble.on_failure
    def recover(self, text: str) -> Decision:
        self.parts.report(self.context.failure.message)
        return dead_end()

    @step(wait_for=parts.all())
    def collect(self) -> Decision:
        return complete_if_empty(self.parts.results, self.extra, otherwise=dead_end())


class Doomed(Flow[str]):
    @step(start=True)
    def begin(self, text: str) -> Decision:
        return force_fail(text)


class Hoard(Flow):
    """Its state can be made too large for one payload."""

    never = Channel(int)

    @rpc
    def grow(self, text: str) -> None:
        for _ in range(4):
            self.context.start(self.idle, text)

    @step(wait_for=never.for_one())
    def idle(self, text: str) -> Decision:
        return dead_end()


FLOWS = [Desk, Late, Clerk, Member, Part, Project, Doomed, Hoard]
