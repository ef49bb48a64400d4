"""NoTracing, as an OTLP receiver sees it."""

import asyncio

import pytest
from commandline import CliFlow
from hosts import shows
from traced_flows import Child, Heartbeat, Host, News, Node, Ping, Relay
from traced_worker import callers_span, handles
from traced_worker import worker as worker
from traces import total

from flowpost import NoTracing

METRICS = ("flowpost.turns", "flowpost.turn.duration", "flowpost.turn.queued")
OPENING = ["Node", "Node.begin"]


@pytest.fixture
async def counted(worker):
    """The turns of each handler since the test began, on which all the execution metrics must agree."""
    await worker.spans()
    before = await worker.measure()

    async def count(*handlers):
        after = await worker.measure()
        grown = [[total(after, m, handler=h) - total(before, m, handler=h) for h in handlers] for m in METRICS]
        assert grown[0] == grown[1] == grown[2]
        return grown[0]

    return count


async def test_the_type_and_the_header_leave_nothing_beside_a_traced_neighbour_in_their_batch(worker, counted):
    node = await worker.node()
    await asyncio.gather(node.send(Heartbeat()), node.send(News()), node.send(Ping(), headers=[NoTracing()]))
    [history] = await worker.histories(node.id)
    assert sum(event.HasField("workflow_execution_update_accepted_event_attributes") for event in history.events) == 1
    assert await node.call(Node.count) == 3
    assert (await worker.spans(node)).names == [*OPENING, "Node.news", "work"]
    assert await counted("heartbeat", "news", "ping") == [0, 1, 0]


async def test_the_cli_option_and_the_type_leave_nothing_beside_a_traced_neighbour_in_their_batch(worker, counted):
    node = CliFlow(worker.terminal, "Node", worker.task_queue)
    worker.process.terminate()  # so that the signals wait, and are handled together
    worker.process.wait(60)
    node.start()
    node.signal("Ping", {}, {"no_tracing": True})
    node.signal("News", {})
    node.signal("Heartbeat", {})
    worker.launch()
    assert node.update("Ping", {}, {"no_tracing": True})["status"] == "consumed"
    assert node.update("Heartbeat", {})["status"] == "consumed"
    handle = worker.client.flow(Node, node.id)
    await handles(handle, 5)
    await shows(handle, lambda view: view.step_count, 3)
    assert (await worker.spans(handle)).names == [*OPENING, "Node.news", "work"]
    export = await worker.measure()
    for metric in METRICS:
        assert [total(export, metric, handler=handler) for handler in ("heartbeat", "news", "ping")] == [0, 1, 0]


async def test_a_staged_send_leaves_no_span_on_its_way(worker, counted):
    source, target = await worker.node(), await worker.node()
    await source.call(Node.stage_mixed, target.id)
    await handles(target, 3)
    traced = ["Node.stage_mixed", "stage News", "deliver News", "Node.news", "work"]
    assert (await worker.spans(source, target)).names == sorted(OPENING * 2 + traced)
    assert await counted("heartbeat", "news", "ping") == [0, 1, 0]


async def test_a_notification_keeps_the_mark_for_its_subscribers(worker, counted):
    publisher, subscriber = await worker.node(), await worker.node()
    await subscriber.call(Node.follow, publisher.id)
    await publisher.call(Node.announce, Relay(to="", quietly=True))
    await handles(subscriber, 1)
    assert (await worker.spans(publisher, subscriber)).names == sorted([*OPENING * 2, "Node.announce", "Node.follow"])
    assert await counted("news") == [0]


@pytest.mark.parametrize("way", ["type", "header", "option", "type by signal", "type by update"])
async def test_a_forwarded_copy_keeps_the_mark(worker, counted, way):
    host = await worker.start(Host)
    [id] = await shows(host, lambda view: view.steps and view.steps[0].flows)
    raw = worker.temporal.get_workflow_handle(host.id)
    await {
        "type": lambda: host.send(Heartbeat()),
        "header": lambda: host.send(Ping(), headers=[NoTracing()]),
        "option": lambda: raw.execute_update("Ping", args=[{}, {"no_tracing": True}]),
        "type by signal": lambda: raw.signal("Heartbeat", {}),
        "type by update": lambda: raw.execute_update("Heartbeat", {}),
    }[way]()
    await shows(host, lambda view: not (view.outbox or view.awaiting_admission or view.calls_queued))
    child = worker.client.flow(Node, id)
    await handles(child, 1)
    assert set((await worker.spans(host, child)).names) <= {"Host", *OPENING}
    assert await counted("heartbeat", "ping") == [0, 0]


async def test_what_an_untraced_handler_sends_follows_its_own_policy(worker, counted):
    node = await worker.node()
    await node.send(Heartbeat(reply=True))
    await handles(node, 2)
    spans = await worker.spans(node)
    assert spans.path("work") == ["Node", "stage Ping", "deliver Ping", "Node.ping", "work"]
    assert await counted("heartbeat", "ping") == [0, 1]


async def test_a_step_that_consumes_only_untraced_messages_is_untraced(worker, counted):
    node = await worker.node()
    await node.publish(Node.beats, Heartbeat())
    await worker.signal(node, "beats", {})
    await handles(node, 2)
    await node.stream(Node.ticks, 1, headers=[NoTracing()])
    await handles(node, 3)
    assert (await worker.spans(node)).names == OPENING
    assert await counted("beat", "tick") == [0, 0]


async def test_a_step_with_both_kinds_of_message_is_traced_without_the_untraced_ones(worker, counted):
    node = await worker.node()
    with callers_span():
        await node.publish(Node.pairs, "a", headers=[NoTracing()])
    with callers_span() as caller:
        id = await node.publish(Node.pairs, "b")
    await handles(node, 1)
    spans = await worker.spans(node)
    pair = spans.one("Node.pair")
    assert (pair.parent, pair.links) == (caller, [spans.one("Node.begin").id])
    assert pair.attributes["messaging.message.id"] == id
    assert await counted("pair") == [1]


async def test_an_untraced_start_leaves_no_span_for_the_step_that_takes_its_input(worker, counted):
    child = await worker.start(Child, "a", headers=[NoTracing()])
    await child.result()
    assert (await worker.spans(child)).names == ["Child"]
    assert await counted("answer") == [0]
