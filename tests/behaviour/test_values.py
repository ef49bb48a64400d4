"""Values keep their type and content, or are refused."""

import enum
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hosts import shows
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretBytes, SecretStr

from flowpost import (
    Attribute,
    AttributeMap,
    Channel,
    Decision,
    Flow,
    FlowFailed,
    InvalidValue,
    LimitExceeded,
    Retry,
    go_to,
    graceful_complete,
    query,
    rpc,
    step,
)
from flowpost.model import limits
from flowpost.model.values import Codec


class Card(BaseModel):
    kind: Literal["card"] = "card"
    last_four: str = Field(alias="lastFour")
    token: SecretStr


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    amount: Decimal


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Parcel:
    id: UUID
    label: bytes
    sent: datetime


Payment = Annotated[Card | Cash, Field(discriminator="kind")]


class Everything(BaseModel):
    payments: list[Payment]
    parcel: Parcel
    key: SecretBytes
    big: int
    text: str
    ratio: float
    colour: Colour
    pair: tuple[date, timedelta]
    by_number: dict[int, frozenset[str]]


EVERYTHING = Everything(
    payments=[Card(lastFour="0042", token="s3cret"), Cash(amount=Decimal("0.100000000000000000000000000000010"))],
    parcel=Parcel(UUID(int=7), bytes(range(256)), datetime(2024, 2, 29, 1, 2, 3, 4, timezone(timedelta(hours=5.75)))),
    key=b"\xff\x00",
    big=-(7**300),
    text='\x00 "é" e\u0301 \u2028 \U0001f9ea \\u0041 \ufeff',
    ratio=math.inf,
    colour=Colour.RED,
    pair=(date(1, 1, 1), timedelta(microseconds=-1)),
    by_number={1: frozenset("a")},
)


class Carrier(Flow[Everything, list[Everything]]):
    inbox = Channel(Everything)
    kept = Attribute(Everything)
    entries = AttributeMap(Everything)

    @step(start=True)
    def begin(self, value: Everything) -> Decision:
        self.kept = value
        return go_to(self.finish, value)

    @step(wait_for=inbox.for_n(2))
    def finish(self, value: Everything) -> Decision:
        return graceful_complete([value, self.kept, self.entries["é"], *self.inbox.results])

    @rpc
    def echo(self, value: Everything) -> Everything:
        self.entries["é"] = value
        return value

    @query
    def entry(self) -> Everything:
        return self.entries["é"]


async def test_values_come_through_inputs_channels_state_results_and_continue_as_new_unchanged(host):
    await host.deploy(Carrier)
    flow = await host.start(Carrier, EVERYTHING)
    await flow.publish(Carrier.inbox, EVERYTHING)
    copies = [await flow.call(Carrier.echo, EVERYTHING)]
    await host.continue_as_new(flow)
    copies += [await flow.call(Carrier.entry), (await flow.pending_messages(Carrier.inbox))[0].value]
    await flow.publish(Carrier.inbox, EVERYTHING)
    copies += await flow.result()
    assert copies == [EVERYTHING] * 8
    for copy in copies:
        assert str(copy.payments[1].amount) == str(EVERYTHING.payments[1].amount)
        assert copy.parcel.sent.isoformat() == EVERYTHING.parcel.sent.isoformat()


def kept(kind, value):
    codec = Codec(kind)
    return codec.decode(codec.encode(value, "it"), "it")


def identical(a, b):
    """Equal in type and content at every depth. Unlike `==`, it tells 1 from True and 1.0, and 1.0 from 1.00."""
    if type(a) is not type(b):
        return False
    if isinstance(a, BaseModel | Parcel):
        return identical(vars(a), vars(b))
    if isinstance(a, dict):
        return identical(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(identical, a, b))
    if isinstance(a, datetime):
        return a.isoformat() == b.isoformat()
    return repr(a) == repr(b) if isinstance(a, float | Decimal) else a == b


OFFSETS = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
MOMENTS = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=OFFSETS)
DECIMALS = st.decimals(allow_nan=False, allow_infinity=False)
LEAVES = [
    (int, st.integers(-(10**400), 10**400)),
    (bool, st.booleans()),
    (float, st.floats()),
    (str, st.text()),
    (bytes, st.binary()),
    (Decimal, DECIMALS),
    (UUID, st.uuids()),
    (datetime, MOMENTS),
    (SecretStr, st.text().map(SecretStr)),
    (Parcel, st.builds(Parcel, st.uuids(), st.binary(), MOMENTS)),
    (Payment, st.builds(Card, lastFour=st.text(), token=st.text()) | st.builds(Cash, amount=DECIMALS)),
]


def containers(inner):
    return st.one_of(
        inner.map(lambda of: (list[of[0]], st.lists(of[1], max_size=3))),
        inner.map(lambda of: (dict[str, of[0]], st.dictionaries(st.text(), of[1], max_size=3))),
        inner.map(lambda of: (of[0] | None, of[1] | st.none())),
        st.tuples(inner, inner).map(lambda of: (tuple[of[0][0], of[1][0]], st.tuples(of[0][1], of[1][1]))),
    )


TYPES = st.recursive(st.sampled_from(LEAVES), containers, max_leaves=4)
QUICK = settings(max_examples=300, deadline=None, derandomize=True, database=None)


@QUICK
@given(TYPES, st.data())
def test_any_value_of_a_supported_type_comes_back_identical(typed, data):
    value = data.draw(typed[1])
    assert identical(kept(typed[0], value), value)


@QUICK
@given(
    st.sampled_from([Any, object, int | str | bytes, float | Decimal, *(kind for kind, _ in LEAVES)]), TYPES, st.data()
)
def test_a_value_under_any_declared_type_comes_back_equal_or_is_refused(kind, typed, data):
    value = data.draw(typed[1])
    try:
        copy = kept(kind, value)
    except InvalidValue:
        return
    # An int where a float or a Decimal is declared comes back as the declared type.
    assert identical(copy, value) or (isinstance(value, int | float) and kind not in (Any, object) and copy == value)


class Hidden(BaseModel):
    note: str = Field("", exclude=True)


class TippedCash(Cash):
    tip: int


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (str, "lone \ud800"),
        (int, "1"),
        (int, 1.5),
        (float, 2**64 + 1),
        (list[int], (1, 2)),
        (Any, (1, 2)),
        (Any, {1: "a"}),
        (Any, UUID(int=1)),
        (Any, Cash(amount=1)),
        (Any, object()),
        (Hidden, Hidden(note="lost")),
        (Cash, TippedCash(amount=1, tip=2)),
        (Open, Open(at=datetime(2024, 1, 1, tzinfo=UTC))),
    ],
    ids=lambda each: ascii(each)[:30].partition(" at 0x")[0],
)
def test_what_would_not_come_back_is_refused(kind, value):
    with pytest.raises(InvalidValue):
        kept(kind, value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, 10**5000),
        (dict[str, str], {"$flowpost.bytes": "YQ=="}),
        (tuple[str, Decimal, Parcel], ("$flowpost.bytes", Decimal("1.10"), EVERYTHING.parcel)),
        (str | bytes, b"text"),
        (str | UUID, UUID(int=1)),
        (Any, Colour.RED),
        (Any, enum.IntEnum("Level", "LOW").LOW),
        (datetime, datetime(2024, 1, 1, tzinfo=timezone(timedelta(seconds=61)))),
    ],
    ids=range(8),
)
def test_an_awkward_value_is_never_altered(kind, value):
    try:
        copy = kept(kind, value)
    except InvalidValue:
        return
    assert identical(copy, value)


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_a_named_zone_keeps_its_moment_and_offset_even_when_the_clocks_go_back(fold):
    moment = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold)
    assert kept(datetime, moment).isoformat() == moment.isoformat()


class Store(Flow):
    texts = Channel(str)
    entries = AttributeMap(str)
    anything = Attribute(Any, default=None)

    @rpc
    def put(self, sizes: dict[str, int]) -> None:
        self.entries.update({key: "x" * size for key, size in sizes.items()})

    @rpc
    def remove(self, key: str) -> None:
        del self.entries[key]

    @rpc
    def repeat(self, size: int) -> str:
        return "x" * size

    @rpc
    def publish(self, size: int) -> None:
        self.texts.publish("x" * size)

    @rpc
    def keep_a_tuple(self) -> None:
        self.anything = (1, 2)

    @rpc
    def overfill_in_step(self) -> Decision:
        return go_to(self.overfill)

    @step(retry=Retry(max_attempts=1))
    def overfill(self) -> Decision:
        self.entries.update(dict.fromkeys("abcde", "x" * 250_000))
        return graceful_complete()

    @overfill.on_failure
    def recover(self) -> Decision:
        return graceful_complete(str(self.context.failure))

    @query
    def keys(self) -> list[str]:
        return sorted(self.entries)


@pytest.fixture
async def store(host):
    await host.deploy(Store)
    return await host.start(Store)


async def test_a_turn_that_keeps_what_would_be_altered_fails(store):
    with pytest.raises(InvalidValue, match=r"Store\.anything"):
        await store.call(Store.keep_a_tuple)


async def test_a_value_past_the_limit_is_refused_with_its_size_and_the_flow_goes_on(store):
    largest = limits.VALUE_BYTES - len('""')
    for too_large in (
        store.publish(Store.texts, "x" * (largest + 1)),
        store.call(Store.remove, "x" * (largest + 1)),
        store.call(Store.put, {"a": largest + 1}),
        store.call(Store.repeat, largest + 1),
        store.call(Store.publish, largest + 1),
    ):
        with pytest.raises(LimitExceeded, match="262,145 bytes, and the limit is 262,144"):
            await too_large
    await store.publish(Store.texts, "x" * largest)
    await shows(store, lambda view: (view.channels["texts"], view.attributes["entries"]), (1, {}))


async def test_state_past_the_limit_is_refused_with_its_size_and_the_flow_goes_on(store):
    await store.call(Store.put, dict.fromkeys("abcd", 250_000))
    with pytest.raises(LimitExceeded, match=r"1,250,\d{3} bytes, and the limit is 1,048,576"):
        await store.call(Store.put, {"e": 250_000, "f": 1})
    assert await store.call(Store.keys) == list("abcd")
    await store.call(Store.remove, "a")
    await store.call(Store.put, {"e": 250_000})
    assert await store.call(Store.keys) == list("bcde")


async def test_a_step_that_passes_the_limit_of_the_state_fails_like_any_other(store):
    await store.call(Store.overfill_in_step)
    assert "LimitExceeded" in await store.result()
    assert await store.call(Store.keys) == []


class Boastful(Flow[None, int]):
    @step(start=True, retry=Retry(max_attempts=1))
    def finish(self) -> Decision:
        return graceful_complete("a lot")


async def test_a_result_of_the_wrong_type_fails_its_step(host):
    await host.deploy(Boastful)
    with pytest.raises(FlowFailed, match="The result of Boastful"):
        await (await host.start(Boastful)).result()
