"""The blocking client, against a real server and a worker process."""

import inspect
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from commandline import Terminal, until
from opentelemetry import trace
from pydantic import BaseModel

import flowpost
from flowpost import Attribute, Channel, Decision, Flow, Request, graceful_complete, on, rpc, step
from flowpost.dev.ports import free_port


class Counted(BaseModel):
    total: int


class GetTotal(Request[int]):
    pass


class Tally(Flow[int, int]):
    total = Attribute(int, default=0)
    notes = Channel(str)
    done = Channel(bool)

    @step(start=True, wait_for=done.for_one())
    def finish(self, bonus: int) -> Decision:
        return graceful_complete(self.total + bonus)

    @rpc
    def add(self, amount: int) -> int:
        if amount < 0:
            raise ValueError("only upwards")
        self.total += amount
        self.context.publish(Counted(total=self.total))
        return self.total

    @on
    def get_total(self, request: GetTotal) -> int:
        return self.total


@pytest.fixture(scope="module")
def terminal(server, tmp_path_factory):
    with Terminal(server, tmp_path_factory.mktemp("blocking")) as terminal:
        terminal.start("worker", __file__, "--task-queue", "tallies", ready="Hosting")
        yield terminal


@pytest.fixture
def tally(server, terminal):
    client = flowpost.connect_blocking(task_queue="tallies", target_host=server.address, namespace="default", tls=False)
    tally = client.flow(Tally, uuid.uuid4().hex)
    tally.start(100)
    return tally


def test_a_flow_is_driven_and_watched_without_an_event_loop(tally):
    tally.publish(Tally.notes, "a")
    assert [each.value for each in until(lambda: list(tally.iter_messages(Tally.notes)))] == ["a"]
    with tally.watch(Counted) as counts:
        assert [tally.call(Tally.add, amount) for amount in (1, 2)] == [1, 3]
        assert tally.request(GetTotal()).response == 3
        tally.publish(Tally.done, True)
        assert [each.total for each in counts] == [1, 3]
    assert tally.result() == 103


def test_errors_are_the_async_clients(tally):
    with pytest.raises(flowpost.CallFailed, match="only upwards"):
        tally.call(Tally.add, -1)
    with pytest.raises(flowpost.Unavailable):
        flowpost.connect_blocking(target_host=f"127.0.0.1:{free_port()}").reference("a").inspect()


def test_a_watch_that_is_not_entered_says_so(tally):
    with pytest.raises(flowpost.UsageError, match=r"entered first: with flow\.watch"):
        list(tally.watch(Counted))


def test_an_unknown_profile_is_named():
    with pytest.raises(flowpost.UsageError, match=r"connection settings.*absent"):
        flowpost.connect_blocking(profile="absent").reference("a").inspect()


def test_threads_share_a_handle(tally):
    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(lambda _: tally.call(Tally.add, 1), range(200))) == list(range(1, 201))


def test_a_message_carries_its_callers_trace(tally, terminal):
    def publish(trace_id):
        caller = trace.SpanContext(trace_id, 1, is_remote=False, trace_flags=trace.TraceFlags(1))
        with trace.use_span(trace.NonRecordingSpan(caller)):
            tally.publish(Tally.notes, "a")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(publish, [0xABC, 0xDEF]))
    until(lambda: len(tally.pending_messages(Tally.notes)) == 2)
    query = f"""temporal workflow query -w {tally.id} --name flowpost.messages --input '{{"channel": "notes"}}'"""
    stored = terminal.shell(query)
    assert all(f"00-{trace_id:032x}-" in stored for trace_id in [0xABC, 0xDEF])


FORKING = """
import os, sys
import flowpost
from test_blocking import Tally

def in_three_children():
    for _ in range(3):
        if not os.fork():
            try:
                tally.call(Tally.add, 1)
            except flowpost.UsageError as error:
                os._exit(7 if "after the fork" in str(error) else 1)
            sys.exit(0)
    return [os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(3)]

tally = flowpost.connect_blocking(task_queue="tallies").flow(Tally, sys.argv[1])
print(in_three_children(), tally.call(Tally.add, 1), in_three_children(), tally.call(Tally.add, 1))
"""


def test_a_client_made_before_a_fork_works_on_both_sides_unless_it_was_used(tally, terminal):
    done = terminal.run([sys.executable, "-c", FORKING, tally.id], env={"PYTHONPATH": str(Path(__file__).parent)})
    assert done.stdout == "[0, 0, 0] 4 [7, 7, 7] 5\n"


def test_it_has_every_typed_call_of_the_async_handle():
    def calls(kind):
        return {name for name, value in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}

    for_tools = {"raw_messages", "delete_raw", "check_raw", "publish_raw", "count_published", "secret_fields"}
    assert calls(flowpost.BlockingHandle) == calls(flowpost.FlowHandle) - for_tools
