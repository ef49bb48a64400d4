"""A wrong flow class fails at import, with the place and the fix."""

import textwrap

import pytest
from pydantic import BaseModel

import flowpost
from flowpost import DefinitionError, Flow


class Paid(BaseModel): ...


class Opaque: ...


def define(body, bases="Flow"):
    """Runs a class statement, as importing its module would."""
    names = {name: getattr(flowpost, name) for name in flowpost.__all__}
    names |= {"Paid": Paid, "Opaque": Opaque, "stray": flowpost.Channel(int)}
    exec(f"class Order({bases}):\n{textwrap.indent(textwrap.dedent(body), '    ')}", names)
    return names["Order"]


# By mistake: the class body, and what the error must say.
MISTAKES = {
    "two start steps": (
        """
        @step(start=True)
        def a(self): ...
        @step(start=True)
        def b(self): ...
        """,
        ["Order.a and Order.b", "Keep one"],
    ),
    "two handlers for one event": (
        """
        @on
        def a(self, event: Paid): ...
        @on
        def b(self, event: Paid): ...
        """,
        ["Order.a and Order.b", "Paid", "Merge them"],
    ),
    "two close handlers": (
        """
        @on_close
        def a(self): ...
        @on_close
        def b(self): ...
        """,
        ["Order.a and Order.b", "Merge them"],
    ),
    "two waits": (
        """
        @step(wait_for=Timer(days=1))
        def a(self): ...
        @a.wait_for
        def _(self): ...
        """,
        ["Order.a has two waits", "Keep"],
    ),
    "two recovery steps": (
        """
        @step
        def a(self): ...
        @a.on_failure
        def b(self): ...
        @a.on_failure
        def c(self): ...
        """,
        ["Order.a has two on_failure", "Keep one"],
    ),
    "two steps for each key of one map": (
        """
        rooms = ChannelMap(int)
        @step(each_key=rooms)
        def a(self, key: str): ...
        @step(each_key=rooms)
        def b(self, key: str): ...
        """,
        ["Order.a and Order.b", "Keep one"],
    ),
    "a step input without a type": ("@step\ndef a(self, item): ...", ["Order.a", "item: MyType"]),
    "an event without a type": ("@on\ndef a(self, event): ...", ["Order.a", "event: MyType"]),
    "an event that is no model": ("@on\ndef a(self, event: int): ...", ["Order.a", "event: MyEvent"]),
    "an event handler without an event": ("@on\ndef a(self): ...", ["Order.a", "event: MyEvent"]),
    "an rpc without a return type": ("@rpc\ndef a(self): ...", ["Order.a", "-> None"]),
    "a type that is not defined": ("@rpc\ndef a(self) -> 'Later': ...", ["Order.a", "Later", "above the flow"]),
    "a type that cannot be stored": ("@rpc\ndef a(self) -> Opaque: ...", ["Order.a", "Opaque", "pydantic model"]),
    "a channel that cannot be stored": ("items = Channel(Opaque)", ["Opaque", "pydantic model"]),
    "a default of another type": ("count = Attribute(int, default='none')", ["Attribute(int)", "default"]),
    "two inputs": ("@rpc\ndef a(self, x: int, y: int) -> None: ...", ["Order.a", "one model"]),
    "two fields under one name": (
        "items = Channel(int)\nother = Attribute(int, name='items')",
        ["Order.items and Order.other", "name="],
    ),
    "a handler named like a field": (
        "items = Channel(int)\n@rpc(name='items')\ndef a(self) -> None: ...",
        ["Order.items and Order.a", "name="],
    ),
    "a channel named like an event": (
        "items = Channel(int, name='Paid')\n@on\ndef a(self, event: Paid): ...",
        ["Order.items and the event Paid", "name="],
    ),
    "a name with a slash": ("items = Channel(int, name='a/b')", ["Order.items", "no /"]),
    "a reserved name": ("@query(name='flowpost.inspect')\ndef a(self) -> int: ...", ["Order.a", "flowpost."]),
    "a query that awaits": ("@query\nasync def a(self) -> int: ...", ["Order.a", "plain def"]),
    "a close handler with an input": ("@on_close\ndef a(self, why: str): ...", ["Order.a", "close_reason"]),
    "a constructor": ("def __init__(self): ...", ["Order", "Attributes"]),
    "an unknown option": ("@rpc(retries=3)\ndef a(self) -> None: ...", ["Order.a", "retries"]),
    "a channel for a wait": ("c = Channel(int)\n@step(wait_for=c)\ndef a(self): ...", ["Order.a", "for_one()"]),
    "a wait on an undeclared channel": ("@step(wait_for=stray.for_one())\ndef a(self): ...", ["Order.a", "declare"]),
    "a wait on a whole map": (
        "rooms = ChannelMap(int)\n@step(wait_for=rooms.for_one())\ndef a(self): ...",
        ["Order.a", "each_key=rooms"],
    ),
    "each_key without the key": (
        "rooms = ChannelMap(int)\n@step(each_key=rooms)\ndef a(self): ...",
        ["Order.a", "key: str"],
    ),
    "a lock on a channel": ("c = Channel(int)\n@step(locks=[c])\ndef a(self): ...", ["Order.a", "Attributes"]),
    "loading an attribute": ("n = Attribute(int)\n@step(load=[n])\ndef a(self): ...", ["Order.a", "channels"]),
    "no attempts": ("@step(retry=Retry(max_attempts=0))\ndef a(self): ...", ["max_attempts of 1 or more"]),
    "a number for retry": ("@step(retry=3)\ndef a(self): ...", ["Order.a", "Retry("]),
    "two decorators": ("@rpc\n@step\ndef a(self): ...", ["Order.a", "directly on a method"]),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_definition_names_the_place_and_the_fix(mistake):
    body, expected = MISTAKES[mistake]
    with pytest.raises(DefinitionError) as raised:
        define(body)
    for text in expected:
        assert text in str(raised.value)


def test_the_declared_input_must_be_that_of_the_start_step():
    with pytest.raises(DefinitionError, match=r"Order\.a takes .*str.*same type"):
        define("@step(start=True)\ndef a(self, text: str): ...", "Flow[int, None]")


def test_a_subclass_may_replace_the_start_step_but_not_add_one():
    base = define("@step(start=True)\ndef a(self): ...")

    class Replacing(base):
        @flowpost.step(start=True)
        def a(self): ...

    with pytest.raises(DefinitionError, match=r"Order\.a and Adding\.b are both start steps"):

        class Adding(base):
            @flowpost.step(start=True)
            def b(self): ...


def test_two_flows_of_one_name_cannot_be_hosted_together():
    class Renamed(Flow, name="Order"): ...

    with pytest.raises(DefinitionError, match=r"both named Order\. Give one another name="):
        flowpost.FlowPlugin([define("pass"), Renamed])


@pytest.mark.parametrize("policy", flowpost.Policy.__subclasses__())
def test_a_policy_without_parentheses_says_so(policy):
    with pytest.raises(DefinitionError, match=rf"on Paid needs parentheses: @{policy.__name__}\("):
        policy(Paid)


def test_a_policy_refuses_an_argument_that_it_would_ignore():
    with pytest.raises(TypeError):
        flowpost.Retain(60)


@pytest.mark.parametrize("name", ["results", "messages", "publish", "size", "pending_messages", "delete"])
def test_a_channel_map_used_as_one_channel_asks_for_a_key(name):
    rooms = define("rooms = ChannelMap(str)").rooms
    with pytest.raises(flowpost.UsageError, match=rf"Order\.rooms .* self\.rooms\[key\]\.{name}"):
        getattr(rooms, name)
    assert not hasattr(rooms, "nonsense")
