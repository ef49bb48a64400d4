"""Events, notifications, groups and streaming, driven by the stock Temporal CLI."""

import asyncio
import json

import pytest
from checkout import CODE, Checkout, Receipt
from commandline import Terminal
from desk import Price, desks, gets, publish
from hosts import shows, states
from readings import Sensor
from relatives import attribute_becomes


@pytest.fixture
def cli(server, tmp_path):
    """Runs `temporal workflow VERB` on a flow, and gives what it prints as JSON."""

    async def cli(verb, flow, name, *inputs):
        command = ["temporal", "workflow", *verb.split(), "-w", flow.id, "--name", name, "-o", "json"]
        command += [word for each in inputs for word in ("--input", json.dumps(each))]
        done = await asyncio.to_thread(Terminal(server, tmp_path).run, command)
        return None if verb == "signal" else json.loads(done.stdout)

    return cli


@pytest.fixture
def update(cli):
    async def update(*arguments):
        return (await cli("update execute", *arguments))["result"]

    return update


async def test_an_event_sent_by_update_answers_with_its_status(temporal, cli, update):
    door, desk = await desks(temporal, "a")
    for status in "consumed", "duplicated":
        assert await update(desk, "Add", {"amount": 2}, {"id": "r"}) == {"status": status, "response": 2}
    invalid = await update(desk, "Note", {"text": 1})
    assert (invalid["status"], invalid["fields"]) == ("invalid", ["text"])
    door.failing.add("bad")
    failed = await update(desk, "Note", {"text": "bad"})
    assert (failed["status"], failed["error"]) == ("failed", "RuntimeError: no room for bad")
    await cli("signal", desk, "Note", {"text": "good"})
    await gets(desk, "good")
    assert await desk.dead_letters() == []


async def test_retained_notifications_are_read_by_query(temporal, cli):
    _, desk = await desks(temporal, "a")
    await publish(desk, Price(text="old"), Price(text="new"))
    [log] = (await cli("query", desk, "flowpost.notifications"))["queryResult"]
    assert [(each["name"], each["value"]) for each in log["notifications"]] == [("Price", {"text": "new"})]


async def test_events_are_forwarded_through_a_group_unless_the_option_says_not_to(temporal, update):
    await temporal.deploy(Checkout)
    checkout, card = await temporal.start(Checkout), {"last_digits": "4242"}
    answers = [
        await update(checkout, "AddItem", {"name": "tea", "cents": 400}),
        await update(checkout, "CheckOut"),
        await update(checkout, "UseCard", card, {"no_forwarding": True}),
        await update(checkout, "UseCard", card),
        await update(checkout, "EnterCode", {"code": CODE}),
    ]
    assert [each["status"] for each in answers] == ["consumed", "consumed", "not_consumed", "forwarded", "forwarded"]
    assert await checkout.result() == Receipt(cents=400, card="4242")


async def test_inputs_are_fed_streamed_and_checkpointed(temporal, update):
    await temporal.deploy(Sensor)
    sensor = await temporal.start(Sensor)
    await shows(sensor, states, [("measure", "waiting")])
    [published] = await update(sensor, "flowpost.feed", {"channel": "readings", "value": 1.0})
    assert (published["name"], published["value"]["count"]) == ("Figures", 1)
    for reading in 2.0, 3.0:
        await update(sensor, "flowpost.stream", {"channel": "readings", "value": reading})
    await update(sensor, "flowpost.checkpoint")
    await attribute_becomes(sensor, "count", 3)
