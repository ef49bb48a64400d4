"""What the worker hosts."""

from pydantic import BaseModel

from flowpost import (
    Attribute,
    AttributeMap,
    Channel,
    ChannelMap,
    Decision,
    Entity,
    Flow,
    Join,
    JoinTransaction,
    Stream,
    SubFlow,
    Timer,
    dead_end,
    go_to,
    graceful_complete,
    on,
    query,
    rpc,
    step,
)

Order = tuple[int, str]  # how many, and the value


class Note(BaseModel):
    text: str


class Store(Flow):
    """Keeps whatever it is given."""

    items = Channel(str)
    numbers = Channel(int)
    entries = AttributeMap(str)
    tokens = Stream(str)
    shared = Entity(str, default="")
    notes = Attribute(int, default=0)

    @rpc
    def echo(self, text: str) -> str:
        return text

    @rpc
    def fill(self, order: Order) -> None:
        self.entries.update((str(number), order[1]) for number in range(order[0]))

    @query
    def everything(self) -> dict[str, str]:
        return dict(self.entries)

    @rpc
    def notify(self, text: str) -> None:
        self.context.publish_timed(Note(text=text))

    @rpc
    def speak(self, order: Order) -> None:
        for _ in range(order[0]):
            self.tokens.write(order[1])

    @rpc
    async def share(self, text: str) -> int:
        return len(await self.shared.update(lambda old: text[::-1] if old == text else text))

    @rpc
    async def join(self, order: tuple[str, str]) -> None:
        await self.context.locate(Store, order[0]).send(Note(text=order[1]), headers=[JoinTransaction()])

    @on
    def note(self, note: Note) -> None:
        self.notes += 1


class Worker(Flow):
    jobs = Channel(str)
    keyed = ChannelMap(str)
    done = Attribute(int, default=0)
    keys = AttributeMap(bool)

    @step(start=True, wait_for=jobs.for_one())
    def work(self) -> Decision:
        self.done += 1
        return go_to(self.work)

    @step(each_key=keyed)
    def serve(self, key: str) -> Decision:
        self.keys[key] = True
        return dead_end()

    @query
    def counts(self) -> int:
        return self.done + len(self.keys)


class Fork(Flow[Order, int]):
    parts = Join(str)

    @step(start=True)
    def split(self, order: Order) -> Decision:
        return self.parts.fork(*(go_to(self.branch, order[1]) for _ in range(order[0])), then=self.gather)

    @step
    def branch(self, text: str) -> Decision:
        self.parts.report(text)
        return dead_end()

    @step(wait_for=parts.all())
    def gather(self) -> Decision:
        return graceful_complete(len(self.parts.results))


class Child(Flow[str, str]):
    @step(start=True)
    def answer(self, text: str) -> Decision:
        return graceful_complete(text)


class Parent(Flow[Order, int]):
    """Awaits one sub-flow after another."""

    @step(start=True)
    def ask(self, order: Order) -> Decision:
        left, text = order[0] - 1, self.context.sub_flow(Child).result
        return go_to(self.ask, (left, text)) if left else graceful_complete(len(text))

    @ask.wait_for
    def child(self, order: Order) -> SubFlow:
        return SubFlow(Child, order[1])


class Inner(Flow[int, int]):
    seen = Attribute(int, default=0)
    wanted = Attribute(int, default=0)

    @step(start=True)
    def begin(self, wanted: int) -> Decision:
        self.wanted = wanted
        return graceful_complete(wanted) if self.seen == wanted else dead_end()

    @on
    def note(self, note: Note) -> Decision | None:
        self.seen += 1
        return graceful_complete(self.seen) if self.seen == self.wanted else None


class Outer(Flow[int, int]):
    @step(start=True, embeds=Inner, wait_for=SubFlow(Inner))
    def host(self, wanted: int) -> Decision:
        return graceful_complete(self.context.sub_flow(Inner).result)


class Sleeper(Flow[str, str]):
    @step(start=True, wait_for=Timer(hours=24))
    def wake(self, text: str) -> Decision:
        return graceful_complete(text)
