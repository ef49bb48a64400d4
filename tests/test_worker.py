"""`worker.py` as a process: what it says, how it stops, and what a deploy does to a waiting flow."""

import signal
import uuid

import pytest
from commandline import ROOT, WORKER_SCRIPT, CliFlow, Terminal, until

from flowpost.dev.ports import free_port

SLOW = """
import asyncio, time
from pathlib import Path
from flowpost import Attribute, Decision, Flow, dead_end, rpc, step

def arrive(name):
    with open(name, "a") as file:
        file.write("x")

class Slow(Flow):
    stepped = Attribute(bool, default=False)
    called = Attribute(bool, default=False)

    @step(start=True)
    def work(self) -> Decision:
        arrive("step")
        while not Path("go").exists():
            time.sleep(0.01)
        self.stepped = True
        return dead_end()

    @rpc
    async def call(self) -> None:
        arrive("rpc")
        while not Path("go").exists():
            await asyncio.sleep(0.01)
        self.called = True
"""
BEFORE = """
from pydantic import BaseModel
from flowpost import *

class Claim(BaseModel):
    amount: int

class Review(Flow[Claim, str]):
    votes = Channel(str)
    notes = Attribute(list[str], default=[])

    @step(start=True)
    def receive(self, claim: Claim) -> Decision:
        return go_to(self.decide, claim)

    @step(wait_for=votes.for_n(2) | Timer(hours=1))
    def decide(self, claim: Claim) -> Decision:
        return graceful_complete("old code")

    @rpc
    def note(self, text: str) -> int:
        self.notes.append(text)
        return len(self.notes)
"""
AFTER = """
from pydantic import BaseModel
from flowpost import *

class Claim(BaseModel):
    currency: str = "EUR"
    amount: float

class Review(Flow[Claim, dict]):
    payouts = Channel(int)
    votes = Channel(str | bool)
    remarks = Attribute(tuple[str, ...], default=(), name="notes")

    @rpc(name="note", timeout=30)
    async def remark(self, text: str) -> str:
        self.remarks += (text,)
        return " ".join(self.remarks)

    @step(wait_for=payouts.for_one())
    def pay(self, summary: dict) -> Decision:
        return graceful_complete(summary | {"paid": self.payouts.results[0]})

    @step(start=True, wait_for=votes.for_n(5), retry=Retry(max_attempts=3), locks=[remarks])
    async def decide(self, claim: Claim) -> Decision:
        return go_to(self.pay, {"currency": claim.currency, "votes": self.votes.results})
"""


@pytest.fixture
def terminal(server, tmp_path):
    with Terminal(server, tmp_path, WORKER_SCRIPT) as terminal:
        terminal.queue = uuid.uuid4().hex
        yield terminal


def deploy(terminal, source, *options):
    (terminal.directory / "flows.py").write_text(source)
    return terminal.start("flows.py", "--task-queue", terminal.queue, *options, ready="Hosting")


def test_the_script_runs_from_the_clone_and_logs_what_it_hosts(terminal, server):
    log = terminal.directory / "worker.log"
    script = f"""
        cd {ROOT}
        python worker.py examples/approval.py --task-queue {terminal.queue} 2> {log} &
        until grep -qs 'traces' {log}; do kill -0 $!; sleep 0.05; done
        kill $!
        wait $!
    """
    terminal.shell(script)
    assert [line.split(" ", 3)[3] for line in log.read_text().splitlines()[:3]] == [
        f"Hosting Approval on task queue '{terminal.queue}' at {server.address}, namespace default",
        "Not exporting traces. Set OTEL_EXPORTER_OTLP_ENDPOINT to see them.",
        "Stopping: running turns have 30 s to finish",
    ]


def test_an_unreachable_server_is_explained_in_one_line(terminal):
    address = f"127.0.0.1:{free_port()}"
    line = terminal.error(str(ROOT / "examples/approval.py"), env={"TEMPORAL_ADDRESS": address})
    assert f"Can't reach Temporal at {address}" in line


def test_a_waiting_flow_goes_on_after_its_handlers_waits_and_types_are_edited(terminal):
    worker = deploy(terminal, BEFORE)
    review = CliFlow(terminal, "Review", terminal.queue).start({"amount": 40})
    review.signal("votes", "yes")
    assert review.update("note", "before") == 1
    [waiting] = until(lambda: [step for step in review.inspect()["steps"] if step["step"] == "decide"])
    worker.terminate()
    assert worker.wait(60) == 0

    review.signal("payouts", 38)
    deploy(terminal, AFTER)
    assert review.update("note", "after") == "before after"
    assert review.inspect()["steps"] == [waiting]
    review.signal("votes", True)
    assert review.result() == {"currency": "EUR", "votes": ["yes", True], "paid": 38}
    assert review.failed_tasks() == []


def begin_slow_turns(terminal):
    slow = CliFlow(terminal, "Slow", terminal.queue).start()
    terminal.temporal(f"update start -w {slow.id} --name call --wait-for-stage accepted")
    until(lambda: arrivals(terminal) == [1, 1])
    return slow


def arrivals(terminal):
    return [len(file.read_text()) if file.exists() else 0 for file in map(terminal.directory.joinpath, ["step", "rpc"])]


def finish_on_another_worker(terminal, slow):
    deploy(terminal, SLOW)
    until(lambda: slow.inspect()["attributes"] == {"stepped": True, "called": True})


def test_on_sigterm_running_turns_finish_and_do_not_run_again(terminal):
    worker = deploy(terminal, SLOW)
    slow = begin_slow_turns(terminal)
    worker.terminate()
    until(lambda: "Stopping" in worker.said())
    assert slow.inspect()["call_running"] == "call"
    (terminal.directory / "go").touch()
    assert worker.wait(60) == 0
    finish_on_another_worker(terminal, slow)
    assert arrivals(terminal) == [1, 1]


def test_turns_that_outlast_the_shutdown_timeout_run_again_elsewhere(terminal):
    worker = deploy(terminal, SLOW, "--shutdown-timeout=0.1")
    slow = begin_slow_turns(terminal)
    worker.terminate()
    assert worker.wait(30) == 0
    (terminal.directory / "go").touch()
    finish_on_another_worker(terminal, slow)
    assert arrivals(terminal) == [2, 2]


def test_a_second_ctrl_c_does_not_wait(terminal):
    worker = deploy(terminal, SLOW, "--shutdown-timeout=600")
    begin_slow_turns(terminal)
    worker.send_signal(signal.SIGINT)
    until(lambda: "Stopping" in worker.said())
    worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == -signal.SIGINT
