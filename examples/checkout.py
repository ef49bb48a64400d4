"""A checkout as a state machine, three flows deep.

    Checkout        shopping <--> paying --> done
                                    | embeds
    Payment                    choosing <--> verifying --> paid
                                                | embeds
    Verification                              asking --> right or wrong

Each waiting step is a state, and each handler with `during=` a transition. Callers need only the
checkout's id: an event goes down to the embedded flow that takes it, and one that an embedded flow
doesn't take comes up. All three write to one trail, which lives in the checkout.
"""

from pydantic import BaseModel, Field

from flowpost import (
    Attribute,
    Decision,
    Entity,
    FinalError,
    Flow,
    NoForwarding,
    SubFlow,
    Timer,
    force_fail,
    go_to,
    graceful_complete,
    on,
    step,
)

CODE = "1234"  # stands in for the one that a bank would send


class AddItem(BaseModel):
    name: str
    cents: int = Field(gt=0)


class CheckOut(BaseModel):
    pass


class ChangeCart(BaseModel):
    pass


class UseCard(BaseModel):
    last_digits: str


class EnterCode(BaseModel):
    code: str


@NoForwarding()
class Remark(BaseModel):
    """Every member takes these, so each must stay with the one that it was sent to."""

    text: str


class Receipt(BaseModel):
    cents: int
    card: str


class Member(Flow):
    """What the three flows have in common."""

    trail = Entity(list[str], default=[])

    async def record(self, entry: str) -> None:
        await self.trail.update(lambda trail: [*trail, f"{type(self).__name__}: {entry}"])

    @on
    async def remark(self, remark: Remark) -> None:
        await self.record(remark.text)


class Verification(Member, Flow[None, bool]):
    @step(start=True, wait_for=Timer(minutes=5))
    def asking(self) -> Decision:
        return graceful_complete(False)

    @on(during=asking)
    async def check(self, entered: EnterCode) -> Decision:
        correct = entered.code == CODE
        await self.record("right code" if correct else "wrong code")
        if not correct:
            # To the owner, past the payment that is this flow's parent.
            self.context.owner.stage_send(Remark(text="flagged for review"))
        return graceful_complete(correct)


class Payment(Member, Flow[None, str]):
    """Its result is the card that was verified."""

    tries = Attribute(int, default=0)

    @step(start=True, wait_for=Timer(minutes=30))
    def choosing(self) -> Decision:
        return force_fail("no card was chosen")

    @step(embeds=Verification, wait_for=SubFlow(Verification))
    def verifying(self, card: str) -> Decision:
        verification = self.context.sub_flow(Verification)
        if not verification.failure and verification.result:
            return graceful_complete(card)
        return go_to(self.choosing) if self.tries < 3 else force_fail("too many tries")

    @on(during=choosing)
    async def use_card(self, card: UseCard) -> Decision:
        self.tries += 1
        await self.record(f"card {card.last_digits}")
        return go_to(self.verifying, card.last_digits)


class Checkout(Member, Flow[None, Receipt]):
    cart = Attribute(list[AddItem], default=[])

    @step(start=True, wait_for=Timer(days=30))
    def shopping(self) -> Decision:
        return force_fail("the cart was abandoned")

    # Each time that this state is entered, a new Payment starts.
    @step(embeds=Payment, wait_for=SubFlow(Payment))
    def paying(self, cents: int) -> Decision:
        payment = self.context.sub_flow(Payment)
        if payment.failure:
            return go_to(self.shopping)
        return graceful_complete(Receipt(cents=cents, card=payment.result))

    @on(during=shopping)
    def add(self, item: AddItem) -> None:
        self.cart.append(item)

    @on(during=shopping)
    async def check_out(self, event: CheckOut) -> Decision:
        if not self.cart:
            raise FinalError("The cart is empty")
        cents = sum(item.cents for item in self.cart)
        await self.record(f"{cents} cents due")
        return go_to(self.paying, cents)

    @on(during=paying)
    def change_cart(self, event: ChangeCart) -> Decision:
        return go_to(self.shopping)
