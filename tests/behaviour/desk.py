"""Flows for the messaging tests. A test writes the body of a turn in place, and a `Desk` runs it."""

import asyncio
import inspect
from collections import defaultdict

from hosts import Gate, eventually, shows
from pydantic import BaseModel
from temporalio.client import Client, Interceptor, OutboundInterceptor

from flowpost import (
    Attribute,
    Channel,
    Decision,
    FinalError,
    Flow,
    ImmediatePublish,
    Request,
    Retain,
    TimeToLive,
    dead_end,
    on,
    on_close,
    query,
    rpc,
    step,
)

HOUR = 3600
SCRIPTS = []


class Note(BaseModel):
    text: str


class News(Note): ...


@Retain()
class Price(Note): ...


@TimeToLive(HOUR)
class Alert(Note): ...


@TimeToLive(1)
class Flash(Note): ...


@ImmediatePublish()
class Progress(Note): ...


class Unhandled(Note): ...


class Add(Request[int]):
    amount: int = 1


class Do(BaseModel):
    script: int


class Door:
    """Sees each attempt at a note or an `Add`, and can hold it or fail it by its text."""

    def __init__(self):
        self.keys = defaultdict(list)
        self.failing = set()
        self.final = set()
        self.gates = {}
        self.farewells = {}

    def hold(self, text):
        return self.gates.setdefault(text, Gate())

    async def tried(self, text, times=1):
        await eventually(lambda: len(self.keys[text]) >= times)

    async def enter(self, flow, text):
        self.keys[text].append(flow.context.idempotency_key)
        if text in self.gates:
            await self.gates[text].wait()
        if text in self.failing:
            raise RuntimeError(f"no room for {text}")
        if text in self.final:
            raise FinalError(f"never {text}")


class Desk(Flow):
    notes = Attribute(list[str], default=[])
    total = Attribute(int, default=0)
    tray = Channel(str)

    async def play(self, script):
        value = SCRIPTS[script](self)
        return await value if inspect.isawaitable(value) else value

    async def take(self, note):
        self.notes.append(note.text)
        await self.context.get(Door).enter(self, note.text)

    @rpc
    async def run(self, script: int) -> None:
        await self.play(script)

    @on
    async def do(self, event: Do) -> Decision | None:
        value = await self.play(event.script)
        return value if isinstance(value, Decision) else None

    @step
    async def work(self, script: int) -> Decision:
        value = await self.play(script)
        return value if isinstance(value, Decision) else dead_end()

    @step(streamed=True)
    async def hurry(self, script: int) -> Decision:
        await self.play(script)
        return dead_end()

    @query
    def look(self, script: int) -> None:
        SCRIPTS[script](self)

    @on
    async def note(self, event: Note) -> None:
        await self.take(event)

    @on
    async def news(self, event: News) -> None:
        await self.take(event)

    @on
    async def price(self, event: Price) -> None:
        await self.take(event)

    @on
    async def flash(self, event: Flash) -> None:
        await self.take(event)

    @on
    async def alert(self, event: Alert) -> None:
        await self.take(event)

    @on
    async def progress(self, event: Progress) -> None:
        await self.take(event)

    @on
    async def add(self, request: Add) -> int:
        self.total += request.amount
        await self.context.get(Door).enter(self, "add")
        return self.total

    @rpc
    def bump(self) -> int:
        self.total += 1
        return self.total

    @query
    def read(self) -> list[str]:
        return self.notes

    @on_close
    def leave(self) -> None:
        if farewell := self.context.get(Door).farewells.get(self.context.flow_id):
            farewell(self)


class Account(Flow[str, None]):
    """It needs an input, so nothing starts it implicitly."""

    notes = Attribute(list[str], default=[])

    @step(start=True)
    def open(self, owner: str) -> Decision:
        return dead_end()

    @on
    def note(self, event: Note) -> None:
        self.notes.append(event.text)

    @query
    def read(self) -> list[str]:
        return self.notes


async def desks(host, *names):
    """Deploys the flows, and gives the door and a started desk for each name."""
    door = Door()
    await host.deploy(Desk, Account, dependencies=[door])
    return door, *[await host.start(Desk, name=name) for name in names]


def script(body):
    SCRIPTS.append(body)
    return len(SCRIPTS) - 1


async def turn(desk, body):
    """Runs `body(flow)` as an RPC."""
    await desk.call(Desk.run, script(body))


async def in_step(desk, body, step=Desk.work):
    await turn(desk, lambda flow: flow.context.start(step, script(body)))


async def publish(desk, *events, headers=()):
    await turn(desk, lambda flow: flow.context.publish_many(events, headers=headers))


async def subscribe(subscriber, kind, publisher):
    await turn(subscriber, lambda flow: flow.context.subscribe(kind, Desk, publisher.id))


def stage(flow, target, *notes, kind=Desk, headers=()):
    """Strings stand for `Note`s."""
    events = [Note(text=note) if isinstance(note, str) else note for note in notes]
    return [flow.context.locate(kind, target.id).stage_send(event, headers=headers) for event in events]


async def gets(desk, *texts):
    await eventually(lambda: desk.call(Desk.read), list(texts))


async def drained(desk):
    await shows(desk, lambda view: view.outbox, [])


def texts(notes):
    return [note.text for note in notes]


async def first(watch, number):
    async with asyncio.timeout(40):
        return [await anext(watch) for _ in range(number)]


async def rest(watch):
    async with asyncio.timeout(120):
        return [each async for each in watch]


def with_first_update(client, flow_id, meddle):
    """A Temporal client whose first update to a flow becomes `await meddle(send)`."""
    meddlers = [meddle]

    class Outbound(OutboundInterceptor):
        async def start_workflow_update(self, input):
            def send():
                return self.next.start_workflow_update(input)

            return await (meddlers.pop()(send) if meddlers and input.id == flow_id else send())

    class Meddler(Interceptor):
        def intercept_client(self, next):
            return Outbound(next)

    return Client(**{**client.config(), "interceptors": [Meddler()]})
