"""Uses every feature once on a real server, and checks each result. Every value that it sends contains WORD."""

import asyncio

import pytest
from hosts import Gate, eventually, shows

from flowpost import CallFailed, EventStatus, FlowFailed, FlowTimedOut

from .tour_flows import FLOWS, Changed, Clerk, Desk, Doomed, Flash, Hoard, Late, Note, Project, Shout

WORD = "confidential"
BULK = WORD * 20_000


async def visit_everything(host):
    gate = Gate()
    await host.deploy(*FLOWS, dependencies=[gate])
    desk = await host.start(Desk)
    await _calls(host, desk)
    await _channels(host, desk, gate)
    await _neighbours(host, desk)
    await _closing(host, desk)
    await asyncio.gather(_pages(host), _large_state(host), _group(host), _failures(host))


async def histories(host):
    """Every run on the host's task queue, pages and couriers included, once all have closed."""

    async def runs():
        queues = f"TaskQueue IN ('{host.task_queue}', 'flowpost.pages/{host.task_queue}')"
        found = [each async for each in host.temporal.list_workflows(queues)]
        types = {each.workflow_type for each in found}
        return len(types) == len(FLOWS) + 2 and all(each.close_time for each in found) and found

    found = sorted(await eventually(runs, timeout=120), key=lambda each: each.start_time)
    return [await host.temporal.get_workflow_handle(each.id, run_id=each.run_id).fetch_history() for each in found]


async def _calls(host, desk):
    async with desk.watch(Flash, Changed) as seen:
        assert await desk.call(Desk.slowly, WORD) == WORD
        assert [await anext(seen), await anext(seen)] == [Flash(text=WORD), Changed(text=WORD)]
    assert await desk.get_notifications(Changed) == [Changed(text=WORD)]
    for status in (EventStatus.CONSUMED, EventStatus.DUPLICATED):
        answer = await desk.request(Shout(text=WORD), id=WORD)
        assert (answer.status, answer.response) == (status, WORD.upper())
    with pytest.raises(CallFailed, match=WORD):
        await desk.call(Desk.refuse, WORD)
    raw = host.temporal.get_workflow_handle(desk.id)
    assert (await raw.execute_update("Shout", {"text": WORD}))["response"] == WORD.upper()
    with pytest.raises(Exception, match="update failed") as raised:
        await raw.execute_update("refuse", WORD)
    assert WORD in raised.value.cause.message


async def _channels(host, desk, gate):
    async with desk.watch(Desk.echoes) as echoes:
        await desk.feed(Desk.lines, WORD)
        for _ in range(3):
            await desk.stream(Desk.lines, WORD)
        await desk.checkpoint()
        assert [(await anext(echoes)).value for _ in range(4)] == [WORD] * 4
    await desk.publish(Desk.keyed["a"], WORD)
    await shows(desk, lambda view: view.attributes["latest"], {"a": WORD})

    await host.signal(desk, "pile", {"not": WORD})
    [letter] = await eventually(desk.dead_letters)
    await desk.redrive(letter.id)
    await eventually(desk.dead_letters)
    await desk.discard(letter.id)

    await desk.call(Desk.begin_holding, WORD)
    await gate.reached()
    await host.continue_as_new(desk)
    await desk.call(Desk.let_go)
    assert await desk.call(Desk.clear) == WORD


async def _neighbours(host, desk):
    clerk = host.flow(Clerk)
    await clerk.start()
    await clerk.call(Clerk.follow, desk.id)
    await shows(clerk, lambda view: view.attributes["heard"], [WORD])
    await clerk.call(Clerk.repeat, desk.id)
    await eventually(lambda: desk.call(Desk.noted), [WORD] * 3)
    await clerk.stop()


async def _closing(host, desk):
    async with desk.watch(Flash) as flashes:
        await desk.stop()
        assert [each async for each in flashes] == [Flash(text=WORD)]
    late = await host.start(Late, WORD, "Desk-late")
    assert await late.result() == WORD


async def _pages(host):
    desk = await host.start(Desk, name="paged")
    await desk.send(Note(text=WORD))
    await host.start(Late, WORD, "paged-late")
    ids = [await desk.publish(Desk.pile, BULK) for _ in range(9)]
    await shows(desk, lambda view: view.channels["pile"] == 9 and view.state_bytes < 7 * len(BULK))
    await desk.delete_message(Desk.pile, ids.pop(4))
    assert [(each.id, each.value) for each in await desk.pending_messages(Desk.pile)] == [(id, BULK) for id in ids]
    await desk.stop()


async def _large_state(host):
    hoard = await host.start(Hoard)
    for _ in range(2):
        await hoard.call(Hoard.grow, BULK)
    await host.continue_as_new(hoard)
    assert (await hoard.inspect()).step_count == 8
    await hoard.stop()


async def _group(host):
    project = await host.start(Project)
    await shows(project, lambda view: view.steps)
    assert (await project.send(Note(text=WORD))).status == EventStatus.FORWARDED
    assert await project.result() == [WORD, WORD]


async def _failures(host):
    with pytest.raises(FlowFailed, match=WORD):
        await (await host.start(Doomed, WORD)).result()
    with pytest.raises(FlowTimedOut):
        await (await host.start(Clerk, name="hurried", timeout=0.5)).result()
