"""The commands that work on a flow, against a real server and a worker process."""

import json
import os
import pty
import signal
import subprocess
import uuid
from contextlib import suppress

import pytest
from commandline import Terminal, until
from pydantic import BaseModel, SecretStr

import flowpost
from flowpost import Attribute, Channel, ChannelMap, Decision, Flow, Retain, TimeToLive, go_to, rpc, step
from flowpost.adapters.commands.lines import read_lines

NASTY = "[bold]:smile: \x1b[31m\x9b\u202eżółć"


class Login(BaseModel):
    user: str
    password: SecretStr


@Retain()
class LoggedIn(Login):
    pass


@TimeToLive(600)
class Ticked(BaseModel):
    n: int


class Desk(Flow):
    numbers = Channel(int)
    notes = ChannelMap(str)
    logins = Channel(Login)
    done = Channel(bool)
    owner = Attribute(Login | None)
    token = Attribute(SecretStr | None)

    @step(start=True, wait_for=done.for_one())
    def idle(self) -> Decision:
        return flowpost.force_complete()

    @step
    def flaky(self) -> Decision:
        raise RuntimeError(NASTY)

    @rpc
    def break_down(self) -> Decision:
        return go_to(self.flaky)

    @rpc
    def log_in(self, login: Login) -> None:
        self.owner, self.token = login, login.password
        self.logins.publish(login)
        self.context.publish(LoggedIn(user=login.user, password=login.password))

    @rpc
    def tick(self, n: int) -> None:
        self.context.publish(Ticked(n=n))


@pytest.fixture(scope="module")
def terminal(server, tmp_path_factory):
    with Terminal(server, tmp_path_factory.mktemp("commands")) as terminal:
        terminal.start("worker", __file__, "--task-queue", "desks", ready="Hosting")
        yield terminal


@pytest.fixture(scope="module")
def client(server):
    return flowpost.connect_blocking(task_queue="desks", target_host=server.address, namespace="default", tls=False)


@pytest.fixture
def desk(client, terminal):
    desk = client.flow(Desk, uuid.uuid4().hex)
    desk.start()
    yield desk
    desk.stop()


def signal_raw(terminal, desk, name, value):
    terminal.run(["temporal", "workflow", "signal", "-w", desk.id, "--name", name, "--input", json.dumps(value)])


def numbers(desk):
    until(lambda: not desk.inspect().awaiting_admission)
    return [message.value for message in desk.pending_messages(Desk.numbers)]


def test_inspect_shows_waits_retries_and_depths_as_plain_text(terminal, desk):
    desk.publish(Desk.notes[NASTY], "a")
    desk.call(Desk.break_down)
    until(lambda: any(each.error for each in desk.inspect().steps))
    text = terminal.flowpost("inspect", desk.id)
    assert all(line.isprintable() for line in text.splitlines())
    rows = {line.split()[0]: line for line in text.splitlines() if line.strip()}
    assert all(part in rows["idle"] for part in ["waiting", "ago", "done"])
    assert "RuntimeError: [bold]:smile: \\u001b[31m\\u009b\\u202eżółć" in rows["flaky"]
    assert terminal.json("inspect", desk.id)["channels"][f"notes/{NASTY}"] == 1


def test_secrets_are_masked_wherever_they_are_printed(terminal, desk):
    desk.call(Desk.log_in, Login(user="kim", password="hunter2"))
    signal_raw(terminal, desk, "logins", {"user": ["kim"], "password": "hunter2"})
    signal_raw(terminal, desk, "loginz", {"user": "kim", "password": "hunter2"})
    signal_raw(terminal, desk, "token", "hunter2")
    until(lambda: len(desk.dead_letters()) == 3)
    desk.publish(Desk.done, True)
    for command in (
        ["watch", desk.id],
        ["inspect", desk.id],
        ["messages", desk.id, "logins"],
        ["dead-letters", desk.id],
    ):
        for text in (terminal.flowpost(*command), terminal.flowpost(*command, "--json")):
            assert "kim" in text
            assert "**********" in text
            assert "hunter2" not in text


def test_messages_are_listed_in_order_and_deleted(terminal, desk):
    ids = [desk.publish(Desk.notes["a"], note) for note in "xyz"]
    until(lambda: len(desk.pending_messages(Desk.notes["a"])) == 3)
    listed = terminal.json("messages", desk.id, "notes/a", "--limit", "2")
    assert listed == [{"id": ids[0], "value": "x"}, {"id": ids[1], "value": "y"}]
    assert terminal.json("messages", desk.id, "notes/a", "--delete", ids[1]) == {"deleted": [ids[1]]}
    assert [message.value for message in desk.pending_messages(Desk.notes["a"])] == ["x", "z"]
    assert ids[1] in terminal.error("messages", desk.id, "notes/a", "--delete", ids[1])
    assert "numbers" in terminal.error("messages", desk.id, "numbrs")


def test_dead_letters_are_redriven_and_discarded(terminal, desk):
    for value in "ab":
        signal_raw(terminal, desk, "numbers", value)
    until(lambda: len(desk.dead_letters()) == 2)
    first, second = terminal.json("dead-letters", desk.id)
    assert (first["value"], "integer" in first["reason"]) == ("a", True)
    terminal.flowpost("dead-letters", desk.id, "--redrive", first["id"])
    until(lambda: [letter.value for letter in desk.dead_letters()] == ["b", "a"])
    terminal.flowpost("dead-letters", desk.id, "--discard", second["id"])
    assert [letter.value for letter in desk.dead_letters()] == ["a"]
    terminal.flowpost("dead-letters", desk.id, "--discard-all")
    assert desk.dead_letters() == []


def test_watch_replays_then_follows_the_chosen_types_until_the_close(terminal, desk):
    desk.call(Desk.tick, 1)
    watching = terminal.start("watch", desk.id, "Ticked", "--since", "10m", "--json", ready="Watching")
    desk.call(Desk.log_in, Login(user="kim", password="x"))
    desk.call(Desk.tick, 2)
    until(lambda: '"n": 2' in watching.said())
    desk.publish(Desk.done, True)
    assert watching.wait(60) == 0
    printed = [json.loads(line) for line in watching.said().splitlines() if line.startswith("{")]
    assert [(each["type"], each["value"]) for each in printed] == [("Ticked", {"n": 1}), ("Ticked", {"n": 2})]


def test_ctrl_c_ends_a_watch_quietly(terminal, desk):
    watching = terminal.start("watch", desk.id, ready="Watching")
    watching.send_signal(signal.SIGINT)
    assert watching.wait(60) == 0
    assert len(watching.said().splitlines()) == 1


def test_a_time_without_a_zone_is_refused(terminal):
    done = terminal.run([*terminal.program, "watch", "any", "--since", "2030-01-31T09:00"], status=2)
    assert "zone" in done.stderr


def test_a_missing_flow_is_one_line(terminal):
    assert terminal.error("inspect", "nobody") == "Error: There is no flow 'nobody'"


def test_the_same_content_is_published_once_unless_asked_again(terminal, desk):
    (terminal.directory / "windows.jsonl").write_bytes("1\r\n\r\n 2\r\n".encode("utf-16"))
    assert "Published 2 messages" in terminal.flowpost("publish", desk.id, "numbers", input=b"1\n2")
    assert "Published nothing" in terminal.flowpost("publish", desk.id, "numbers", "windows.jsonl")
    terminal.flowpost("publish", desk.id, "numbers", "windows.jsonl", "--no-check")
    assert numbers(desk) == [1, 2]
    for had in (0, 2):
        report = terminal.json("publish", desk.id, "numbers", "windows.jsonl", "--again", "b")
        assert report == {"messages": 2, "already_published": had}
    assert numbers(desk) == [1, 2, 1, 2]


def test_a_publish_that_is_killed_midway_resumes_with_no_repeat(terminal, desk):
    total = 20_000
    (terminal.directory / "many.jsonl").write_text("".join(f"{n}\n" for n in range(total)))
    command = ["publish", desk.id, "numbers", "many.jsonl"]
    screen, line = pty.openpty()
    with subprocess.Popen([*terminal.program, *command], cwd=terminal.directory, env=terminal.env, stderr=line) as run:
        os.close(line)
        shown = b""
        with suppress(OSError):
            while b"2000/20000" not in shown:
                shown += os.read(screen, 4096)
        run.kill()
    os.close(screen)
    assert b"2000/20000" in shown
    assert terminal.json(*command)["already_published"] >= 2_000
    assert numbers(desk) == list(range(total))


@pytest.mark.parametrize(
    ("channel", "content", "complaint"),
    [
        ("numbers", b"1\n\n2\n{oops\n", "Line 4 is not JSON"),
        ("numbers", b'1\n\n"x"\n2\n[]', "Line 3: A message for Desk.numbers is invalid"),
        ("numbrs", b"1", "Error: Desk has no channel"),
        ("numbers.jsonl", b"", "Error: Desk has no channel"),
    ],
)
def test_a_bad_input_is_reported_and_nothing_is_sent(terminal, desk, channel, content, complaint):
    assert complaint in terminal.error("publish", desk.id, channel, input=content)
    assert numbers(desk) == []
    assert desk.dead_letters() == []


def test_an_empty_input_publishes_nothing(terminal, desk):
    assert "the input is empty" in terminal.flowpost("publish", desk.id, "numbers", input=b"")
    assert numbers(desk) == []


def test_the_channel_is_checked_before_lines_are_typed(terminal, desk):
    keyboard, line = pty.openpty()
    try:
        assert "no channel" in terminal.error("publish", desk.id, "numbers.jsonl", stdin=line)
        os.write(keyboard, b"7\n\x04")
        assert "Published 1 message" in terminal.flowpost("publish", desk.id, "numbers", stdin=line)
    finally:
        os.close(keyboard)
        os.close(line)
    assert numbers(desk) == [7]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n"])
def test_lines_read_the_same_however_they_were_saved(encoding, end):
    lines = read_lines(f'{{"a": "ż\u2028 b"}}{end} 1.10{end}'.encode(encoding))
    assert list(map(bytes, lines.values)) == ['{"a":"ż\u2028 b"}'.encode(), b"1.10"]


@pytest.mark.parametrize("line", ['"é"'.encode("cp1252"), b"NaN", b'"%s"' % (b"x" * 300_000)], ids=range(3))
def test_a_line_that_cannot_be_stored_is_named(line):
    with pytest.raises(flowpost.FlowpostError, match="Line 3"):
        read_lines(b"1\n\n" + line)
