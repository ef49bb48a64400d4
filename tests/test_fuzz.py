"""Whatever bytes a Temporal client sends, the flow answers or keeps a dead letter, and goes on."""

import asyncio
import json
import os
import random
from contextlib import suppress
from typing import Any, get_args

import msgspec
import pytest
from hosts import shows
from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowQueryFailedError, WorkflowUpdateFailedError
from temporalio.common import RawValue

from flowpost import (
    Attribute,
    Channel,
    ChannelMap,
    Decision,
    Flow,
    FlowFailed,
    FlowpostError,
    Retain,
    go_to,
    graceful_complete,
    on,
    query,
    rpc,
    step,
)
from flowpost.model.records import Kind, Target
from flowpost.runtime import arrivals
from flowpost.testing import MemoryHost

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 20)))


@Retain()
class Seen(BaseModel):
    value: Any = None


class Sink(Flow):
    numbers = Channel(int)
    anything = Channel(Any)
    keyed = ChannelMap(Any)
    last = Attribute(Any, default=None)

    @step(start=True, wait_for=numbers.for_one())
    def take(self) -> Decision:
        return go_to(self.take)

    @rpc
    def echo(self, value: Any) -> Any:
        self.last = value
        return value

    @query
    def peek(self, value: Any) -> Any:
        return value

    @on
    def seen(self, event: Seen) -> None:
        self.context.publish(event)


class Starter(Flow[Any, Any]):
    @step(start=True)
    def begin(self, value: Any) -> Decision:
        return graceful_complete(value)


OPERATIONS = [f"flowpost.{name}" for name in ("delete", "redrive", "discard", "checkpoint", "feed", "stream")]
QUEUES = ["numbers", "anything", "keyed/a", "keyed/", "keyed/a/b", "keyed", "numbers/1", "/", "last"]
QUEUES += [f"flowpost.{name}" for name in ("inbox", "calls", "dead_letters", "outcome/x", "entity/x", "open", "")]
NAMES = [*QUEUES, *OPERATIONS, "echo", "peek", "take", "Seen", "é\n\x1b[2J", "x" * 900, "keyed/" + "k" * 300]
QUERIES = ["inspect", "messages", "dead_letters", "notifications", "answers", "pending", "entity", "call", "check", ""]
QUERIES = ["peek", "echo", "x" * 900, *(f"flowpost.{name}" for name in QUERIES)]
FIELDS = ["id", "channel", "value", "no_tracing", "no_forwarding", "traceparent", "timeout", "after", "since", "names"]
FIELDS += ["parent", "owner", "report_to", "lane", "seqs", "type", "$flowpost.bytes", ""]
ATOMS = [None, True, 0, 1, -1, 2**63, 10**400, 0.5, 1e308, "", "a", "\x00", "\U0001f600", "x" * 500, [], {}]
ATOMS += ["00-" + "1" * 32 + "-" + "2" * 16 + "-01", "00-" + "0" * 32 + "-" + "0" * 16 + "-01", {"id": "nobody"}]
ODD = [b"", b" ", b"NaN", b"-Infinity", b"1e999", b"-0", b"9" * 5_000, b"1." + b"0" * 5_000, b'"\\ud800"', b'"\xff"']
ODD += [b"\xef\xbb\xbf1", b"1 2", b"1\x0c", b"\x0b1", b'{"a":1,"a":2}', b'{"$flowpost.bytes":"!"}', b'"\n"', b"\x00"]
ODD += [b'{"value":1e999}', b'{"timeout":1e300}', b'{"id":"\\udc00"}', b'"' + b"x" * 270_000 + b'"']
DEPTHS = [100, 148, 149, 150, 151, 165, 172, 199, 201, 255, 1_000, 100_000]


class Fuzzer(random.Random):
    def value(self, depth=0):
        roll = self.random() + depth / 4
        if roll < 0.5:
            return {self.choice(FIELDS[: self.choice([3, 8, 99])]): self.value(depth + 1) for _ in self.few()}
        if roll < 0.6:
            return [self.value(depth + 1) for _ in self.few()]
        return self.choice(self.choice([ATOMS, ATOMS, QUEUES]))

    def few(self):
        return range(self.randint(1, 3))

    def data(self):
        roll = self.random()
        if roll < 0.15:
            return self.choice(ODD)
        if roll < 0.3:
            depth, (left, right) = self.choice(DEPTHS), self.choice([(b"[", b"]"), (b'{"value":', b"}")])
            return left * depth + b"1" + right * depth
        data = bytearray(json.dumps(self.value()).encode())
        if roll < 0.4:
            data[self.randrange(len(data))] = self.randrange(256)
        return bytes(data[: self.randrange(len(data))] if roll > 0.95 else data)

    def inputs(self):
        return [self.data() for _ in range(self.choice([0, 1, 1, 1, 1, 1, 2, 2, 3]))]

    def batch(self):
        """Nearly one of the library's own, as a client of another release might send it."""
        kinds = [kind for kind in get_args(Kind) if kind != "stop"]
        target = {"id": "nobody", "type": "Sink", "task_queue": "nowhere"}
        extras = {
            "keyed": True,
            "streamed": True,
            "in_order": True,
            "round": 3,
            "n": 7,
            "expires": self.choice([1, 1e300]),
            "traceparent": self.choice([*ATOMS[-3:-1], "nonsense"]),
            "hop": self.choice(["up", "down"]),
            "to": target,
            "notice": {"retain": self.random() < 0.5},
            "error": {"type": "Odd", "message": "odd"},
            "about": self.choice(["1", "2", "x:1"]),
            "callers": ["nobody"],
        }
        messages = [
            {"id": str(self.randrange(5)), "name": self.choice(NAMES), "kind": self.choice(kinds), "seq": seq + 1}
            | {"value": msgspec.Raw(self.data()) if self.random() < 0.2 else self.value()}
            | dict(self.sample(list(extras.items()), self.randrange(4)))
            for seq in self.few()
        ]
        batch = {"format": self.choice([1] * 8 + [0, 2]), "messages": messages, "lane": str(self.randrange(50))}
        envelope = {"acked": self.randrange(-1, 5), "sender": target, "deadline": 1, "messages": []}
        return [msgspec.json.encode(batch | dict(self.sample(list(envelope.items()), self.choice([0, 0, 1]))))]

    def arrival(self):
        return (arrivals.BATCH, self.batch()) if self.random() < 0.3 else (self.choice(NAMES), self.inputs())


async def assert_healthy(sink):
    assert await sink.call(Sink.echo, "alive") == "alive"
    await shows(sink, lambda view: (view.awaiting_admission, view.calls_queued, view.channels["numbers"]), (0, 0, 0))
    view = await sink.inspect()
    assert len(await sink.dead_letters()) == view.dead_letter_count > 0
    assert [each.error for each in view.steps] == [None]
    await sink.get_notifications()


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_signal_update_or_query_harms_a_flow(seed):
    fuzzer = Fuzzer(seed)
    async with MemoryHost([Sink]) as host:
        sink = host.flow(Sink, "sink")
        await sink.start()
        flow = host._transport.find("sink")
        for n in range(150):
            name, inputs = fuzzer.arrival()
            if fuzzer.random() < 0.5:
                flow.receive(arrivals.read(name, inputs, str(n), update=False))
            else:
                batch = arrivals.read(name, inputs, str(n), update=True)
                reply = await asyncio.wait_for(flow.ask(batch), 30)
                with suppress(FlowpostError):
                    msgspec.json.encode(
                        reply if batch.lane else arrivals.plain_answer(batch.messages[0], reply.answers[0])
                    )
            with suppress(FlowpostError):
                await host._transport.query("sink", fuzzer.choice(QUERIES), msgspec.Raw(fuzzer.data()))
            if n % 50 == 49:
                await host.run_until_idle(timeout=60)
                host.continue_as_new(sink)
                await host.advance(100)
        await assert_healthy(sink)


@pytest.mark.parametrize("seed", SEEDS)
async def test_any_start_input_ends_in_a_result_or_a_reason(seed):
    fuzzer = Fuzzer(seed)
    async with MemoryHost([Starter]) as host:
        for n in range(40):
            address = Target(str(n), "Starter", "flowpost", f"uid-{n}")
            host._transport._host(address, arrivals.start(address, fuzzer.inputs(), host.now.timestamp()))
            await assert_closes(host.flow(Starter, address.id))


async def assert_closes(starter):
    try:
        await asyncio.wait_for(starter.result(), 40)
    except FlowFailed as error:
        assert "couldn't start" in str(error) or "timeout" in str(error)
    assert (await starter.inspect()).status != "open"


def payloads(fuzzer, inputs):
    encodings = [b"json/plain"] * 5 + [b"binary/plain", b"binary/null", b"json/protobuf", b"unknown"]
    return [RawValue(Payload(metadata={"encoding": fuzzer.choice(encodings)}, data=data)) for data in inputs]


async def test_no_signal_update_or_query_fails_a_workflow_task(temporal):
    fuzzer = Fuzzer("server")
    await temporal.deploy(Sink)
    sink = await temporal.start(Sink)
    handle = temporal.temporal.get_workflow_handle(sink.id)
    for n in range(100):
        name, inputs = fuzzer.arrival()
        with suppress(WorkflowUpdateFailedError):
            send = handle.execute_update if n % 3 == 0 else handle.signal
            options = {"result_type": RawValue} if n % 3 == 0 else {}
            await asyncio.wait_for(send(name, args=payloads(fuzzer, inputs), **options), 40)
        with suppress(WorkflowQueryFailedError):
            await handle.query(fuzzer.choice(QUERIES), args=payloads(fuzzer, fuzzer.inputs()), result_type=RawValue)
    await temporal.continue_as_new(sink)
    await assert_healthy(sink)


async def test_no_start_input_fails_a_workflow_task(temporal):
    fuzzer = Fuzzer("server")
    await temporal.deploy(Starter)
    starters = [temporal.flow(Starter, str(n)) for n in range(30)]
    for starter in starters:
        inputs = payloads(fuzzer, fuzzer.inputs())
        await temporal.temporal.start_workflow("Starter", args=inputs, id=starter.id, task_queue=temporal.task_queue)
    await asyncio.gather(*map(assert_closes, starters))
