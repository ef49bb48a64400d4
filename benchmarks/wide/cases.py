"""Each case sets up, times one block, and checks its result."""

import asyncio
import json
import subprocess
import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import flowpost
from flowpost.testing import MemoryHost

from ..driving import Bench, expect, share
from .flows import Fork, Note, Outer, Parent, Sleeper, Store, Worker

FLOWS = "benchmarks.wide.flows"


@dataclass
class Trial:
    bench: Bench
    count: int
    text: str
    seconds: float = 0.0

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds = time.perf_counter() - began

    async def each(self, call: Callable[[int], Awaitable[Any]], callers: int = 1) -> None:
        await share(callers, range(self.count), call)

    async def store(self, channel: str = "") -> flowpost.FlowHandle[None, None]:
        """A flow that is idle, with `count` messages in the channel."""
        flow = await self.bench.flow(Store)
        if channel:
            await flow.publish_raw(channel, [json.dumps(self.text).encode()] * self.count, "fill")
        await flow.checkpoint()
        return flow

    def command(self, *arguments: str, input: str = "") -> str:
        words = [sys.executable, "-m", "flowpost.worker", *arguments]
        with self.timed():
            return subprocess.run(words, input=input, capture_output=True, text=True, check=True).stdout


@dataclass
class Case:
    title: str
    run: Callable[[Trial], Awaitable[None]]
    counts: tuple[int, ...]  # the usual ones, with small and with large values; none if it has no size


CASES: dict[str, Case] = {}


def case(title: str, *counts: int) -> Callable[[Any], Any]:
    def register(run: Any) -> Any:
        CASES[run.__name__.replace("_", "-")] = Case(title, run, counts)
        return run

    return register


async def drive(name: str, count: int, size: int, bench: Bench) -> float:
    trial = Trial(bench, count, "x" * (size - 1) + "y")
    await CASES[name].run(trial)
    return trial.seconds


async def stopped(flow: flowpost.FlowHandle[Any, Any]) -> None:
    await flow.stop()
    with suppress(flowpost.FlowStopped):
        raise AssertionError(f"It completed with {await flow.result()!r}")


@case("`start`, `stop` and `result`, 8 callers", 10, 10)
async def lifetime(t: Trial) -> None:
    async def live(_: int) -> None:
        await stopped(await t.bench.flow(Sleeper, t.text))

    with t.timed():
        await t.each(live, 8)


@case("`call` with a response, 64 callers", 1_000, 20)
async def call(t: Trial) -> None:
    flow = await t.store()
    with t.timed():
        await t.each(lambda _: expect(flow.call(Store.echo, t.text), t.text), 64)


@case("`call` with `id=`, 64 callers", 1_000, 20)
async def keyed_call(t: Trial) -> None:
    flow = await t.store()
    with t.timed():
        await t.each(lambda n: expect(flow.call(Store.echo, t.text, id=str(n)), t.text), 64)


@case("`publish` with no consumer, 64 callers", 2_000, 20)
async def publish(t: Trial) -> None:
    flow = await t.store()
    with t.timed():
        await t.each(lambda _: flow.publish(Store.items, t.text), 64)
        await flow.checkpoint()
    assert (await flow.inspect()).channels["items"] == t.count


@case("`stream`, then `checkpoint`", 2_000, 20)
async def stream(t: Trial) -> None:
    flow = await t.bench.flow(Worker)
    with t.timed():
        await t.each(lambda _: flow.stream(Worker.jobs, t.text), 64)
        while await flow.call(Worker.counts) < t.count:
            await flow.checkpoint()


@case("`feed`, one after another", 10, 10)
async def feed(t: Trial) -> None:
    flow = await t.bench.flow(Worker)
    with t.timed():
        await t.each(lambda _: flow.feed(Worker.jobs, t.text))
    await expect(flow.call(Worker.counts), t.count)


@case("`each_key`, one message for each key", 50, 10)
async def each_key(t: Trial) -> None:
    flow = await t.bench.flow(Worker)
    with t.timed():
        await t.each(lambda n: flow.publish(Worker.keyed[str(n)], t.text), 64)
        await flow.feed(Worker.jobs, "")
    await expect(flow.call(Worker.counts), t.count + 1)


async def filled(t: Trial) -> flowpost.FlowHandle[None, None]:
    flow = await t.store()
    await flow.call(Store.fill, (t.count, t.text))
    return flow


@case("`inspect`, by map entries", 500, 1)
async def inspect(t: Trial) -> None:
    flow = await filled(t)
    with t.timed():
        assert len((await flow.inspect()).attributes["entries"]) == t.count


@case("20 RPCs in a row, by map entries that they don't read", 500, 1)
async def large_state(t: Trial) -> None:
    flow = await filled(t)
    with t.timed():
        await share(1, range(20), lambda _: expect(flow.call(Store.echo, "x"), "x"))


@case("A query that reads every map entry", 200)
async def query(t: Trial) -> None:
    flow = await filled(t)
    with t.timed():
        assert len(await flow.call(Store.everything)) == t.count


@case("`pending_messages`", 2_000, 20)
async def paging(t: Trial) -> None:
    flow = await t.store("items")
    with t.timed():
        assert len(await flow.pending_messages(Store.items)) == t.count


@case("`delete_message` from the middle of a queue", 2_000, 20)
async def delete(t: Trial) -> None:
    flow = await t.store("items")
    middle = (await flow.pending_messages(Store.items, limit=t.count // 2 + 1))[-1]
    with t.timed():
        await flow.delete_message(Store.items, middle.id)
    assert (await flow.inspect()).channels["items"] == t.count - 1


@case("`delete_message` of every message, 64 callers", 100, 10)
async def delete_all(t: Trial) -> None:
    flow = await t.store("items")
    pending = await flow.pending_messages(Store.items)
    with t.timed():
        await t.each(lambda n: flow.delete_message(Store.items, pending[n].id), 64)
    assert (await flow.inspect()).channels["items"] == 0


@case("`dead_letters`", 100, 10)
async def dead_letters(t: Trial) -> None:
    flow = await t.store("numbers")
    with t.timed():
        assert len(await flow.dead_letters()) == t.count


@case("`get_notifications` with `since`", 300, 1)
async def notifications(t: Trial) -> None:
    flow, since = await t.store(), datetime.now(UTC)
    await t.each(lambda _: flow.call(Store.notify, t.text), 64)
    with t.timed():
        assert len(await flow.get_notifications(Note, since=since)) == t.count


@case("A `Stream`'s items to a watcher", 500, 10)
async def tokens(t: Trial) -> None:
    flow = await t.store()
    async with flow.watch(Store.tokens) as items:
        with t.timed():
            await asyncio.gather(flow.call(Store.speak, (t.count, t.text)), t.each(lambda _: anext(items)))


@case("`Join`, by branches", 20, 1)
async def join(t: Trial) -> None:
    with t.timed():
        await expect((await t.bench.flow(Fork, (t.count, t.text))).result(), t.count)


@case("`SubFlow`s, one after another", 2, 2)
async def sub_flow(t: Trial) -> None:
    with t.timed():
        await expect((await t.bench.flow(Parent, (t.count, t.text))).result(), len(t.text))


@case("Events forwarded to an embedded flow, 16 callers", 200, 3)
async def embedding(t: Trial) -> None:
    with t.timed():
        flow = await t.bench.flow(Outer, t.count)
        await t.each(lambda _: flow.send(Note(text=t.text)), 16)
        await expect(flow.result(), t.count)


@case("`Entity` updates, one after another", 5, 5)
async def entity(t: Trial) -> None:
    flow = await t.store()
    with t.timed():
        await t.each(lambda _: expect(flow.call(Store.share, t.text), len(t.text)))


@case("Joined transactions, one after another", 5, 5)
async def transaction(t: Trial) -> None:
    flow, other = await t.store(), await t.store()
    with t.timed():
        await t.each(lambda _: flow.call(Store.join, (other.id, t.text)))
        await other.call(Store.echo, "")
    assert (await other.inspect()).attributes["notes"] == t.count


@case("The blocking client's `call`, one after another", 20, 10)
async def blocking(t: Trial) -> None:
    flow = flowpost.connect_blocking().flow(Store, (await t.store()).id)
    with t.timed():
        assert all(flow.call(Store.echo, t.text) == t.text for _ in range(t.count))


@case("In memory: `call`, one after another", 200, 20)
async def memory_calls(t: Trial) -> None:
    async with MemoryHost() as host:
        flow = host.flow(Store, "store")
        await flow.start()
        with t.timed():
            await t.each(lambda _: expect(flow.call(Store.echo, t.text), t.text))


@case("In memory: flows with a 24-hour timer", 20, 20)
async def memory_timers(t: Trial) -> None:
    with t.timed():
        async with MemoryHost([Sleeper]) as host:
            await t.each(lambda n: host.client.flow(Sleeper, str(n)).start(t.text))
            await host.advance(hours=24)
            await t.each(lambda n: expect(host.client.flow(Sleeper, str(n)).result(), t.text))


@case("`flowpost publish`, by lines", 5_000, 20)
async def publish_command(t: Trial) -> None:
    flow = await t.store()
    t.command("publish", flow.id, "items", input=(json.dumps(t.text) + "\n") * t.count)
    await flow.checkpoint()
    assert (await flow.inspect()).channels["items"] == t.count


@case("`flowpost messages --json`", 2_000, 20)
async def messages_command(t: Trial) -> None:
    flow = await t.store("items")
    assert len(json.loads(t.command("messages", flow.id, "items", "--json", f"--limit={t.count}"))) == t.count


@case("`flowpost dead-letters`", 100, 10)
async def dead_letters_command(t: Trial) -> None:
    assert "numbers" in t.command("dead-letters", (await t.store("numbers")).id)


@case("`flowpost dead-letters --redrive-all`", 100, 10)
async def redrive_command(t: Trial) -> None:
    flow = await t.store("numbers")
    assert t.command("dead-letters", flow.id, "--redrive-all").count("Redriven") == t.count


@case("`flowpost dead-letters --discard-all`", 100, 10)
async def discard_command(t: Trial) -> None:
    flow = await t.store("numbers")
    t.command("dead-letters", flow.id, "--discard-all")
    assert (await flow.inspect()).dead_letter_count == 0


@case("`flowpost watch --since`, of a closed flow", 300, 1)
async def watch_command(t: Trial) -> None:
    flow = await t.store()
    await t.each(lambda _: flow.call(Store.notify, t.text), 64)
    await stopped(flow)
    assert t.command("watch", flow.id, "--since=1h").count("\n") == t.count


@case("`flowpost inspect`, by map entries", 500, 1)
async def inspect_command(t: Trial) -> None:
    assert "entries" in t.command("inspect", (await filled(t)).id)


@case("`flowpost describe` of eight flows")
async def describe_command(t: Trial) -> None:
    assert "Sleeper" in t.command("describe", FLOWS)


@case("`flowpost --help`")
async def help_command(t: Trial) -> None:
    assert "publish" in t.command("--help")


@case("Python's start and importing those flows")
async def imports(t: Trial) -> None:
    with t.timed():
        subprocess.run([sys.executable, "-c", f"import {FLOWS}"], check=True)


@case("A worker's start, until its first result")
async def worker_start(t: Trial) -> None:
    queue = uuid.uuid4().hex
    flow = flowpost.Client(t.bench.temporal, task_queue=queue).flow(Store, queue)
    await flow.start()
    words = [sys.executable, "-m", "flowpost.worker", "worker", FLOWS, "--task-queue", queue]
    with t.timed(), subprocess.Popen(words, stderr=subprocess.DEVNULL) as worker:
        try:
            await expect(flow.call(Store.echo, "x"), "x")
        finally:
            worker.kill()
