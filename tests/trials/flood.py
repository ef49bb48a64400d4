"""Raw senders signal one flow without pause, while one step runs throughout and a slow call comes in.

With a database file the senders saturate the server, which then hands out the flow's tasks late or not at all,
until it refuses signals at 10,000. So senders repeat a refused signal, and nobody gives up on an answer.
"""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from hosts import eventually, shows
from pydantic import BaseModel
from temporalio.service import RPCError

from flowpost import (
    Attribute,
    AttributeMap,
    CallTimeout,
    Channel,
    Decision,
    Flow,
    dead_end,
    go_to,
    go_to_many,
    on,
    query,
    rpc,
    step,
)

from .rig import rig_in

_SENDERS = 4


class Drop(BaseModel):
    sender: str
    n: int


class Basin(Flow[str]):
    drops = Channel(Drop)
    handled = AttributeMap(int)
    faults = Attribute(list[str], default=[])
    finished = Attribute(list[str], default=[])

    @step(start=True)
    def begin(self, directory: str) -> Decision:
        return go_to_many(go_to(self.endure, directory), go_to(self.take))

    @step
    async def endure(self, directory: str) -> Decision:
        with Path(directory, "starts").open("a") as starts:
            starts.write("started\n")
        while not Path(directory, "end").exists():
            await asyncio.sleep(0.1)
        self.finished.append("endure")
        return dead_end()

    @step(wait_for=drops.at_least(1))
    def take(self) -> Decision:
        for drop in self.drops.results:
            self.count(drop)
        return go_to(self.take)

    @on
    def drop(self, drop: Drop) -> None:
        self.count(drop)

    @rpc
    async def slow(self) -> None:
        await asyncio.sleep(3)
        self.handled["slow"] = self.handled.get("slow", 0) + 1

    @query
    def counts(self) -> dict[str, int]:
        return dict(self.handled)

    def count(self, drop):
        last = self.handled.get(drop.sender, 0)
        if drop.n != last + 1 and len(self.faults) < 20:
            self.faults.append(f"{drop.sender}: {drop.n} after {last}")
        self.handled[drop.sender] = drop.n


async def run(directory, signals=30_000, database="memory"):
    """Flood one flow with raw signals from four senders. The server's database is in "memory" or a "file"."""
    persistent, refusals = {"memory": False, "file": True}[database], []
    async with rig_in(directory, 240 + signals / 40, persistent) as rig:
        await rig.worker(__name__)
        basin, starts = rig.client.flow(Basin, "basin"), rig.directory / "starts"
        await basin.start(str(rig.directory))
        await eventually(starts.exists)
        sent = {str(n): 0 for n in range(_SENDERS)}

        async def send(sender):
            handle = (await rig.connect()).get_workflow_handle(basin.id)
            name = "drops" if int(sender) % 2 else "Drop"
            while sent[sender] < signals / _SENDERS or not disturbing.done():
                await _signal(handle, refusals, name, {"sender": sender, "n": sent[sender] + 1})
                sent[sender] += 1

        async def disturb():
            await eventually(lambda: sum(sent.values()) > signals / 5, timeout=signals)
            figures = await _call_slowly(basin)
            # A short flood doesn't fill a history.
            await _signal(rig.temporal.get_workflow_handle(basin.id), refusals, "flowpost.continue_as_new")
            while (await _answer(basin.inspect)).runs == 1:
                await asyncio.sleep(0.2)
            return figures

        began = time.monotonic()
        disturbing = asyncio.create_task(disturb())
        figures, *_ = await asyncio.gather(disturbing, *map(send, sent))
        ended = time.monotonic()
        await eventually(lambda: basin.call(Basin.counts), sent | {"slow": 1}, timeout=120)
        caught_up = time.monotonic()
        (rig.directory / "end").touch()
        await shows(basin, lambda view: view.attributes["finished"], ["endure"])
        view = await basin.inspect()
        assert (view.attributes["faults"], view.dead_letters) == ([], [])
        assert starts.read_text() == "started\n"
    return {
        "signals": sum(sent.values()),
        "times that the server refused a signal": len(refusals),
        "signals a second": sum(sent.values()) / (ended - began),
        "seconds from the last signal until all were handled": caught_up - ended,
        "runs": view.runs,
        **figures,
    }


async def _signal(handle, refusals, name, *inputs):
    while True:
        try:
            return await handle.signal(name, args=inputs)
        except RPCError as error:
            if "limit for signal" not in error.message:
                raise
            refusals.append(error)
            await asyncio.sleep(1)


async def _answer(ask):
    while True:
        with suppress(CallTimeout):
            return await ask()


async def _call_slowly(basin):
    began, waits = time.monotonic(), []
    call = asyncio.create_task(basin.call(Basin.slow, timeout=None))
    finished = []
    call.add_done_callback(lambda _: finished.append(time.monotonic()))
    while not finished:
        asked = time.monotonic()
        counts = await _answer(lambda: basin.call(Basin.counts))
        waits.append(("slow" not in counts, time.monotonic() - asked))
        await asyncio.sleep(0.05)
    await call
    meanwhile = sum(before for before, _ in waits)
    assert meanwhile, "no query was answered before the slow call committed"
    return {
        "seconds for a call whose handler takes 3": finished[0] - began,
        "queries answered meanwhile": meanwhile,
        "seconds for a query, longest": max(seconds for _, seconds in waits),
    }
