import pytest
from trials import backlog
from trials.rig import rig_in


@pytest.fixture
async def rig(tmp_path):
    async with rig_in(tmp_path, None) as rig:
        yield rig


async def test_a_spilled_backlog_survives_a_crash_and_drains_in_order(rig):
    figures = await backlog.spill_and_drain(rig, 12_000)
    assert figures["pages"] > 0


async def test_with_no_worker_the_client_refuses_before_temporal_would(rig):
    stored = await backlog.fill_up(rig, 200_000, 5)
    assert 10_000_000 < stored * 200_000 < 25_000_000


async def test_pages_close_with_their_flow(rig):
    await backlog.abandon(rig, terminate=False)
