"""One process's connection to the server. Any request may be lost, delayed or repeated, and any reply lost."""

from functools import partial

import msgspec
from msgspec import Raw

from flowpost.adapters.memory import COURIER
from flowpost.engine.machine import Engine
from flowpost.model.errors import (
    FlowAlreadyStarted,
    FlowClosed,
    FlowNotFound,
    FlowpostError,
    Unavailable,
    closed_with,
)
from flowpost.model.jobs import Carried
from flowpost.model.records import Reply, Target
from flowpost.runtime import arrivals
from flowpost.runtime.transport import Crowded, Status

encode = msgspec.json.Encoder().encode
decode = msgspec.json.decode


class Connection:
    def __init__(self, world, process):
        self._world = world
        self._process = process

    def now(self):
        return self._world.clock.now

    def request(self, serve, repeatable=False):
        """The server calls `serve(answer)`, which sooner or later answers with a value or an exception."""
        clock, faults = self._world.clock, self._world.faults
        future = self._process.create_future()

        def answer(value):
            lost = faults.strike("reply lost")
            clock.after(faults.latency(), _resolve, future, Unavailable("the reply was lost") if lost else value)

        if faults.strike("request lost"):
            answer(Unavailable("the request was lost"))
        elif faults.strike("request delayed"):
            clock.after(delay := faults.delay(), _serve, serve, answer)
            if self._world.random.random() < 0.5:
                clock.after(delay / 4, _resolve, future, Unavailable("the request timed out"))
        else:
            clock.after(latency := faults.latency(), _serve, serve, answer)
            if repeatable and faults.strike("request repeated"):
                clock.after(latency + faults.delay(), _serve, serve, lambda value: None)
        return future

    async def start(self, target, input, options, *, reuse):
        flows, data = self._world.flows, [bytes(input), encode(options)]

        def serve(answer):
            if target.id in flows and not (reuse and flows[target.id].closed):
                raise FlowAlreadyStarted(target.id)
            address = Target(target.id, target.type, target.task_queue, self._world.token())
            answer(self._world.host(address, partial(arrivals.start, address, data)))

        await self.request(serve)

    async def signal(self, id, batch):
        data = [encode(batch)]
        await self.request(lambda answer: answer(self._open(id).signal(arrivals.BATCH, data)), repeatable=True)

    async def raw_signal(self, id, name, *inputs):
        """As the Temporal CLI sends it."""
        await self.request(lambda answer: answer(self._open(id).signal(name, list(map(encode, inputs)))))

    async def update(self, id, batch):
        if self._world.faults.strike("update refused"):
            raise Crowded
        data = [encode(batch)]
        reply = await self.request(lambda answer: self._open(id).update(arrivals.BATCH, data, answer), repeatable=True)
        return decode(reply, type=Reply)

    async def raw_update(self, id, name, *inputs):
        data = list(map(encode, inputs))
        reply = await self.request(lambda answer: self._open(id).update(name, data, answer))
        [message] = arrivals.read(name, data, "", update=True).messages
        return decode(arrivals.plain_answer(message, decode(reply, type=Reply).answers[0]))

    async def query(self, id, name, argument):
        return await self.request(lambda answer: self._find(id).query(name, bytes(argument), answer))

    async def describe(self, id):
        def serve(answer):
            flow = self._find(id)
            state = "terminated" if flow.terminated else "closed" if flow.closed else "open"
            answer(Status(flow.address.type, flow.address.uid, state))

        return await self.request(serve)

    async def stop(self, id):
        await self.request(lambda answer: answer(self._find(id).stop()))

    async def result(self, id):
        flow = self._find(id)
        while not flow.closed:
            await self._change(flow)
        if flow.closed.failure:
            raise closed_with(id, flow.closed.failure)
        return flow.closed.result

    async def follow(self, id, run):
        flow = self._find(id)
        seen = flow.announced_before[run]
        while seen < len(flow.announced) or not flow.closed:
            if seen < len(flow.announced):
                fresh, seen = flow.announced[seen:], len(flow.announced)
                yield fresh
            else:
                await self._change(flow)

    async def start_courier(self, id, carried):
        data = encode(carried)

        def serve(answer):
            if id not in self._world.flows:
                address = Target(id, COURIER, uid=self._world.token())
                self._world.host(address, lambda now: Engine.resume(decode(data, type=Carried)))
            answer(None)

        await self.request(serve)

    async def put_page(self, owner, page, content):
        await self.request(lambda answer: answer(self._world.pages.setdefault(page, bytes(content))))

    async def get_page(self, page):
        def serve(answer):
            answer(Raw(self._world.pages[page]) if page in self._world.pages else FlowNotFound(page))

        return await self.request(serve)

    async def drop_page(self, page):
        """It stays readable, as a closed workflow's history does for a while."""
        await self.request(lambda answer: answer(self._world.dropped.add(page)))

    def _change(self, flow):
        future = self._process.create_future()
        flow.pollers.append(partial(_resolve, future, None))
        return future

    def _find(self, id):
        if id not in self._world.flows:
            raise FlowNotFound(f"There is no flow {id!r}")
        return self._world.flows[id]

    def _open(self, id):
        if (flow := self._find(id)).closed:
            raise FlowClosed(f"The flow {id!r} is closed")
        return flow


def _serve(serve, answer):
    try:
        serve(answer)
    except FlowpostError as error:
        answer(error)


def _resolve(future, value):
    if not future.done():
        (future.set_exception if isinstance(value, Exception) else future.set_result)(value)
