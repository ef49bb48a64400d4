"""Flows that an earlier release began must go on under this one."""

import asyncio
import base64
import json

import msgspec
import pytest
from hosts import shows
from temporalio.worker import Replayer
from trials import record, tour

from flowpost import Flow, FlowPlugin, on_close
from flowpost.engine import carrying, inspection
from flowpost.engine.machine import Engine
from flowpost.engine.state import State
from flowpost.model.jobs import OUTCOME_OF, Carried, Nudge, Sweep, activity_name
from flowpost.model.records import FORMAT, Target
from flowpost.runtime import arrivals

CARRIED = b'"flowpost.carried"'


@pytest.fixture(scope="module", params=[*(f"format-{n}" for n in range(1, FORMAT + 1)), "fresh"])
async def histories(request, tmp_path_factory):
    folder = record.RECORDINGS / request.param
    if request.param == "fresh":
        folder = tmp_path_factory.mktemp("histories")
        await record.run(tmp_path_factory.mktemp("recorder"), folder)
    found = record.load(folder)
    assert found, f"{folder.name} is empty. Record it: PYTHONPATH=tests python -m trials record"
    return found


async def test_recorded_histories_replay(histories):
    async def each():
        for history in histories:
            yield history

    results = await Replayer(workflows=[], plugins=[FlowPlugin(tour.FLOWS)]).replay_workflows(each())
    assert results.replay_failures == {}


class Lingering(Flow):
    @on_close
    async def leave(self) -> None:
        await asyncio.sleep(0.05)


async def test_a_flow_that_is_queried_during_its_local_jobs_replays(temporal):
    """A query that comes with a workflow task splits it in two. After a task with no commands, replay joins them."""
    await temporal.deploy(Lingering)
    flow = await temporal.start(Lingering)
    await flow.checkpoint()
    await temporal.signal(flow, arrivals.BATCH, {"format": FORMAT, "lane": "idle", "messages": []})
    await flow.inspect()
    await temporal.stop_worker()
    await flow.stop()
    asking = asyncio.create_task(flow.inspect())
    await asyncio.wait([asking], timeout=0.5)  # so that it waits for the same task as the stop
    await temporal.deploy(Lingering)
    await asking
    await shows(flow, lambda view: view.status, "stopped")
    [history] = await temporal.histories(flow.id)
    await Replayer(workflows=[], plugins=[FlowPlugin([Lingering])]).replay_workflow(history)


def test_the_recordings_have_every_kind_of_job_and_workflow(histories):
    stored = b"".join(event.SerializeToString() for history in histories for event in history.events)
    by_chance = {Nudge, Sweep}  # whether a tour meets these depends on its timing
    assert {kind for kind in OUTCOME_OF if activity_name(kind).encode() not in stored} <= by_chance
    assert {"flowpost.page", "flowpost.courier"} <= set(map(record.type_of, histories))


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_carried_states_open_with_nothing_left_out(histories):
    inputs = [(each.workflow_id, [p.data for p in record.beginning(each).input.payloads]) for each in histories]
    pages = {id: msgspec.Raw(data[0]) for id, data in inputs if data}
    records = [msgspec.json.decode(data[0], type=Carried) for _, data in inputs if data[1:] == [CARRIED]]
    assert {bool(carried.parts) for carried in records} == {False, True}
    for carried in records:
        contents = {page: pages[page] for part in carried.parts for page in part}
        state, _ = carrying.unpack(carried, contents)
        assert inspection.inspect(state).id == carried.owner.id

        chunks = [base64.b64decode(bytes(pages[page])) for part in carried.parts[:1] for page in part]
        stored = b"".join(chunks) or bytes(carried.state)
        read = msgspec.json.encode(msgspec.json.decode(stored, type=State))
        assert is_within(json.loads(stored), json.loads(read))


def test_a_state_of_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(RuntimeError, match=f"format {FORMAT + 1}. Upgrade flowpost"):
        Engine.resume(Carried(FORMAT + 1, Target("a"), msgspec.Raw(b'["of another shape"]')))


@pytest.mark.parametrize("kind", ["publish", "a kind that is yet to come"])
def test_a_batch_of_a_newer_format_asks_for_an_upgrade(kind):
    batch = {"format": FORMAT + 1, "lane": "a", "messages": [{"id": "1", "seq": 1, "kind": kind}]}
    [message] = arrivals.read(arrivals.BATCH, [json.dumps(batch).encode()], "1", update=False).messages
    assert f"format {FORMAT + 1}. Upgrade flowpost" in message.error.message
