"""The spans and metrics of a worker process, as an OTLP receiver gets them."""

import asyncio

import pytest
from commandline import CliFlow
from hosts import eventually, shows
from traced_flows import Failing, Host, News, Node, Parent, Ping, Relay
from traced_worker import callers_span, handles
from traced_worker import worker as worker
from traces import total

from flowpost import EventStatus, FlowpostError


async def test_a_turn_is_one_span_and_a_query_is_none(worker):
    node = await worker.node()
    await node.call(Node.mend)
    sent = await node.send(Ping())
    assert await node.call(Node.count) == 1
    spans = await worker.spans(node)
    assert spans.names == ["Node", "Node.begin", "Node.mend", "Node.ping", "work"]
    assert spans.is_one_whole_trace()
    assert [spans.one(f"Node.{name}").attributes["flowpost.turn.kind"] for name in ("begin", "mend")] == ["step", "rpc"]
    assert spans.one("Node.ping").kind == "CONSUMER"
    assert spans.one("Node.ping").attributes == {
        "flowpost.flow.id": node.id,
        "flowpost.flow.type": "Node",
        "flowpost.turn.kind": "event",
        "flowpost.turn.attempt": 1,
        "flowpost.turn.status": "ok",
        "messaging.system": "flowpost",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "Ping",
        "messaging.message.id": sent.id,
    }


async def test_each_failed_attempt_is_a_span_with_its_exception(worker):
    flow = await worker.start(Failing)
    assert await flow.result() == "gave up"
    spans = await worker.spans(flow)
    attempts = spans.named("Failing.charge")
    assert [span.attributes["flowpost.turn.attempt"] for span in attempts] == [1, 2]
    for span in attempts:
        assert span.error == "ConnectionError: the bank is offline"
        assert span.attributes["flowpost.turn.status"] == "failed"
        assert span.attributes["flowpost.timer_fired"] is True
        [exception] = span.events
        assert exception["exception.type"] == "ConnectionError"
        assert "in charge" in exception["exception.stacktrace"]
    assert spans.one("Failing.give_up").attributes["flowpost.turn.status"] == "ok"
    assert spans.is_one_whole_trace()


async def test_a_handlers_own_spans_nest_under_its_turn(worker):
    node = await worker.node()
    await node.send(Ping())
    await node.send(News())
    spans = await worker.spans(node)
    assert [spans.lineage(span) for span in spans.named("work")] == [
        ["Node", "Node.ping", "work"],
        ["Node", "Node.news", "work"],
    ]


async def test_context_follows_a_publish_and_a_send_to_the_same_flow(worker):
    node = await worker.node()
    await node.call(Node.echo, "a")
    await handles(node, 2)
    spans = await worker.spans(node)
    assert spans.path("Node.keyed") == ["Node", "Node.echo", "send by_key", "Node.keyed"]
    assert spans.path("Node.ping") == ["Node", "Node.echo", "send Ping", "Node.ping"]


async def test_a_step_is_the_child_of_its_first_message_and_links_to_its_other_causes(worker):
    node = await worker.node()
    with callers_span() as first:
        await node.publish(Node.pairs, "a")
    with callers_span() as second:
        await node.publish(Node.pairs, "b")
    await handles(node, 1)
    spans = await worker.spans(node)
    pair = spans.one("Node.pair")
    assert (pair.parent, pair.links) == (first, [second, spans.one("Node.begin").id])
    assert pair.attributes["messaging.batch.message_count"] == 2
    assert "pairs" in pair.attributes["flowpost.waited_for"]


async def test_context_follows_a_staged_send_and_an_awaited_call(worker):
    source, target = await worker.node(), await worker.node()
    await source.call(Node.stage, Relay(to=target.id))
    await source.call(Node.call_on, target.id)
    spans = await worker.spans(source, target)
    assert spans.path("Node.ping") == ["Node", "Node.stage", "stage Ping", "deliver Ping", "Node.ping"]
    assert spans.path("Node.mend") == ["Node", "Node.call_on", "call mend", "Node.mend"]
    along = [spans.one(name) for name in ("stage Ping", "deliver Ping", "Node.ping")]
    assert [(span.kind, span.attributes["messaging.operation.type"]) for span in along] == [
        ("PRODUCER", "create"),
        ("PRODUCER", "send"),
        ("CONSUMER", "process"),
    ]
    assert len({span.attributes["messaging.message.id"] for span in along}) == 1


async def test_context_follows_a_notification_to_present_and_later_subscribers(worker):
    publisher, early, late = await worker.node(), await worker.node(), await worker.node()
    await early.call(Node.follow, publisher.id)
    await publisher.call(Node.announce, Relay(to=""))
    await late.call(Node.follow, publisher.id)
    for subscriber in (early, late):
        await handles(subscriber, 1)
        spans = await worker.spans(publisher, subscriber)
        assert spans.path("Node.news") == ["Node", "Node.announce", "publish News", "deliver News", "Node.news"]


async def test_context_follows_a_forwarded_event(worker):
    host = await worker.start(Host)
    [child] = await shows(host, lambda view: view.steps and view.steps[0].flows)
    with callers_span() as caller:
        assert (await host.send(Ping())).status == EventStatus.FORWARDED
    spans = await worker.spans(host, worker.client.flow(Node, child))
    assert spans.path("Node.ping") == [caller, "deliver Ping", "Node.ping"]
    assert spans.path("Node") == ["Host", "Node"]


async def test_a_sub_flow_runs_in_its_parents_trace(worker):
    parent = await worker.start(Parent, "a")
    await parent.result()
    trace = (await worker.spans(parent)).one("Parent").trace
    spans = worker.receiver.spans.of_trace(trace)
    assert spans.is_one_whole_trace()
    assert spans.path("Child.answer") == ["Parent", "Parent.prepare", "Child", "Child.answer"]
    assert spans.path("Parent.collect") == ["Parent", "Parent.prepare", "Child", "Parent.collect"]
    assert spans.one("Parent.tidy").attributes["flowpost.turn.kind"] == "close"


async def test_each_streamed_turn_is_a_span_under_its_own_input(worker):
    node, callers = await worker.node(), []

    async def stream(number):
        with callers_span() as caller:
            callers.append(caller)
            await node.stream(Node.ticks, number)

    await asyncio.gather(*map(stream, range(20)))
    await handles(node, 20)
    assert sorted(span.parent for span in (await worker.spans(node)).named("Node.tick")) == sorted(callers)


async def test_a_flow_started_in_a_callers_span_continues_that_trace(worker):
    with callers_span() as caller:
        node = await worker.node()
    await worker.signal(node, "Ping", {})
    await handles(node, 1)
    assert (await worker.spans(node)).path("Node.ping") == [caller, "Node", "Node.ping"]


async def test_a_callers_decision_not_to_sample_holds_across_flows(worker):
    source, target = await worker.node(), await worker.node()
    with callers_span(sampled=False):
        await source.call(Node.stage, Relay(to=target.id))
    await handles(target, 1)
    assert set((await worker.spans(source, target)).names) == {"Node", "Node.begin"}


async def test_the_traceparent_option_of_the_cli_is_the_turns_parent(worker):
    node = CliFlow(worker.terminal, "Node", worker.task_queue).start()
    node.update("Ping", {}, {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    ping = (await worker.spans(worker.client.flow(Node, node.id))).one("Node.ping")
    assert (ping.trace, ping.parent) == ("a" * 32, "b" * 16)


async def test_continue_as_new_starts_a_linked_trace_and_a_message_keeps_its_own(worker):
    node = await worker.node()
    with callers_span() as caller:
        await node.publish(Node.pairs, "before")
    await worker.continue_as_new(node)
    await node.publish(Node.pairs, "after")
    await node.send(Ping())
    await handles(node, 2)
    spans = await worker.spans(node)
    first, second = spans.one("Node"), spans.one("Node (continued)")
    assert (second.parent, second.links) == ("", [first.id])
    assert second.trace != first.trace
    assert spans.path("Node.ping") == ["Node (continued)", "Node.ping"]
    assert (spans.one("Node.pair").parent, spans.one("Node.pair").links) == (caller, [second.id])


async def test_replay_emits_nothing(worker):
    node = await worker.node()
    await node.call(Node.stage, Relay(to=node.id))
    await node.call(Node.echo, "a")
    await handles(node, 3)
    before = await worker.spans(node)
    worker.process.terminate()
    worker.process.wait(60)
    worker.launch()
    await node.call(Node.mend)
    after = await worker.spans(node)
    assert after.names == sorted([*before.names, "Node.mend"])
    assert after.is_one_whole_trace()
    assert total(await worker.measure(), "flowpost.turns", type="Node") == 1


async def test_metrics_count_by_flow_type_and_handler(worker):
    source, target = await worker.node(), await worker.node()
    before = await worker.measure()
    await source.call(Node.stage_flaky, target.id)
    await shows(source, lambda view: view.outbox and view.outbox[0].error)
    await target.call(Node.mend)
    await worker.signal(target, "nothing", 1)
    await handles(target, 1)
    await eventually(lambda: "dead letter" in worker.process.said())
    deliveries = (await worker.spans(source, target)).named("deliver Flaky")
    after = await worker.measure()

    def grown(metric, **labels):
        return total(after, metric, type="Node", **labels) - total(before, metric, type="Node", **labels)

    failures = len(deliveries) - 1
    assert failures >= 1
    assert [span.error for span in deliveries] == ["ConnectionError: the printer is offline"] * failures + [""]
    assert grown("flowpost.turns", handler="flaky", status="failed") == failures
    assert grown("flowpost.turns", handler="flaky", status="ok") == 1
    assert grown("flowpost.turn.duration", handler="flaky") == failures + 1
    assert grown("flowpost.turn.queued", handler="mend") == 1
    assert grown("flowpost.delivery.retries") == failures
    assert grown("flowpost.dead_letters") == 1
    assert worker.name not in repr(after)  # a part of every flow's id


async def test_a_burst_of_turns_loses_no_span_and_no_measurement(worker):
    node, before = await worker.node(), await worker.measure()
    await asyncio.gather(*(node.call(Node.mend) for _ in range(1_500)))
    assert len((await worker.spans(node)).named("Node.mend")) == 1_500

    async def grown():
        after, names = await worker.measure(), ["flowpost.turns", "flowpost.turn.duration", "flowpost.turn.queued"]
        return [total(after, name, handler="mend") - total(before, name, handler="mend") for name in names]

    await eventually(grown, [1_500] * 3)


async def test_no_payload_reaches_a_span_a_metric_or_the_log(worker):
    secret = "hunter2"
    source, target, closed = await worker.node(), await worker.node(), await worker.start(Parent, secret)
    assert await closed.result() == secret
    await target.call(Node.follow, source.id)
    await source.call(Node.announce, Relay(to="", text=secret))
    await source.call(Node.stage, Relay(to=target.id, text=secret))
    await source.call(Node.stage, Relay(to=closed.id, text=secret))
    await asyncio.gather(*(source.call(Node.echo, secret) for _ in range(3)))
    with pytest.raises(FlowpostError):
        await source.call(Node.parse, secret)
    for name, *inputs in [("ticks", secret), ("Ping", [secret]), ("unknown", secret), ("pairs", secret, secret, 3)]:
        await worker.signal(source, name, *inputs)
    await shows(source, lambda view: view.dead_letter_count, 5)
    await handles(source, 6)
    await handles(target, 2)
    assert (await worker.spans(source, target)).one("Node.parse").error
    await worker.measure()
    assert "Node.parse" in worker.process.said()
    assert secret not in worker.process.said()
    assert secret.encode() not in b"".join(worker.receiver.raw)
