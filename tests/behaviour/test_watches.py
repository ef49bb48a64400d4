"""Watches and streams: clients follow a flow's notifications, and the flow knows nothing of it."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from commandline import Terminal
from desk import (
    Alert,
    Desk,
    Do,
    News,
    Price,
    Progress,
    desks,
    first,
    publish,
    rest,
    script,
    texts,
)
from hosts import Gate, eventually
from temporalio.client import Client as TemporalClient

from flowpost import (
    Client,
    Decision,
    Flow,
    FlowNotFound,
    FlowStopped,
    InvalidValue,
    Retry,
    Stream,
    UsageError,
    WatchLagged,
    force_complete,
    graceful_complete,
    rpc,
    step,
)
from flowpost.model import limits


class Chat(Flow[None, str]):
    tokens = Stream(str)

    @rpc
    def ask(self) -> None:
        self.context.start(self.answer)

    @rpc
    def misuse(self) -> None:
        self.tokens.write(7)

    @step(retry=Retry(initial_interval=0.01))
    async def answer(self) -> Decision:
        self.tokens.write("Hel")
        await self.context.get(Gate).wait()
        if self.context.attempt == 1:
            raise RuntimeError("the model hung up")
        self.tokens.write("lo")
        return graceful_complete("Hello")


def readers():
    return {task for task in asyncio.all_tasks() if "Watches" in task.get_coro().__qualname__}


async def test_a_watch_yields_the_retained_value_and_then_its_type_in_order(host):
    _, desk = await desks(host, "a")
    await publish(desk, Price(text="replaced"), Price(text="retained"), Alert(text="history"))
    async with desk.watch(Price) as prices, desk.watch(Alert) as alerts:
        await publish(desk, Price(text="1"), News(text="other"), Price(text="2"), Alert(text="live"))
        assert await first(prices, 3) == [Price(text="retained"), Price(text="1"), Price(text="2")]
        assert await first(alerts, 1) == [Alert(text="live")]


async def test_a_watch_that_is_not_entered_says_so(flow_host):
    watch = flow_host.flow(Chat, "chat").watch()
    with pytest.raises(UsageError, match=r"entered first: async with flow\.watch"):
        aiter(watch)
    with pytest.raises(UsageError, match="entered first"):
        await watch


async def test_a_watch_ends_with_its_block_and_leaves_nothing_behind(host):
    _, desk = await desks(host, "a")
    await publish(desk, Price(text="1"))
    before, others = await desk.inspect(), readers()
    async with desk.watch(Price, since=host.now()) as watch:
        assert len(readers() - others) == 1
    assert await desk.inspect() == before
    await publish(desk, Price(text="2"), News(text="unwatched"))
    assert await rest(watch) == []
    await eventually(lambda: readers() - others, set())
    async with desk.watch(Price, News) as again:
        await publish(desk, News(text="3"))
        assert texts(await first(again, 2)) == ["2", "3"]


async def test_a_watcher_whose_process_is_killed_leaves_nothing_behind(temporal, server, tmp_path):
    _, desk = await desks(temporal, "a")
    await publish(desk, Price(text="retained"))
    before = await desk.inspect()
    with Terminal(server, tmp_path) as terminal:
        watcher = await asyncio.to_thread(terminal.start, "watch", desk.id, "--since", "1h", ready="retained")
        watcher.kill()
    assert await desk.inspect() == before
    await publish(desk, Price(text="unwatched"))
    view = await desk.inspect()
    assert (view.outbox, view.subscriptions, view.dead_letters) == ([], [], [])


async def test_a_watcher_that_leaves_does_not_end_another(host):
    _, desk = await desks(host, "a")
    async with AsyncExitStack() as leaving:
        await leaving.enter_async_context(desk.watch(News))
        async with desk.watch(News) as staying:
            await leaving.aclose()
            await publish(desk, News(text="x"))
            assert texts(await first(staying, 1)) == ["x"]


async def test_watchers_that_join_while_it_is_published_replay_with_no_gap_or_repeat(host):
    _, desk = await desks(host, "a")
    began, expected, watchers = host.now(), [str(n) for n in range(12)], []

    async def follow(handle):
        async with handle.watch(Alert, since=began) as watch:
            return texts(await rest(watch))

    for n, text in enumerate(expected):
        watchers.append(asyncio.create_task(follow(desk if n % 2 else host.new_client().flow(Desk, desk.id))))
        await publish(desk, Alert(text=text))
        if n == 5:
            await host.ask_to_continue(desk)
    await desk.stop()
    assert await asyncio.gather(*watchers) == [expected] * 12


@pytest.mark.parametrize("how", ["completed", "stopped"])
async def test_a_watch_follows_continue_as_new_and_gets_the_last_notifications(host, how):
    door, desk = await desks(host, "a")
    door.farewells[desk.id] = lambda flow: flow.context.publish_many([Progress(text="3"), News(text="4")])
    async with desk.watch(News, Progress) as watch:
        await publish(desk, News(text="1"))
        await host.continue_as_new(desk)
        closing = force_complete() if how == "completed" else None
        await desk.send(Do(script=script(lambda flow: (flow.context.publish(News(text="2")), closing)[1])))
        if how == "stopped":
            await desk.stop()
        assert texts(await rest(watch)) == ["1", "2", "3", "4"]


async def test_a_watch_ends_when_its_flow_is_terminated(host):
    _, desk = await desks(host, "a")
    async with desk.watch(News) as watch:
        await host.terminate(desk)
        assert await rest(watch) == []


async def test_a_watch_of_a_closed_flow_gives_what_is_kept_and_one_of_a_missing_flow_fails(host):
    _, desk = await desks(host, "a")
    await publish(desk, Price(text="kept"))
    await desk.stop()
    with pytest.raises(FlowStopped):
        await desk.result()
    async with desk.watch(Price) as watch:
        assert texts(await rest(watch)) == ["kept"]
    with pytest.raises(FlowNotFound):
        async with host.flow(Desk, "missing").watch(Price):
            pass


async def test_a_watcher_that_falls_too_far_behind_is_told_and_the_others_go_on(host):
    _, desk = await desks(host, "a")
    batch = [News(text="")] * 2_000
    async with desk.watch(News) as slow, desk.watch(News) as quick:
        for _ in range(limits.WATCH_BACKLOG // len(batch) + 1):
            await publish(desk, *batch)
            await first(quick, len(batch))
        await first(slow, limits.WATCH_BACKLOG)
        with pytest.raises(WatchLagged):
            await anext(slow)


async def test_watchers_take_no_update_slots_and_add_nothing_to_history(temporal):
    _, desk = await desks(temporal, "a")
    await publish(desk, Price(text="1"))

    async def length():
        return (await temporal.temporal.get_workflow_handle(desk.id).describe()).history_length

    async with desk.watch(Price) as settled:
        await first(settled, 1)
    before = await length()
    async with AsyncExitStack() as stack:
        watches = [
            await stack.enter_async_context(temporal.new_client().flow(Desk, desk.id).watch(Price)) for _ in range(15)
        ]
        assert await length() == before
        await publish(desk, Price(text="2"))  # Temporal admits only ten updates at a time
        assert [texts(await first(watch, 2)) for watch in watches] == [["1", "2"]] * 15
        after = await length()
    assert await length() == after


async def test_25_clients_follow_200_notifications_across_continue_as_new_and_the_close(temporal, server):
    door, desk = await desks(temporal, "a")
    expected = [str(n) for n in range(200)]
    door.farewells[desk.id] = lambda flow: flow.context.publish(News(text=expected[-1]))
    async with AsyncExitStack() as stack:
        following = []
        for _ in range(25):
            client = Client(await TemporalClient.connect(server.address), task_queue=temporal.task_queue)
            watch = await stack.enter_async_context(client.flow(Desk, desk.id).watch(News))
            following.append(asyncio.create_task(rest(watch)))
        for n, text in enumerate(expected[:-1]):
            _, count = await asyncio.gather(publish(desk, News(text=text)), desk.call(Desk.bump))
            assert count == n + 1
            if n in (60, 130):
                await temporal.ask_to_continue(desk)
        await desk.send(Do(script=script(lambda flow: force_complete())))
        assert [texts(seen) for seen in await asyncio.gather(*following)] == [expected] * 25
    assert len(await temporal.histories(desk.id)) >= 3


async def test_a_stream_is_live_and_its_items_tell_their_turn_and_attempt(host, gate):
    await host.deploy(Chat, dependencies=[gate])
    chat = await host.start(Chat)
    began = host.now()
    async with chat.watch(Chat.tokens) as tokens:
        await chat.call(Chat.ask)
        items = await first(tokens, 1)
        gate.open()
        items += await rest(tokens)
    assert [(item.value, item.attempt) for item in items] == [("Hel", 1), ("Hel", 2), ("lo", 2)]
    assert len({item.turn for item in items}) == 1
    assert await chat.get_notifications(since=began) == []


async def test_a_stream_refuses_an_item_of_the_wrong_type(host):
    await host.deploy(Chat)
    chat = await host.start(Chat)
    with pytest.raises(InvalidValue, match="tokens"):
        await chat.call(Chat.misuse)
