"""How steps start, fail, are cancelled and keep time."""

import asyncio
from datetime import datetime, timedelta

import pytest
from hosts import Gate, eventually, shows, states
from pydantic import BaseModel

from flowpost import (
    Attribute,
    Channel,
    Decision,
    EventStatus,
    FinalError,
    Flow,
    FlowAlreadyStarted,
    FlowFailed,
    InvalidValue,
    Retry,
    Timer,
    dead_end,
    go_to,
    go_to_many,
    graceful_complete,
    on,
    rpc,
    step,
)

TWICE = Retry(max_attempts=2, initial_interval=0.01)


class Ping(BaseModel): ...


class Stepless(Flow[None, str]):
    @on
    def ping(self, ping: Ping) -> None: ...

    @rpc
    def finish(self) -> Decision:
        return graceful_complete("finished")


class Spent(Stepless):
    ran = Attribute(bool, default=False)

    @step(start=True)
    def begin(self) -> Decision:
        self.ran = True
        return dead_end()


@pytest.mark.parametrize("kind", [Stepless, Spent])
async def test_a_flow_with_no_step_left_serves_until_something_completes_it(host, kind):
    await host.deploy(kind)
    flow = await host.start(kind)
    await shows(flow, lambda view: view.attributes.get("ran", True))
    assert (await flow.send(Ping())).status == EventStatus.CONSUMED
    view = await flow.inspect()
    assert (view.status, view.steps) == ("open", [])
    with pytest.raises(FlowAlreadyStarted):
        await flow.start()
    await flow.call(kind.finish)
    assert await flow.result() == "finished"


class Broken(Flow[str, str]):
    @step(start=True, retry=Retry(initial_interval=0.05, max_interval=0.2))
    def work(self, text: str) -> Decision:
        raise KeyError("price")


class Fixed(Flow[str, str], name="Broken"):
    @step(start=True)
    def work(self, text: str) -> Decision:
        return graceful_complete(text)


async def test_a_failing_step_shows_its_error_and_retries_until_a_deploy_fixes_it(host):
    await host.deploy(Broken)
    flow = await host.start(Broken, "input")
    await shows(flow, lambda view: view.steps and view.steps[0].attempt > 3)
    assert (await flow.inspect()).steps[0].error == "KeyError: 'price'"
    await host.deploy(Fixed)
    assert await flow.result() == "input"


class Patient(Flow):
    @step(start=True, retry=Retry(initial_interval=timedelta(minutes=10), backoff=3, max_interval=3600))
    def work(self) -> Decision:
        self.context.get(list).append(self.context.now)
        raise ConnectionError


async def test_retries_back_off_up_to_the_longest_interval(flow_host):
    moments = []
    flow_host.provide(list, moments)
    await flow_host.flow(Patient, "patient").start()
    await flow_host.advance(minutes=170)
    assert [round((moment - moments[0]) / timedelta(minutes=1)) for moment in moments] == [0, 10, 40, 100, 160]


async def test_each_failure_puts_the_next_attempt_further_off(host):
    class Steep(Flow):
        @step(start=True, retry=Retry(initial_interval=0.005, backoff=100))
        def work(self) -> Decision:
            return Patient.work.function(self)

    moments = []
    await host.deploy(Steep, dependencies=[moments])
    flow = await host.start(Steep)
    await eventually(lambda: len(moments), 3)
    await shows(flow, states, [("work", "retrying")])
    [retrying] = (await flow.inspect()).steps
    assert datetime.fromisoformat(retrying.retry_at) - moments[2] > timedelta(seconds=45)  # 0.005 s, 0.5 s, 50 s


async def test_a_retry_keeps_its_moment_through_continue_as_new(host):
    moments = []
    await host.deploy(Patient, dependencies=[moments])
    flow = await host.start(Patient)
    await shows(flow, states, [("work", "retrying")])
    before = (await flow.inspect()).steps
    await host.continue_as_new(flow)
    assert ((await flow.inspect()).steps, len(moments)) == (before, 1)


class OutOfStock(FinalError): ...


def fail(context, how):
    context.get(list).append(context.attempt)
    if how != "no decision":
        raise OutOfStock("sold out") if how == "final" else ValueError("bad luck")


class Recovering(Flow):
    items = Channel(int)
    touched = Attribute(bool, default=False)

    @step(start=True, wait_for=items.for_n(2), retry=TWICE)
    def work(self, how: str) -> Decision:
        self.touched = True
        return fail(self.context, how)

    @work.on_failure
    async def recover(self, how: str) -> Decision:
        return graceful_complete([how, str(self.context.failure), self.items.results, self.touched])


@pytest.mark.parametrize(
    ("how", "error", "attempts"), [("plain", "ValueError: bad luck", [1, 2]), ("final", "FinalError: sold out", [1])]
)
async def test_on_failure_gets_the_input_the_error_and_the_consumed_messages(host, how, error, attempts):
    made = []
    await host.deploy(Recovering, dependencies=[made])
    flow = await host.start(Recovering, how)
    await asyncio.gather(*(flow.publish(Recovering.items, number) for number in range(3)))
    assert await flow.result() == [how, error, [0, 1], False]
    assert made == attempts


class Doomed(Flow):
    @step(start=True, retry=TWICE)
    def work(self, how: str) -> Decision:
        return fail(self.context, how)


@pytest.mark.parametrize(
    ("how", "text"), [("plain", "bad luck"), ("final", "sold out"), ("no decision", "must return a decision")]
)
async def test_without_on_failure_the_flow_fails_with_the_error(host, how, text):
    await host.deploy(Doomed, dependencies=[[]])
    flow = await host.start(Doomed, how)
    with pytest.raises(FlowFailed, match=f"The step work failed: .*{text}"):
        await flow.result()


class Overdue(Flow[None, list[str]]):
    errors = Attribute(list[str], default=[])

    @step(start=True, timeout=0.05, retry=Retry(max_attempts=1))
    def blocking(self) -> Decision:
        self.context.get(Gate).block()
        return dead_end()

    @step(timeout=0.05, retry=Retry(max_attempts=1))
    async def awaiting(self) -> Decision:
        await self.context.get(Gate).wait()
        return dead_end()

    @blocking.on_failure
    def next(self) -> Decision:
        self.errors.append(self.context.failure.type)
        return go_to(self.awaiting)

    @awaiting.on_failure
    def last(self) -> Decision:
        return graceful_complete([*self.errors, self.context.failure.type])


async def test_a_step_that_outlasts_its_timeout_fails(host, gate):
    await host.deploy(Overdue, dependencies=[gate])
    assert await (await host.start(Overdue)).result() == ["TimeoutError", "TimeoutError"]


class Cancelling(Flow):
    go = Channel(int)
    done = Attribute(list[str], default=[])

    @step(wait_for=go.at_least(1))
    def waiting(self, label: str) -> Decision:
        self.done.append(label)
        return dead_end()

    @step
    def blocking(self, label: str) -> Decision:
        self.done.append(label)
        self.context.get(Gate).arrivals += 1
        asyncio.run(eventually(lambda: self.context.cancelled))
        self.context.get(list).append("told")
        return graceful_complete("late")

    @step
    async def awaiting(self, label: str) -> Decision:
        self.done.append(label)
        try:
            await self.context.get(Gate).wait()
        except asyncio.CancelledError:
            self.context.get(list).append("told")
        return graceful_complete("late")

    @rpc
    def begin(self, order: tuple[str, str]) -> None:
        self.context.start(getattr(self, order[0]), order[1], key=order[1])

    @rpc
    def cancel(self, order: tuple[str, str | None]) -> None:
        self.context.cancel(getattr(self, order[0]), key=order[1])

    @rpc
    def replace(self) -> None:
        self.context.start(self.waiting, "before", key="before")
        self.context.cancel(self.waiting)
        self.context.start(self.waiting, "after", key="after")


def keys(view):
    return [each.key for each in view.steps]


async def test_cancel_hits_waiting_executions_but_none_that_the_same_turn_starts(host):
    await host.deploy(Cancelling)
    flow = await host.start(Cancelling)
    for key in "abc":
        await flow.call(Cancelling.begin, ("waiting", key))
    await flow.call(Cancelling.cancel, ("waiting", "b"))
    assert keys(await flow.inspect()) == ["a", "c"]
    await flow.call(Cancelling.replace)
    assert keys(await flow.inspect()) == ["before", "after"]


@pytest.mark.parametrize("name", ["blocking", "awaiting"])
@pytest.mark.parametrize("continued", [False, True], ids=["same run", "next run"])
async def test_a_cancelled_handler_is_told_and_its_late_result_is_discarded(host, gate, name, continued):
    told = []
    await host.deploy(Cancelling, dependencies=[gate, told])
    flow = await host.start(Cancelling)
    await flow.call(Cancelling.begin, (name, "late"))
    await gate.reached()
    if continued:
        await host.continue_as_new(flow)
    await flow.call(Cancelling.cancel, (name, None))
    await eventually(lambda: told, ["told"])
    await flow.call(Cancelling.begin, ("waiting", "next"))
    await flow.publish(Cancelling.go, 1)
    await shows(flow, lambda view: (view.status, view.attributes["done"]), ("open", ["next"]))


class Races(Flow):
    finish = Channel(int)
    never = Channel(int)

    @rpc
    def race(self, name: str) -> Decision:
        return go_to_many(go_to(self.winner), go_to(self.loser, name), go_to(self.loser, name))

    @step(wait_for=finish.for_one())
    def winner(self) -> Decision:
        self.context.cancel_siblings(self.loser)
        return dead_end()

    @step(wait_for=never.for_one())
    def loser(self, name: str) -> Decision:
        return graceful_complete(name)


async def test_cancel_siblings_hits_only_those_started_together_with_the_caller(host):
    await host.deploy(Races)
    flow = await host.start(Races)
    await flow.call(Races.race, "first")
    await flow.call(Races.race, "second")
    await flow.publish(Races.finish, 1)
    await shows(flow, lambda view: [each.step for each in view.steps], ["winner", "loser", "loser"])
    await flow.publish(Races.never, 1)
    await shows(flow, lambda view: view.step_count, 2)
    await flow.publish(Races.finish, 1)
    assert await flow.result() == "second"


class Sleeper(Flow):
    items = Channel(int)
    began = Attribute(datetime)

    @step(start=True)
    def begin(self, seconds: float) -> Decision:
        self.began = self.context.now
        return go_to(self.sleep, seconds)

    @step
    def sleep(self, seconds: float) -> Decision:
        return graceful_complete([self.context.timer_fired, (self.context.now - self.began).total_seconds()])

    @sleep.wait_for
    def _(self, seconds: float):
        return self.items.for_n(100) | Timer(seconds=seconds)

    @rpc
    def poke(self) -> None:
        self.items.publish(1)


async def test_activity_and_continue_as_new_do_not_move_a_deadline(flow_host):
    flow = flow_host.flow(Sleeper, "sleeper")
    await flow.start(3600)
    for _ in range(5):
        await flow_host.advance(minutes=11)
        await flow.call(Sleeper.poke)
        flow_host.continue_as_new(flow)
    assert (await flow.inspect()).status == "open"
    await flow_host.advance(minutes=6)
    fired, seconds = await flow.result()
    assert (fired, round(seconds / 60)) == (True, 60)


class Waker(Flow):
    go = Channel(int)

    @step(start=True)
    def begin(self) -> Decision:
        return go_to(self.sleep)

    @step(wait_for=go.for_one() & Timer(seconds=1))
    def sleep(self) -> Decision:
        return graceful_complete(self.context.timer_fired)


class LateWaker(Waker, name="Waker"):
    @step(wait_for=Timer(days=1))
    def sleep(self) -> Decision:
        return graceful_complete(self.context.timer_fired)


async def test_a_timer_keeps_its_deadline_through_a_deploy_and_continue_as_new(host):
    await host.deploy(Waker)
    flow = await host.start(Waker)
    await shows(flow, states, [("sleep", "waiting")])
    await host.deploy(LateWaker)
    await host.continue_as_new(flow)
    await flow.publish(Waker.go, 1)
    assert await flow.result()


class Alarm(Flow[datetime, bool]):
    @step(start=True)
    def ring(self, at: datetime) -> Decision:
        return graceful_complete(self.context.timer_fired and self.context.now >= at - timedelta(milliseconds=1))

    @ring.wait_for
    def _(self, at: datetime):
        return Timer.at(at)


@pytest.mark.parametrize("seconds", [-3600, 0.3], ids=["past", "future"])
async def test_a_timer_for_a_moment_fires_once_that_has_come(host, seconds):
    await host.deploy(Alarm)
    assert await (await host.start(Alarm, host.now() + timedelta(seconds=seconds))).result()


async def test_a_wrong_start_input_is_refused_by_the_client(host):
    await host.deploy(Alarm)
    with pytest.raises(InvalidValue, match=r"Alarm\.ring"):
        await host.start(Alarm, "soon")
    with pytest.raises(InvalidValue, match=r"Alarm\.ring"):
        await host.start(Alarm)
