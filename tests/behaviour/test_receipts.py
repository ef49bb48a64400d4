"""A message with a known id takes effect once."""

import asyncio

import pytest
from desk import Account, Add, Desk, Note, desks, drained, gets, stage, turn, with_first_update
from hosts import InMemory, eventually, shows
from temporalio.service import RPCError, RPCStatusCode

from flowpost import CallTimeout, Client, EventStatus
from flowpost.model import limits

CONSUMED, DUPLICATED = EventStatus.CONSUMED, EventStatus.DUPLICATED


async def test_a_request_repeated_at_the_same_time_takes_effect_once(host):
    door, desk = await desks(host, "a")
    handles = [desk, desk, desk, *(host.new_client().flow(Desk, desk.id) for _ in range(4))]
    replies = await asyncio.gather(*(handle.request(Add(amount=5), id="r") for handle in handles))
    assert [reply.response for reply in replies] == [5] * 7
    assert sorted(reply.status for reply in replies) == [CONSUMED] + [DUPLICATED] * 6
    assert len(set(door.keys["add"])) == 1
    assert (await desk.request(Add())).response == 6


async def test_a_request_repeated_after_a_timeout_takes_effect_once(host):
    door, desk = await desks(host, "a")
    gate = door.hold("add")
    while not gate.arrivals:
        with pytest.raises(CallTimeout):
            await desk.request(Add(amount=5), id="r", timeout=0.3)
    repeat = asyncio.create_task(desk.request(Add(amount=5), id="r"))
    await shows(desk, lambda view: view.call_running)
    gate.open()
    for reply in await repeat, await desk.request(Add(amount=5), id="r"):
        assert (reply.status, reply.response) == (DUPLICATED, 5)
    assert (await desk.request(Add())).response == 6


async def test_a_request_repeated_after_continue_as_new_gives_the_first_response(host):
    _, desk = await desks(host, "a")
    assert (await desk.request(Add(amount=5), id="r")).response == 5
    assert (await desk.request(Add())).response == 6
    await host.continue_as_new(desk)
    reply = await host.new_client().flow(Desk, desk.id).request(Add(amount=5), id="r")
    assert (reply.id, reply.status, reply.response) == ("r", DUPLICATED, 5)
    assert (await desk.request(Add())).response == 7


async def test_a_request_that_is_running_across_continue_as_new_takes_effect_once(host):
    door, desk = await desks(host, "a")
    gate = door.hold("add")
    original = asyncio.create_task(desk.request(Add(amount=5), id="r"))
    await gate.reached()
    await host.continue_as_new(desk)
    repeat = asyncio.create_task(host.new_client().flow(Desk, desk.id).request(Add(amount=5), id="r"))
    gate.open()
    assert [(r.status, r.response) for r in (await original, await repeat)] == [(CONSUMED, 5), (DUPLICATED, 5)]
    assert (await desk.request(Add())).response == 6


async def test_a_request_whose_worker_is_lost_in_mid_turn_takes_effect_once(temporal):
    door, desk = await desks(temporal, "a")
    assert (await desk.request(Add(), id="before")).response == 1
    gate = door.hold("add")
    running = asyncio.create_task(desk.request(Add(amount=5), id="r"))
    await gate.reached()
    await temporal.deploy(Desk, Account, dependencies=[door])
    await gate.reached(2)
    gate.open()
    assert ((await running).status, (await running).response) == (CONSUMED, 6)
    assert (await desk.request(Add(amount=5), id="r")).response == 6
    assert (await desk.request(Add(), id="before")).response == 1
    assert (await desk.request(Add())).response == 7


async def test_a_repeated_rpc_and_a_repeated_publish_take_effect_once(host):
    _, desk = await desks(host, "a")
    for _ in range(2):
        assert await desk.call(Desk.bump, id="c") == 1
        assert await desk.publish(Desk.tray, "once", id="p") == "p"
        await host.continue_as_new(desk)
    assert await desk.call(Desk.bump) == 2
    assert [(each.id, each.value) for each in await desk.pending_messages(Desk.tray)] == [("p", "once")]


async def test_a_raw_signal_and_a_send_share_their_ids(host):
    _, desk = await desks(host, "a")
    for _ in range(2):
        await host.signal(desk, "Note", {"text": "raw"}, {"id": "n"})
    assert (await desk.send(Note(text="typed"), id="n")).status == DUPLICATED
    assert await desk.call(Desk.read) == ["raw"]


async def test_a_failed_turn_leaves_no_receipt(host):
    door, desk = await desks(host, "a")
    door.failing.add("add")
    assert (await desk.request(Add(), id="r")).status == EventStatus.FAILED
    door.failing.clear()
    reply = await desk.request(Add(), id="r")
    assert (reply.status, reply.response) == (CONSUMED, 1)


async def test_messages_with_no_id_are_never_taken_for_repeats(host):
    _, desk = await desks(host, "a")
    assert [(await desk.request(Add())).response for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("id", [None, "r"])
async def test_the_retry_of_a_call_whose_answer_was_lost_gets_the_first_status(temporal, id):
    door, desk = await desks(temporal, "a")

    async def lose_the_answer(send):
        await (await send()).result()
        await temporal.continue_as_new(desk)
        raise RPCError("the connection broke", RPCStatusCode.UNAVAILABLE, b"")

    client = Client(with_first_update(temporal.temporal, desk.id, lose_the_answer), task_queue=temporal.task_queue)
    reply = await client.flow(Desk, desk.id).request(Add(), id=id)
    assert (reply.status, reply.response, len(door.keys["add"])) == (CONSUMED, 1, 1)
    assert (await desk.inspect()).runs == 2


async def test_a_receipt_lasts_for_the_stated_time():
    host = InMemory()
    _, desk = await desks(host, "a")
    await desk.request(Add(), id="r")
    await host.sleep(limits.RECEIPT_SECONDS - 600)
    assert (await desk.request(Add(), id="r")).status == DUPLICATED
    await host.sleep(601)
    assert (await desk.request(Add(), id="r")).response == 2
    await host.close()


async def test_receipts_are_bounded_in_number_but_an_outbox_needs_none(temporal):
    answered, lose = asyncio.Event(), asyncio.Event()

    async def lose_the_answer(send):
        await (await send()).result()
        answered.set()
        await lose.wait()
        raise RPCError("the connection broke", RPCStatusCode.UNAVAILABLE, b"")

    temporal.temporal = with_first_update(temporal.temporal, temporal.id("target"), lose_the_answer)
    _, source, target = await desks(temporal, "source", "target")
    await turn(source, lambda flow: stage(flow, target, "staged"))
    await eventually(answered.is_set)
    await target.call(Desk.bump, id="oldest")
    await asyncio.gather(*(target.publish(Desk.tray, "", id=str(n)) for n in range(limits.RECEIPTS - 1)))
    assert await target.call(Desk.bump, id="oldest") == 1
    await target.publish(Desk.tray, "", id="one too many")
    assert await target.call(Desk.bump, id="oldest") == 2
    lose.set()
    await drained(source)
    await gets(target, "staged")
