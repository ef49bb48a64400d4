"""The stock Temporal CLI as a flow's only client, against `worker.py` as a process."""

import base64
import json
import re

import pytest
from commandline import ROOT, WORKER_SCRIPT, CliFlow, Terminal, until
from traces import in_jaeger

from flowpost.dev.servers import jaeger_server

SOURCES = ["examples/approval.py", "examples/checkout.py", "tests/cli_flows.py"]


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with jaeger_server(tmp_path_factory.mktemp("jaeger")) as running:
        yield running


@pytest.fixture(scope="module")
def terminal(server, jaeger, tmp_path_factory):
    with Terminal(server, tmp_path_factory.mktemp("cli"), WORKER_SCRIPT) as terminal:
        terminal.env |= jaeger.exporter_variables()
        terminal.start(*(str(ROOT / source) for source in SOURCES), "--task-queue=cli", ready="Hosting")
        yield terminal


@pytest.fixture
def new(terminal):
    """Starts a flow. None may leave a failed workflow task behind."""
    flows = []

    def start(type, *inputs):
        flows.append(CliFlow(terminal, type, "cli").start(*inputs))
        return flows[-1]

    yield start
    assert not [failure for flow in flows for failure in flow.failed_tasks()]


@pytest.fixture
def till(new):
    return new("Till")


def holds(flow, attribute, expected):
    return until(lambda: flow.inspect()["attributes"][attribute] == expected)


def waiting_steps(flow):
    return until(lambda: [step for step in flow.inspect()["steps"] if step["state"] == "waiting"])


def test_an_approval_by_update_reads_as_one_trace_in_jaeger(new, jaeger):
    approval = new("Approval", {"amount": 40})
    [review] = waiting_steps(approval)
    assert review["step"] == "review"
    assert re.fullmatch(r".*decisions.*[Tt]imer.*", review["waits_for"])
    assert approval.query("call_count") == 0
    assert approval.update("approve", "kim") == 1
    assert approval.result() == "approved by kim"
    assert approval.query("call_count") == 1

    until(lambda: in_jaeger(jaeger, approval.id).named("Approval.review"))
    spans = in_jaeger(jaeger, approval.id)
    assert spans.is_one_whole_trace()
    assert spans.path("Approval.review") == ["Approval", "Approval.approve", "send decisions", "Approval.review"]
    assert len(spans) == 4


def test_an_approval_by_signal_reads_as_one_trace_in_jaeger(new, jaeger):
    approval = new("Approval", {"amount": 75})
    approval.signal("decisions", "yes")
    assert approval.result() == "yes"
    until(lambda: in_jaeger(jaeger, approval.id).named("Approval.review"))
    spans = in_jaeger(jaeger, approval.id)
    assert spans.is_one_whole_trace()
    assert spans.path("Approval.review") == ["Approval", "Approval.review"]


def test_inspection_has_its_main_fields_even_when_they_are_empty(till):
    # Undecoded, since the CLI prints an empty list as null.
    printed = till.terminal.temporal(f"query -w {till.id} --name flowpost.inspect -o json --no-json-shorthand-payloads")
    [payload] = json.loads(printed.stdout)["queryResult"]["payloads"]
    view = json.loads(base64.b64decode(payload["data"]))
    assert view["channels"] == {"numbers": 0, "parked": 0}
    assert view["attributes"] == {"seen": [], "sums": {}, "cents": 0, "locked": False}
    assert (view["outbox"], view["subscriptions"], view["dead_letters"]) == ([], [], [])


def test_each_bad_signal_becomes_a_dead_letter_that_names_the_cause(till):
    bad = [
        ("numbers", [], "Till.numbers must be int, but it is missing or null"),
        ("numbers", [None], "Till.numbers must be int, but it is missing or null"),
        ("numbers", [{"n": 1}], "Till.numbers is invalid: Input should be a valid integer"),
        ("numbers", [1, 2, 3], "3 inputs"),
        ("numbers", [1, 2], "The second input takes a JSON object"),
        ("numbers", [1, {"no_traces": True}], "no_traces"),
        ("numbers", [1, {"traceparent": "abc"}], "W3C traceparent"),
        ("nubmers", [1], "nubmers"),
        ("by_key", [1], "by_key/KEY"),
        ("Deposit", [{"cents": "many"}], "cents"),
        ("flowpost.nothing", [], "There is no operation"),
    ]
    for name, inputs, _ in bad:
        till.signal(name, *inputs)
    till.signal("numbers", 7)
    holds(till, "seen", [7])
    until(lambda: till.inspect()["dead_letter_count"] == len(bad))
    letters = [(letter["name"], letter["reason"]) for letter in till.inspect()["dead_letters"]]
    for name, _, cause in bad:
        found = [each for each in letters if each[0] == name and cause in each[1]]
        assert found, (name, cause, letters)
        letters.remove(found[0])


def test_each_bad_update_or_query_fails_with_the_cause(till):
    for line, inputs, cause in [
        ("update execute --name add", [], "Till.add must be int, but it is missing or null"),
        ("update execute --name add", [None], "Till.add must be int, but it is missing or null"),
        ("update execute --name add", [[1]], "Till.add is invalid: Input should be a valid integer"),
        ("update execute --name add", [1, 2, 3], "3 inputs"),
        ("update execute --name flowpost.delete", [{"channel": "parked"}], 'needs an input with "id"'),
        ("update execute --name ad", [1], "'ad'"),
        ("query --name times", [], "Till.times must be int, but it is missing or null"),
        ("query --name times", [1, 2, 3], "3 inputs"),
        ("query --name add", [1], "'add'"),
    ]:
        assert cause in till.error(line, *inputs), (line, inputs)
    assert till.update("add", 5) == 5
    assert till.query("times", 2) == 10
    assert till.inspect()["dead_letter_count"] == 0


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([], "must be Expense, but it is missing or null"),
        ([None], "must be Expense, but it is missing or null"),
        ([{"amount": "much"}], "amount: Input should be a valid integer"),
        ([{"amount": 1}, 2, 3], "3 inputs"),
    ],
)
def test_a_bad_start_input_fails_the_flow_with_the_cause(new, inputs, cause):
    approval = new("Approval", *inputs)
    assert cause in approval.error("result")
    approval.start({"amount": 1}).signal("decisions", "yes")
    assert approval.result() == "yes"


def test_an_event_by_update_answers_with_its_status(till):
    assert till.update("Deposit", {"cents": 5}) == {"status": "consumed", "response": None}
    assert till.update("GetBalance", {}) == {"status": "consumed", "response": 5}
    assert till.update("GetBalance") == {"status": "consumed", "response": 5}
    invalid = till.update("Deposit", {"cents": "many"})
    assert (invalid["status"], invalid["fields"]) == ("invalid", ["cents"])
    till.update("lock", True)
    failed = till.update("Deposit", {"cents": 5})
    assert (failed["status"], failed["error"]) == ("failed", "PermissionError: the till is locked")


def test_a_repeat_under_one_id_takes_effect_once(till):
    assert [till.update("add", 5, {"id": "call"}) for _ in range(2)] == [5, 5]
    assert [till.update("Deposit", {"cents": 1}, {"id": "event"})["status"] for _ in range(2)] == [
        "consumed",
        "duplicated",
    ]
    for number, id in [(1, "m1"), (1, "m1"), (2, "m2")]:
        till.signal("numbers", number, {"id": id})
    holds(till, "seen", [1, 2])
    assert till.update("GetBalance", None, {"id": "request"})["response"] == 6


def test_a_signal_names_a_map_and_its_key(till):
    for key, number in [("eu", 1), ("us/west", 10), ("eu", 2)]:
        till.signal(f"by_key/{key}", number)
    assert holds(till, "sums", {"eu": 3, "us/west": 10})


def test_pending_messages_can_be_listed_and_deleted(till):
    till.signal("parked", "first", {"id": "m1"})
    till.signal("parked", "second")
    until(lambda: till.inspect()["channels"]["parked"] == 2)
    till.update("flowpost.delete", {"channel": "parked", "id": "m1"})
    assert [each["value"] for each in till.query("flowpost.messages", {"channel": "parked"})["messages"]] == ["second"]
    assert "m1" in till.error("update execute --name flowpost.delete", {"channel": "parked", "id": "m1"})


def test_a_retained_notification_can_be_queried(till):
    till.signal("Deposit", {"cents": 1})
    till.update("Deposit", {"cents": 2})
    holds(till, "cents", 3)
    [latest] = till.query("flowpost.notifications", {"names": ["Balance"]})["notifications"]
    assert (latest["name"], latest["value"]) == ("Balance", {"cents": 3})


def test_dead_letters_can_be_sent_again_or_discarded(till):
    till.update("lock", True)
    till.signal("Deposit", {"cents": 1}, {"id": "again"})
    till.signal("Deposit", {"cents": 10}, {"id": "never"})
    until(lambda: till.inspect()["dead_letter_count"] == 2)
    assert [each["id"] for each in till.query("flowpost.dead_letters")["messages"]] == ["again", "never"]
    till.update("lock", False)
    till.update("flowpost.discard", {"id": "never"})
    till.update("flowpost.redrive", {"id": "again"})
    holds(till, "cents", 1)
    assert till.inspect()["dead_letter_count"] == 0


def test_feed_waits_for_the_work_and_stream_only_admits(till):
    assert till.update("flowpost.feed", {"channel": "numbers", "value": 1}) == {"status": "consumed", "response": []}
    assert till.inspect()["attributes"]["seen"] == [1]
    assert till.update("flowpost.stream", {"channel": "numbers", "value": 2})["status"] == "accepted"
    till.update("flowpost.checkpoint")
    holds(till, "seen", [1, 2])


def test_events_are_forwarded_to_embedded_flows_unless_the_options_forbid_it(new):
    checkout = new("Checkout")
    assert checkout.update("AddItem", {"name": "tea", "cents": 450})["status"] == "consumed"
    assert checkout.update("CheckOut", {})["status"] == "consumed"
    card = {"last_digits": "4242"}
    assert checkout.update("UseCard", card, {"no_forwarding": True})["status"] == "not_consumed"
    assert checkout.update("UseCard", card)["status"] == "forwarded"
    checkout.signal("EnterCode", {"code": "1234"})
    assert checkout.result() == {"cents": 450, "card": "4242"}


def test_cancel_stops_a_flow_and_the_timeout_option_limits_it(new):
    cancelled, limited = new("Till"), new("Till", None, {"timeout": 0.1})
    cancelled.terminal.temporal(f"cancel -w {cancelled.id}")
    assert "CANCELED" in cancelled.error("result")
    assert "timeout" in limited.error("result")
