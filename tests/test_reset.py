"""A reset with the Temporal CLI repeats some work, and never mistakes a new message for a repeat."""

import asyncio

import pytest
from hosts import eventually, shows
from pydantic import BaseModel

from flowpost import Attribute, Channel, Decision, Flow, go_to, on, query, rpc, step


class Entry(BaseModel):
    text: str


class Receiver(Flow):
    lines = Channel(str)
    seen = Attribute(list[str], default=[])

    @on
    def entry(self, entry: Entry) -> None:
        self.seen.append(entry.text)

    @query
    def entries(self) -> list[str]:
        return self.seen


class Sender(Flow):
    staged = Channel(str)
    awaited = Channel(str)

    def receiver(self):
        return self.context.locate(Receiver, self.context.flow_id.replace("Sender", "Receiver"))

    @step(start=True, wait_for=staged.for_one() | awaited.for_one())
    async def relay(self) -> Decision:
        for text in self.staged.results:
            self.receiver().stage_send(Entry(text=text))
        for text in self.awaited.results:
            await self.receiver().send(Entry(text=text))
        return go_to(self.relay)

    @rpc
    def stage(self, text: str) -> None:
        self.receiver().stage_send(Entry(text=text))


@pytest.fixture
async def pair(temporal):
    await temporal.deploy(Sender, Receiver)
    return await temporal.start(Sender), await temporal.start(Receiver)


@pytest.fixture
def reset(server):
    async def reset(flow, *options):
        arguments = ["workflow", "reset", "--workflow-id", flow.id, "--reason", "test", *options]
        cli = await asyncio.create_subprocess_exec(server.binary, *arguments, env=server.environment())
        assert await cli.wait() == 0

    return reset


async def latest_task(temporal, flow):
    """The options for a reset to the flow's present state, which a call that changes nothing marks."""
    await flow.checkpoint()
    events = (await temporal.histories(flow.id))[-1].events
    last = max(event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes"))
    return "--event-id", str(last)


async def arrives(receiver, text):
    async def entries():
        found = await receiver.call(Receiver.entries)
        return text in found and found

    return await eventually(entries)


@pytest.mark.parametrize("way", ["staged", "awaited"])
@pytest.mark.parametrize("point", ["start", "middle"])
async def test_a_sender_that_is_reset_loses_no_new_send(temporal, pair, reset, way, point):
    sender, receiver = pair
    channel = getattr(Sender, way)
    await sender.checkpoint()  # so that the first task holds no message
    await sender.publish(channel, "a")
    await arrives(receiver, "a")
    await shows(sender, lambda view: not view.outbox and view.steps[0].state == "waiting")
    options = await latest_task(temporal, sender) if point == "middle" else ("--type", "FirstWorkflowTask")
    for text in "bc":
        await sender.publish(channel, text)
    await arrives(receiver, "c")

    await reset(sender, *options, "--reapply-exclude", "All")
    for text in "xyz":
        await sender.publish(channel, text)
    await eventually(lambda: receiver.call(Receiver.entries), list("abcxyz"))


async def test_a_sender_that_is_reset_stages_its_sends_again(temporal, pair, reset):
    sender, receiver = pair
    point = await latest_task(temporal, sender)
    await sender.publish(Sender.staged, "a")
    await arrives(receiver, "a")
    await sender.call(Sender.stage, "b")
    await arrives(receiver, "b")

    await reset(sender, *point)
    await shows(receiver, lambda view: sorted(view.attributes["seen"]), list("aabb"))
    await sender.call(Sender.stage, "c")
    assert sorted(await arrives(receiver, "c")) == list("aabbc")


@pytest.mark.parametrize(("exclude", "kept"), [((), "abc"), (("--reapply-exclude", "All"), "a")])
async def test_a_receiver_that_is_reset_loses_no_new_message(temporal, pair, reset, exclude, kept):
    sender, receiver = pair

    async def deliver(staged, sent):
        await sender.call(Sender.stage, staged)
        await arrives(receiver, staged)
        await receiver.send(Entry(text=sent))
        await receiver.publish(Receiver.lines, sent)

    await sender.call(Sender.stage, "a")
    await arrives(receiver, "a")
    point = await latest_task(temporal, receiver)
    await deliver("b", "c")
    await shows(sender, lambda view: view.outbox, [])

    await reset(receiver, *point, *exclude)
    await deliver("x", "y")
    assert await receiver.call(Receiver.entries) == [*kept, "x", "y"]
    assert [message.value for message in await receiver.pending_messages(Receiver.lines)] == [*kept[2:], "y"]


async def test_a_reset_brings_back_a_backlog_whose_pages_were_released(temporal, pair, reset):
    _, receiver = pair
    ids = [await receiver.publish(Receiver.lines, "x" * 200_000) for _ in range(10)]
    await shows(receiver, lambda view: view.channels["lines"] == 10 and view.state_bytes < 1_500_000)
    point = await latest_task(temporal, receiver)
    for id in ids:
        await receiver.delete_message(Receiver.lines, id)

    await reset(receiver, *point, "--reapply-exclude", "All")
    await receiver.delete_message(Receiver.lines, ids.pop(4))
    assert [message.id for message in await receiver.pending_messages(Receiver.lines)] == ids
