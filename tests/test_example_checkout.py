import asyncio

import pytest
from checkout import (
    CODE,
    AddItem,
    ChangeCart,
    CheckOut,
    Checkout,
    EnterCode,
    Payment,
    Receipt,
    Remark,
    UseCard,
    Verification,
)
from hosts import shows, states
from relatives import child_of, status_becomes

from flowpost import EventStatus, NoForwarding

TEA, CARD = AddItem(name="tea", cents=400), UseCard(last_digits="4242")


async def in_state(flow, step):
    await shows(flow, states, [(step, "waiting")])


async def pay(host, checkout, other_than=None):
    await checkout.send(CheckOut())
    payment = await child_of(host, checkout, Payment, other_than=other_than)
    await in_state(payment, "choosing")
    return payment


@pytest.fixture
async def checkout(host):
    await host.deploy(Checkout)
    checkout = host.flow(Checkout)
    await checkout.send(TEA)
    return checkout


@pytest.fixture
async def group(host, checkout):
    payment = await pay(host, checkout)
    await checkout.send(CARD)
    return checkout, payment, await child_of(host, payment, Verification)


async def test_events_sent_to_the_checkout_go_down_to_the_flow_that_takes_them(host, checkout):
    await checkout.send(CheckOut())
    assert (await checkout.send(TEA)).status == EventStatus.NOT_CONSUMED
    assert (await checkout.send(CARD)).status == EventStatus.FORWARDED
    assert (await checkout.send(EnterCode(code=CODE))).status == EventStatus.FORWARDED
    assert await checkout.result() == Receipt(cents=400, card="4242")
    trail = ["Checkout: 400 cents due", "Payment: card 4242", "Verification: right code"]
    assert (await checkout.inspect()).entities == {"trail": trail}


async def test_an_event_bubbles_up_two_levels_and_paying_again_starts_a_fresh_payment(host, group):
    checkout, payment, verification = group
    assert (await verification.send(ChangeCart())).status == EventStatus.FORWARDED
    await in_state(checkout, "shopping")
    await status_becomes(payment, "stopped")
    await status_becomes(verification, "stopped")
    fresh = await pay(host, checkout, other_than=payment)
    assert [(await each.inspect()).attributes for each in (payment, fresh)] == [{"tries": 1}, {"tries": 0}]


async def test_no_forwarding_stops_both_directions(group):
    checkout, _, verification = group
    down = await checkout.send(EnterCode(code=CODE), headers=[NoForwarding()])
    up = await verification.send(ChangeCart(), headers=[NoForwarding()])
    assert (down.status, up.status) == (EventStatus.NOT_CONSUMED, EventStatus.NOT_CONSUMED)
    assert [(await each.inspect()).steps[0].step for each in group] == ["paying", "verifying", "asking"]


async def test_a_wrong_code_is_reported_to_the_owner_and_decided_by_the_parent(group):
    checkout, payment, verification = group
    assert (await verification.inspect()).parent == payment.id
    await checkout.send(EnterCode(code="0000"))
    await in_state(payment, "choosing")
    last = ["Verification: wrong code", "Checkout: flagged for review"]
    await shows(checkout, lambda view: view.entities["trail"][2:], last)


async def test_the_members_write_to_one_trail_at_once_and_lose_nothing(group):
    await asyncio.gather(*(member.send(Remark(text=str(n))) for member in group for n in range(3)))
    trail = (await group[0].inspect()).entities["trail"][2:]
    assert sorted(trail) == [f"{name}: {n}" for name in ("Checkout", "Payment", "Verification") for n in range(3)]


async def test_the_purchase_completes_after_every_member_has_continued_as_new(host, group):
    for member in group:
        await host.continue_as_new(member)
    await group[0].send(EnterCode(code=CODE))
    assert await group[0].result() == Receipt(cents=400, card="4242")


async def test_three_wrong_codes_lead_back_to_the_cart(host, checkout):
    payment = await pay(host, checkout)
    for _ in range(3):
        await in_state(payment, "choosing")
        await payment.send(CARD)
        await payment.send(EnterCode(code="0000"))
    await in_state(checkout, "shopping")


async def test_an_empty_cart_cannot_be_checked_out(host):
    await host.deploy(Checkout)
    sent = await host.flow(Checkout).send(CheckOut())
    assert (sent.status, sent.error.message) == (EventStatus.FAILED, "The cart is empty")
