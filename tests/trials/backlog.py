"""Backlogs that outgrow a history: with a worker they spill and drain, and without one the client stops."""

import asyncio
import time
from contextlib import contextmanager, suppress

from hosts import eventually

from flowpost import Attribute, Channel, Decision, Flow, FlowFull, dead_end, go_to, query, rpc, step

from .rig import rig_in

_BURST = 2_000


class Pile(Flow):
    items = Channel(str)
    taken = Attribute(int, default=0)
    last = Attribute(int, default=-1)
    faults = Attribute(int, default=0)

    @rpc
    def drain(self) -> None:
        self.context.start(self.take)

    @step(wait_for=items.at_least_at_most(1, 100))
    def take(self) -> Decision:
        for n in map(int, self.items.results):
            self.faults += n <= self.last
            self.taken, self.last = self.taken + 1, n
        return go_to(self.take)

    @rpc
    def grab(self) -> None:
        self.context.start(self.hold)

    @step(wait_for=items.at_least(1))
    async def hold(self) -> Decision:
        await asyncio.Event().wait()
        return dead_end()

    @rpc
    def put_back(self) -> None:
        self.context.cancel(self.hold)

    @query
    def size(self) -> int:
        return self.items.size

    @query
    def progress(self) -> tuple[int, int]:
        return self.taken, self.faults


async def run(directory, messages=200_000):
    """Build, survive and drain backlogs of two sizes; then fill flows that have no worker."""
    figures = {}
    async with rig_in(directory, 400 + messages / 200) as rig:
        for size in (messages // 4, messages):
            figures |= {
                f"{size:,} messages: {name}": value for name, value in (await spill_and_drain(rig, size)).items()
            }
        small, large = (figures[f"{size:,} messages: seconds to drain"] for size in (messages // 4, messages))
        figures["drain time for four times the messages, as a multiple"] = large / small
        assert large < 8 * small, "draining isn't linear"
        figures["with no worker: messages of 200 bytes, one a signal, before FlowFull"] = await fill_up(rig, 200, 1)
        figures["with no worker: messages of 200 bytes, in bursts, before FlowFull"] = await fill_up(rig, 200, _BURST)
        await abandon(rig, terminate=True)
    return figures


async def spill_and_drain(rig, size):
    worker = await rig.worker(__name__)
    pile = rig.client.flow(Pile, f"pile-{size}")
    await pile.start()
    began = time.monotonic()
    with _peak_memory(worker) as filling:
        ids = await _publish(pile, range(size))
        await _has(pile, size)
    filled = time.monotonic() - began
    pages = await eventually(lambda: _open_pages(rig))

    worker.kill()
    await worker.start()
    await _has(pile, size)
    gone = size // 2
    await pile.delete_message(Pile.items, ids[gone])
    await pile.call(Pile.grab)
    await eventually(lambda: _is_holding(pile))
    assert await pile.call(Pile.size) < size - 1
    await pile.call(Pile.put_back)
    await _has(pile, size - 1)
    listed = [(message.id, int(message.value)) async for message in pile.iter_messages(Pile.items)]
    assert listed == [(id, n) for n, id in enumerate(ids) if n != gone]

    began = time.monotonic()
    with _peak_memory(worker) as draining:
        await pile.call(Pile.drain)
        await eventually(lambda: pile.call(Pile.progress), (size - 1, 0), timeout=60 + size / 500)
    drained = time.monotonic() - began
    await eventually(lambda: _open_pages(rig), 0)
    view = await pile.inspect()
    assert (view.channels["items"], view.dead_letters) == (0, [])
    await pile.stop()
    await eventually(lambda: _is_closed(pile))
    worker.kill()
    return {
        "seconds to publish": filled,
        "seconds to drain": drained,
        "pages": pages,
        "runs": view.runs,
        "worker's MiB while filling, peak": max(filling),
        "worker's MiB while draining, peak": max(draining),
    }


async def fill_up(rig, width, burst):
    """Publishes with no worker until the client refuses. Then a worker must find all that was acknowledged."""
    pile, stored = rig.client.flow(Pile, f"unattended-{width}-{burst}"), 0
    await pile.start()
    full = False
    while not full:
        calls = (pile.publish(Pile.items, f"{n:{width}}") for n in range(stored, stored + burst))
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(outcome, str | FlowFull), outcome
            stored += isinstance(outcome, str)
            full = full or isinstance(outcome, FlowFull)
    worker = await rig.worker(__name__)
    await _has(pile, stored)
    await _publish(pile, [stored + burst])
    await pile.call(Pile.drain)
    await eventually(lambda: pile.call(Pile.progress), (stored + 1, 0), timeout=200)
    await eventually(lambda: _open_pages(rig), 0)
    worker.kill()
    return stored


async def abandon(rig, terminate):
    """Ends a flow that has spilled, and sees its pages close."""
    worker = await rig.worker(__name__)
    pile = rig.client.flow(Pile, "abandoned")
    await pile.start()
    await _publish(pile, range(20), 200_000)
    await _has(pile, 20)
    await eventually(lambda: _open_pages(rig))
    await (rig.temporal.get_workflow_handle(pile.id).terminate() if terminate else pile.stop())
    await eventually(lambda: _open_pages(rig), 0, timeout=120)
    worker.kill()


async def _publish(pile, numbers, width=200):
    ids = []
    for start in range(0, len(numbers), _BURST):
        ids += await asyncio.gather(*(pile.publish(Pile.items, f"{n:{width}}") for n in numbers[start:][:_BURST]))
    return ids


async def _has(pile, size):
    async def probe():
        with suppress(TimeoutError):  # a worker may be replaying a long history
            return await pile.call(Pile.size)

    await eventually(probe, size, timeout=120)


async def _is_holding(pile):
    return [each.state for each in (await pile.inspect()).steps] == ["running"]


async def _is_closed(pile):
    return (await pile.inspect()).status == "stopped"


async def _open_pages(rig):
    return (await rig.temporal.count_workflows("WorkflowType = 'flowpost.page' AND ExecutionStatus = 'Running'")).count


@contextmanager
def _peak_memory(worker):
    samples = []

    async def sample():
        while True:
            samples.append(worker.mebibytes)
            await asyncio.sleep(0.1)

    sampling = asyncio.create_task(sample())
    try:
        yield samples
    finally:
        sampling.cancel()
