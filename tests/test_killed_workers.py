"""Joined transactions and streamed work, with `kill -9` of a real worker process."""

import asyncio
import signal
from pathlib import Path

import pytest
from commandline import Terminal
from hosts import eventually
from killed_flows import RESTARTED, WORK_LOG, Account, CrashingSensor, Credit, Journal, LoggingSensor, Transfer
from readings import Figures, Sensor
from relatives import attribute_becomes

from flowpost import EventStatus

TESTS = Path(__file__).parent
READINGS = range(1, 201)
FINAL = Figures(count=200, mean=195.5, low=191, high=200)


@pytest.fixture
def start_worker(server, temporal, tmp_path):
    sources = TESTS.parent / "examples/readings.py", TESTS / "killed_flows.py"
    with Terminal(server, tmp_path) as terminal:
        yield lambda: asyncio.to_thread(
            terminal.start, "worker", *sources, "--task-queue", temporal.task_queue, ready="Hosting"
        )


@pytest.fixture
def replace(start_worker, tmp_path):
    async def replace(killed):
        await eventually(killed.poll, -signal.SIGKILL)
        (tmp_path / RESTARTED).touch()
        await start_worker()

    return replace


@pytest.fixture
def work(tmp_path):
    log = tmp_path / WORK_LOG
    log.touch()
    return lambda: [int(line) for line in log.read_text().splitlines()]


async def test_a_kill_before_the_root_s_commit_commits_both_or_neither(temporal, start_worker, replace, tmp_path):
    """All the cases share one kill, since Temporal takes ten seconds to notice it."""

    async def case(name, status, *, root_fails=False, child_fails=False, **options):
        root, child = temporal.flow(Account, name), temporal.flow(Account, f"{name} child")
        journal = await temporal.start(Journal, name=f"{name} journal")
        credit = Credit(journal=journal.id, fails=child_fails)
        sent = await root.send(Transfer(to=child.id, credit=credit, fails=root_fails, **options), timeout=120)
        assert sent.status == status, name
        moved = [5] if status == EventStatus.CONSUMED else []
        balances = [await each.call(Account.audit, journal.id) for each in (root, child)]
        assert balances == [-sum(moved), sum(moved)], name

        async def entries():
            return sorted((await journal.inspect()).attributes["entries"])

        await eventually(entries, [0, 0, *moved])

    worker = await start_worker()
    async with asyncio.TaskGroup() as cases:
        cases.create_task(case("neither fails", EventStatus.CONSUMED))
        cases.create_task(case("the root fails", EventStatus.FAILED, root_fails=True))
        cases.create_task(case("the child fails", EventStatus.ABORTED, child_fails=True))
        cases.create_task(case("both fail", EventStatus.ABORTED, root_fails=True, child_fails=True))
        cases.create_task(case("the root gives up", EventStatus.FAILED, gives_up_after_a_crash=True))
        await eventually(lambda: len(list(tmp_path.glob("*.paused"))), 5)
        prepared = await temporal.flow(Account, "neither fails child").inspect()
        assert prepared.transaction == temporal.id("neither fails")
        worker.kill()
        await replace(worker)


async def loaded(temporal, flow):
    """Every reading is stored before there is a worker."""
    sensor = await temporal.start(flow)
    await asyncio.gather(*(sensor.publish(Sensor.readings, float(number)) for number in READINGS))
    return sensor


async def test_after_a_checkpoint_a_kill_repeats_none_of_the_work_before_it(temporal, start_worker, replace, work):
    sensor = await loaded(temporal, LoggingSensor)
    worker = await start_worker()
    await eventually(lambda: len(work()) > 20)
    finished = work()[:-1]
    await sensor.checkpoint()
    worker.kill()
    await replace(worker)
    await attribute_becomes(sensor, "count", FINAL.count)
    assert [number for number in work() if number in finished] == finished
    assert await sensor.call(Sensor.figures) == FINAL


async def test_without_a_checkpoint_work_repeats_and_the_final_state_is_the_same(temporal, start_worker, replace, work):
    sensor = await loaded(temporal, CrashingSensor)
    worker = await start_worker()
    await eventually(worker.poll)
    *_, last_finished, _ = work()
    await replace(worker)
    await attribute_becomes(sensor, "count", FINAL.count)
    assert work().count(last_finished) == 2
    assert await sensor.call(Sensor.figures) == FINAL
