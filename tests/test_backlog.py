import asyncio

import pytest
from trials import backlog
from trials.rig import rig_in

from flowpost import Channel, Flow


class Heap(Flow):
    items = Channel(str)


@pytest.fixture
async def rig(tmp_path):
    async with rig_in(tmp_path, None) as rig:
        yield rig


async def test_a_spilled_backlog_survives_a_crash_and_drains_in_order(rig):
    figures = await backlog.spill_and_drain(rig, 12_000)
    assert figures["pages"] > 0


async def test_a_burst_of_large_messages_is_spilled_once(temporal):
    await temporal.deploy(Heap)
    flow = await temporal.start(Heap)
    await asyncio.gather(*(flow.publish(Heap.items, "x" * 100_000) for _ in range(60)))
    await flow.checkpoint()
    events = [event for history in await temporal.histories(flow.id) for event in history.events]
    jobs = [event.activity_task_scheduled_event_attributes.activity_type.name for event in events]
    assert "flowpost.store" in jobs
    assert "flowpost.fetch" not in jobs


async def test_with_no_worker_the_client_refuses_before_temporal_would(rig):
    stored = await backlog.fill_up(rig, 200_000, 5)
    assert 10_000_000 < stored * 200_000 < 25_000_000


async def test_pages_close_with_their_flow(rig):
    await backlog.abandon(rig, terminate=False)
