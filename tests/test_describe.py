"""`flowpost describe`: its commands work, its examples are valid, and its diagram follows the source."""

import enum
import html
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from commandline import Terminal
from pydantic import BaseModel, Field, HttpUrl, SecretStr

import flowpost
from flowpost import Channel, ChannelMap, Decision, Flow, Join, Request, SubFlow, Timer, go_to, on, query, rpc, step
from flowpost.adapters.commands.diagram import diagram
from flowpost.adapters.commands.samples import sample
from flowpost.model.values import Codec

ODD = 'it\'s "$(x)" <b>*a* _b_ `c` #1; end'


class Colour(enum.Enum):
    RED = "red"


class Tree(BaseModel):
    children: list["Tree"]
    next: "Tree | None"


class Parcel(BaseModel):
    weight: int = Field(gt=10, multiple_of=5, alias="kg")
    note: Literal["it's $HOME \x1b"]
    pin: SecretStr = Field("hunter2", validate_default=True)


class Where(Request[str]):
    pass


class Customs(Flow):
    pass


def give_up(flow):
    return flowpost.force_fail("lost")


class Shipping(Flow[Parcel, str]):
    """Ships a parcel."""

    scans = ChannelMap(int)
    odd = Channel(str, name=ODD)
    codes = Channel(Annotated[str, Field(pattern=r"^\d+$")])
    approved = Channel(bool, private=True)
    quotes = Join(int)

    @step(start=True, wait_for=approved.for_one() | (odd.for_n(2) & Timer(minutes=90)))
    def begin(self, parcel: Parcel) -> Decision:
        return self._ask()

    def _ask(self):
        text = """
at the margin"""
        return self.quotes.fork(go_to(self.quote, text), then=self.choose)

    @step
    def quote(self, text: str) -> Decision:
        self.quotes.report(1)
        return flowpost.dead_end()

    @step(wait_for=quotes.all())
    def choose(self) -> Decision:
        return go_to(self.clear if self.quotes.results else Shipping.track)

    @choose.on_failure
    def lost(self) -> Decision:
        return give_up(self)

    @step(wait_for=SubFlow(Customs))
    def clear(self) -> Decision:
        return flowpost.dead_end()

    @step
    def track(self) -> Decision:
        return flowpost.graceful_complete("there")

    @track.wait_for
    def _(self):
        return self.scans["last"].for_one() | Timer(days=1)

    @rpc
    def abandon(self) -> Decision:
        self.context.cancel(self.track)
        return flowpost.force_complete("abandoned")

    @rpc
    def approve(self, yes: bool) -> None:
        self.approved.publish(yes)

    @query
    def price(self, day: date) -> int:
        return day.year

    @on
    def where(self, request: Where) -> str:
        return "in transit"


@pytest.fixture
def terminal(server, tmp_path):
    with Terminal(server, tmp_path) as terminal:
        yield terminal


def test_the_printed_commands_work_in_order(terminal):
    text = terminal.flowpost("describe", __file__, "--flow", "Shipping", "--task-queue", "shipping")
    assert all(line.isprintable() for line in text.splitlines())
    assert "hunter2" not in text
    marked = re.sub(r"  The type refuses this example.*\n.*--name codes.*\n", "", text)
    commands = [line for line in marked.splitlines() if line.startswith("  temporal ")]
    terminal.start("worker", __file__, "--task-queue", "shipping", ready="Hosting")
    output = terminal.shell("\n".join(commands))
    assert all(answer in output for answer in ["2030", "in transit"])
    for command, channel in zip([each for each in commands if " signal " in each], ["scans/KEY", ODD], strict=True):
        view = terminal.json("inspect", re.search(r"-w (\S+)", command)[1])
        assert (view["channels"][channel], view["dead_letters"]) == (1, [])


def test_json_is_all_that_reaches_standard_output(terminal):
    (terminal.directory / "noisy.py").write_text(
        "import atexit, flowpost\nprint('loading')\natexit.register(print, 'leaving')\n"
        "class Noisy(flowpost.Flow):\n    notes = flowpost.Channel(int)\n    own = flowpost.Channel(str, private=True)"
    )
    [flow] = terminal.json("describe", "noisy")
    assert flow["commands"][0] == ["workflow", "start", "-w", "noisy-1", "--task-queue", "flowpost", "--type", "Noisy"]
    notes, own = flow["entries"][-2:]
    assert (notes["input_schema"], notes["command"]) == ({"type": "integer"}, flow["commands"][-1])
    assert (own["kind"], own["command"]) == ("private channel", None)


def test_an_unknown_source_or_flow_is_one_line(terminal):
    assert "absent.py" in terminal.error("describe", "absent.py")
    assert "Shipping" in terminal.error("describe", __file__, "--flow", "Shiping")


@pytest.mark.parametrize(
    "kind",
    [
        *(Tree, Parcel, Colour, UUID, Decimal, bytes, datetime, timedelta, HttpUrl, SecretStr, object, None),
        *(tuple[int, str], set[int], dict[str, Tree], Parcel | Tree),
        Annotated[float, Field(gt=0, lt=1)],
        Annotated[int, Field(lt=-3)],
        Annotated[str, Field(min_length=12)],
        Annotated[str, Field(pattern="^[A-Z]{3}$", examples=["EUR"])],
        Annotated[list[int], Field(min_length=3)],
    ],
    ids=str,
)
def test_examples_fit_their_types(kind):
    value, valid = sample(Codec(kind))
    assert valid, value


def test_the_diagram_has_the_arrows_that_the_source_has():
    text = diagram([Shipping._definition])
    labels = dict(re.findall(r'(f0n\d+)\W+?"(.*)"', text))
    assert not any(set(label.replace("<br>", "")) & set('"<`*$') for label in labels.values())
    rows = {id: html.unescape(label.replace("#", "&#")).split("<br>") for id, label in labels.items()}
    assert ["begin", f"waits for 1 of approved or (2 of {ODD} and 1 h 30 min)"] in rows.values()
    edges = re.findall(r"(f0n\d+) \S+?>(?:\|(.*)\|)? (f0n\d+)", text)
    assert {(rows[source][0], rows[target][0], label) for source, label, target in edges} == {
        ("start", "begin", ""),
        ("approved", "begin", ""),
        (ODD, "begin", ""),
        ("begin", "quote", ""),
        ("begin", "choose", ""),
        ("quote", "quotes", ""),
        ("quotes", "choose", ""),
        ("choose", "clear", ""),
        ("choose", "track", ""),
        ("choose", "lost", "on failure"),
        ("lost", "failed", ""),
        ("clear", "Customs", "awaits"),
        ("scans[key]", "track", ""),
        ("track", "completed", ""),
        ("abandon", "track", "cancels"),
        ("abandon", "completed", ""),
        ("approve", "approved", ""),
    }
